"""Code a set's images so that its whole file has a given size."""

from dataclasses import replace

from torch import Tensor

from dctoolkit.codecs.decoders import decoded
from dctoolkit.codecs.lossy import Coded, Coding, Lossy
from dctoolkit.errors import OptionError
from dctoolkit.sets import file
from dctoolkit.sets.file import Contents

LEAST_CODED = 500
"""The bytes that coded images take before any image does."""
_DIGITS = 32  # for the header's numbers that are not yet known, and its padding
_LOSSES = 10


def too_small(budget: int, least: int, what: str) -> OptionError:
    return OptionError(
        f"{budget:,} bytes are too few for {what}; the least that works is {least:,}"
    )


def trimmed(contents: Contents, budget: int) -> Contents:
    """Record the budget, and drop from the header what is not worth an image's bytes."""
    losses = contents.metadata.losses
    losses = tuple(float(f"{loss:.3g}") for loss in losses[:: len(losses) // _LOSSES + 1])
    metadata = replace(contents.metadata, bytes=budget, losses=losses, chosen=None)
    return contents._replace(metadata=metadata)


def overhead(contents: Contents, codec: Lossy) -> int:
    """The most that the file will hold beside its coded images."""
    shape = tuple(contents.images.shape)
    tile = codec.tile_size((shape[2], shape[3]))
    empty = Coded(Coding(codec=codec.name, shape=shape, tile=tile, step=1.0), b"\0")
    return len(file.serialised(contents._replace(coded=empty))) + _DIGITS


def with_coded(contents: Contents, codec: Lossy, tiles: Tensor, room: int) -> Contents:
    """The contents with these uint8 tiles for images, as they come back from `room` bytes."""
    _, _, height, width = contents.images.shape
    coded = codec.write(tiles, (height, width), max(1, room))
    return contents._replace(images=decoded(coded), coded=coded)


def fitted(contents: Contents, codec: Lossy, tiles: Tensor, budget: int) -> Contents:
    """The same, in a file of at most `budget` bytes. Only the shape of `contents.images` counts."""
    beside = overhead(contents, codec)
    least = beside + LEAST_CODED
    if budget >= least:
        contents = with_coded(contents, codec, tiles, budget - beside)
        assert contents.coded
        least = beside + len(contents.coded.data)
    if least > budget:
        labels = " and their soft labels" if contents.labeller.soft else ""
        least = max(least, beside + LEAST_CODED + len(tiles) * codec.least_bytes)
        raise too_small(budget, least, f"{len(tiles):,} images{labels}")
    return contents
