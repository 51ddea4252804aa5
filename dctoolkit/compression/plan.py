"""From the user's arguments and data to a task: checks, and defaults that follow from shape."""

import hashlib
import math
import warnings
from dataclasses import dataclass, replace

import torch

from dctoolkit.data.holdout import cut
from dctoolkit.data.readers.named import NAMES
from dctoolkit.data.split import Label, Request, Source, Split
from dctoolkit.errors import DataError, DCToolkitWarning, OptionError, some
from dctoolkit.images.augment import Augmentation
from dctoolkit.images.normalisation import ValueSpace
from dctoolkit.images.store import Images
from dctoolkit.method.protocol import Outline
from dctoolkit.method.task import Task
from dctoolkit.sets.metadata import NO_DATA, SourceRecord
from dctoolkit.utils import limits
from dctoolkit.utils.checks import require_positive
from dctoolkit.utils.progress import Progress
from dctoolkit.utils.units import format_range, format_shape

_AUTOMATIC_HOLDOUT = 0.1
_ENOUGH_TO_HOLD_OUT = 50  # images in a typical class


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The arguments that decide the result, apart from the data and the method's options."""

    method: str
    preset: str
    ipc: int
    time: float | None
    steps: int | None
    factor: int | None
    size: tuple[int, int] | None
    augment: str
    holdout: float | None
    skip_unreadable: bool
    seed: int

    def __post_init__(self) -> None:
        for name in ("ipc", "steps", "factor", "seed"):
            value = getattr(self, name)
            if type(value) is not int and (value is not None or name in ("ipc", "seed")):
                raise OptionError(f"{name} must be a whole number, not {value!r}")
        require_positive(ipc=self.ipc, steps=self.steps, factor=self.factor)
        if self.time is not None and self.steps is not None:
            raise OptionError("give either time or steps, not both")
        if self.holdout is not None and not 0 <= self.holdout < 1:
            raise OptionError(f"holdout must be a share from 0 to below 1, not {self.holdout}")
        self.augmentation()

    def augmentation(self) -> Augmentation | None:
        """None stands for `auto`."""
        if self.augment == "auto":
            return None
        names = [] if self.augment == "none" else self.augment.split(",")
        return Augmentation(tuple(name.strip() for name in names))


@dataclass(frozen=True, kw_only=True)
class Plan:
    task: Task
    real: Images
    label_values: tuple[Label, ...] | None
    held_out: int
    record: SourceRecord

    def __str__(self) -> str:
        real, skipped = self.real, self.record.skipped
        if not len(real):
            return f"No data: {real.num_classes:,} classes, {format_shape(real.shape)}."
        text = f"{self.record.name}: {len(real):,} images, {format_shape(real.shape)}, "
        text += f"in {real.num_classes:,} classes of {format_range(real.counts)}"
        if self.held_out:
            text += f"; {self.held_out:,} more held out for evaluation"
        if skipped:
            text += f"; {len(skipped):,} unreadable and skipped: {some(skipped)}"
        return text + "."


def make_plan(source: Source, method: object, settings: Settings, progress: Progress) -> Plan:
    """Read and check the data. All that can be wrong with it is found here, before the work."""
    skip, ipc, holdout = settings.skip_unreadable, settings.ipc, settings.holdout
    split = source.train(
        Request(size=settings.size, skip_unreadable=skip, ipc=ipc, progress=progress)
    )
    holdout = _default_holdout(source, split, ipc) if holdout is None else holdout
    data = cut(split, holdout)
    record = SourceRecord(
        name=source.name,
        built_in=source.location in NAMES,
        fingerprint=data.fingerprint,
        images=len(data.real),
        has_test=source.test is not None,
        holdout=holdout,
        named_classes=split.named,
        skipped=split.skipped,
    )
    return Plan(
        task=_task(data.real, split.classes, method, settings),
        real=data.real,
        label_values=split.values,
        held_out=len(data.validation),
        record=record,
    )


def plan_without_data(outline: Outline, method: object, settings: Settings) -> Plan:
    size, channels, names = settings.size or outline.size, len(outline.mean), outline.names
    limits.check_size(size)
    limits.check_set(len(names), settings.ipc, channels * size[0] * size[1])
    if len(set(names)) < max(2, len(names)):
        raise OptionError(f"name two or more classes, each once, not {some(names)}")
    nothing = torch.empty(0, dtype=torch.int64)
    real = Images(
        pixels=torch.empty(0, channels, *size, dtype=torch.uint8),
        rows=nothing,
        labels=nothing,
        num_classes=len(names),
        space=ValueSpace(
            low=(0.0,) * channels, high=(1.0,) * channels, mean=outline.mean, std=outline.std
        ),
        size=size,
    )
    record = SourceRecord(
        name=NO_DATA,
        built_in=False,
        fingerprint=hashlib.sha256(repr(outline).encode()).hexdigest(),
        images=0,
        has_test=False,
        holdout=0.0,
        named_classes=True,
        skipped=(),
    )
    task = _task(real, names, method, settings)
    return Plan(task=task, real=real, label_values=None, held_out=0, record=record)


def _task(real: Images, names: tuple[str, ...], method: object, settings: Settings) -> Task:
    task = Task(shape=real.shape, ipc=settings.ipc, factor=1, real_counts=real.counts, names=names)
    factor = settings.factor or getattr(method, "choose_factor", lambda _: 1)(task)
    task = replace(task, factor=factor)
    _check_task(task)
    return task


def default_budget(task: Task) -> float:
    """Two minutes for 100 images of 32 px, growing with the root of the pixels, up to an hour."""
    pixels = len(task.labels) * task.shape[1] * task.shape[2]
    return min(3600, max(10, 10 * round(12 * math.sqrt(pixels / (100 * 32 * 32)))))


def _default_holdout(source: Source, split: Split, ipc: int) -> float:
    """Files with no test split give up a tenth, if they can spare it, to allow a verdict."""
    counts = split.labels.bincount()
    spare = counts.median() >= _ENOUGH_TO_HOLD_OUT and counts.min() >= 2 * ipc
    return _AUTOMATIC_HOLDOUT if source.location and not source.test and spare else 0.0


def _check_task(task: Task) -> None:
    factor, counts = task.factor, dict(zip(task.names, task.counts, strict=True))
    if min(task.shape[1:]) // factor < limits.MIN_SIDE:
        raise OptionError(f"factor {factor} leaves tiles of under {limits.MIN_SIDE} px a side")
    if empty := [name for name, count in counts.items() if not count]:
        raise DataError(f"class {some(empty)} has too few images to pack {factor}×{factor} tiles")
    if short := [f"{name} ({count})" for name, count in counts.items() if count < task.ipc]:
        message = f"too few real images for ipc {task.ipc}, so these get fewer: {some(short)}"
        warnings.warn(message, DCToolkitWarning, stacklevel=5)
