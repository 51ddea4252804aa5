"""A network's weights at even stages of its training."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from dctoolkit.runtime.steps import Step


class Snapshots:
    """Pass one to `run.train`. Item 0 is the network's first weights, and item `count` its last.

    An item maps names to parameters, as `torch.func.functional_call` takes them. Buffers, such
    as BatchNorm's statistics, are not kept.

    Example:
        >>> path = Snapshots(network, 20)
        >>> run.train(network, recipe, snapshots=path, stage="Training the expert")
        >>> logits = torch.func.functional_call(network, path[3], images)
    """

    def __init__(self, network: nn.Module, count: int) -> None:
        self._network = network
        self.weights = self._flat().repeat(count + 1, 1)
        """(count + 1, parameters)"""

    def __len__(self) -> int:
        return len(self.weights)

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        shapes = {name: weight.shape for name, weight in self._network.named_parameters()}
        pieces = self.weights[index].split([shape.numel() for shape in shapes.values()])
        return {name: flat.view(shapes[name]) for name, flat in zip(shapes, pieces, strict=True)}

    def during(self, steps: Iterator[Step]) -> Iterator[Step]:
        """Each snapshot ends as the weights after the last step that began before its stage."""
        for step in steps:
            yield step
            self.weights[int(step.fraction * (len(self) - 1) + 1e-9) + 1 :] = self._flat()

    def _flat(self) -> Tensor:
        return torch.cat([weight.detach().flatten() for weight in self._network.parameters()])
