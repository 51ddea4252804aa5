"""From the user's arguments and data to a task: checks, and defaults that follow from shape."""

import math
import warnings
from dataclasses import dataclass, replace

from dctoolkit import limits
from dctoolkit.augment import Augmentation
from dctoolkit.contract.method import Method, Task
from dctoolkit.contract.options import require_positive
from dctoolkit.data.split import Request, Source, Split
from dctoolkit.data.training_data import TrainingData, cut
from dctoolkit.errors import DataError, DCToolkitWarning, OptionError, some
from dctoolkit.metadata import SourceRecord
from dctoolkit.progress import Progress
from dctoolkit.units import format_shape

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
    split: Split
    data: TrainingData
    record: SourceRecord

    def __str__(self) -> str:
        real, skipped = self.data.real, self.split.skipped
        fewest, most = min(real.counts), max(real.counts)
        each = f"{fewest:,}" if fewest == most else f"{fewest:,} to {most:,}"
        text = f"{self.record.name}: {len(real):,} images, {format_shape(real.shape)}, "
        text += f"in {real.classes:,} classes of {each}"
        if len(self.data.validation):
            text += f"; {len(self.data.validation):,} more held out for evaluation"
        if skipped:
            text += f"; {len(skipped):,} unreadable and skipped: {some(skipped)}"
        return text + "."


def make_plan(source: Source, method: Method, settings: Settings, progress: Progress) -> Plan:
    """Read and check the data. All that can be wrong with it is found here, before the work."""
    skip, ipc, holdout = settings.skip_unreadable, settings.ipc, settings.holdout
    split = source.train(
        Request(size=settings.size, skip_unreadable=skip, ipc=ipc, progress=progress)
    )
    holdout = _default_holdout(source, split, ipc) if holdout is None else holdout
    data = cut(split, holdout)
    record = SourceRecord(
        name=source.name,
        built_in=source.built_in,
        fingerprint=data.fingerprint,
        images=len(data.real),
        has_test=source.test is not None,
        holdout=holdout,
        named_classes=split.named,
        skipped=split.skipped,
    )
    task = Task(shape=data.real.shape, ipc=ipc, factor=1, real_counts=data.real.counts)
    factor = settings.factor or getattr(method, "choose_factor", lambda _: 1)(task)
    task = replace(task, factor=factor)
    _check_task(task, split.classes)
    return Plan(task=task, split=split, data=data, record=record)


def default_budget(task: Task) -> float:
    """Two minutes for 100 images of 32 px, growing with the root of the pixels, up to an hour."""
    pixels = len(task.labels) * task.shape[1] * task.shape[2]
    return min(3600, max(10, 10 * round(12 * math.sqrt(pixels / (100 * 32 * 32)))))


def _default_holdout(source: Source, split: Split, ipc: int) -> float:
    """Files with no test split give up a tenth, if they can spare it, to allow a verdict."""
    counts = split.labels.bincount()
    spare = counts.median() >= _ENOUGH_TO_HOLD_OUT and counts.min() >= 2 * ipc
    return _AUTOMATIC_HOLDOUT if source.location and not source.test and spare else 0.0


def _check_task(task: Task, names: tuple[str, ...]) -> None:
    factor, counts = task.factor, dict(zip(names, task.counts, strict=True))
    if min(task.shape[1:]) // factor < limits.MIN_SIDE:
        raise OptionError(f"factor {factor} leaves tiles of under {limits.MIN_SIDE} px a side")
    if empty := [name for name, count in counts.items() if not count]:
        raise DataError(f"class {some(empty)} has too few images to pack {factor}×{factor} tiles")
    if short := [f"{name} ({count})" for name, count in counts.items() if count < task.ipc]:
        message = f"too few real images for ipc {task.ipc}, so these get fewer: {some(short)}"
        warnings.warn(message, DCToolkitWarning, stacklevel=4)
