"""How hidden labels are arranged, and the named models."""
