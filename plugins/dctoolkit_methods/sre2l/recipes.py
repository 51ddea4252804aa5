"""SRe2L's settings for all three stages: ours, and the paper's for each image size."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

from torch import Tensor

from dctoolkit import Augmentation, Recipe
from dctoolkit_methods.losses.batch_norm_distance import published_distance, relative_distance

RecipeName = Literal["fast", "published"]
_TINY = 16  # pixels along a side


@dataclass(frozen=True, kw_only=True)
class Stages:
    squeeze: Recipe
    steps: int
    lr: float
    alpha: float
    distance: Callable[[Tensor, Tensor], Tensor] = published_distance
    softening: float = 1.0
    """The cross-entropy's temperature. A soft one goes on pulling once the teacher is sure."""
    multi_crop: bool = False
    coarse_to_fine: bool = False
    betas: tuple[float, float] = (0.5, 0.9)
    view: Callable[[Tensor], Tensor]
    """What the teacher is shown in each recovery step, between the crop and the circular shift."""
    shifts: tuple[int, int]
    """The least and the greatest circular shift, in pixels."""
    temperature: float
    student: Recipe

    def overridden(self, teacher_epochs: float | None, **values: Any) -> "Stages":
        squeeze = replace(self.squeeze, epochs=teacher_epochs or self.squeeze.epochs)
        return replace(self, squeeze=squeeze, **{k: v for k, v in values.items() if v is not None})


def stages_for(
    name: RecipeName, shape: tuple[int, int, int], safe: Augmentation, from_noise: bool = False
) -> Stages:
    """`safe` holds the families that leave the data's classes alone."""
    side = max(shape[1:])
    if name == "fast":
        if not from_noise:
            return _fast(safe)
        return _tiny_from_noise(safe, side) if side <= _TINY else _fast_from_noise(safe, side)
    return _cifar(safe) if side <= 32 else _tiny_imagenet(safe) if side <= 64 else _imagenet(safe)


def _fast(safe: Augmentation) -> Stages:
    adamw = Recipe(optimiser="adamw", batch=64, schedule="triangle")
    return Stages(
        squeeze=replace(adamw, epochs=30, lr=0.005, weight_decay=0.05),
        steps=4000,
        lr=0.05,
        alpha=10.0,
        distance=relative_distance,
        betas=(0.8, 0.99),
        view=safe,
        shifts=(0, 0),
        temperature=4,
        student=replace(adamw, batch=25, lr=0.006, weight_decay=0.01, mixing="cutmix"),
    )


def _fast_from_noise(safe: Augmentation, side: int) -> Stages:
    """Noise has far to go, so it takes the paper's larger steps, crops and shifts."""
    reach = side // 8 if "crop" in safe.families else 0  # or the teacher never saw a shift
    return replace(
        _fast(safe),
        lr=0.25,
        alpha=30.0,
        coarse_to_fine=True,
        betas=(0.5, 0.9),
        multi_crop=side > 32,
        view=_one_draw(safe.chain("flip")),
        shifts=(-reach, reach),
    )


def _tiny_from_noise(safe: Augmentation, side: int) -> Stages:
    """A few pixels meet the statistics, and convince the teacher, before they look like a class.

    So the class pulls harder. An object fills such an image, and a circular shift would tear it.
    """
    return replace(
        _fast_from_noise(safe, side),
        lr=0.5,
        alpha=float(side),
        softening=4.0,
        view=Augmentation(()),
        shifts=(0, 0),
    )


_STUDENT = Recipe(optimiser="adamw", lr=1e-3, weight_decay=0.01, schedule="cosine")


def _cifar(safe: Augmentation) -> Stages:
    shifted = safe.chain("crop", "flip")
    return Stages(
        squeeze=Recipe(epochs=200, batch=128, lr=0.1, schedule="cosine", augmentation=shifted),
        steps=1000,
        lr=0.25,
        alpha=0.01,
        view=Augmentation(()),
        shifts=(0, 4),
        temperature=30,
        student=replace(
            _STUDENT, epochs=400, batch=128, augmentation=shifted, mixing="mixup", mixing_alpha=0.8
        ),
    )


def _tiny_imagenet(safe: Augmentation) -> Stages:
    zoomed = safe.chain("zoom", "flip")
    squeeze = Recipe(
        epochs=50, warmup=5, lr=0.2, weight_decay=1e-4, schedule="cosine", augmentation=zoomed
    )
    return Stages(
        squeeze=squeeze,
        steps=4000,
        lr=0.1,
        alpha=1.0,
        multi_crop=True,
        view=_one_draw(safe.chain("flip")),
        shifts=(-4, 4),
        temperature=20,
        student=replace(squeeze, epochs=100),
    )


def _imagenet(safe: Augmentation) -> Stages:
    """The paper takes a pretrained teacher at this size; ours trains as Tiny-ImageNet's does."""
    student = replace(
        _STUDENT, epochs=300, batch=1024, augmentation=safe.chain("zoom", "flip"), mixing="cutmix"
    )
    return replace(_tiny_imagenet(safe), lr=0.25, alpha=0.01, shifts=(0, 32), student=student)


def _one_draw(augmentation: Augmentation) -> Callable[[Tensor], Tensor]:
    """The paper flips the whole batch alike."""
    return lambda images: augmentation.siamese()(images)
