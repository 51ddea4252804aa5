"""Put a method's images, their labels and the record of the run together as a set."""

import torch

from dctoolkit.compression.job import Job, Made
from dctoolkit.compression.plan import Plan
from dctoolkit.compression.relabel import with_cached_labels
from dctoolkit.compression.settings import Settings
from dctoolkit.method import registry
from dctoolkit.method.options import recorded_options
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.sets.metadata import Metadata, installed_versions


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
    images = task.codec.write(made.tiles, plan.real.size)["images"]
    result = CondensedSet(images, torch.tensor(task.labels), metadata, made.labeller)
    if result.teacher and result.teacher.cache:
        return with_cached_labels(result, result.teacher.cache, job.real.device, job.progress)
    return result
