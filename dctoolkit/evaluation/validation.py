"""Real images to make choices on: outside what was condensed, and never the test set."""

import hashlib
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from dctoolkit.data.sources import Data, open_source
from dctoolkit.data.split import Request
from dctoolkit.errors import DataError, DCToolkitWarning
from dctoolkit.evaluation.references import HELD_OUT, References, find_training, read_like
from dctoolkit.images.store import Images
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.utils.seeding import private_state

_COPIES = 0.1  # of the validation images; real data sets repeat a few images by accident


def held_out(
    condensed: CondensedSet, validation: Data | None = None, *, train: Data | None = None
) -> References:
    """Validation images as `.test`, and what the method saw as `.real` if it can be found.

    With no `validation`, or with the source itself, they are the share that `compress` held out.
    Other data gives its training split, and is refused if it repeats the source's training or test
    images. `train` names the source where it has moved.
    """
    request, name = Request(), condensed.metadata.source.name
    with private_state():
        if validation is not None and train is None and condensed.metadata.source.images:
            with suppress(DataError):  # raised when it is not the source
                find_training(condensed, validation, request)
                train, validation = validation, None
        found = find_training(condensed, train, request)
        if validation is None:
            if found is None:
                raise DataError(
                    f"cannot find {name!r} as it was; pass it, or other validation data"
                )
            if not len(found[1].validation):
                raise DataError(
                    f"no images of {name!r} were held out; compress it with holdout=0.1, "
                    "or pass validation data that is not its test set"
                )
            share = HELD_OUT.format(name)
            return References(test=found[1].validation, test_name=share, real=found[1].real)

        given = open_source(validation)
        images = read_like(condensed, given, given.train, request)
        if found is None:
            message = f"cannot find {name!r}, so nothing checks that {given.name!r} lies outside it"
            warnings.warn(message, DCToolkitWarning, stacklevel=2)
            return References(test=images, test_name=given.name, real=None)
        source, training = found
        _refuse_copies(images, training.real, "were condensed")
        if source.test:
            _refuse_copies(
                images, read_like(condensed, source, source.test, request), "are test images"
            )
        return References(test=images, test_name=given.name, real=training.real)


def _refuse_copies(images: Images, others: Images, fault: str) -> None:
    ours = Counter(_digests(images))
    copies = sum(ours.pop(digest, 0) for digest in _digests(others))
    if copies > _COPIES * len(images):
        raise DataError(
            f"{copies:,} of the {len(images):,} validation images {fault}; "
            "compress with holdout=0.1 and pass no validation data"
        )


def _digests(images: Images) -> Iterator[bytes]:
    pixels = images.pixels.numpy()
    return (hashlib.sha256(pixels[row].tobytes()).digest() for row in images.rows.tolist())
