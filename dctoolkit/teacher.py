"""A trained network that travels with a set and labels each augmented crop."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dctoolkit.contract.options import require_positive
from dctoolkit.errors import OptionError
from dctoolkit.networks.factory import ARCHITECTURES, is_built_in
from dctoolkit.networks.passes import predict
from dctoolkit.recipe import Recipe


@dataclass(frozen=True, kw_only=True)
class Teacher:
    """Relabelling, as in Yin, Xing and Shen, NeurIPS 2023.

    The network is frozen, and its weights are rounded to the float16 that the file holds, so a set
    gives the same labels before and after it is saved.
    """

    network: nn.Module
    architecture: str
    """A built-in network's name, from which `load` rebuilds it."""
    temperature: float
    student: Recipe
    """How the `paper` protocol trains a student."""

    def __post_init__(self) -> None:
        require_positive(temperature=self.temperature)
        self.check_architecture(self.architecture)
        self.network.eval().requires_grad_(False).load_state_dict(self.weights())

    @staticmethod
    def check_architecture(name: str) -> None:
        """Opening a file must run no code of a user's, so a teacher is a built-in network."""
        if not is_built_in(name):
            known = ", ".join(ARCHITECTURES)
            raise OptionError(f"a teacher must be one of {known}, not {name!r}")

    def weights(self) -> dict[str, Tensor]:
        """The tensors as they are stored. Norm layers' small vectors keep their precision."""
        return {
            name: (tensor.half() if tensor.ndim > 1 else tensor).cpu().contiguous()
            for name, tensor in self.network.state_dict().items()
        }

    @torch.no_grad()
    def label(self, images: Tensor) -> Tensor:
        """Softened class probabilities for normalised images."""
        return (predict(self.network, images) / self.temperature).softmax(1)

    def loss(self, logits: Tensor, images: Tensor) -> Tensor:
        """A student's KL divergence from the teacher, on the normalised images that it just saw.

        The factor T² keeps the gradient's size the same at any temperature.
        """
        student = (logits / self.temperature).log_softmax(1)
        return F.kl_div(student, self.label(images), reduction="batchmean") * self.temperature**2
