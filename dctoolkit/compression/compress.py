"""Compress a data set with any installed method."""

import hashlib
import inspect
import os
import time as clock
import warnings
from contextlib import nullcontext
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from dctoolkit.compression.auto_augment import suitable_augmentation
from dctoolkit.compression.job import Job
from dctoolkit.compression.plan import Plan, Settings, default_budget, make_plan, plan_without_data
from dctoolkit.compression.relabel import labelling_seconds, with_stored_labels
from dctoolkit.data import origins
from dctoolkit.data.readers.named import EMBEDDED, named_source
from dctoolkit.data.sources import Data, open_source
from dctoolkit.errors import DataError, DCToolkitWarning, OptionError
from dctoolkit.images.augment import PUBLISHED, Augmentation
from dctoolkit.images.store import Images
from dctoolkit.labels.teacher import Teacher
from dctoolkit.method import registry
from dctoolkit.method.options import configure, option_values, recorded_options
from dctoolkit.method.protocol import Method
from dctoolkit.runtime.checkpoint import Checkpoint
from dctoolkit.runtime.trained import TrainedCache, weights_digest
from dctoolkit.runtime.workers import Workers, joined, own_device
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.sets.metadata import Metadata, installed_versions
from dctoolkit.utils.checks import name_of
from dctoolkit.utils.hardware import choose_device
from dctoolkit.utils.progress import Progress
from dctoolkit.utils.seeding import private_state, reseed
from dctoolkit.utils.units import format_duration, parse_duration, parse_size

_WRAP_UP_SECONDS = 2.5  # for starting Python, writing the file and leaving


def compress(
    data: Data | None = None,
    method: str | type[Method] | None = None,
    *,
    ipc: int = 10,
    time: str | float | None = None,
    steps: int | None = None,
    preset: str = "fast",
    factor: int | None = None,
    size: str | int | tuple[int, int] | None = None,
    augment: str = "auto",
    holdout: float | None = None,
    skip_unreadable: bool = False,
    seed: int = 0,
    device: str | torch.device | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    restart: bool = False,
    distributed: bool = False,
    progress: bool = True,
    started: float | None = None,
    **options: Any,
) -> CondensedSet:
    """Make `ipc` stored images for each class of `data`: a path, a known name or a `Dataset`.

    `time` is a wall-clock budget for the whole call, counted from `started` (a `time.monotonic`
    reading) if that is given. `steps` fixes the work instead, and gives the same bytes for the
    same seed. With neither, the `fast` preset has a budget that follows from the data's shape.

    `augment` is `auto`, `none`, or families joined by commas. `holdout` is a share of each class
    to keep from the method, for validation. A `checkpoint` folder lets the same call go on after
    an interruption, unless `restart` discards what it holds and any cached teacher. With
    `distributed`, every worker that torchrun started makes this call, and they share the work. Any
    other keyword is one of the method's options.
    """
    started = clock.monotonic() if started is None else started
    method = registry.default_method() if method is None else method
    settings = Settings(
        method=name_of(method),
        preset=preset,
        ipc=ipc,
        time=None if time is None else parse_duration(time),
        steps=steps,
        factor=factor,
        size=None if size is None else parse_size(size),
        augment=augment,
        holdout=holdout,
        skip_unreadable=skip_unreadable,
        seed=seed,
    )
    configured = check_options(method, preset=preset, **options)
    outline = getattr(configured, "outline", lambda: None)()
    if outline and data is not None:
        raise OptionError(f"with these options {settings.method} runs with no data; give it none")
    source = named_source(EMBEDDED) if data is None else open_source(data)
    target = own_device(choose_device(device)) if distributed else choose_device(device)

    with (
        joined(target) if distributed else nullcontext(Workers()) as workers,
        Progress(progress and workers.is_rank_zero) as display,
        private_state(target),
    ):
        reseed(target, seed, "reading")
        if outline:
            plan = plan_without_data(outline, configured, settings)
        else:
            plan = make_plan(source, configured, settings, display)
        fingerprint = plan.record.fingerprint
        if len(set(workers.gather(fingerprint))) > 1:
            raise DataError(f"the workers' copies of {source.name} differ")
        if data is None and not outline:
            display.note(f"No data given, so using the embedded '{EMBEDDED}' set.")
        display.note(str(plan))

        identity = vars(settings) | recorded_options(configured) | _contents(configured)
        identity |= {"data": fingerprint, "dctoolkit's version": version("dctoolkit")}
        saved = Checkpoint(None if checkpoint is None else Path(checkpoint), workers)
        with saved.opened(identity, restart):
            display.deadline = _deadline(settings, plan, started, saved.spent, display)
            real = plan.real.to(target)
            seen = (fingerprint, plan.record.holdout, real.space, version("dctoolkit"))
            job = Job(
                method=configured,
                task=plan.task,
                real=real,
                augmentation=settings.augmentation() or _augmentation_for(real, workers, display),
                seed=seed,
                steps=steps,
                deadline=display.deadline,
                checkpoint=saved,
                progress=display,
                workers=workers,
                trained=TrainedCache(repr(seen), reuse=not restart),
                reserve=partial(labelling_seconds, task=plan.task, device=target),
            )
            result = _execute(job, plan, settings)

    if not source.location:
        result.origin = data
    elif not outline:
        origins.remember(fingerprint, source.location)
    return result


def check_options(method: str | type[Method] | None, **options: Any) -> Method:
    """The method as `compress` would set it up, so that a bad option is found before any data."""
    method = registry.default_method() if method is None else method
    kind = registry.load_method(method) if isinstance(method, str) else method
    ours = inspect.signature(compress).parameters
    own = {name: value for name, value in options.items() if name not in ours}
    return configure(kind, options.get("preset", "fast"), own)


def _contents(method: Method) -> dict[str, str]:
    """A digest of each option that is a file or a network, which can change under one name."""
    digests = {}
    for name, value in option_values(method).items():
        if isinstance(value, Path):
            with value.open("rb") as file:
                digests[f"{name}'s digest"] = hashlib.file_digest(file, "sha256").hexdigest()[:12]
        elif isinstance(value, torch.nn.Module):
            digests[f"{name}'s digest"] = weights_digest(value)[:12]
    return digests


def _deadline(
    settings: Settings, plan: Plan, started: float, spent: float, display: Progress
) -> float | None:
    """When the optimisation must end. A default budget starts only once the data is read."""
    seconds = settings.time
    if seconds is None and settings.steps is None and settings.preset == "fast":
        seconds, started = default_budget(plan.task), clock.monotonic()
        display.note(f"Time budget: up to {format_duration(seconds)} (--time changes it).")
    if spent:
        display.note(f"Resuming after {format_duration(spent)} of saved work.")
    if seconds is None:
        return None
    deadline = started + seconds - spent - min(_WRAP_UP_SECONDS, seconds / 20)
    if not spent and clock.monotonic() > deadline:
        message = f"starting and reading the data took all of the {format_duration(seconds)} given"
        warnings.warn(f"{message}, so the images are not optimised", DCToolkitWarning, 3)
    return deadline


def _augmentation_for(real: Images, workers: Workers, display: Progress) -> Augmentation:
    if not len(real):
        return Augmentation()
    families = workers.broadcast(suitable_augmentation(real).families)
    for name in PUBLISHED:
        if name not in families:
            display.note(f"Augmenting without '{name}', which alters these classes.")
    return Augmentation(families)


def _execute(job: Job, plan: Plan, settings: Settings) -> CondensedSet:
    images, prepared, history = job.execute()
    teacher = prepared if isinstance(prepared, Teacher) else None
    if teacher:
        teacher.network.cpu()
    metadata = Metadata(
        classes=plan.task.names,
        label_values=plan.label_values,
        normalisation=job.real.space,
        factor=plan.task.factor,
        augmentation=job.augmentation,
        method=settings.method,
        preset=settings.preset,
        options=recorded_options(job.method),
        ipc=settings.ipc,
        seed=settings.seed,
        time=settings.time,
        fixed_steps=settings.steps,
        steps=history.steps,
        losses=history.curve(),
        source=plan.record,
        versions=installed_versions(),
    )
    made = CondensedSet(images, torch.tensor(plan.task.labels), metadata, teacher)
    if teacher and teacher.ahead:
        return with_stored_labels(made, teacher.ahead, job.real.device, job.progress)
    return made
