"""Squeeze, recover, relabel: Yin, Xing and Shen, NeurIPS 2023.

The `fast` preset keeps the three stages and the loss, with a small teacher. Images recovered from
noise in minutes teach less than random real ones, so it starts from medoids. It also adds a term:
the teacher's statistics say nothing about single classes, so each class's mean embedding in a
random network is held to the real one. A `class_weight` of 0 leaves the published loss alone.
"""

import warnings
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from dctoolkit import (
    DCToolkitWarning,
    Init,
    Method,
    OptionError,
    Run,
    Task,
    Teacher,
    embed,
    has_batch_norm,
    hookimpl,
    require_positive,
)
from dctoolkit_methods.batch_norm_distance import batch_norm_distance
from dctoolkit_methods.mean_distance import mean_distance, spread
from dctoolkit_methods.sre2l_recipes import RecipeName, Stages, stages_for

BATCH = 100
SQUEEZE_SHARE = 0.6  # of the time
REAL_BATCH = 32  # for each class, in the class term


@dataclass(frozen=True, kw_only=True)
class SRe2L:
    """Squeeze, recover, relabel: fit images to a teacher's statistics; it labels them."""

    teacher: Annotated[str, "The BatchNorm network to train."] = "smallnet"
    init: Annotated[Init, "What the images start from."] = "medoids"
    class_weight: Annotated[float, "The weight of the per-class term; 0 is as published."] = 100.0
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
            "recipe": "published",
        }
    }

    def __post_init__(self) -> None:
        require_positive(class_weight=self.class_weight or None, **self._overrides)

    def split(self, task: Task) -> list[list[int]]:
        # Several images of a class share the class term; alone, each would become the mean.
        return task.mixed(BATCH, together=10 if self.class_weight else 1)

    def prepare(self, run: Run) -> Teacher:
        """Squeeze. The teacher goes into the file, where it relabels each crop a student sees."""
        stages = self._stages(run)
        Teacher.check_architecture(self.teacher)
        network = run.network(self.teacher)
        if not has_batch_norm(network):
            raise OptionError(
                f"teacher {self.teacher!r} has no BatchNorm to recover from; "
                "use smallnet, resnet18, vgg11:norm=batch or convnet:norm=batch"
            )
        right = run.train(
            network, stages.squeeze, share=SQUEEZE_SHARE, stage="Training the teacher"
        )
        run.note(f"The teacher is right on {right:.0%} of the real images.")
        if right < 1.3 / run.task.classes:
            message = "the teacher does little better than guessing; give it more time or epochs"
            warnings.warn(message, DCToolkitWarning, stacklevel=1)
        return Teacher(
            network=network,
            architecture=self.teacher,
            temperature=stages.temperature,
            student=stages.student,
        )

    def condense(self, run: Run) -> Tensor:
        """Recover."""
        stages, teacher = self._stages(run), run.prepared.network
        images = run.initial(self.init)
        optimiser = torch.optim.Adam([images], betas=stages.betas)
        for step in run.steps(stages.steps, stage="Recovering", images=images, optimiser=optimiser):
            view = stages.view(run.enlarge(images))
            shift = torch.randint(-stages.jitter, stages.jitter + 1, (2,)).tolist()
            logits, distance = batch_norm_distance(teacher, view.roll(shift, (2, 3)))
            loss = F.cross_entropy(logits, run.labels) + stages.alpha * distance
            if self.class_weight:
                loss = loss + self.class_weight * _class_distance(run, images)
            step.descend(optimiser, loss, stages.lr * step.cosine)
        return images

    @property
    def _overrides(self) -> dict[str, float | None]:
        names = ("teacher_epochs", "lr", "alpha", "temperature")
        return {name: getattr(self, name) for name in names}

    def _stages(self, run: Run) -> Stages:
        return stages_for(self.recipe, run.task.shape, run.augmentation).overridden(
            **self._overrides
        )


def _class_distance(run: Run, images: Tensor) -> Tensor:
    """Each class's mean distance in one random network, relative to the class's own spread."""
    network, terms = run.network("convnet:width=32").requires_grad_(False), []
    for label, span in run.classes.items():
        augment = run.augmentation.siamese()
        real = embed(network, augment(run.real.sample(label, REAL_BATCH)))
        synthetic = embed(network, augment(run.enlarge(images[span])))
        terms.append(mean_distance(real, synthetic) / spread(real))
    return torch.stack(terms).mean()


@hookimpl
def dctoolkit_methods() -> dict[str, type[Method]]:
    return {"sre2l": SRe2L}
