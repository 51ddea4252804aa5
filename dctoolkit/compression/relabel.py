"""Replace a set's teacher by its labels for a number of epochs."""

import copy
import time
from dataclasses import replace
from functools import partial

import torch

from dctoolkit.errors import OptionError
from dctoolkit.labels.cached import StoredLabels, kept_classes
from dctoolkit.labels.crop_table import CropTable
from dctoolkit.labels.teacher import LabelCache, Teacher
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
    """A copy of a set that holds float16 labels for `epochs` epochs of crops, and no teacher."""
    with Progress(progress) as display:
        ahead = LabelCache(epochs=epochs, top_k=top_k)
        return with_stored_labels(condensed, ahead, choose_device(device), display)


def with_stored_labels(
    condensed: CondensedSet, ahead: LabelCache, device: torch.device, display: Progress
) -> CondensedSet:
    if condensed.teacher is None:
        raise OptionError("this set has no teacher to label it")
    _check_size(ahead, len(condensed), len(condensed.classes))
    network = copy.deepcopy(condensed.teacher.network).to(device)
    teacher = replace(condensed.teacher, network=network, student=condensed.student)
    data, show = condensed.training_images.to(device), partial(display.update, "Labelling")
    labels = StoredLabels.compute(teacher, data, ahead, condensed.metadata.seed, show)
    return replace(condensed, teacher=None, stored_labels=labels)


def labelling_seconds(prepared: object, task: Task, device: torch.device) -> float:
    """The time to keep back for labelling, estimated from one batch. Too large a job is refused."""
    if not isinstance(prepared, Teacher) or prepared.ahead is None:
        return 0.0
    images = len(task.labels) * task.factor**2
    _check_size(prepared.ahead, images, task.num_classes)
    batch = torch.zeros(_TIMED_IMAGES, *task.shape, device=device)
    for _ in range(2):  # the first pass sets the kernels up
        began = time.monotonic()
        prepared.logits(batch).cpu()
    each = (time.monotonic() - began) / len(batch)
    return _WITH_CROPPING * each * images * prepared.ahead.epochs


def _check_size(ahead: LabelCache, images: int, classes: int) -> None:
    top_k = kept_classes(ahead, classes)
    row = CropTable.SMALLEST_ROW + (4 * top_k + 2 if top_k else 2 * classes)
    limits.check_labels(ahead.epochs * images * row)
