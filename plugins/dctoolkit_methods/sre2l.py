"""Squeeze, recover, relabel: Yin, Xing and Shen, NeurIPS 2023.

The `fast` preset keeps the three stages and the loss. Its teacher is small, and it starts from
medoids in the teacher's embedding and moves them gently, because images recovered from noise in
minutes teach less than random real ones.
"""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from dctoolkit import (
    Init,
    Method,
    OptionError,
    Run,
    Task,
    Teacher,
    has_batch_norm,
    hookimpl,
    require_positive,
)
from dctoolkit_methods.batch_norm_distance import batch_norm_distance
from dctoolkit_methods.sre2l_recipes import RecipeName, Stages, stages_for

BATCH = 100
SQUEEZE_SHARE = 0.85  # of the time: a better teacher is worth more than a longer recovery


@dataclass(frozen=True, kw_only=True)
class SRe2L:
    """Squeeze, recover, relabel: fit images to a teacher's statistics; it labels them."""

    teacher: Annotated[str, "The BatchNorm network to train."] = "smallnet"
    init: Annotated[Init, "What the images start from."] = "medoids"
    recipe: Annotated[RecipeName, "Where the next four come from, when unset."] = "fast"
    teacher_epochs: Annotated[float | None, "The teacher's training, at most."] = None
    lr: Annotated[float | None, "The images' learning rate."] = None
    alpha: Annotated[float | None, "The weight of the statistics loss."] = None
    temperature: Annotated[float | None, "How far the teacher's labels are softened."] = None

    presets: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {"teacher": "resnet18", "init": "noise", "recipe": "published"}
    }

    def __post_init__(self) -> None:
        require_positive(**self._overrides)

    def split(self, task: Task) -> list[list[int]]:
        return task.mixed(BATCH)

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
        run.train(network, stages.squeeze, share=SQUEEZE_SHARE, stage="Training the teacher")
        return Teacher(
            network=network,
            architecture=self.teacher,
            temperature=stages.temperature,
            student=stages.student,
        )

    def condense(self, run: Run) -> Tensor:
        """Recover."""
        stages, teacher = self._stages(run), run.prepared.network
        images = run.initial(self.init, teacher)
        optimiser = torch.optim.Adam([images], betas=(0.5, 0.9))
        for step in run.steps(stages.steps, stage="Recovering", images=images, optimiser=optimiser):
            view = stages.view.siamese()(run.enlarge(images))
            shift = torch.randint(-stages.jitter, stages.jitter + 1, (2,)).tolist()
            logits, distance = batch_norm_distance(teacher, view.roll(shift, (2, 3)))
            loss = F.cross_entropy(logits, run.labels) + stages.alpha * distance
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


@hookimpl
def dctoolkit_methods() -> dict[str, type[Method]]:
    return {"sre2l": SRe2L}
