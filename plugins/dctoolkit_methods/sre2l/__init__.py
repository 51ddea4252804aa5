"""Squeeze, recover, relabel: Yin, Xing and Shen, NeurIPS 2023.

The `fast` preset keeps the three stages, with a small teacher, and takes the statistics loss
relative to each layer's scale. Images recovered from noise in minutes teach less than random real
ones, so it starts from medoids. It also adds a term: the teacher's statistics say nothing about
single classes, so each class's mean embedding in a random network is held to the real one.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dctoolkit import (
    Augmentation,
    Fitted,
    Init,
    LabelCache,
    Method,
    Run,
    Task,
    Teacher,
    embed,
    hookimpl,
    require_positive,
)
from dctoolkit_methods.losses.batch_norm_distance import batch_norm_gaps
from dctoolkit_methods.losses.mean_distance import mean_distance, spread
from dctoolkit_methods.sre2l.coarse_to_fine import FAINT, coarse_to_fine
from dctoolkit_methods.sre2l.multi_crop import SMALLEST_AREA, curriculum, multi_crop
from dctoolkit_methods.sre2l.recipes import RecipeName, Stages, stages_for
from dctoolkit_methods.sre2l.squeeze import Squeeze

BATCH = 100
BATCH_PIXELS = 20 * 224**2  # about 1.5 GB of a ResNet-18's activations
REAL_BATCH = 32  # for each class, in the class term


@dataclass(frozen=True, kw_only=True)
class SRe2L(Squeeze):
    """Squeeze, recover, relabel: fit images to a teacher's statistics; it labels them."""

    init: Annotated[Init, "What the images start from; noise if there is no data."] = "medoids"
    class_weight: Annotated[float, "The weight of the per-class term; 0 is as published."] = 100.0
    curriculum: Annotated[bool, "Optimise random crops, large ones first."] = False
    batch: Annotated[int | None, "Images recovered together; up to 100, by their size."] = None
    labels: Annotated[
        Literal["teacher", "fp16", "topk"], "Carry the teacher, or store its labels instead."
    ] = "teacher"
    label_epochs: Annotated[int, "The epochs of crops whose labels are stored."] = 100
    top_k: Annotated[int, "The classes that `topk` keeps for each crop."] = 10
    recipe: Annotated[RecipeName, "Where the next four come from, when unset."] = "fast"
    teacher_epochs: Annotated[float | None, "The teacher's training, at most."] = None
    lr: Annotated[float | None, "The images' learning rate."] = None
    alpha: Annotated[float | None, "The weight of the statistics loss."] = None
    temperature: Annotated[float | None, "How far the teacher's labels are softened."] = None

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {
            "teacher": "resnet18",
            "init": "noise",
            "class_weight": 0.0,
            "batch": BATCH,
            "recipe": "published",
        }
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(class_weight=self.class_weight or None, **self._overrides)
        require_positive(batch=self.batch, label_epochs=self.label_epochs, top_k=self.top_k)

    def resolve(self, task: Task) -> Self:
        """Settle what is unset, from the recipe for this image size."""
        side = self.teacher_side or 0
        pixels = max(task.shape[1] * task.shape[2], side**2) * task.codec.tiles
        method = self if any(task.real_counts) else replace(self, init="noise", class_weight=0.0)
        stages = method._stages(task, Augmentation())
        return replace(
            method,
            batch=self.batch or max(2, min(BATCH, BATCH_PIXELS // pixels)),
            teacher_epochs=float(stages.squeeze.epochs) if self._trained_here else None,
            lr=stages.lr,
            alpha=stages.alpha,
            temperature=float(stages.temperature),
        )

    def split(self, task: Task) -> list[list[int]]:
        assert self.batch
        # Several images of a class share the class term; alone, each would become the mean.
        together = min(10, max(1, self.batch // 10)) if self.class_weight else 1
        return task.mixed(self.batch, together)

    def prepare(self, run: Run) -> Teacher:
        """Squeeze. The teacher, or its labels, go into the file to relabel each crop."""
        stages = self._stages(run.task, run.augmentation)
        network, architecture = self.squeeze(run, stages.squeeze)
        labels = self.labels
        if architecture is None and labels == "teacher":
            labels = "fp16" if run.task.num_classes <= 100 else "topk"
            run.note("No file could rebuild this teacher, so its labels are stored instead.")
        ahead = LabelCache(epochs=self.label_epochs, top_k=self.top_k if labels == "topk" else None)
        return Teacher(
            network=network,
            architecture=architecture,
            temperature=stages.temperature,
            student=stages.student,
            cache=None if labels == "teacher" else ahead,
        )

    def condense(self, run: Run) -> Tensor:
        """Recover."""
        stages, teacher = self._stages(run.task, run.augmentation), run.prepared.network
        images = run.initial(self.init)
        if stages.coarse_to_fine:
            images.detach().mul_(FAINT)
        optimiser = torch.optim.Adam([images], betas=stages.betas)
        for step in run.steps(stages.steps, stage="Recovering", images=images, optimiser=optimiser):
            view = run.enlarge(images)
            if self.curriculum or stages.multi_crop:
                view = multi_crop(
                    view, curriculum(step.cosine) if self.curriculum else SMALLEST_AREA
                )
            shift = torch.randint(-stages.jitter, stages.jitter + 1, (2,)).tolist()
            view = stages.view(view).roll(shift, (2, 3))
            loss, *gaps = batch_norm_gaps(teacher, partial(_misfit, teacher, view, run.labels))
            loss = loss + stages.alpha * stages.distance(*gaps)
            if self.class_weight:
                loss = loss + self.class_weight * _class_distance(run, images)
            (gradient,) = torch.autograd.grad(loss, images)
            blurs = stages.coarse_to_fine
            images.grad = coarse_to_fine(gradient, step.fraction) if blurs else gradient
            step.descend(optimiser, loss.detach(), stages.lr * step.cosine)
        return images

    @property
    def _overrides(self) -> dict[str, float | None]:
        names = ("teacher_epochs", "lr", "alpha", "temperature")
        return {name: getattr(self, name) for name in names}

    def _stages(self, task: Task, safe: Augmentation) -> Stages:
        stages = stages_for(self.recipe, task.shape, safe, self.init == "noise")
        return stages.overridden(**self._overrides)


def _misfit(teacher: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    """Cross-entropy over all of the teacher's classes, those outside the data included."""
    if isinstance(teacher, Fitted):
        return F.cross_entropy(teacher.body(teacher.inputs(images)), teacher.outputs[labels])
    return F.cross_entropy(teacher(images), labels)


def _class_distance(run: Run, images: Tensor) -> Tensor:
    """Each class's mean distance in one random network, relative to the class's own spread."""
    network, terms = run.network("convnet:width=32,side=64").requires_grad_(False), []
    for label, span in run.classes.items():
        augment = run.augmentation.siamese()
        real = embed(network, augment(run.real.sample(label, REAL_BATCH)))
        synthetic = embed(network, augment(run.enlarge(images[span])))
        terms.append(mean_distance(real, synthetic) / spread(real))
    return torch.stack(terms).mean()


@hookimpl
def dctoolkit_methods() -> dict[str, type[Method]]:
    return {"sre2l": SRe2L}
