"""Read an experience's items, and serve the memory's in the very same form."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
from avalanche.benchmarks.utils import AvalancheDataset, DataAttribute
from avalanche.benchmarks.utils.transform_groups import TransformGroups
from torch import Tensor
from torch.utils.data import Dataset

from dctoolkit import DataError
from dctoolkit_avalanche.groups import Group


@dataclass(frozen=True, kw_only=True)
class Form:
    """What an experience's items look like. Items of any other form crash Avalanche's collation."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    label_dtype: torch.dtype | None
    """None for plain integers."""
    has_tasks: bool
    shows_tasks: bool


def read(dataset: Any) -> tuple[dict[Group, Tensor], Form]:
    """Each group's images as they are evaluated: normalised, but not augmented."""
    evaluated = dataset.eval()
    with torch.random.fork_rng([]):  # an eval transform may still draw numbers
        items = [evaluated[index] for index in range(len(evaluated))]
    image, label, *rest = items[0]
    tasks = getattr(dataset, "targets_task_labels", None)
    if not isinstance(image, Tensor) or not (
        image.ndim == 2 or (image.ndim == 3 and len(image) <= 16)
    ):
        found = tuple(image.shape) if isinstance(image, Tensor) else type(image).__name__
        raise DataError(f"the eval transform must give C×H×W or H×W tensors, not {found}")
    if len(rest) > (tasks is not None):
        raise DataError("items must be (x, y) or (x, y, task): a memory cannot make up the rest")
    form = Form(
        shape=tuple(image.shape),
        dtype=image.dtype,
        label_dtype=label.dtype if isinstance(label, Tensor) else None,
        has_tasks=tasks is not None,
        shows_tasks=bool(rest),
    )
    images = defaultdict(list)
    for index, (image, label, *_) in enumerate(items):
        group = Group(0 if tasks is None else int(tasks[index]), int(label))
        images[group].append(image.detach().cpu().float().reshape(-1, *image.shape[-2:]))
    return {group: torch.stack(own) for group, own in images.items()}, form


def serve(memory: Any, form: Form) -> AvalancheDataset:
    """A memory in the experiences' own values, augmented when it is trained on."""
    counts = zip(memory.groups, memory.counts, strict=True)
    own = [group for group, count in counts for _ in range(count)]
    attributes = [DataAttribute([group.label for group in own], "targets")]
    if form.has_tasks:
        tasks = [group.task for group in own]
        attributes.append(DataAttribute(tasks, "targets_task_labels", form.shows_tasks))
    transforms = {
        name: _Transform(memory, form, augmented=name == "train") for name in ("train", "eval")
    }
    return AvalancheDataset(
        [_Items(memory, own, form)],
        data_attributes=attributes,
        transform_groups=TransformGroups(transforms),
    )


def augmented(metadata: Any, images: Tensor) -> Tensor:
    """Images in the experiences' own values, under the memory's augmentation."""
    if not metadata.augmentation.families:
        return images
    return denormalise(metadata, metadata.augmentation(metadata.normalisation.from_source(images)))


def denormalise(metadata: Any, images: Tensor) -> Tensor:
    """From the memory's normalised values back to the experiences' own."""
    space = metadata.normalisation
    mean, std = (images.new_tensor(values)[:, None, None] for values in (space.mean, space.std))
    return images * std + mean


@dataclass(frozen=True, eq=False)
class _Items(Dataset[tuple[Tensor, Any]]):
    memory: Any
    groups: list[Group]
    form: Form

    def __len__(self) -> int:
        return len(self.groups)

    def __getitem__(self, index: int) -> tuple[Tensor, Any]:
        label, dtype = self.groups[index].label, self.form.label_dtype
        target = label if dtype is None else torch.tensor(label, dtype=dtype)
        return self.memory.image(index), target


@dataclass(frozen=True, eq=False)
class _Transform:
    memory: Any
    form: Form
    augmented: bool

    def __call__(self, image: Tensor) -> Tensor:
        if self.augmented:
            image = augmented(self.memory.metadata, image[None])[0]
        if not self.form.dtype.is_floating_point:
            image = image.round().clamp(0, torch.iinfo(self.form.dtype).max)
        return image.reshape(self.form.shape).to(self.form.dtype)
