"""A teacher's labels, computed ahead for the crops of a number of epochs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from dctoolkit.errors import DivergenceError
from dctoolkit.images.store import Images
from dctoolkit.labels.base import Draw, Labels, View
from dctoolkit.labels.crop_table import CropTable
from dctoolkit.labels.teacher import LabelCache, Teacher
from dctoolkit.training.recipe import Recipe

_BATCH_VALUES = 2**21


@dataclass(frozen=True, kw_only=True, eq=False)
class CachedLabels(Labels):
    """Fixed crops, each with the logits that a teacher gave it."""

    table: CropTable
    logits: Tensor
    """float16, for each epoch and image: every class's; or the top k, then one for all the rest."""
    top_classes: Tensor | None
    """int16: the classes of the top k."""
    temperature: float
    student: Recipe

    @classmethod
    def compute(
        cls,
        teacher: Teacher,
        data: Images,
        cache: LabelCache,
        seed: int,
        show: Callable[[float], None],
    ) -> Self:
        """The teacher's student recipe must name its augmentation."""
        table = CropTable.draw(cache.epochs, len(data), teacher.student, seed)
        top_k, total = kept_classes(cache, data.num_classes), cache.epochs * len(data)
        logits = torch.empty(total, top_k + 1 if top_k else data.num_classes, dtype=torch.float16)
        top_classes = torch.empty(total, top_k or 0, dtype=torch.int16)
        for rows in torch.arange(total).split(max(1, _BATCH_VALUES // math.prod(data.shape))):
            outputs = teacher.logits(
                table.view(data, rows // len(data), rows % len(data)).images
            ).cpu()
            if top_k:
                outputs, top_classes[rows] = _top(outputs, top_k, teacher.temperature)
            logits[rows] = outputs.half()
            show((int(rows[-1]) + 1) / total)
        if not logits.isfinite().all():
            raise DivergenceError("the teacher's logits are NaN, or too large for float16")
        return cls(
            table=table,
            logits=logits.view(cache.epochs, len(data), -1),
            top_classes=top_classes.view(cache.epochs, len(data), -1) if top_k else None,
            temperature=teacher.temperature,
            student=teacher.student,
        )

    @property
    def epochs(self) -> int:
        return self.table.epochs

    def batch(
        self, data: Images, epochs: Tensor, indices: Tensor, draw: Draw | Recipe
    ) -> tuple[Tensor, Tensor]:
        """Only the stored crops have labels, so they stand in for any other draw."""
        return super().batch(data, epochs, indices, self.table.view)

    def targets(self, data: Images, epochs: Tensor, indices: Tensor, view: View) -> Tensor:
        rows = epochs % self.epochs, indices
        logits = self.logits[rows].float()
        if self.top_classes is not None:
            top = self.top_classes[rows].long()
            logits = logits[:, -1:].repeat(1, data.num_classes).scatter(1, top, logits[:, :-1])
        return (logits / self.temperature).softmax(1).to(data.device)

    def for_control(self) -> None:
        """There is no teacher left to label other images."""

    def describe(self) -> str:
        kind = "fp16" if self.top_classes is None else f"top {self.top_classes.shape[2]}"
        return f"soft, stored as {kind} for {self.epochs:,} epochs"

    def record(self) -> dict[str, Any]:
        return {"stored_labels": {"temperature": self.temperature, "student": self.student}}

    def tensors(self) -> dict[str, Tensor]:
        table = {"draws": self.table.draws, "partners": self.table.partners}
        named = table | {"logits": self.logits, "classes": self.top_classes}
        return {f"stored.{name}": value for name, value in named.items() if value is not None}


def cached_bytes(cache: LabelCache, images: int, classes: int) -> int:
    """The least that these labels take."""
    top_k = kept_classes(cache, classes)
    return (
        cache.epochs * images * (CropTable.SMALLEST_ROW + (4 * top_k + 2 if top_k else 2 * classes))
    )


def as_stored(labels: Labels, images: int, classes: int, student: Recipe) -> Labels:
    """Labels of the size that a file will hold: blank ones, for a teacher that is to be cached."""
    if not isinstance(labels, Teacher) or not labels.cache:
        return labels
    rows, top_k = (labels.cache.epochs, images), kept_classes(labels.cache, classes)
    return CachedLabels(
        table=CropTable.draw(*rows, student, seed=0),
        logits=torch.zeros(*rows, top_k + 1 if top_k else classes, dtype=torch.float16),
        top_classes=torch.zeros(*rows, top_k, dtype=torch.int16) if top_k else None,
        temperature=labels.temperature,
        student=student,
    )


def kept_classes(cache: LabelCache, classes: int) -> int | None:
    """None where the top k, with their class numbers, would be no smaller than all the logits."""
    return cache.top_k if cache.top_k and 2 * cache.top_k + 1 < classes else None


def _top(logits: Tensor, count: int, temperature: float) -> tuple[Tensor, Tensor]:
    """The last column gives the other classes their true total probability, in equal shares."""
    values, classes = logits.topk(count)
    rest = (logits.scatter(1, classes, -torch.inf) / temperature).logsumexp(1, keepdim=True)
    rest = (rest - math.log(logits.shape[1] - count)) * temperature
    return torch.cat([values, rest], 1), classes.short()
