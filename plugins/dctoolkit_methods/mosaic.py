"""Our own method, built for accuracy per stored image and per minute.

It joins three published ideas. Each stored image packs four tiles (IDC). Embeddings are matched in
networks blended between an expert's first and last weights, and the expert must recognise the
images (DANCE). The distance is a kernel discrepancy, not just a difference of means. One narrow
expert is all that a CPU has time to train, so fresh random networks take a turn too, which keeps
the images from fitting that expert alone.
"""

import copy
import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dctoolkit import Method, Recipe, Run, Step, Task, hookimpl, predict, require_positive
from dctoolkit_methods.groups import Group, backward_by_group, embed_group, groups_of
from dctoolkit_methods.herding import Herding
from dctoolkit_methods.losses.kernel_distance import kernel_distance
from dctoolkit_methods.matching import LearningRate, Matching, RealBatch
from dctoolkit_methods.selection import selected

STEPS = 20_000
EXPERT_SHARE = 0.3  # of the time
TURN = 4  # one step in this many asks the expert, and one uses a random network
HERDED_FROM, HERDING_SHARE = 1500, 0.25  # real images; and of the part's time, at most
COARSE_FROM, BRIEF_EXPERT_FROM = 80_000, 240_000  # of `_haste`; the second halves the expert's time
LARGEST_PART = 100  # stored images; the kernel costs the square of their number


@dataclass(frozen=True, kw_only=True)
class Mosaic(Matching):
    """Packed tiles, matched by kernel in partly trained networks. The default for small images."""

    real_batch: RealBatch = 48
    lr: LearningRate = 0.12
    expert_epochs: Annotated[float, "The expert's training, at most."] = 30.0
    expert_weight: Annotated[float, "The weight of the expert's cross-entropy."] = 0.04
    herd: Annotated[bool, "Start from images herded in the expert, whatever `init` says."] = False
    coarse: Annotated[bool | None, "Match packed tiles at their own size; by time if unset."] = None

    # A replay memory is trained on beside real images, and a network tells heavily optimised ones
    # from those by their looks. So it starts from the best real images, and moves them little.
    presets: ClassVar[dict[str, dict[str, Any]]] = {"memory": {"herd": True, "lr": 0.025}}

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(expert_epochs=self.expert_epochs, expert_weight=self.expert_weight or None)

    def choose_factor(self, task: Task) -> int:
        """Pack while more images are worth more than sharper ones, and real ones are plenty.

        The line between the two is drawn from published results: at ipc 50, packing gains on
        CIFAR-10 and loses on Fashion-MNIST.
        """
        channels, height, width = task.shape
        tile_values = channels * (height // 2) * (width // 2)
        enough = min(task.real_counts) >= 4 * task.ipc
        return 2 if min(height, width) >= 24 and task.ipc <= tile_values / 10 and enough else 1

    def resolve(self, task: Task) -> "Mosaic":
        """Coarse steps cost a third as much, and pay where there is time for only a few."""
        if self.coarse is not None:
            return self
        packed = task.factor == 2 and not self.herd
        return replace(self, coarse=packed and _haste(task) > COARSE_FROM)

    def split(self, task: Task) -> list[list[int]]:
        alone = task.device == "cpu" or self.herd
        return task.by_class(most=LARGEST_PART) if alone else task.whole()

    def prepare(self, run: Run) -> tuple[nn.Module, nn.Module, nn.Module]:
        """The expert before and after its training, and a copy in which to blend the two."""
        share = EXPERT_SHARE / (2 if _haste(run.task) > BRIEF_EXPERT_FROM else 1)
        run = self._as_seen(run)
        first = run.network(self.network)
        expert = copy.deepcopy(first)
        recipe = Recipe(epochs=self.expert_epochs, batch=64, lr=0.03, schedule="triangle")
        run.train(expert, recipe, share=share, stage="Training the expert")
        return first.requires_grad_(False), expert.requires_grad_(False), copy.deepcopy(expert)

    def condense(self, run: Run) -> Tensor:
        first, expert, blended = run.prepared
        if self.herd:
            images = selected(run, expert, Herding().select, HERDED_FROM, HERDING_SHARE)
            images.requires_grad_()
        else:
            images = run.initial(self.init)
        run, optimiser = self._as_seen(run), self.image_optimiser(images)
        groups, draw = groups_of(run, self.real_batch), self.random_embeddings(run)
        real_batch = run.batches(self.real_batch, balanced=False)
        # Only embeddings are blended, and a ConvNet's head may hold most of its weights.
        bodies = (
            n.get_submodule("blocks") if self.in_convnet else n for n in (blended, first, expert)
        )
        weights = [list(body.parameters()) for body in bodies]

        def loss_of(step: Step, network: nn.Module, group: Group, synthetic: Tensor) -> Tensor:
            augment = run.augmentation.siamese_by_class(len(group.classes), run.device)
            real = embed_group(network, augment(real_batch(group.classes, step)))
            loss = kernel_distance(real, embed_group(network, augment(synthetic)))
            if step.index % TURN == 0:
                logits = predict(expert, run.augmentation(synthetic.flatten(0, 1)))
                errors = F.cross_entropy(logits, group.labels.repeat(len(synthetic)))
                loss = loss + self.expert_weight * len(group.classes) * errors
            return loss

        for step in run.steps(STEPS, images=images, optimiser=optimiser):
            if step.index % TURN == TURN - 1:
                network = draw()
            else:
                network, share = blended, float(torch.rand(()))
                for out, before, after in zip(*weights, strict=True):
                    torch.lerp(before, after, share, out=out)
            loss = backward_by_group(run, step, groups, images, partial(loss_of, step, network))
            step.descend(optimiser, loss, self.lr_at(step))
        return images

    def _as_seen(self, run: Run) -> Run:
        """The run at the size at which images are matched."""
        if not self.coarse:
            return run
        task, size = run.task, run.task.tile_size
        real = run.real.resized(size)
        return replace(run, real=real, task=replace(task, shape=(task.shape[0], *size)))


def _haste(task: Task) -> float:
    """The pixels of training images that a CPU has to make in each second of the budget."""
    pixels = len(task.labels) * task.codec.tiles * task.shape[1] * task.shape[2]
    return pixels / (task.seconds or math.inf) if task.device == "cpu" else 0


@hookimpl
def dctoolkit_methods() -> dict[str, type[Method]]:
    return {"mosaic": Mosaic}
