"""Data sets known by name: scikit-learn's digits, and torchvision's downloads."""

import re
from functools import partial

import numpy as np

from dctoolkit.data.arrays import read_array
from dctoolkit.data.split import Request, Source, Split
from dctoolkit.errors import DataError
from dctoolkit.utils.storage import downloads_folder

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
    train, test = partial(read, True), partial(read, False)
    return Source(name=name, location=name, train=train, test=test)


def _read_digits(train: bool, request: Request) -> Split:
    """The set has no split of its own: its last quarter is held out."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    rows = slice(None, -450) if train else slice(-450, None)
    pixels = (digits.images[rows] * (255 / 16)).round().astype(np.uint8)
    return read_array(pixels, digits.target[rows].tolist(), request)


def _download(kind: str, train: bool, request: Request) -> Split:
    from torchvision import datasets  # seconds to import, and most runs never need it

    which = {"split": "train" if train else "test"} if kind == "SVHN" else {"train": train}
    try:
        data = getattr(datasets, kind)(downloads_folder(), download=True, **which)
    except (OSError, RuntimeError) as error:
        cause = str(error).strip().splitlines()[-1]
        raise DataError(f"cannot download {kind}: {cause}; pass a local copy's path") from error
    labels = np.asarray(data.labels if kind == "SVHN" else data.targets).tolist()
    return read_array(np.asarray(data.data), labels, request, getattr(data, "classes", ()))
