"""Users' data and arguments, checked and laid out in padded blocks."""
