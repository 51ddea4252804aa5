"""What a method is, and how it is found. Nothing here imports torch."""
