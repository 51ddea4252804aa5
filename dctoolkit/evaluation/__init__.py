"""Judging a set against its baselines."""
