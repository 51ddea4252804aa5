"""Reading real images. Decoding workers import this package, so it imports nothing itself."""
