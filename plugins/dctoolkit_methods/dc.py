"""Dataset condensation with gradient matching: Zhao, Mopuri and Bilen, ICLR 2021."""

from dataclasses import dataclass
from typing import Any, ClassVar

from dctoolkit import Method, hookimpl
from dctoolkit_methods.gradient_matching import PAPER, GradientMatching


@dataclass(frozen=True, kw_only=True)
class DC(GradientMatching):
    """Gradient matching: make each class's images give the real images' weight gradients."""

    augmented: ClassVar[bool] = False
    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": PAPER | {"init": "noise"}}


@hookimpl
def dctoolkit_methods() -> dict[str, type[Method]]:
    return {"dc": DC}
