"""Data sets known by name: scikit-learn's digits, and torchvision's downloads."""

import re
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from filelock import FileLock

from dctoolkit.data.arrays import read_array, sample_classes
from dctoolkit.data.split import Reader, Request, Source, Split
from dctoolkit.errors import DataError
from dctoolkit.utils.storage import cache_entry, downloads_folder

EMBEDDED = "digits"
_TORCHVISION = {
    "mnist": "MNIST",
    "fashion-mnist": "FashionMNIST",
    "svhn": "SVHN",
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
}
NAMES = (EMBEDDED, *_TORCHVISION)


def known_name(text: str) -> str | None:
    """The name that `text` spells, in any case and with or without hyphens."""
    return {name.replace("-", ""): name for name in NAMES}.get(re.sub("[-_]", "", text.lower()))


def named_source(name: str) -> Source:
    read = _read_digits if name == EMBEDDED else partial(_download, _TORCHVISION[name])
    side = 8 if name == EMBEDDED else 28 if "mnist" in name else 32
    train, test = (
        Reader(partial(read, part), lambda: ((side, side), True), "its test split" * (not part))
        for part in (True, False)
    )
    return Source(name=name, location=name, train=train, test=test)


def _read_digits(train: bool, request: Request) -> Split:
    """The set has no split of its own: its last quarter is held out."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    rows = slice(None, -450) if train else slice(-450, None)
    pixels = (digits.images[rows] * (255 / 16)).round().astype(np.uint8)
    return read_array(pixels, sample_classes(digits.target[rows].tolist()), request)


def _download(kind: str, train: bool, request: Request) -> Split:
    data = _torchvision_set(kind, train)
    labels = np.asarray(data.labels if kind == "SVHN" else data.targets).tolist()
    classes = sample_classes(labels, getattr(data, "classes", ()))
    return read_array(np.asarray(data.data), classes, request)


def _torchvision_set(kind: str, train: bool) -> Any:
    from torchvision import datasets  # seconds to import, and most runs never need it

    which = {"split": "train" if train else "test"} if kind == "SVHN" else {"train": train}
    make = partial(getattr(datasets, kind), **which)
    with suppress(OSError, RuntimeError):  # a copy that is there already, and may not be ours
        return make(downloads_folder())
    folder = cache_entry("downloads", kind)
    try:
        with FileLock(folder.with_suffix(".lock")):  # the workers of one job all come here
            return make(folder, download=True)
    except (OSError, RuntimeError) as error:
        cause = str(error).strip().splitlines()[-1]
        raise DataError(f"cannot download {kind}: {cause}; pass a local copy's path") from error
