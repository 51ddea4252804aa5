"""From a Pillow image to bytes. Worker processes import this module, so it imports no torch."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from dctoolkit.data.scale import FAINT, PixelRules, Survey, to_bytes

DEFAULT_SIDE = 64
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def typical_size(sizes: Sequence[tuple[int, int]]) -> tuple[int, int]:
    """The median height and width."""
    height, width = (statistics.median_low(sides) for sides in zip(*sizes, strict=True))
    return height, width


def default_size(native: tuple[int, int]) -> tuple[int, int]:
    """A size reduced until its longer side is at most `DEFAULT_SIDE`."""
    (height, width), ratio = native, min(1, DEFAULT_SIDE / max(native))
    return max(min(height, 8), round(height * ratio)), max(min(width, 8), round(width * ratio))


def too_long(have: Sequence[int], want: Sequence[int], rules: PixelRules) -> bool:
    """Whether a crop would cut most of an image away, so that it must be padded instead."""
    short, long = sorted((have[0] * want[1], have[1] * want[0]))
    return long > 2 * short and rules.version > 1


def orientation(image: Image.Image) -> int:
    """The EXIF turn that Pillow leaves to us. It turns a TIFF upright by itself.

    `ImageOps.exif_transpose` writes all tags back, and fails on any that a camera mistyped.
    """
    if image.format == "TIFF" or not image.info.keys() & {"exif", "xmp", "Raw profile type exif"}:
        return 1
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (ValueError, TypeError, SyntaxError):
        return 1


def upright_size(image: Image.Image) -> tuple[int, int]:
    return image.size if orientation(image) in (5, 6, 7, 8) else (image.height, image.width)


def to_rgb(
    image: Image.Image,
    size: tuple[int, int],
    rules: PixelRules,
    survey: Survey,
    deep: NDArray[Any] | None = None,
) -> NDArray[np.uint8]:
    """Upright 8-bit (3, height, width) pixels. `deep` holds values that `image` has rounded."""
    image.load()
    turn = _TURNS.get(orientation(image))
    if deep is None and image.mode[0] in "IF":
        deep = np.asarray(image)
    if deep is not None:
        image = _from_deep(deep, rules, survey)
    if image.has_transparency_data:
        image = _over_background(image.convert("RGBA"), rules, survey)
    if image.mode != "RGB":
        image = image.convert("RGB")
    if deep is None and survey.brightest <= FAINT:
        survey.see_bytes(np.asarray(image).transpose(2, 0, 1))
    if deep is None and rules.brightest < 255:
        image = Image.fromarray(to_bytes(np.asarray(image), 0, rules.brightest))
    image = _resized(image if turn is None else image.transpose(turn), size[::-1], rules)
    planes = b"".join(image.tobytes("raw", band) for band in "RGB")
    return np.frombuffer(planes, np.uint8).reshape(3, *size)


def _from_deep(values: NDArray[Any], rules: PixelRules, survey: Survey) -> Image.Image:
    if not np.isfinite(values).all():
        raise ValueError("it has NaN or infinite pixels")
    if rules.version == 1 and (values.dtype.kind == "f" or (values >> 16 != 0).any()):
        raise ValueError("its values need more than 16 bits")
    survey.see_deep(values)
    return Image.fromarray(to_bytes(values.astype(float), *rules.levels or (0, 65535)))


def _over_background(image: Image.Image, rules: PixelRules, survey: Survey) -> Image.Image:
    alpha = np.asarray(image.getchannel("A"))
    if alpha.min() < alpha.max():
        grey = np.asarray(image.convert("L"))
        for background, alike in ((255, grey > 223), (0, grey < 32)):
            if alpha[alike].sum() > 0.9 * alpha.sum():
                survey.cutouts.add(background)
    return Image.alpha_composite(Image.new("RGBA", image.size, (rules.background,) * 3), image)


def _resized(image: Image.Image, target: tuple[int, int], rules: PixelRules) -> Image.Image:
    """Scale to cover `target` and crop the centre, or pad a long image with its mean colour."""
    if image.size == target:
        return image
    if too_long(image.size, target, rules):
        ratio = min(target[0] / image.width, target[1] / image.height)
        image = image.resize(
            (max(1, round(image.width * ratio)), max(1, round(image.height * ratio)))
        )
        canvas = image.reduce(image.size).resize(target)
        canvas.paste(image, ((target[0] - image.width) // 2, (target[1] - image.height) // 2))
        return canvas
    spare = image.width - target[0], image.height - target[1]
    if min(spare) == 0 and rules.version > 1:  # a crop on whole pixels needs no resampling
        left, top = spare[0] // 2, spare[1] // 2
        return image.crop((left, top, left + target[0], top + target[1]))
    return ImageOps.fit(image, target)
