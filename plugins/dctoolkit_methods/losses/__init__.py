"""The methods' objectives: one pure loss to a file."""
