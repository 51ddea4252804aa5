"""Put a method's images, their labels and the record of the run together as a set."""

from dataclasses import replace

import torch
from torch import Tensor

from dctoolkit.codecs.lossy import Lossy
from dctoolkit.compression.choose_codec import final_codec
from dctoolkit.compression.job import Job, Made
from dctoolkit.compression.plan import Plan
from dctoolkit.compression.relabel import with_cached_labels
from dctoolkit.compression.settings import Settings
from dctoolkit.labels.base import Labels
from dctoolkit.labels.cached import CachedLabels
from dctoolkit.labels.hard import HardLabels
from dctoolkit.labels.teacher import as_teacher
from dctoolkit.method import registry
from dctoolkit.method.options import recorded_options
from dctoolkit.sets import budget
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.sets.file import Contents
from dctoolkit.sets.metadata import Metadata, installed_versions

_FULL = 0.95


def assemble(made: Made, job: Job, plan: Plan, settings: Settings) -> CondensedSet:
    task, chosen = plan.task, None
    if plan.data and made.chosen is not None:
        chosen = tuple(plan.data.names(plan.real.subset(made.chosen)))
    metadata = Metadata(
        classes=task.names,
        label_values=plan.label_values,
        normalisation=plan.real.space,
        factor=task.factor,
        augmentation=job.augmentation,
        method=registry.name_of_method(type(plan.method)),
        preset=settings.preset,
        options=recorded_options(plan.method),
        ipc=task.ipc,
        seed=settings.seed,
        time=settings.time,
        fixed_steps=settings.steps,
        backbone=made.backbone,
        chosen=chosen,
        steps=made.history.steps,
        losses=made.history.curve(),
        source=plan.record,
        versions=installed_versions(),
    )
    images = torch.zeros((), dtype=torch.uint8).expand(len(task.labels), *task.shape)
    if not isinstance(task.codec, Lossy):
        images = metadata.codec.write(made.tiles, plan.real.size)["images"]
    contents = Contents(images, torch.tensor(task.labels), metadata, made.labeller)
    if task.bytes:
        contents = budget.trimmed(contents, task.bytes)
    if codec := final_codec(task, plan.real, settings.preset):
        job.progress.update("Coding", 0)
        if task.bytes:
            sized = contents._replace(labeller=_as_stored(contents, job))
            contents = budget.fitted(sized, codec, made.tiles, task.bytes)
            contents = contents._replace(labeller=made.labeller)
        else:
            room = int(codec.image_bytes * len(images))
            header = budget.overhead(contents._replace(labeller=HardLabels()), codec)
            contents = budget.with_coded(contents, codec, images, max(room - header, room // 2))
    result = _labelled(contents, job)
    if task.bytes:
        result = result.within(task.bytes)  # raw images, where the labels have outgrown their room
        if result.file_size < _FULL * task.bytes:
            job.progress.note("The images lose next to nothing in fewer bytes than were allowed.")
    return result


def _labelled(contents: Contents, job: Job) -> CondensedSet:
    result = CondensedSet.from_contents(contents)
    if result.teacher and result.teacher.cache:
        return with_cached_labels(result, result.teacher.cache, job.real.device, job.progress)
    return result


def _as_stored(contents: Contents, job: Job) -> Labels:
    """Labels of the size that the file will hold. Cached ones must wait for the coded images."""
    teacher = as_teacher(contents.labeller)
    if not teacher or not teacher.cache:
        return contents.labeller
    one = contents._replace(images=contents.images[:1], labels=contents.labels[:1])
    labels, count = _labelled(one, job).labeller, len(contents.labels)
    assert isinstance(labels, CachedLabels)

    def widened(values: Tensor) -> Tensor:
        return values.expand(-1, count, *values.shape[2:])

    table, top = labels.table, labels.top_classes
    return replace(
        labels,
        table=replace(table, draws=widened(table.draws), partners=widened(table.partners)),
        logits=widened(labels.logits),
        top_classes=None if top is None else widened(top),
    )
