"""Carry a plan out: resume it, fit it into its time, and share it among workers."""

import hashlib
import time
from contextlib import nullcontext
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

from dctoolkit.compression import budget
from dctoolkit.compression.assemble import assemble
from dctoolkit.compression.auto_augment import suitable_augmentation
from dctoolkit.compression.choose_codec import coding_seconds
from dctoolkit.compression.job import Job, Made
from dctoolkit.compression.plan import Plan
from dctoolkit.compression.settings import Settings
from dctoolkit.errors import DataError, TimeBudgetError
from dctoolkit.images.augment import PUBLISHED, Augmentation
from dctoolkit.images.store import Images
from dctoolkit.method import registry
from dctoolkit.method.options import option_values, recorded_options
from dctoolkit.method.protocol import Method
from dctoolkit.runtime.checkpoint import Checkpoint
from dctoolkit.runtime.local import count_workers, run_on_workers, threads
from dctoolkit.runtime.trained import TrainedCache, weights_digest
from dctoolkit.runtime.workers import Workers
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.utils.progress import Progress
from dctoolkit.utils.units import format_duration

_WRAP_UP_SECONDS = 2.5  # for starting Python, writing the file and leaving


@dataclass(frozen=True, kw_only=True)
class Context:
    """Where and when a job runs. It is no part of what a file records."""

    device: torch.device
    display: Progress
    started: float
    folder: Path | None = None
    """For checkpoints. The caller has claimed it."""
    restart: bool = False
    local_workers: int | None = None
    torchrun: Workers | None = None
    start: Images | None = None
    """An earlier set of the same data, for the images to start from."""


def execute(plan: Plan, settings: Settings, context: Context) -> CondensedSet:
    ranks, display = context.torchrun or Workers(), context.display
    if len(set(ranks.gather(plan.record.fingerprint))) > 1:
        raise DataError(f"the workers' copies of {plan.record.name} differ")
    real, checkpoint = plan.real.to(context.device), Checkpoint(context.folder)
    count = ranks.size
    if not context.torchrun:
        count = count_workers(context.local_workers, real.device, real.size)
    seen = (plan.record, len(real), real.space, version("dctoolkit"))
    identity = identity_of(plan.method, settings, plan.record.fingerprint) | {"ipc": plan.task.ipc}
    with checkpoint.opened(identity, context.restart, ranks):
        job = Job(
            method=plan.method,
            task=plan.task,
            real=real,
            augmentation=settings.augmentation() or _augmentation(plan, checkpoint, ranks, display),
            seed=settings.seed,
            steps=settings.steps,
            start=context.start and context.start.to(real.device),
            checkpoint=checkpoint,
            progress=display,
            workers=ranks,
            trained=TrainedCache(repr(seen), reuse=not context.restart),
        )
        job, divides = _timed(job, settings, context, count)
        display.deadline = job.deadline

        def work(workers: Workers) -> Made:
            shown = display if workers.is_rank_zero else Progress(shown=False)
            return replace(job, workers=workers, progress=shown).execute()

        if context.torchrun:
            made = job.execute()
        elif divides or real.device.type != "cpu":
            made = run_on_workers(count, work, real.device)
        else:
            with threads(count):
                made = job.execute()
        return assemble(made, job, plan, settings)


def identity_of(method: Method, settings: Settings, fingerprint: str) -> dict[str, Any]:
    """All that must be the same for a run to go on from another's checkpoint."""
    identity = {"method": registry.name_of_method(type(method))} | vars(settings)
    identity |= recorded_options(method)
    for name, value in option_values(method).items():  # these can change under one name
        if isinstance(value, Path):
            with value.open("rb") as file:
                identity[f"{name}'s digest"] = hashlib.file_digest(file, "sha256").hexdigest()[:12]
        elif isinstance(value, torch.nn.Module):
            identity[f"{name}'s digest"] = weights_digest(value)[:12]
    return identity | {"data": fingerprint, "dctoolkit's version": version("dctoolkit")}


def _augmentation(
    plan: Plan, checkpoint: Checkpoint, ranks: Workers, display: Progress
) -> Augmentation:
    found = None
    if ranks.is_rank_zero and not (found := checkpoint.load("augmentation")):
        checkpoint.hold(
            "augmentation", found := {"families": suitable_augmentation(plan.real).families}
        )
    families = (ranks.broadcast(found) or {})["families"]
    for name in PUBLISHED:
        if name not in families:
            display.note(f"Augmenting without '{name}', which alters these classes.")
    return Augmentation(tuple(families))


def _timed(job: Job, settings: Settings, context: Context, workers: int) -> tuple[Job, bool]:
    """The job with its deadline, and whether workers can share it.

    A default budget starts only once the data is read, and grows to what the job needs.
    """
    seconds, started, saved = settings.time, context.started, job.checkpoint.saved_seconds
    if saved:
        job.progress.note(f"Resuming after {format_duration(saved)} of saved work.")
    if seconds is None and (settings.steps is not None or settings.preset != "fast"):
        return job, True
    if seconds is None:
        started = time.monotonic()
    with nullcontext() if context.torchrun or job.real.device.type != "cpu" else threads(1):
        cost = budget.rehearse(job, workers)
    measured, elapsed = job.workers.broadcast((vars(cost), time.monotonic() - started))
    cost, coding = budget.Cost(**measured), coding_seconds(job.task, job.real, settings.preset)
    if seconds is None:
        seconds = max(
            budget.default_seconds(job.method, job.task),
            cost.total and cost.enough(elapsed + coding),
        )
        job.progress.note(f"Time budget: up to {format_duration(seconds)} (--time changes it).")
    usable = seconds - saved - min(_WRAP_UP_SECONDS, seconds / 20) - coding
    if cost.total and not saved and elapsed + cost.total > usable:
        raise TimeBudgetError(seconds, cost.enough(elapsed + coding), job.task.num_classes)
    return replace(job, deadline=started + usable, least_seconds=cost.parts), cost.divides
