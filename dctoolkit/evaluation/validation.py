"""Real images to make choices on: outside what was condensed, and never the test set."""

import warnings
from contextlib import suppress
from dataclasses import dataclass

from dctoolkit.data.copies import found_in
from dctoolkit.data.options import ReadOptions
from dctoolkit.data.sources import Data, open_source
from dctoolkit.data.split import Request
from dctoolkit.errors import DataError, DCToolkitWarning
from dctoolkit.evaluation.references import references
from dctoolkit.evaluation.source import Training, find_training, reading_like, size_read
from dctoolkit.images.store import Images
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.utils.seeding import private_state

_COPIES = 0.1  # of the validation images; real data sets repeat a few images by accident


@dataclass(frozen=True)
class HeldOut:
    validation: Images
    real: Images | None
    """What the method saw, or None if it cannot be found."""


def held_out(
    condensed: CondensedSet, validation: Data | None = None, *, train: Data | None = None
) -> HeldOut:
    """Validation images, and the real images that the method saw.

    With no `validation`, or with the source itself, they are the share that `compress` held out.
    Other data gives its training split, and is refused if it repeats the source's training or test
    images. `train` names the source where it has moved.
    """
    request, options, record = Request(), ReadOptions(), condensed.metadata.source
    with private_state():
        if validation is not None and train is None and record.images:
            with suppress(DataError):  # raised when it is not the source
                find_training(condensed, validation, request, options)
                train, validation = validation, None
        if validation is None:
            found = _with_holdout(condensed, train, options)
            unseen = references(condensed, found, found.source, found.validation_at, record.name)
            return HeldOut(unseen.test, unseen.real)

        training = find_training(condensed, train, request, options)
        given, size = open_source(validation), size_read(condensed)
        images_at = reading_like(condensed, given, given.train, request)
        if training is None:
            unchecked = f"so nothing checks that {given.name!r} lies outside it"
            warnings.warn(
                f"cannot find {record.name!r}, {unchecked}", DCToolkitWarning, stacklevel=2
            )
        else:
            _refuse_copies(images_at(size), training.real_at(size), "were condensed")
            if test := training.source.test:
                test_at = reading_like(condensed, training.source, test, request)
                _refuse_copies(images_at(size), test_at(size), "are test images")
        unseen = references(condensed, training, given, images_at, given.name)
        return HeldOut(unseen.test, unseen.real)


def held_out_names(
    condensed: CondensedSet, *, train: Data | None = None, image_folder: str | None = None
) -> list[str]:
    """The images that `compress` held out, so that other code can be tested on the same ones.

    Args:
        condensed: A set that was made with a holdout.
        train: Its source, if that has moved.
        image_folder: Where the images of a label table that has moved are.

    Returns:
        File names within the source, such as `cat/7.jpg`; for arrays and data sets, indices.

    Example:
        >>> dctoolkit.held_out_names(dctoolkit.load("photos.safetensors"))
    """
    with private_state():
        return _with_holdout(condensed, train, ReadOptions(image_folder=image_folder)).held_out


def _with_holdout(condensed: CondensedSet, train: Data | None, options: ReadOptions) -> Training:
    found, name = (
        find_training(condensed, train, Request(), options),
        condensed.metadata.source.name,
    )
    if found is None:
        raise DataError(f"cannot find {name!r} as it was; pass it, or other validation data")
    if not found.held_out:
        raise DataError(
            f"no images of {name!r} were held out; compress it with holdout=0.1, "
            "or pass validation data that is not its test set"
        )
    return found


def _refuse_copies(images: Images, others: Images, fault: str) -> None:
    if (copies := int(found_in(images, others).sum())) > _COPIES * len(images):
        raise DataError(
            f"{copies:,} of the {len(images):,} validation images {fault}; "
            "compress with holdout=0.1 and pass no validation data"
        )
