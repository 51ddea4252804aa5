"""The search space of the DC, DSA and DM papers."""

from collections.abc import Sequence

import nni
from nni.mutable import ensure_frozen
from nni.nas.nn.pytorch import ModelSpace
from torch import Tensor

from dctoolkit import Shape, build_network


class ConvNetSpace(ModelSpace):
    """720 ConvNets: four depths and widths, five norms, three activations and three poolings."""

    def __init__(
        self,
        shape: Shape,
        classes: int,
        depths: Sequence[int] = (1, 2, 3, 4),
        widths: Sequence[int] = (32, 64, 128, 256),
    ) -> None:
        super().__init__()
        choices = {
            "depth": depths,
            "width": widths,
            "norm": ("instance", "batch", "layer", "group", "none"),
            "activation": ("relu", "leakyrelu", "sigmoid"),
            "pooling": ("avg", "max", "none"),
        }
        settings = ",".join(
            f"{name}={ensure_frozen(self.add_mutable(nni.choice(name, list(values))))}"
            for name, values in choices.items()
        )
        self.network = build_network(f"convnet:{settings}", shape, classes)
        self.cpu_chunk = self.network.cpu_chunk

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)
