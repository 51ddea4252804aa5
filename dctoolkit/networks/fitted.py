"""Fit a network that was trained elsewhere to a set's normalisation, size and classes."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dctoolkit.images.resample import resize
from dctoolkit.utils import limits
from dctoolkit.utils.units import Shape


@dataclass(frozen=True, kw_only=True)
class Fitting:
    scale: tuple[float, ...]
    shift: tuple[float, ...]
    """Each of the body's channels reads `normalised × scale + shift`. Grey feeds them all."""
    side: int | None
    """The body sees images at this size; with None, at their own."""
    classes: int
    """How many outputs the body has."""
    outputs: tuple[int, ...]
    """The output that stands for each of the set's classes."""

    def __post_init__(self) -> None:
        if not 0 < len(self.scale) == len(self.shift) <= limits.MAX_CHANNELS:
            raise ValueError("a teacher needs one scale and one shift for each channel")
        if self.classes > limits.MAX_CLASSES or not all(
            0 <= output < self.classes for output in self.outputs
        ):
            raise ValueError(
                f"a teacher needs an output for each class, of {limits.MAX_CLASSES:,} at most"
            )
        if self.side is not None:
            limits.check_size((self.side, self.side))

    def body_shape(self, shape: Shape) -> Shape:
        return len(self.scale), self.side or shape[1], self.side or shape[2]


class Fitted(nn.Module):
    """Takes a set's normalised images, and gives logits for the set's classes."""

    scale: Tensor
    shift: Tensor
    outputs: Tensor

    def __init__(self, body: nn.Module, fitting: Fitting) -> None:
        super().__init__()
        self.body, self.fitting = body, fitting
        for name, values in (("scale", fitting.scale), ("shift", fitting.shift)):
            column = torch.tensor(values, dtype=torch.float32)[:, None, None]
            self.register_buffer(name, column, persistent=False)
        self.register_buffer("outputs", torch.tensor(fitting.outputs), persistent=False)

    def inputs(self, images: Tensor) -> Tensor:
        """The images as the body expects them."""
        side = self.fitting.side
        if side and images.shape[2:] != (side, side):
            images = resize(images, (side, side))
        return images * self.scale + self.shift

    def forward(self, images: Tensor) -> Tensor:
        return self.body(self.inputs(images))[:, self.outputs]
