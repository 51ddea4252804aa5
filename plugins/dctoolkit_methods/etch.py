"""Our own method for a budget in bytes: thousands of coded images, each moved a little.

It starts from real images that still stand for their class once they are coded. Then it matches
their embeddings to real ones, as `mosaic` does, through the codec's quantiser. The codec takes back
whatever bits a step adds, so they move to the coefficients that teach most. With so many images the
danger is noise, which costs bits. So it steps in the codec's basis, least where images are weak.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dctoolkit import (
    Method,
    Preview,
    Recipe,
    Run,
    Task,
    Tiles,
    embed,
    hookimpl,
    predict,
    require_positive,
)
from dctoolkit_methods import photographs
from dctoolkit_methods.losses.mean_distance import spread
from dctoolkit_methods.matching import LearningRate, Network
from dctoolkit_methods.optimisers import Adam

STEPS = 4000
# AVIF cannot take bits back, so over many steps the images drift into marks of their class.
AVIF_STEPS, AVIF_QUANTUM = 60, 0.3
EXPERT_SHARE = 0.25  # of the time
HERDING_SHARE = 0.3  # of a part's time, at most
CANDIDATES, HARDEST = 5000, 0.15  # real images that are compared, and the share that is passed over
HARD_FROM = 0.18  # the expert's errors, on data that counts as hard
TURN = 4  # one step in this many asks the expert
LEAST_TRAINED = 0.3  # the blends' share of the expert
LEAST_REAL = 128  # in a step
LARGEST_PART = 600  # images; the kernel costs the square of their number
_CHUNK, _TARGETS = 256, 1000


@dataclass(frozen=True, kw_only=True)
class Etch:
    """Many coded images, matched through their codec. The default for small images in `--bytes`."""

    network: Network = "convnet:width=16,last=64"
    lr: LearningRate = 0.04
    expert_epochs: Annotated[float, "The expert's training, at most."] = 30.0
    expert_weight: Annotated[float, "The weight of the expert's cross-entropy."] = 0.005
    tries_avif: Annotated[bool, "Code small images in AVIF where it beats the DCT."] = True

    presets: ClassVar[dict[str, dict[str, Any]]] = {"memory": {"tries_avif": False}}

    def __post_init__(self) -> None:
        require_positive(
            lr=self.lr, expert_epochs=self.expert_epochs, expert_weight=self.expert_weight or None
        )

    def claim(self, preview: Preview) -> str | None:
        if preview.bytes and not photographs.are_photographs(preview.size):
            return "the default for small images in a budget of bytes"
        return None

    def image_bytes(self, task: Task, class_bytes: float) -> float:
        """Optimised images can be a little coarser than real ones."""
        return 78 * (math.prod(task.shape) / 3072) ** 0.15 * (class_bytes / 30_000) ** 0.3

    def split(self, task: Task) -> list[list[int]]:
        return task.by_class(most=LARGEST_PART)

    def prepare(self, run: Run) -> tuple[nn.Module, nn.Module, float]:
        """The expert before and after its training, and from 0 to 1 how much to ease the images.

        Easy images teach hard data best, but easy data is learnt from its hard images.
        """
        first = run.network(self.network)
        expert = copy.deepcopy(first)
        recipe = Recipe(epochs=self.expert_epochs, batch=64, lr=0.03, schedule="triangle")
        right = run.train(expert, recipe, share=EXPERT_SHARE, stage="Training the expert")
        easing = min(1, (1 - right) / HARD_FROM) ** 2
        return first.requires_grad_(False), expert.requires_grad_(False), easing

    def condense(self, run: Run) -> Tensor:
        first, expert, easing = run.prepared
        (label,), blended = run.classes, copy.deepcopy(expert)
        images = _herded(run, expert, label, easing * HARDEST).requires_grad_()
        optimiser = _CodecAdam(images, run.shrink(run.real.sample(label, _CHUNK)), run)
        count = AVIF_STEPS if _through_avif(run.task) else STEPS
        for step in run.steps(count, images=images, optimiser=optimiser):
            share = LEAST_TRAINED + (1 - LEAST_TRAINED) * float(torch.rand(()))
            for out, *ends in zip(*(n.parameters() for n in (blended, first, expert)), strict=True):
                torch.lerp(ends[0], ends[1], share, out=out)
            augment, coded = run.augmentation.siamese(), run.enlarge(images)
            real = run.real.sample(label, max(LEAST_REAL, 3 * len(images) // 2))
            loss = _discrepancy(embed(blended, augment(real)), embed(blended, augment(coded)))
            if step.index % TURN == 0 and self.expert_weight:
                logits = predict(expert, run.augmentation(coded))
                loss = loss + easing * self.expert_weight * F.cross_entropy(logits, run.labels)
            step.descend(optimiser, loss, self.lr * step.cosine)
        return images


class _CodecAdam(Adam):
    """Adam on the codec's coefficients, in steps of its quantiser; less where `real` is weak."""

    def __init__(self, images: Tensor, real: Tensor, run: Run) -> None:
        super().__init__([images], lr=0, betas=(0.8, 0.99))
        self.transform = run.task.codec.transform
        quantum = AVIF_QUANTUM if _through_avif(run.task) else run.task.codec.quantum or 1.0
        sizes = self.transform(real).square().mean(0).sqrt()
        self.scale = quantum * (sizes / quantum).clamp(max=1).sqrt()

    @torch.no_grad()
    def apply(self, gradients: Sequence[Tensor], lr: float) -> None:
        (images,), move = self.tensors, torch.zeros_like(gradients[0])
        self.tensors = [move]
        super().apply([self.transform(gradients[0]) * 1e4], lr)  # far above Adam's epsilon
        self.tensors = [images.add_(self.transform(move * self.scale, inverse=True))]


def _through_avif(task: Task) -> bool:
    return task.codec.quantum is None and not isinstance(task.codec, Tiles)


@torch.no_grad()
def _herded(run: Run, expert: nn.Module, label: int, hardest: float) -> Tensor:
    """Tiles of the real images that, once coded, best cover their class in the expert's eyes."""
    count, pool = len(run.labels), run.candidates(label)
    kept_back = run.seconds_left() * (1 - HERDING_SHARE) if run.seconds_left() < math.inf else -1
    head = [layer for layer in expert.modules() if isinstance(layer, nn.Linear)][-1]
    features, errors = [], []
    for indices in pool[: max(CANDIDATES, count)].split(_CHUNK):
        if run.seconds_left() <= kept_back:
            break
        coded = run.enlarge(run.shrink(run.real.take(indices)))
        features.append(embed(expert, coded))
        errors.append(-head(features[-1]).log_softmax(1)[:, label])
    if (usable := int((1 - hardest) * sum(map(len, errors)))) > count:
        easy = torch.cat(errors).argsort(stable=True)[:usable].sort().values
        pool = pool[easy[kernel_herding(torch.cat(features)[easy], count)].cpu()]
    return run.shrink(run.real.take(pool[:count]))


def _discrepancy(real: Tensor, synthetic: Tensor) -> Tensor:
    """`kernel_distance` less its constant term, which here would be most of the work."""
    centre, scale = real.mean(0), (2 * spread(real)).rsqrt()
    real, synthetic = (real - centre) * scale, (synthetic - centre) * scale
    return _kernel(synthetic, synthetic).mean() - 2 * _kernel(synthetic, real).mean()


def _kernel(a: Tensor, b: Tensor) -> Tensor:
    return (2 * a @ b.T - a.square().sum(1, keepdim=True) - b.square().sum(1)).exp()


def kernel_herding(features: Tensor, count: int) -> list[int]:
    """Of shuffled rows, those that in turn most lower the discrepancy (Chen et al., UAI 2010)."""
    points = (features - features.mean(0)) * spread(features).rsqrt()
    lengths, wanted = points.square().sum(1), _kernel(points[:_TARGETS], points).mean(0)
    had, chosen = torch.zeros_like(wanted), list[int]()
    for taken in range(1, count + 1):
        chosen.append(best := int((wanted - had / taken).argmax()))
        had += (2 * (points @ points[best]) - lengths - lengths[best]).exp()
        had[best] = torch.inf
    return chosen


@hookimpl
def dctoolkit_methods() -> dict[str, type[Method]]:
    return {"etch": Etch}
