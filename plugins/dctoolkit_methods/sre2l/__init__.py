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
from torch import Tensor

from dctoolkit import (
    Augmentation,
    Init,
    LabelCache,
    Method,
    Run,
    Step,
    Task,
    Teacher,
    hookimpl,
    require_positive,
)
from dctoolkit_methods.sre2l.coarse_to_fine import FAINT, coarse_to_fine
from dctoolkit_methods.sre2l.multi_crop import SMALLEST_AREA, curriculum, multi_crop
from dctoolkit_methods.sre2l.objective import Objective
from dctoolkit_methods.sre2l.recipes import RecipeName, Stages, stages_for
from dctoolkit_methods.sre2l.squeeze import Squeeze

BATCH = 100
BATCH_PIXELS = 20 * 224**2  # about 1.5 GB of a ResNet-18's activations
_MOST_FOR_ALL_LOGITS = 100  # classes
_CROP_BYTES = 16  # at most, to say how a stored label's crop is drawn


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
        },
        # A replay memory is made from a few images at a time, which would leave a narrow teacher.
        "memory": {"teacher": "smallnet"},
    }

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(class_weight=self.class_weight or None, **self._overrides)
        require_positive(batch=self.batch, label_epochs=self.label_epochs, top_k=self.top_k)

    def label_bytes(self, task: Task) -> int:
        """What a budget in bytes must keep for the teacher, or for its labels."""
        if self.labels == "teacher" and (weights := self.teacher_bytes(task)):
            return weights
        logits = 2 * task.num_classes
        if self._stored_labels(task) == "topk":
            logits = min(logits, 4 * self.top_k + 2)
        return self.label_epochs * len(task.labels) * (_CROP_BYTES + logits)

    def resolve(self, task: Task) -> Self:
        """Settle what is unset, from the data and from the recipe for its image size."""
        method, rebuilt = self.with_teacher(task)
        if not any(task.real_counts):
            method = replace(method, init="noise", class_weight=0.0)
        if not rebuilt:
            method = replace(method, labels=self._stored_labels(task))
        side = method.teacher_size or self.teacher_side or 0
        pixels = max(task.shape[1] * task.shape[2], side**2) * task.codec.tiles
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
        cache = None
        if self.labels != "teacher":
            top_k = self.top_k if self.labels == "topk" else None
            cache = LabelCache(epochs=self.label_epochs, top_k=top_k)
            run.note("The file will hold the teacher's labels in place of the teacher.")
        return Teacher(
            network=network,
            architecture=architecture,
            temperature=stages.temperature,
            student=stages.student,
            cache=cache,
        )

    def condense(self, run: Run) -> Tensor:
        """Recover."""
        stages, images = self._stages(run.task, run.augmentation), run.initial(self.init)
        objective = Objective(run, run.prepared.network, stages, self.class_weight)
        if stages.coarse_to_fine:
            images.detach().mul_(FAINT)
        optimiser = torch.optim.Adam([images], betas=stages.betas)
        for step in run.steps(stages.steps, stage="Recovering", images=images, optimiser=optimiser):
            loss, gradient = objective(step, images, partial(self._view, stages, step))
            blurs = stages.coarse_to_fine
            images.grad = coarse_to_fine(gradient, step.fraction) if blurs else gradient
            step.descend(optimiser, loss, stages.lr * step.cosine)
        return images

    def _view(self, stages: Stages, step: Step, images: Tensor) -> Tensor:
        """What the teacher is shown: a crop, augmented and then shifted around its edges."""
        if self.curriculum or stages.multi_crop:
            smallest = curriculum(step.cosine) if self.curriculum else SMALLEST_AREA
            images = multi_crop(images, smallest)
        shift = torch.randint(stages.shifts[0], stages.shifts[1] + 1, (2,)).tolist()
        return stages.view(images).roll(shift, (2, 3))

    @property
    def _overrides(self) -> dict[str, float | None]:
        names = ("teacher_epochs", "lr", "alpha", "temperature")
        return {name: getattr(self, name) for name in names}

    def _stored_labels(self, task: Task) -> Literal["fp16", "topk"]:
        if self.labels != "teacher":
            return self.labels
        return "fp16" if task.num_classes <= _MOST_FOR_ALL_LOGITS else "topk"

    def _stages(self, task: Task, safe: Augmentation) -> Stages:
        stages = stages_for(self.recipe, task.shape, safe, self.init == "noise")
        return stages.overridden(**self._overrides)


@hookimpl
def dctoolkit_methods() -> dict[str, type[Method]]:
    return {"sre2l": SRe2L}
