"""Replace a set's teacher by its labels for a number of epochs."""

import time
from dataclasses import replace
from functools import partial

import torch

from dctoolkit.errors import OptionError
from dctoolkit.labels.cached import CachedLabels, cached_bytes
from dctoolkit.labels.teacher import LabelCache, as_teacher
from dctoolkit.method.task import Task
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.utils import limits
from dctoolkit.utils.hardware import choose_device
from dctoolkit.utils.progress import Progress

_TIMED_IMAGES = 32
_WITH_CROPPING = 1.4  # the time to crop and label, over the time to label


def relabel(
    condensed: CondensedSet,
    epochs: int,
    *,
    top_k: int | None = None,
    device: str | torch.device | None = None,
    progress: bool = True,
) -> CondensedSet:
    """Replace a set's teacher by its labels, so that a student needs no teacher.

    Args:
        condensed: A set that has a teacher. It is left as it is.
        epochs: How many epochs of crops to label. Longer training repeats them.
        top_k: Keep only this many of each crop's logits, and the others' total probability.
        device: Where the teacher runs; by default the fastest present.
        progress: Whether to show progress on stderr.

    Example:
        >>> dctoolkit.relabel(small, epochs=300, top_k=10).save("labelled.safetensors")
    """
    with Progress(progress) as display:
        cache = LabelCache(epochs=epochs, top_k=top_k)
        return with_cached_labels(condensed, cache, choose_device(device), display)


def with_cached_labels(
    condensed: CondensedSet, cache: LabelCache, device: torch.device, display: Progress
) -> CondensedSet:
    if condensed.teacher is None:
        raise OptionError("this set has no teacher to label it")
    limits.check_labels(cached_bytes(cache, len(condensed), len(condensed.classes)))
    teacher = replace(condensed.teacher.to(device), student=condensed.student)
    data, show = condensed.training_images.to(device), partial(display.update, "Labelling")
    labels = CachedLabels.compute(teacher, data, cache, condensed.metadata.seed, show)
    return replace(condensed, labeller=labels)


def labelling_seconds(prepared: object, task: Task, device: torch.device) -> float:
    """The time to keep back for labelling, estimated from one batch. Too large a job is refused."""
    teacher = as_teacher(prepared)
    if teacher is None or teacher.cache is None:
        return 0.0
    images = len(task.labels) * task.codec.tiles
    limits.check_labels(cached_bytes(teacher.cache, images, task.num_classes))
    batch = torch.zeros(_TIMED_IMAGES, *task.shape, device=device)
    for _ in range(2):  # the first pass sets the kernels up
        began = time.monotonic()
        teacher.logits(batch).cpu()
    each = (time.monotonic() - began) / len(batch)
    return _WITH_CROPPING * each * images * teacher.cache.epochs
