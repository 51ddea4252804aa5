"""How a set's images are stored."""
