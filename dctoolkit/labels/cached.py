"""A teacher's labels, computed ahead for the crops of a number of epochs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from dctoolkit.errors import DivergenceError
from dctoolkit.images.store import Images
from dctoolkit.labels.crop_table import CropTable
from dctoolkit.labels.teacher import LabelCache, Teacher
from dctoolkit.training.recipe import Recipe

_BATCH_VALUES = 2**21


@dataclass(frozen=True, kw_only=True, eq=False)
class StoredLabels:
    table: CropTable
    logits: Tensor
    """float16, for each epoch and image: every class's; or the top k, then one for all the rest."""
    top_classes: Tensor | None
    """int16: the classes of the top k."""
    temperature: float

    @classmethod
    def compute(
        cls,
        teacher: Teacher,
        data: Images,
        ahead: LabelCache,
        seed: int,
        show: Callable[[float], None],
    ) -> Self:
        """The teacher's student recipe must name its augmentation."""
        table = CropTable.draw(ahead.epochs, len(data), teacher.student, seed)
        top_k, total = kept_classes(ahead, data.num_classes), ahead.epochs * len(data)
        logits = torch.empty(total, top_k + 1 if top_k else data.num_classes, dtype=torch.float16)
        top_classes = torch.empty(total, top_k or 0, dtype=torch.int16)
        for rows in torch.arange(total).split(max(1, _BATCH_VALUES // math.prod(data.shape))):
            outputs = teacher.logits(table.take(data, rows // len(data), rows % len(data))).cpu()
            if top_k:
                outputs, top_classes[rows] = _top(outputs, top_k, teacher.temperature)
            logits[rows] = outputs.half()
            show((int(rows[-1]) + 1) / total)
        if not logits.isfinite().all():
            raise DivergenceError("the teacher's logits are NaN, or too large for float16")
        return cls(
            table=table,
            logits=logits.view(ahead.epochs, len(data), -1),
            top_classes=top_classes.view(ahead.epochs, len(data), -1) if top_k else None,
            temperature=teacher.temperature,
        )

    @property
    def student(self) -> Recipe:
        return self.table.recipe

    def tensors(self) -> dict[str, Tensor]:
        tensors = {
            "draws": self.table.draws,
            "partners": self.table.partners,
            "logits": self.logits,
        }
        return tensors if self.top_classes is None else tensors | {"classes": self.top_classes}

    def take(self, data: Images, epochs: Tensor, indices: Tensor) -> tuple[Tensor, Tensor]:
        """Normalised crops and their softened class probabilities. Later epochs repeat these."""
        epochs = epochs % self.table.epochs
        logits = self.logits[epochs, indices].float()
        if self.top_classes is not None:
            top = self.top_classes[epochs, indices].long()
            logits = logits[:, -1:].repeat(1, data.num_classes).scatter(1, top, logits[:, :-1])
        targets = (logits / self.temperature).softmax(1).to(data.device)
        return self.table.take(data, epochs, indices), targets


def kept_classes(ahead: LabelCache, classes: int) -> int | None:
    """None where the top k, with their class numbers, would be no smaller than all the logits."""
    return ahead.top_k if ahead.top_k and 2 * ahead.top_k + 1 < classes else None


def _top(logits: Tensor, count: int, temperature: float) -> tuple[Tensor, Tensor]:
    """The last column gives the other classes their true total probability, in equal shares."""
    values, classes = logits.topk(count)
    rest = (logits.scatter(1, classes, -torch.inf) / temperature).logsumexp(1, keepdim=True)
    rest = (rest - math.log(logits.shape[1] - count)) * temperature
    return torch.cat([values, rest], 1), classes.short()
