"""The HTML report: one self-contained page about one set, or several."""
