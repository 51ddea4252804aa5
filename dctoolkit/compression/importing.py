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
from dctoolkit.compression.imported_values import VALUES, source_values
from dctoolkit.compression.settings import Settings
from dctoolkit.data.archives import ARCHIVE
from dctoolkit.data.class_names import find_names
from dctoolkit.data.load import RealData, load_real
from dctoolkit.data.options import ReadOptions
from dctoolkit.data.readers.tensor_files import Saved, read_tensors
from dctoolkit.data.scale import PixelRules
from dctoolkit.data.sources import Data, open_source
from dctoolkit.data.split import Request
from dctoolkit.errors import DataError, OptionError, some
from dctoolkit.labels.hard import HardLabels
from dctoolkit.labels.learned import LearnedLabels
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.sets.metadata import IMPORTED, Metadata, installed_versions
from dctoolkit.utils import limits
from dctoolkit.utils.progress import Progress
from dctoolkit.utils.seeding import private_state

_NUMBERS = ("auto", "names", "positions")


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
    numbers: str = "auto",
    progress: bool = True,
    **reading: Any,
) -> CondensedSet:
    """Read a set that other code made from `data`.

    Args:
        path: A `.pt` file of images and labels, or class folders (zipped or not). Labels may be
            class numbers, or one row of probabilities or logits for each image.
        data: What the set was made from. It gives the classes, the control and the test images.
        labels: A second `.pt` file, if the labels have their own.
        index: Which of a file's several sets.
        values: What floats are: `plain`, on the data's own scale; `normalised`, by `mean` and
            `std` or else by the data's own; or `whitened`, by MTT's ZCA. `auto` tells the first two
            apart, and refuses where it cannot be sure. Values beyond the data's range are kept.
        factor: Each image is a grid of `factor` × `factor` tiles.
        augment: `auto`, `none`, or the families to train with.
        numbers: Whether class numbers are the classes' `names` or their `positions`. It matters
            only where the names are numbers too, since folders sort as 0, 1, 10, 2.
        **reading: How to read `data`, as for `compress`.

    Example:
        >>> theirs = dctoolkit.import_set("res_DM.pt", "cifar10")
    """
    path, names = Path(path).expanduser(), None
    for name, given, known in (("values", values, VALUES), ("numbers", numbers, _NUMBERS)):
        if given not in known:
            raise OptionError(f"{name} must be one of {', '.join(known)}, not {given!r}")
    if path.is_dir() or ARCHIVE.search(path.name):
        folders = open_source(path)
        split = folders.train(
            Request(size=folders.native_size(), rules=PixelRules(), min_classes=1)
        )
        saved, names = Saved(split.pixels, split.labels, False), split.classes
    else:
        saved = read_tensors(path, None if labels is None else Path(labels), index)
    images = saved.images
    settings = Settings(preset="none", factor=factor, augment=augment)
    source, size = open_source(data, ReadOptions(**reading)), (images.shape[2], images.shape[3])
    if min(Tiles(factor).tile_size(size)) < limits.MIN_SIDE:
        raise OptionError(f"factor {factor} leaves tiles of under {limits.MIN_SIDE} px a side")
    with Progress(progress) as display, private_state():
        # Nothing is held out, since whatever made the set saw all of the data.
        found = load_real(source, Request(size=size, progress=display), holdout=0.0)
        augmentation = settings.augmentation() or suitable_augmentation(found.real)
    if found.real.shape[0] == 1 and (images == images[:, :1]).all():
        images = images[:, :1]  # grey, saved as colour
    if images.shape[1] not in (1, found.real.shape[0]):
        raise DataError(f"the set has {images.shape[1]} channels, the data {found.real.shape[0]}")

    real, (classes, soft) = found.real.space, _labels(saved.labels, names, found, numbers)
    saved = saved._replace(images=images.expand(-1, *found.real.shape))
    plain = source_values(saved, found.real, values, mean, std)
    space = replace(
        real,
        low=tuple(map(min, real.low, plain.amin((0, 2, 3)).tolist())),
        high=tuple(map(max, real.high, plain.amax((0, 2, 3)).tolist())),
    )
    options: dict[str, Any] = {"file": path.name, "labels": labels and Path(labels).name}
    options |= {"index": index, "values": values, "mean": _text(mean), "std": _text(std)}
    metadata = Metadata(
        classes=found.classes,
        label_values=found.label_values,
        normalisation=space,
        real_normalisation=None if space == real else real,
        factor=factor,
        augmentation=augmentation,
        method=IMPORTED,
        preset=settings.preset,
        options=options | ({} if numbers == "auto" else {"numbers": numbers}),
        ipc=int(classes.bincount().max()),
        seed=0,
        steps=0,
        losses=(),
        source=found.record,
        versions=installed_versions(),
    )
    order = classes.argsort(stable=True)
    pixels, origin = space.quantise(space.from_source(plain)), None if source.location else data
    # Every tile of a packed image has that image's label.
    rows = order.repeat_interleave(Tiles(factor).tiles)
    labeller = HardLabels() if soft is None else LearnedLabels(probabilities=soft[rows])
    return CondensedSet(
        images=pixels[order],
        labels=classes[order],
        metadata=metadata,
        labeller=labeller,
        origin=origin,
    )


def _labels(
    labels: Tensor, names: Sequence[str] | None, data: RealData, numbers: str
) -> tuple[Tensor, Tensor | None]:
    """The data's class for each image, and any soft labels in the order of the data's classes."""
    soft = labels.ndim == 2
    keys = range(labels.shape[1]) if soft else labels.unique().tolist()
    places = _places(
        [names[key] if names else str(key) for key in keys], data, numbers, bool(names)
    )
    if lacking := set(range(len(data.classes))) - set(places):
        lost = some(data.classes[number] for number in sorted(lacking))
        raise DataError(f"the set has no image of class {lost}")
    if not soft:
        return torch.tensor(places)[labels.unique(return_inverse=True)[1]], None
    probabilities = labels[:, torch.tensor(places).argsort()]
    return _hard_labels(probabilities), probabilities


def _hard_labels(probabilities: Tensor) -> Tensor:
    """The likeliest class, except that each class keeps one image, as a set needs."""
    classes = probabilities.argmax(1)
    for number in range(probabilities.shape[1]):
        if not (classes == number).any():
            spare = classes.bincount()[classes] > 1
            if not spare.any():
                raise DataError("the set has fewer images than classes")
            classes[(probabilities[:, number] + spare).argmax()] = number
    return classes


def _places(keys: list[str], data: RealData, numbers: str, folders: bool) -> list[int]:
    """Where each of the set's classes stands in the data: by its name, or by its label there."""
    values = data.label_values or ()
    own = values if values and isinstance(values[0], int) else range(len(data.classes))
    ways = {"names": find_names(keys, data.classes), "positions": find_names(keys, own)}
    if numbers == "auto" and folders and set(keys) <= set(data.classes):
        numbers = "names"
    tried = [ways[numbers]] if numbers != "auto" else list(ways.values())
    whole = {tuple(n for n in found if n is not None) for found in tried if None not in found}
    if len(whole) > 1:
        raise DataError(
            f"the set's class numbers could be the names of the classes, {some(data.classes)}, or "
            "their positions in that order, as `ImageFolder` gives them; say which with "
            "--numbers names or --numbers positions"
        )
    if not whole:
        closest = min(tried, key=lambda found: found.count(None))
        unknown = [key for key, place in zip(keys, closest, strict=True) if place is None]
        raise DataError(f"the set has class {some(unknown)}, which {data.record.name} lacks")
    return list(whole.pop())


def _text(numbers: Sequence[float] | None) -> str | None:
    return ",".join(map(str, numbers)) if numbers else None
