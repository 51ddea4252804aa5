"""The network of gradient matching, which follows the synthetic set's training between rounds."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dctoolkit import Step, has_batch_norm, in_chunks, predict
from dctoolkit_methods.optimisers import SGD

_SHARDS = 2  # on a CPU, whatever the number of workers, so that the images do not depend on it


class Follower:
    """Trains a network by SGD."""

    def __init__(self, network: nn.Module, lr: float, momentum: float) -> None:
        self.network, self.lr = network, lr
        self.weights = [weight for weight in network.parameters() if weight.requires_grad]
        self.optimiser = SGD(self.weights, lr, momentum)
        self.sharded = self.weights[0].is_cpu and not has_batch_norm(network)

    def descend(self, step: Step, images: Tensor, labels: Tensor) -> None:
        if not self.sharded:
            return self.optimiser.apply(self._gradients(images, labels, len(images)), self.lr)
        sizes = [weight.numel() for weight in self.weights]
        total = images.new_zeros(sum(sizes))
        shards = zip(images.chunk(_SHARDS), labels.chunk(_SHARDS), strict=True)
        with torch.random.fork_rng([]):  # sharing reseeds, and the next batch must be another
            for shard in step.share(shards):
                total += torch.cat([g.flatten() for g in self._gradients(*shard, len(images))])
        pieces = zip(step.total(total).split(sizes), self.weights, strict=True)
        self.optimiser.apply([piece.view_as(weight) for piece, weight in pieces], self.lr)

    def _gradients(self, images: Tensor, labels: Tensor, batch: int) -> list[Tensor]:
        def piece(rows: slice) -> tuple[Tensor, ...]:
            logits = predict(self.network, images[rows])
            loss = F.cross_entropy(logits, labels[rows], reduction="sum") / batch
            return torch.autograd.grad(loss, self.weights, materialize_grads=True)

        pieces = in_chunks(piece, self.network, images)
        return [sum(rest, first) for first, *rest in zip(*pieces, strict=True)]
