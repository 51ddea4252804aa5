"""The one classifier trainer, and its recipe."""
