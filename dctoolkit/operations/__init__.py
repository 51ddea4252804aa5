"""What users ask for: compress, evaluate and export."""
