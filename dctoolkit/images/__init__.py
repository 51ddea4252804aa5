"""Labelled images in memory: the store, normalisation and augmentation."""
