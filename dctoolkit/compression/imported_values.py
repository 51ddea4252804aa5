"""Undo whatever other code did to its images' values: normalisation, or ZCA whitening."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from dctoolkit.data.readers.tensor_files import Saved
from dctoolkit.errors import DataError, OptionError
from dctoolkit.images.store import Images

VALUES = ("auto", "plain", "normalised", "whitened")

# Most code normalises these two by numbers that are not their own. Keyed by shape and class count:
# the data's true mean, then the mean and standard deviation in use.
_CUSTOMARY = {
    ((3, 32, 32), 10): (
        (0.4914, 0.4822, 0.4465),
        (0.4914, 0.4822, 0.4465),
        (0.2023, 0.1994, 0.201),
    ),
    ((3, 64, 64), 200): ((0.4802, 0.4481, 0.3975), (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
}
_ZCA_EPSILON = 0.1
_ZCA_VALUES = 3 * 64 * 64


def source_values(
    saved: Saved,
    real: Images,
    values: str,
    mean: Sequence[float] | None,
    std: Sequence[float] | None,
) -> Tensor:
    """The set's images on the scale that the real ones came in."""
    images, space = saved.images, real.space
    if images.dtype == torch.uint8:
        return space.to_source(images)
    if values == "plain":
        return images
    if values == "whitened":
        return _unwhitened(images, real)
    if values == "auto" and mean is None and std is None:
        if min(space.low) - 1e-4 <= images.min() and images.max() <= max(space.high) + 1e-4:
            return images
        if images.min() >= 0 and images.max() > 20 * max(space.high):
            raise DataError(
                "the set's floats seem to run to 255; save them as uint8, or divide them"
            )
        _refuse_whitened(images, real)
        mean, std = _customary(real, saved.by_dc_scripts)
    centre, spread = (
        torch.tensor(v)[:, None, None] for v in (mean or space.mean, std or space.std)
    )
    if {len(centre), len(spread)} - {1, images.shape[1]} or spread.min() <= 0:
        raise OptionError("mean and std need a number for each channel, and std must be above 0")
    return images * spread + centre


def _customary(real: Images, by_dc_scripts: bool) -> tuple[Sequence[float], Sequence[float]]:
    """The DC scripts' numbers for their own files. Other code may have used either."""
    if known := _CUSTOMARY.get((real.shape, real.num_classes)):
        true, mean, std = known
        distance = max(abs(a - b) for a, b in zip(real.space.mean, true, strict=True))
        if by_dc_scripts and distance < 0.02:
            return mean, std
        if distance < 0.04:
            flags = f"--mean {','.join(map(str, mean))} --std {','.join(map(str, std))}"
            raise DataError(
                "such data is often normalised by numbers that are not its own; pass "
                f"{flags} if this set was, or --values normalised for the data's own"
            )
    return real.space.mean, real.space.std


def _refuse_whitened(images: Tensor, real: Images) -> None:
    """Much of a photograph's variance is in its mean colour. Whitening leaves almost none there."""

    def share(batch: Tensor) -> float:
        return float(batch.mean((2, 3)).var(0).mean() / batch.var(0).mean())

    if len(images) < 2:
        return
    sample = real.take(torch.arange(0, len(real), 1 + len(real) // 256))
    if (usual := share(sample)) > 0.05 and share(images) < usual / 8:
        raise DataError(
            "the set's images look ZCA-whitened; pass --values whitened to undo that as MTT does "
            "it, or --values normalised if they are not"
        )


def _unwhitened(images: Tensor, real: Images) -> Tensor:
    """The inverse of a ZCA that is fitted to all real images, as MTT's code fits it."""
    width = math.prod(real.shape)
    if width > _ZCA_VALUES:
        raise OptionError("whitening can be undone for images of up to 64×64 px")
    total, products = torch.zeros(width), torch.zeros(width, width)
    centre = torch.tensor(real.space.mean)[:, None, None]
    for rows in real.rows.split(2048):
        batch = (real.space.to_source(real.pixels[rows]) - centre).flatten(1)
        total += batch.sum(0)
        products.addmm_(batch.T, batch)
    mean = total / len(real)
    spectrum, basis = torch.linalg.eigh((products - len(real) * mean.outer(mean)) / (len(real) - 1))
    coloured = (images.flatten(1) @ basis * (spectrum + _ZCA_EPSILON).sqrt()) @ basis.T
    return (coloured + mean).view(images.shape) + centre
