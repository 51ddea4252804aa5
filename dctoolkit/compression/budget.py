"""Fit a job into its time: measure what it needs at least, and refuse early if that is too much."""

import math
import time
import warnings
from dataclasses import dataclass, replace
from itertools import groupby

import torch

from dctoolkit.compression.job import Job
from dctoolkit.compression.relabel import labelling_seconds
from dctoolkit.errors import DCToolkitError
from dctoolkit.method.protocol import Method
from dctoolkit.method.task import Task
from dctoolkit.runtime.checkpoint import Checkpoint
from dctoolkit.runtime.workers import Workers
from dctoolkit.utils.progress import Progress

LEAST_STEPS = 3
"""With fewer steps than this, a class does not count as optimised."""

# Of the images that are timed: 128 of 32 px, or enough to fill an accelerator.
_CPU_PIXELS, _ACCELERATOR_PIXELS = 2**17, 2**23
_PARTS_SHARE = 0.7  # the rest is the least that a teacher or an expert gets
_MARGIN = 2.0  # on a suggested time, for a machine whose speed varies with its other work
_FEWEST, _LONG = 20, 6.0  # fewer images are timed, down to 20, if their steps would take 6 seconds
_REPEATS, _BRIEF = 3, 0.1  # a timing under a tenth of a second is noisy, and cheap to repeat


@dataclass(frozen=True, kw_only=True)
class Cost:
    """The least seconds in which every class is optimised. All are 0 if nothing is."""

    parts: float = 0.0
    total: float = 0.0
    """With the preparation and any labelling."""
    divides: bool = True
    """Whether several workers can share it."""

    def enough(self, elapsed: float) -> float:
        """A round budget that will do, where `elapsed` passes before the work starts."""
        seconds = _MARGIN * (elapsed + self.total)
        unit = 5 if seconds < 60 else 30 if seconds < 300 else 60
        return unit * math.ceil(seconds / unit)


def default_seconds(method: Method, task: Task) -> float:
    """Two minutes for 100 images of 32 px, growing with the root of the pixels, up to an hour."""
    if hasattr(method, "default_time") and (seconds := method.default_time(task)):
        return float(seconds)
    pixels = len(task.labels) * task.shape[1] * task.shape[2]
    return min(3600, max(10, 10 * round(12 * math.sqrt(pixels / (100 * 32 * 32)))))


def rehearse(job: Job, workers: int) -> Cost:
    """Time one step on a few images, with no time for anything optional, and scale that up."""
    trial = replace(
        job,
        deadline=time.monotonic(),
        checkpoint=Checkpoint(),
        progress=Progress(shown=False),
        workers=Workers(),
        trained=None,
    )
    largest = max(job.parts, key=len)
    sample = _sample(largest, job.task)
    with warnings.catch_warnings(action="ignore"):
        began = time.monotonic()
        prepared, _ = trial.prepare()
        fixed = time.monotonic() - began + labelling_seconds(prepared, job.task, job.real.device)
        try:
            _time_part(trial, sample[:2], prepared)  # imports and kernels load here
            if len(sample) > _FEWEST and job.real.device.type == "cpu":
                each = _time_part(trial, sample[:2], prepared)[0] / 2
                sample = sample[: max(_FEWEST, int(_LONG / max(each, 1e-6)))]
            timings = [_time_part(trial, sample, prepared)]
            while len(timings) < _REPEATS and timings[-1][0] < _BRIEF:
                timings.append(_time_part(trial, sample, prepared))
        except DCToolkitError:
            raise
        except Exception:  # a method need not run on less than a whole part; its run will tell
            return Cost()
    seconds, shares = min(timings)
    divides = len(job.parts) > 1 or shares
    if len(job.parts) > 1:
        images = min(len(job.task.labels), math.ceil(len(job.parts) / workers) * len(largest))
    else:
        images = len(largest) / (workers if shares else 1)  # type: ignore[assignment]
    parts = seconds * images / len(sample)
    if not parts:
        return Cost(divides=divides)
    total = fixed + parts / (_PARTS_SHARE if hasattr(job.method, "prepare") else 1)
    return Cost(parts=parts, total=total, divides=divides)


def _sample(part: list[int], task: Task) -> list[int]:
    """A part's first classes: two, or as many as make a batch that is worth timing."""
    pixels = task.codec.tiles * task.shape[1] * task.shape[2]
    most = _CPU_PIXELS if task.device == "cpu" else _ACCELERATOR_PIXELS
    sample: list[int] = []
    for number, (_, images) in enumerate(groupby(part, task.labels.__getitem__)):
        own = list(images)
        if number >= 2 and (len(sample) + len(own)) * pixels > most:
            break
        sample += own
    return sample


def _time_part(job: Job, part: list[int], prepared: object) -> tuple[float, bool]:
    """The seconds for the least steps on these images, and whether a step shares its work out."""
    began = time.monotonic()
    run = job.run("rehearsal", part, prepared, deadline=began, fixed_steps=1)
    job.condense(run)
    if job.real.device.type != "cpu":
        torch.accelerator.synchronize()
    loops = run.loops
    seconds = time.monotonic() - began + (LEAST_STEPS - 1) * loops.seconds_in_steps
    return seconds if loops.history.steps else 0.0, loops.shares_work
