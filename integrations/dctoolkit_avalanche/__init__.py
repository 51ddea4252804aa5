"""A condensed replay memory for Avalanche."""

from importlib.util import find_spec

if find_spec("avalanche") is None:
    raise ModuleNotFoundError(
        'dctoolkit_avalanche needs Avalanche. In a clone of dctoolkit: pip install ".[avalanche]"',
        name="avalanche",
    )

from dctoolkit_avalanche import migration
from dctoolkit_avalanche.buffer import CondensedBuffer
from dctoolkit_avalanche.strategy import CondensedReplay

__all__ = ["CondensedBuffer", "CondensedReplay"]

# A checkpoint names these two classes and no other of ours, and names them by this package.
CondensedBuffer.__module__ = CondensedReplay.__module__ = __name__
migration.install()
