"""A trained network that travels with a set and labels each augmented crop."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from dctoolkit.images.store import Images
from dctoolkit.labels.base import Labels, View, soft_loss
from dctoolkit.networks.architectures import check_architecture
from dctoolkit.networks.passes import predict
from dctoolkit.training.recipe import Recipe
from dctoolkit.utils.checks import require_positive


@dataclass(frozen=True, kw_only=True)
class LabelCache:
    """Label the crops of this many epochs now, and store the labels in place of the teacher."""

    epochs: int
    top_k: int | None = None
    """How many of each crop's logits are kept. None keeps them all."""

    def __post_init__(self) -> None:
        require_positive(epochs=self.epochs, top_k=self.top_k)


@dataclass(frozen=True, kw_only=True)
class Teacher(Labels):
    """Relabelling, as in Yin, Xing and Shen, NeurIPS 2023.

    The network is frozen, and its weights are rounded to the float16 that the file holds, so a set
    gives the same labels before and after it is saved.
    """

    network: nn.Module
    architecture: str | None
    """The name from which `load` rebuilds it. A network with none needs a `cache`."""
    temperature: float
    student: Recipe
    """How the `paper` protocol trains a student."""
    cache: LabelCache | None = None

    def __post_init__(self) -> None:
        require_positive(temperature=self.temperature)
        if self.cache is None:
            check_architecture(self.architecture)
        self.network.eval().requires_grad_(False).load_state_dict(self.weights())

    def weights(self) -> dict[str, Tensor]:
        """The tensors as they are stored. Norm layers' small vectors keep their precision."""
        return {
            name: (tensor.half() if tensor.ndim > 1 and tensor.is_floating_point() else tensor)
            .cpu()
            .contiguous()
            for name, tensor in self.network.state_dict().items()
        }

    @torch.no_grad()
    def logits(self, images: Tensor) -> Tensor:
        """The network's output for normalised images, on the images' own device."""
        device = next(self.network.parameters()).device
        return predict(self.network, images.to(device)).to(images.device)

    def label(self, images: Tensor) -> Tensor:
        """Softened class probabilities for normalised images."""
        return (self.logits(images) / self.temperature).softmax(1)

    def targets(self, data: Images, epochs: Tensor, indices: Tensor, view: View) -> Tensor:
        return self.label(view.images)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        """A student's loss on the targets of `batch`, or on the normalised images that it saw."""
        targets = self.label(targets) if targets.ndim > 2 else targets
        return soft_loss(logits, targets, self.temperature)

    def for_control(self) -> Labels:
        """Soft labels help random images too, so they get the same teacher."""
        return self

    def describe(self) -> str:
        return f"soft, from a {self.architecture} teacher"

    def record(self) -> dict[str, Any]:
        about = {
            "architecture": self.architecture,
            "fitting": getattr(self.network, "fitting", None),
        }
        return {"teacher": about | {"temperature": self.temperature, "student": self.student}}

    def tensors(self) -> dict[str, Tensor]:
        return {f"teacher.{name}": weight for name, weight in self.weights().items()}

    def to(self, device: torch.device) -> "Teacher":
        if next(self.network.parameters()).device == device:
            return self
        return replace(self, network=copy.deepcopy(self.network).to(device))


def as_teacher(value: object) -> Teacher | None:
    return value if isinstance(value, Teacher) else None
