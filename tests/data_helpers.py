"""Small data sets on disk, for the tests of reading."""

import io
import zlib

import numpy as np
from PIL import Image

from dctoolkit.data.load import load_real
from dctoolkit.data.options import ReadOptions
from dctoolkit.data.sources import open_source
from dctoolkit.data.split import Request

PETS = ("cat", "dog")


def noise(key, top=256, shape=(8, 8, 3), dtype="u1"):
    """The same pixels for the same key."""
    return (
        np.random.RandomState(zlib.crc32(repr(key).encode())).randint(0, top, shape).astype(dtype)
    )


def encoded(pixels, format="PNG", **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, format, **options)
    return buffer.getvalue()


def put(path, content=None):
    """Write text, bytes, or pixels as a PNG; by default, noise that the file's name fixes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    content = noise(path.parts[-3:]) if content is None else content
    content = encoded(content) if isinstance(content, np.ndarray) else content
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def tree(root, *folders, count=2, make=noise):
    for folder in folders:
        for index in range(count):
            put(root / folder / f"{index}.png", make((folder, index)))
    return root


def load(data, size=None, holdout=None, **options):
    return load_real(open_source(data, ReadOptions(**options)), Request(size=size), holdout)


def held(data):
    """The test split of loaded data, on its scale."""
    return data.source.test(Request(size=data.real.size, rules=data.record.rules, min_classes=1))


def named_labels(split):
    return {key: split.classes[n] for key, n in zip(split.keys, split.labels.tolist(), strict=True)}
