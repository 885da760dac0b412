"""Block models: a label for each node, or for each end of a link."""
