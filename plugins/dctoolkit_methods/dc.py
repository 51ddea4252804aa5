"""Dataset condensation with gradient matching: Zhao, Mopuri and Bilen, ICLR 2021."""

from dataclasses import dataclass
from typing import Any, ClassVar

from dctoolkit import Method, hookimpl
from dctoolkit_methods.gradient_matching import PAPER, GradientMatching, Inner
from dctoolkit_methods.matching import Network


@dataclass(frozen=True, kw_only=True)
class DC(GradientMatching):
    """Gradient matching: make each class's images give the real images' weight gradients."""

    # Unaugmented, it gains more from a wider network than from the rounds that this costs.
    network: Network = "convnet:width=64"
    inner: Inner = 1

    augmented: ClassVar[bool] = False
    presets: ClassVar[dict[str, dict[str, Any]]] = {"paper": PAPER | {"init": "noise"}}


@hookimpl
def dctoolkit_methods() -> dict[str, type[Method]]:
    return {"dc": DC}
