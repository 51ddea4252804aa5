"""Recovery's loss and its gradient, from sums over shards that workers can share.

The teacher is in eval mode, so images meet only in the batch's statistics. Those are sums, and so
cutting a batch up, for a second core or for lack of memory, leaves the gradient what it was.
"""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dctoolkit import Fitted, Run, Step, build_network, embed, predict, within_memory
from dctoolkit_methods.losses.batch_norm_distance import input_moments, moment_gaps
from dctoolkit_methods.losses.mean_distance import spread
from dctoolkit_methods.sre2l.recipes import Stages

_CHUNK_PIXELS, _LEAST_CHUNK = 2**17, 4
_RANDOM_NETWORK = "convnet:width=32,side=64"
_REAL_BATCH, _LEAST_REAL_BATCH, _REAL_IMAGES = 32, 8, 320  # for a class, and for all of a step


class Objective:
    """Cross-entropy + α × the statistics loss + `class_weight` × the class term, for one part."""

    def __init__(self, run: Run, teacher: nn.Module, stages: Stages, class_weight: float) -> None:
        self.run, self.stages, self.class_weight = run, stages, class_weight
        self.teacher = _Measured(teacher, torch.zeros(1, *run.task.shape, device=run.device))
        fitted = isinstance(teacher, Fitted)
        self.targets = teacher.get_buffer("outputs")[run.labels] if fitted else run.labels
        self.shards = _shards(run, self.teacher.cpu_chunk)

    def __call__(
        self, step: Step, images: Tensor, view: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        """The loss when the teacher is shown `view` of the images, and its gradient."""
        return within_memory(partial(self._attempt, step, images, view), images.device)

    def _attempt(
        self, step: Step, images: Tensor, view: Callable[[Tensor], Tensor]
    ) -> tuple[Tensor, Tensor]:
        decoded, shared = self.run.enlarge(images), len(self.shards) > 1
        shown, shards = view(decoded), enumerate(self.shards)
        terms = images.new_zeros(len(self.shards), 2 + self.teacher.moments)
        for number, classes in step.share(shards) if shared else shards:
            terms[number] = self._terms(classes, decoded, shown)
        # Each shard has its own row, and its own images' gradient, so no sum's order can vary.
        total = step.total if shared else lambda tensor: tensor
        terms = total(terms.detach().clone()) + (terms - terms.detach())
        misfit, class_term, moments = terms.sum(0).tensor_split([1, 2])
        distance = self.stages.distance(*moment_gaps(moments.view(2, -1), self.teacher.layers))
        loss = (misfit + self.stages.alpha * distance + self.class_weight * class_term).sum()
        if not loss.requires_grad:  # there are more workers than shards
            return loss, total(torch.zeros_like(images))
        return loss.detach(), total(torch.autograd.grad(loss, images)[0].contiguous())

    def _terms(self, classes: list[int], decoded: Tensor, shown: Tensor) -> Tensor:
        """These classes' share of the cross-entropy, of the class term and of the moments."""
        run = self.run
        rows = slice(run.classes[classes[0]].start, run.classes[classes[-1]].stop)
        logits, moments = predict(self.teacher, shown[rows]).tensor_split(
            [-self.teacher.moments], 1
        )
        soft = self.stages.softening
        misfit = (
            soft * F.cross_entropy(logits / soft, self.targets[rows]) * len(logits) / len(shown)
        )
        class_term = torch.zeros_like(misfit)
        if self.class_weight:
            class_term = class_distances(run, classes, decoded[rows], run.labels[rows]).sum()
        both = torch.stack([misfit, class_term / len(run.classes)])
        return torch.cat([both, moments.sum(0) / len(shown)])


def class_distances(run: Run, classes: list[int], images: Tensor, labels: Tensor) -> Tensor:
    """Each class's mean distance in one random network, relative to the class's own spread."""
    network = build_network(_RANDOM_NETWORK, run.task.shape, 1).requires_grad_(False)
    network, augment = network.to(run.device), run.augmentation.siamese()
    size = min(_REAL_BATCH, max(_LEAST_REAL_BATCH, _REAL_IMAGES // len(run.classes)))
    chosen = [run.real.choose(label, size) for label in classes]
    turns = torch.arange(max(map(len, chosen)))  # a class with fewer images repeats them
    batch = run.real.take(torch.cat([own[turns % len(own)] for own in chosen]))
    real = embed(network, augment(batch)).unflatten(0, (len(classes), -1))
    members = (labels.new_tensor(classes)[:, None] == labels).float()
    means = members @ embed(network, augment(images)) / members.sum(1, keepdim=True)
    return (means - real.mean(1)).square().sum(1) / torch.vmap(spread)(real)


class _Measured(nn.Module):
    """Gives each image all of the teacher's logits, and then the moments of its chunk.

    The logits include those of classes outside the data, which an image must not resemble either.
    """

    def __init__(self, teacher: nn.Module, example: Tensor) -> None:
        super().__init__()
        self.body = teacher.body if isinstance(teacher, Fitted) else teacher
        self.inputs = teacher.inputs if isinstance(teacher, Fitted) else lambda images: images
        example = self.eval().inputs(example)
        _, moments, self.layers = input_moments(self.body, partial(self.body, example))
        self.moments = moments.numel()
        self.cpu_chunk = max(_LEAST_CHUNK, _CHUNK_PIXELS // example[0, 0].numel())

    def forward(self, images: Tensor) -> Tensor:
        logits, moments, _ = input_moments(self.body, lambda: self.body(self.inputs(images)))
        return torch.cat([logits.float(), moments.flatten().expand(len(images), -1)], 1)


def _shards(run: Run, chunk: int) -> list[list[int]]:
    """The classes of each shard. Only a CPU's workers share a part, and only if it is the only one.

    Their number is even, and does not follow the number of workers, which the images then would.
    """
    alone = run.task.device == "cpu" and len(run.part) == len(run.task.labels)
    count = 2 * max(1, len(run.labels) // (4 * chunk)) if alone else 1
    pieces = torch.tensor(list(run.classes)).tensor_split(count)
    return [piece.tolist() for piece in pieces if len(piece)]
