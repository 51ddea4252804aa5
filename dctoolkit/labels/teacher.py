"""A trained network that travels with a set and labels each augmented crop."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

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
class Teacher:
    """Relabelling, as in Yin, Xing and Shen, NeurIPS 2023.

    The network is frozen, and its weights are rounded to the float16 that the file holds, so a set
    gives the same labels before and after it is saved.
    """

    network: nn.Module
    architecture: str | None
    """The name from which `load` rebuilds it. A network with none can only label ahead."""
    temperature: float
    student: Recipe
    """How the `paper` protocol trains a student."""
    ahead: LabelCache | None = None

    def __post_init__(self) -> None:
        require_positive(temperature=self.temperature)
        if self.ahead is None:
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

    def loss(self, logits: Tensor, images: Tensor) -> Tensor:
        """A student's loss on the normalised images that it just saw."""
        return soft_loss(logits, self.label(images), self.temperature)


def soft_loss(logits: Tensor, targets: Tensor, temperature: float) -> Tensor:
    """KL divergence from softened targets. T² keeps the gradient's size at any temperature."""
    student = (logits / temperature).log_softmax(1)
    return F.kl_div(student, targets, reduction="batchmean") * temperature**2
