"""The network of gradient matching, which follows the synthetic set's training between rounds."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dctoolkit import Step, has_batch_norm, in_chunks, predict
from dctoolkit_methods.optimisers import SGD

_SHARDS = 2  # on a CPU, whatever the number of workers, so that the images do not depend on it
_EAGER_STEPS = 2  # before a CUDA graph is recorded; libraries set themselves up in these


class Follower:
    """Trains a network by SGD. `graphed` promises that its pass is the same CUDA work each time."""

    def __init__(self, network: nn.Module, lr: float, momentum: float, graphed: bool) -> None:
        self.network, self.lr = network, lr
        self.weights = [weight for weight in network.parameters() if weight.requires_grad]
        self.optimiser = SGD(self.weights, lr, momentum)
        self.sharded = self.weights[0].is_cpu and not has_batch_norm(network)
        self._descend = _replayed(self._alone) if graphed else self._alone

    def descend(self, step: Step, images: Tensor, labels: Tensor) -> None:
        if not self.sharded:
            return self._descend(images, labels)
        sizes = [weight.numel() for weight in self.weights]
        total = images.new_zeros(sum(sizes))
        shards = zip(images.chunk(_SHARDS), labels.chunk(_SHARDS), strict=True)
        with torch.random.fork_rng([]):  # sharing reseeds, and the next batch must be another
            for shard in step.share(shards):
                total += torch.cat([g.flatten() for g in self._gradients(*shard, len(images))])
        pieces = zip(step.total(total).split(sizes), self.weights, strict=True)
        self.optimiser.apply([piece.view_as(weight) for piece, weight in pieces], self.lr)

    def _alone(self, images: Tensor, labels: Tensor) -> None:
        self.optimiser.apply(self._gradients(images, labels, len(images)), self.lr)

    def _gradients(self, images: Tensor, labels: Tensor, batch: int) -> list[Tensor]:
        def piece(rows: slice) -> tuple[Tensor, ...]:
            logits = predict(self.network, images[rows])
            loss = F.cross_entropy(logits, labels[rows], reduction="sum") / batch
            return torch.autograd.grad(loss, self.weights, materialize_grads=True)

        pieces = in_chunks(piece, self.network, images)
        return [sum(rest, first) for first, *rest in zip(*pieces, strict=True)]


def _replayed(function: Callable[..., None]) -> Callable[..., None]:
    """Launch a function's kernels as one CUDA graph, since a small batch waits on launches."""
    calls: dict[torch.Size, int] = {}
    graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, list[Tensor]]] = {}

    def call(*inputs: Tensor) -> None:
        shape = inputs[0].shape
        calls[shape] = calls.get(shape, 0) + 1
        if calls[shape] <= _EAGER_STEPS:
            return function(*inputs)
        with torch.cuda.device(inputs[0].device):
            if shape not in graphs:
                graph, slots = graphs[shape] = torch.cuda.CUDAGraph(), [x.clone() for x in inputs]
                record = partial(torch.cuda.graph, capture_error_mode="thread_local")
                with record(graph, stream=torch.cuda.Stream()):
                    function(*slots)
            graph, slots = graphs[shape]
            for slot, values in zip(slots, inputs, strict=True):
                slot.copy_(values)
            graph.replay()

    return call
