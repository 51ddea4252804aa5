"""From data and a method to a set."""
