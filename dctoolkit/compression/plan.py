"""From the user's arguments and data to a task. All that can be wrong with them is found here."""

import hashlib
import math
import warnings
from dataclasses import dataclass

import torch

from dctoolkit.compression.choose_codec import with_storage
from dctoolkit.compression.settings import DEFAULT_IPC, Settings
from dctoolkit.data.load import RealData, load_real
from dctoolkit.data.record import SourceRecord
from dctoolkit.data.split import Label, Request, Source
from dctoolkit.errors import DCToolkitWarning, OptionError, some
from dctoolkit.images.normalisation import ValueSpace
from dctoolkit.images.store import Images
from dctoolkit.method.protocol import Method, Outline
from dctoolkit.method.task import Task
from dctoolkit.sets.metadata import NO_DATA
from dctoolkit.utils import limits
from dctoolkit.utils.progress import Progress


@dataclass(frozen=True, kw_only=True)
class Plan:
    method: Method
    """With the options that will really be used."""
    task: Task
    real: Images
    record: SourceRecord
    data: RealData | None
    """None in a run with no data."""

    @property
    def label_values(self) -> tuple[Label, ...] | None:
        return self.data.label_values if self.data else None


def read_for(source: Source, method: Method, settings: Settings, progress: Progress) -> RealData:
    """The real images, at the size that the user or else the method asks for."""
    size = settings.size
    if size is None and hasattr(method, "choose_size"):
        size = method.choose_size(source.native_size())
    request = Request(size=size, min_classes=settings.min_classes, progress=progress)
    return load_real(source, request, settings.holdout, settings.ipc or DEFAULT_IPC)


def make_plan(data: RealData, method: Method, settings: Settings, device: torch.device) -> Plan:
    pixels = len(data.real) * math.prod(data.real.shape)
    read = min(pixels, data.disk_bytes or pixels)
    bare = _bare_task(data.real, data.classes, settings, device, read)
    method, task = _settle(bare, data.real, method, settings, (data.record, data.label_values))
    return Plan(method=method, task=task, real=data.real, record=data.record, data=data)


def plan_without_data(
    outline: Outline, method: Method, settings: Settings, device: torch.device
) -> Plan:
    size, channels, names = settings.size or outline.size, len(outline.mean), outline.names
    limits.check_size(size)
    limits.check_set(len(names), settings.ipc or DEFAULT_IPC, channels * size[0] * size[1])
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
    method, task = _settle(
        _bare_task(real, names, settings, device), real, method, settings, record
    )
    return Plan(method=method, task=task, real=real, record=record, data=None)


def _bare_task(
    real: Images,
    names: tuple[str, ...],
    settings: Settings,
    device: torch.device,
    read: int | None = None,
) -> Task:
    """All but how many images there are, and how they are stored."""
    return Task(
        shape=real.shape,
        ipc=1,
        real_counts=real.counts,
        names=names,
        device=device.type,
        seconds=settings.time,
        bytes=settings.bytes,
        source_bytes=read,
    )


def _settle(
    bare: Task, real: Images, method: Method, settings: Settings, source: object
) -> tuple[Method, Task]:
    """The method with every option set, and its task. The file will record `source`."""
    task = with_storage(bare, real, method, settings, source)
    resolved = method.resolve(task) if hasattr(method, "resolve") else method
    if type(resolved) is not type(method):
        return _settle(bare, real, resolved, settings, source)
    counts = zip(task.names, task.counts, strict=True)
    short = [f"{name} ({count})" for name, count in counts if count < task.ipc]
    if short and (settings.ipc or not settings.bytes):
        message = f"too few real images for ipc {task.ipc}, so these get fewer: {some(short)}"
        warnings.warn(message, DCToolkitWarning, stacklevel=5)
    return resolved, task
