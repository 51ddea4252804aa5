"""Put a method's images, their labels and the record of the run together as a set."""

import torch
from torch import Tensor

from dctoolkit.codecs.lossy import Lossy
from dctoolkit.compression.choose_codec import final_codec
from dctoolkit.compression.job import Job, Made
from dctoolkit.compression.plan import Plan
from dctoolkit.compression.relabel import with_cached_labels
from dctoolkit.compression.settings import Settings
from dctoolkit.errors import OptionError
from dctoolkit.labels.cached import as_stored
from dctoolkit.labels.hard import HardLabels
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
        contents = _coded(contents, codec, made.tiles)
    result = CondensedSet.from_contents(contents)
    if result.teacher and result.teacher.cache:
        result = with_cached_labels(result, result.teacher.cache, job.real.device, job.progress)
    if task.bytes:
        result = result.within(task.bytes)  # raw images, where the labels have outgrown their room
        if result.file_size < _FULL * task.bytes:
            job.progress.note("The images lose next to nothing in fewer bytes than were allowed.")
    return result


def _coded(contents: Contents, codec: Lossy, tiles: Tensor) -> Contents:
    images, _, metadata, labeller, _ = contents
    if not metadata.bytes:
        room = int(codec.image_bytes * len(images))
        header = budget.overhead(contents._replace(labeller=HardLabels()), codec)
        return budget.with_coded(contents, codec, images, max(room - header, room // 2))
    # A teacher's cached labels are those of the coded images, so blank ones hold their place.
    student = CondensedSet.from_contents(contents).student
    stored = as_stored(labeller, len(tiles), len(metadata.classes), student)
    try:
        fitted = budget.fitted(contents._replace(labeller=stored), codec, tiles, metadata.bytes)
    except OptionError as error:  # a method with no `label_bytes` has made soft labels
        raise OptionError(f"{error}, with ipc {metadata.ipc}") from None
    return fitted._replace(labeller=labeller)
