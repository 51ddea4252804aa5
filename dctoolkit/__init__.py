"""Compress a labelled image data set into a small one that trains a network almost as well."""

import lazy_loader

# The public names are in `__init__.pyi`. Each loads on first use, since torch takes seconds.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
