"""Faster forms of stock layers, each tested against them."""
