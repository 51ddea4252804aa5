"""Classifiers for matching, teaching and evaluation."""
