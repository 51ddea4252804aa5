"""From image files to pixels. Worker processes import this module, so it imports no torch."""

import statistics
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

DEFAULT_SIDE = 64
BACKGROUND = "white"
UNREADABLE = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)


def default_size(sizes: Sequence[tuple[int, int]]) -> tuple[int, int]:
    """The median height and width, reduced until the longer is at most `DEFAULT_SIDE`."""
    height, width = (statistics.median_low(sides) for sides in zip(*sizes, strict=True))
    ratio = min(1, DEFAULT_SIDE / max(height, width))
    return max(min(height, 8), round(height * ratio)), max(min(width, 8), round(width * ratio))


def upright_size(path: str | Path) -> tuple[int, int] | None:
    """Height and width after any EXIF rotation, or None if the file is unreadable."""
    try:
        with Image.open(path) as image:
            turned = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            # Pillow turns a TIFF upright as it opens it.
            return image.size if turned and image.format != "TIFF" else (image.height, image.width)
    except UNREADABLE:
        return None


def to_rgb(image: Image.Image, size: tuple[int, int]) -> NDArray[np.uint8]:
    """Upright 8-bit (3, height, width) pixels, scaled to cover `size` and cropped to it."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        levels = np.asarray(image)
        if levels.min() < 0 or levels.max() > 65535:
            raise ValueError("its values need more than 16 bits")
        image = Image.fromarray((levels / 257).round().astype(np.uint8))
    elif image.mode == "F":
        raise ValueError("float pixels have no fixed range; pass them as an array or a Dataset")
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, BACKGROUND)
        image = Image.alpha_composite(background, image.convert("RGBA"))
    image = image.convert("RGB")
    if image.size != size[::-1]:
        image = ImageOps.fit(image, (size[1], size[0]))
    return np.asarray(image).transpose(2, 0, 1)


def decode_files(
    paths: Sequence[str], size: tuple[int, int]
) -> tuple[NDArray[np.uint8], dict[str, str]]:
    """The pixels of the files that can be read, and the reason for each that cannot."""
    pixels, failures = [], {}
    for path in paths:
        try:
            with Image.open(path) as image:
                # Lets a large JPEG decode at a fraction of its size, several times faster.
                image.draft(None, (4 * max(size), 4 * max(size)))
                pixels.append(to_rgb(image, size))
        except UnidentifiedImageError:
            failures[path] = "not an image"
        except UNREADABLE as error:
            failures[path] = getattr(error, "strerror", None) or str(error)
    return np.array(pixels, np.uint8).reshape(-1, 3, *size), failures
