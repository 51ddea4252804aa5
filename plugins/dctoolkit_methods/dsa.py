"""Differentiable Siamese augmentation: Zhao and Bilen, ICML 2021."""

from dataclasses import dataclass
from typing import Any, ClassVar

from dctoolkit import Method, hookimpl
from dctoolkit_methods.gradient_matching import PAPER, GradientMatching


@dataclass(frozen=True, kw_only=True)
class DSA(GradientMatching):
    """Gradient matching under differentiable Siamese augmentation."""

    augmented: ClassVar[bool] = True
    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": PAPER | {"init": "real"}}


@hookimpl
def dctoolkit_methods() -> dict[str, type[Method]]:
    return {"dsa": DSA}
