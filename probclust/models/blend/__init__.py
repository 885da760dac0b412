"""Mixed membership: each token or cell has a label, drawn from its row's own proportions."""
