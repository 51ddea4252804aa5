"""Torchvision pipelines are written for PIL images or for tensors, and do not say which."""

import copy
import random
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor

from dctoolkit.utils.seeding import private_state

Transform = Callable[[Any], Any]


def takes_pictures(transform: Transform, picture: Image.Image, image: Tensor) -> bool:
    """Whether to give a pipeline the PIL form of an image, and not the tensor.

    PIL is tried first, since `RandAugment` and its like fail on floats only now and then. A
    pipeline that takes both but never makes a tensor, such as a lone `Resize`, gets the tensor.
    """
    results = _results(transform, picture)
    if results and not any(isinstance(result, Image.Image) for result in results):
        return True
    return not _results(transform, image)


def without_to_tensor(transform: Transform) -> Transform:
    """The pipeline for an image that is a tensor already."""
    kind = type(transform).__name__
    if kind == "Compose":
        shorter: Any = copy.copy(transform)
        shorter.transforms = list(map(without_to_tensor, shorter.transforms))
        return shorter
    return (lambda image: image) if kind == "ToTensor" else transform


def _results(transform: Transform, image: object) -> list[object]:
    """The views that it makes, or none if it fails. A seeded run is not disturbed."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with private_state():
            made = transform(image)
    except Exception:  # a fault of the pipeline's own is raised when it is really used
        return []
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
    return list(made) if isinstance(made, list | tuple) else [made]
