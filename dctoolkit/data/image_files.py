"""Open image files, given by path or as bytes. Workers import this module: it imports no torch."""

import io
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from os.path import getsize
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, JpegImagePlugin, UnidentifiedImageError

from dctoolkit.data.decode import to_rgb, upright_size
from dctoolkit.data.scale import PixelRules, Survey
from dctoolkit.utils.limits import MAX_PHOTO_PIXELS

Content = str | bytes | Exception
"""A file's path, its bytes, or why they cannot be had."""

# A file with one of these names must decode. Any other counts as an image only if it opens as one.
EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".heic", ".heif"),
)
# Pillow only recognises these, or hands them to another program.
_NOT_DECODED = {"EPS", "WMF", "MPEG", "HDF5", "BUFR", "GRIB", "IPTC"}
_PILLOWS_LIMIT = threading.Lock()


@dataclass
class Batch:
    rows: list[int]
    pixels: list[NDArray[np.uint8]]
    failures: dict[int, str]
    survey: Survey
    file_bytes: int = 0


def decode_files(
    files: Sequence[tuple[int, Content]], size: tuple[int, int], rules: PixelRules
) -> Batch:
    """The pixels of the numbered files that can be read, and the reason for each that cannot."""
    batch = Batch([], [], {}, Survey())
    # A large JPEG decodes several times faster at a fraction of its size.
    draft = 4 * max(size) if rules.version == 1 else max(*size, min(4 * max(size), 256))
    for row, content in files:
        try:
            with _opened(content) as image:
                image.draft(None, (draft, draft))
                deep = _deep_colour(image, content) if rules.version > 1 else None
                batch.pixels.append(to_rgb(image, size, rules, batch.survey, deep))
                batch.rows.append(row)
            batch.file_bytes += getsize(content) if isinstance(content, str) else len(content)  # type: ignore[arg-type]  # noqa: PTH202
        except UnidentifiedImageError:
            batch.failures[row] = "not an image"
        except Exception as error:  # a damaged file can make a decoder raise anything
            batch.failures[row] = getattr(error, "strerror", None) or str(error)
    return batch


def stored_size(content: Content) -> tuple[int, int] | None:
    """The upright height and width from a file's header, or None if it is no image."""
    try:
        with _opened(content) as image:
            return upright_size(image)
    except Exception:
        return None


def open_image(file: IO[bytes]) -> ImageFile.ImageFile:
    """Read the header. The pixels are decoded from `file` when they are first used."""
    start = file.read(12)
    file.seek(0)
    if start[:3] == b"\xff\xd8\xff":
        with _only_our_limit():
            image: ImageFile.ImageFile = JpegImagePlugin.JpegImageFile(file)
    elif start[4:8] == b"ftyp" and start[8:11] != b"avi":
        import pillow_heif

        image = pillow_heif.HeifImageFile(file)
    else:
        with _PILLOWS_LIMIT:
            image = Image.open(file, formats=_formats())
    if image.width * image.height > MAX_PHOTO_PIXELS:
        raise ValueError(f"it is past the limit of {MAX_PHOTO_PIXELS // 10**6} megapixels")
    return image


@contextmanager
def _opened(content: Content) -> Iterator[ImageFile.ImageFile]:
    if isinstance(content, Exception):
        raise content
    with open(content, "rb") if isinstance(content, str) else io.BytesIO(content) as file:  # noqa: PTH123
        yield open_image(file)


@contextmanager
def _only_our_limit() -> Iterator[None]:
    """While a header is read. Pillow's own limit would refuse a phone's 200 megapixels."""
    with _PILLOWS_LIMIT:
        before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            yield
        finally:
            Image.MAX_IMAGE_PIXELS = before


@cache
def _formats() -> list[str]:
    Image.init()
    return ["PNG", *(name for name in Image.ID if name not in _NOT_DECODED)]


def _deep_colour(image: ImageFile.ImageFile, content: Content) -> NDArray[Any] | None:
    """All 16 bits of a colour image. Pillow keeps the high byte or, in the other order, the low."""
    if not image.tile or "RGB;16" not in str(image.tile[0].args):
        return None

    def flipped(args: Any) -> Any:
        other = {"RGB;16B": "RGB;16L", "RGB;16L": "RGB;16B", "RGB;16N": "RGB;16B"}
        return other.get(args, args) if isinstance(args, str) else (flipped(args[0]), *args[1:])

    with _opened(content) as low:
        low.tile = [tile._replace(args=flipped(tile.args)) for tile in low.tile]
        return np.asarray(image).astype(np.uint16) << 8 | np.asarray(low)
