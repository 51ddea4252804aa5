"""Images and labels that other condensation code saved with `torch.save`."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dctoolkit.errors import DataError

# The DC, DSA and DM scripts save NumPy accuracies beside their sets. NumPy 2 renamed the function.
_SCALAR = np.float64(0).__reduce__()[0]
_NUMPY_FLOATS: list[Any] = [
    *((_SCALAR, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    np.dtype,
    np.dtypes.Float64DType,
    np.dtypes.Float32DType,
]


def read_tensors(path: Path, labels_path: Path | None, index: int) -> tuple[Tensor, Tensor]:
    """Images of (count, channels, height, width), and one integer label for each."""
    saved = _load(path)
    if labels_path is not None:
        saved = saved, _load(labels_path)
    if isinstance(saved, Mapping):
        saved = saved["data"] if "data" in saved else (saved.get("images"), saved.get("labels"))
    runs = [saved] if _is_pair(saved) else saved
    if not isinstance(runs, list | tuple) or not runs or not all(map(_is_pair, runs)):
        raise DataError(
            f"{path.name} must hold (images, labels), a dict of those two names, or a list of such "
            "pairs under 'data'; if the labels are in another file, pass it as --labels"
        )
    if index not in range(len(runs)):
        raise DataError(f"{path.name} holds {len(runs)} sets, so the index must be below that")
    images, labels = (tensor.detach() for tensor in runs[index])
    images = images[:, None] if images.ndim == 3 else images
    if labels.ndim == 2 and ((labels == 0) | (labels == 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.int().argmax(1)
    if images.ndim != 4 or not images.numel() or labels.shape[:1] != images.shape[:1]:
        shapes = f"{tuple(images.shape)} and {tuple(labels.shape)}"
        raise DataError(f"{path.name} needs a batch of images and a label for each, not {shapes}")
    if labels.ndim != 1 or (labels != labels.long()).any():
        raise DataError(f"{path.name} has soft or learned labels, which cannot be imported")
    if not images.isfinite().all():
        raise DataError(f"{path.name} has NaN or infinite pixels")
    return images, labels.long()


def _load(path: Path) -> Any:
    try:
        with torch.serialization.safe_globals(_NUMPY_FLOATS):
            return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, ValueError) as error:
        message = f"{path.name} is damaged, or holds more than tensors and would have to run code"
        raise DataError(message) from error


def _is_pair(value: Any) -> bool:
    sequence = isinstance(value, list | tuple)
    return sequence and len(value) == 2 and all(isinstance(item, Tensor) for item in value)
