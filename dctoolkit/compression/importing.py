"""Bring in a set that other code made, so that it is judged by the same protocol."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from dctoolkit.codecs.tiles import Tiles
from dctoolkit.compression.auto_augment import suitable_augmentation
from dctoolkit.compression.settings import Settings
from dctoolkit.data.arrays import channels_first
from dctoolkit.data.files import same_spelling
from dctoolkit.data.load import RealData, load_real
from dctoolkit.data.readers.folders import folder_readers, stored_size
from dctoolkit.data.readers.tensor_files import read_tensors
from dctoolkit.data.sources import Data, open_source
from dctoolkit.data.split import Request
from dctoolkit.errors import DataError, OptionError, some
from dctoolkit.images.normalisation import ValueSpace
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.sets.metadata import IMPORTED, Metadata, installed_versions
from dctoolkit.utils import limits
from dctoolkit.utils.progress import Progress
from dctoolkit.utils.seeding import private_state


def import_set(
    path: str | os.PathLike[str],
    data: Data,
    *,
    labels: str | os.PathLike[str] | None = None,
    index: int = 0,
    values: str = "auto",
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    factor: int = 1,
    augment: str = "auto",
    progress: bool = True,
) -> CondensedSet:
    """Read a `.pt` file or a folder of class folders that was made from `data`.

    Floats are `normalised`, by `mean` and `std` or else by the data's own; or `plain`, on the
    data's own scale. `auto` takes them as plain if they lie in its range. Values beyond that range
    are kept. `index` chooses among a file's sets, and `factor` says that its images are packed.
    """
    path, names = Path(path).expanduser(), None
    if values not in ("auto", "plain", "normalised"):
        raise OptionError(f"values must be auto, plain or normalised, not {values!r}")
    if path.is_dir():
        split = folder_readers(path)[0](Request(size=stored_size(path)))
        images, numbers, names = split.pixels, split.labels, split.classes
    else:
        images, numbers = read_tensors(path, None if labels is None else Path(labels), index)
        images = images if images.dtype == torch.uint8 else images.float()
        images = torch.from_numpy(channels_first(images.numpy()))
    settings = Settings(preset="none", factor=factor, augment=augment)
    source, size = open_source(data), (images.shape[2], images.shape[3])
    if min(Tiles(factor).tile_size(size)) < limits.MIN_SIDE:
        raise OptionError(f"factor {factor} leaves tiles of under {limits.MIN_SIDE} px a side")
    with Progress(progress) as display, private_state():
        # Nothing is held out, since whatever made the set saw all of the data.
        found = load_real(source, Request(size=size, progress=display), holdout=0.0)
        augmentation = settings.augmentation() or suitable_augmentation(found.real)
    if images.shape[1] not in (1, found.real.shape[0]):
        raise DataError(f"the set has {images.shape[1]} channels, the data {found.real.shape[0]}")

    real, classes = found.real.space, _classes(numbers, names, found)
    plain = _source_values(images.expand(-1, *found.real.shape), real, values, mean, std)
    space = replace(
        real,
        low=tuple(map(min, real.low, plain.amin((0, 2, 3)).tolist())),
        high=tuple(map(max, real.high, plain.amax((0, 2, 3)).tolist())),
    )
    given: dict[str, Any] = {"file": path.name, "labels": labels and Path(labels).name}
    given |= {"index": index, "values": values, "mean": _text(mean), "std": _text(std)}
    metadata = Metadata(
        classes=found.classes,
        label_values=found.label_values,
        normalisation=space,
        real_normalisation=None if space == real else real,
        factor=factor,
        augmentation=augmentation,
        method=IMPORTED,
        preset=settings.preset,
        options=given,
        ipc=int(classes.bincount().max()),
        seed=0,
        steps=0,
        losses=(),
        source=found.record,
        versions=installed_versions(),
    )
    order = classes.argsort(stable=True)
    pixels, origin = space.quantise(space.from_source(plain)), None if source.location else data
    return CondensedSet(pixels[order], classes[order], metadata, origin=origin)


def _classes(numbers: Tensor, names: Sequence[str] | None, found: RealData) -> Tensor:
    """The data's class for each image: by folder name, or by the label that the data gives it."""
    labels = found.label_values or ()
    own = labels if labels and isinstance(labels[0], int) else range(len(found.classes))
    known: dict[object, int] = {label: number for number, label in enumerate(own)}
    known |= {same_spelling(name): number for number, name in enumerate(found.classes)}
    keys = [same_spelling(names[n]) if names else n for n in numbers.tolist()]
    if unknown := sorted({str(key) for key in keys if key not in known}):
        raise DataError(f"the set has class {some(unknown)}, which {found.record.name} lacks")
    matched = [known[key] for key in keys]
    present = set(matched)
    if lacking := [name for n, name in enumerate(found.classes) if n not in present]:
        raise DataError(f"the set has no image of class {some(lacking)}")
    return torch.tensor(matched)


def _source_values(
    images: Tensor,
    real: ValueSpace,
    values: str,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
) -> Tensor:
    if images.dtype == torch.uint8:
        return real.to_source(images)
    if values == "auto" and mean is None and std is None:
        if min(real.low) - 1e-4 <= images.min() and images.max() <= max(real.high) + 1e-4:
            return images
        if images.min() >= 0 and images.max() > 20 * max(real.high):
            raise DataError(
                "the set's floats seem to run to 255; save them as uint8, or divide them"
            )
    if values == "plain":
        return images
    centre, spread = (torch.tensor(v)[:, None, None] for v in (mean or real.mean, std or real.std))
    if {len(centre), len(spread)} - {1, images.shape[1]} or spread.min() <= 0:
        raise OptionError("mean and std need a number for each channel, and std must be above 0")
    return images * spread + centre


def _text(numbers: Sequence[float] | None) -> str | None:
    return ",".join(map(str, numbers)) if numbers else None
