"""Labels on a grid, each coupled to its neighbours."""
