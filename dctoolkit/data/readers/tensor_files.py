"""Images and labels that other condensation code saved with `torch.save`."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dctoolkit.data.arrays import channels_first
from dctoolkit.errors import DataError

# The DC, DSA and DM scripts save NumPy accuracies beside their sets. NumPy 2 renamed the function.
_SCALAR = np.float64(0).__reduce__()[0]
_NUMPY_FLOATS: list[Any] = [
    *((_SCALAR, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")),
    np.dtype,
    np.dtypes.Float64DType,
    np.dtypes.Float32DType,
]


class Saved(NamedTuple):
    images: Tensor
    """(count, channels, height, width)."""
    labels: Tensor
    """One integer for each image, or a row of class probabilities."""
    by_dc_scripts: bool
    """Whether the file is laid out as the DC, DSA and DM authors' scripts write it."""


def read_tensors(path: Path, labels_path: Path | None, index: int) -> Saved:
    saved = _load(path)
    if labels_path is not None:
        saved = saved, _load(labels_path)
    by_dc_scripts = isinstance(saved, Mapping) and "data" in saved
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
    if images.ndim != 4 or not images.numel() or labels.shape[:1] != images.shape[:1]:
        shapes = f"{tuple(images.shape)} and {tuple(labels.shape)}"
        raise DataError(f"{path.name} needs a batch of images and a label for each, not {shapes}")
    if not (images.isfinite().all() and labels.isfinite().all()):
        raise DataError(f"{path.name} has NaN or infinite values")
    images = images if images.dtype == torch.uint8 else images.float()
    images = torch.from_numpy(channels_first(images.numpy()))
    labels = labels.squeeze(1) if labels.ndim == 2 else labels
    return Saved(images, _labels(labels, path), by_dc_scripts)


def _labels(labels: Tensor, path: Path) -> Tensor:
    """Rows that do not sum to 1 are logits, unless they are one-hot less a constant."""
    if labels.ndim == 1 and (labels == labels.long()).all():
        return labels.long()
    if labels.ndim != 2:
        raise DataError(f"{path.name} needs a whole number, or one row of scores, for each image")
    rows = labels.float()
    least, most = rows.aminmax(dim=1, keepdim=True)
    two_levels = ((rows == least).sum(1) == rows.shape[1] - 1).all()
    if two_levels and ((most - least - 1).abs() < 1e-4).all():
        return rows.argmax(1)
    if (least >= 0).all() and ((rows.sum(1) - 1).abs() < 0.02).all():
        return rows / rows.sum(1, keepdim=True)
    if (most - least).median() < 2:  # as logits they would be all but uniform
        raise DataError(
            f"the soft labels in {path.name} are neither probabilities nor logits; "
            "save rows that are not negative and sum to 1"
        )
    return rows.softmax(1)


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
