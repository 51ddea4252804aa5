"""Bring other real images into a set's channels, values and class numbers."""

from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from dctoolkit.data.class_names import find_names
from dctoolkit.data.split import Request, Size, Split
from dctoolkit.errors import DataError, some
from dctoolkit.images.store import Images
from dctoolkit.sets.condensed import CondensedSet


def matching_request(condensed: CondensedSet, request: Request, size: Size) -> Request:
    """Asks for images on the scale of the set's source."""
    space, record = condensed.metadata.real_space, condensed.metadata.source
    rules = record.rules if record.images else None
    return replace(request, size=size, range=(space.low, space.high), rules=rules, min_classes=1)


def like_set(condensed: CondensedSet, split: Split, from_python: bool) -> Images:
    return Images(
        pixels=with_channels(split.pixels, condensed.shape[0]),
        rows=torch.arange(len(split.pixels)),
        labels=_class_numbers(condensed, split, from_python)[split.labels],
        num_classes=len(condensed.classes),
        space=condensed.metadata.real_space,
        size=(split.pixels.shape[2], split.pixels.shape[3]),
    )


def with_channels(pixels: Tensor, channels: int) -> Tensor:
    if (pixels.shape[1], channels) == (1, 3):
        return pixels.expand(-1, 3, -1, -1)
    if (pixels.shape[1], channels) == (3, 1):
        luma = torch.tensor([0.299, 0.587, 0.114])[:, None, None]
        return torch.cat([(p * luma).sum(1, True).round().byte() for p in pixels.split(256)])
    if pixels.shape[1] != channels:
        raise DataError(f"the test images have {pixels.shape[1]} channels, not {channels}")
    return pixels


def _class_numbers(condensed: CondensedSet, test: Split, from_python: bool) -> Tensor:
    """The set's number for each test class: by name, or by label where a side has no names."""
    metadata = condensed.metadata
    by_name = _positions(test.classes, metadata.classes)
    by_label = None
    if test.values and not (test.named and metadata.source.named_classes):
        by_label = _positions(test.values, metadata.label_values or range(len(metadata.classes)))
    # Folders named 0 to 10 sort as 0, 1, 10, 2, so a loader's label 2 may be either class.
    if from_python and not test.named and by_name and by_label and by_name != by_label:
        raise DataError(
            "the test labels could be the classes' names or their positions; give the data set "
            "a `classes` list of names, or string labels"
        )
    if not (numbers := by_name or by_label):
        found = find_names(test.classes, metadata.classes)
        unknown = [name for name, at in zip(test.classes, found, strict=True) if at is None]
        raise DataError(f"the test data has class {some(unknown)}, which the set lacks")
    return torch.tensor(numbers)


def _positions(wanted: Iterable[object], among: Iterable[object]) -> list[int | None] | None:
    """Where each wanted name stands, or None if one is missing."""
    found = find_names(wanted, among)
    return None if None in found else found
