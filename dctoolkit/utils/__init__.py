"""Plumbing that knows nothing of methods or sets."""
