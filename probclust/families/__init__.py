"""What one cluster's data looks like."""
