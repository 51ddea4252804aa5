"""A set as the bytes of its file."""

import tempfile
from pathlib import Path

import dctoolkit
from dctoolkit import CondensedSet


def to_bytes(condensed: CondensedSet) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        condensed.save(path := Path(folder, "memory"))
        return path.read_bytes()


def from_bytes(data: bytes) -> CondensedSet:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "memory").write_bytes(data)
        return dctoolkit.load(Path(folder, "memory"))
