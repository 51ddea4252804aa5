"""The plugin that a buffer adds to its strategy, to see that the memory is really learnt from."""

import warnings
from typing import TYPE_CHECKING, Any

import torch
from avalanche.core import SupervisedPlugin
from avalanche.models import avalanche_forward
from torch import Tensor

from dctoolkit import DCToolkitWarning, OptionError, soft_loss
from dctoolkit_avalanche.items import denormalise

if TYPE_CHECKING:
    from dctoolkit_avalanche.buffer import CondensedBuffer


class Rehearsal(SupervisedPlugin):
    """Refuses a loader that would skip the memory, and replays packing and soft labels rightly."""

    def __init__(self, buffer: "CondensedBuffer") -> None:
        super().__init__()
        self.rehearses = buffer

    def before_training_exp(self, strategy: Any, drop_last: bool = False, **_: Any) -> None:
        loader = strategy.dataloader
        if hasattr(loader, "batch_sizes"):
            streams = list(zip(map(len, loader.datasets), loader.batch_sizes, strict=True))
        else:
            streams = [(len(loader.dataset), loader.batch_size)]
        for images, batch in streams:
            if drop_last and images < batch:
                raise OptionError(
                    f"with drop_last, {images} images never fill a batch of {batch}, so they would "
                    "never be replayed; use a smaller batch, or leave drop_last off"
                )
        held = len(self.rehearses.buffer)
        drawn = sum(batch for _, batch in streams[1:]) * len(loader) * strategy.train_epochs
        if strategy.adapted_dataset is not self.rehearses.buffer and 0 < drawn < held:
            message = f"this experience is so short that {drawn} of {held} images are replayed"
            warnings.warn(f"{message}; raise batch_size_mem", DCToolkitWarning, stacklevel=1)

    def before_forward(self, strategy: Any, **_: Any) -> None:
        """Coarsen new images as packing did the memory's, so that blur is no sign of a class."""
        condensed, images = self.rehearses.condensed, strategy.mb_x
        codec = condensed.metadata.codec
        if codec.tiles == 1 or strategy.adapted_dataset is self.rehearses.buffer:
            return
        labels = torch.tensor(list(strategy.adapted_dataset.targets.uniques), device=images.device)
        new = torch.isin(strategy.mb_y, labels)
        if new.any():
            sharp = images[new]
            planes = sharp.reshape(-1, 1, *sharp.shape[-2:]).float()
            images[new] = (
                codec.decode(codec.encode(planes), planes.shape[2:])
                .reshape(sharp.shape)
                .to(sharp.dtype)
            )

    def before_backward(self, strategy: Any, **_: Any) -> None:
        """Soft labels crash Avalanche's collation, so they get a batch of their own."""
        condensed, form = self.rehearses.condensed, self.rehearses.form
        if condensed.teacher is None or form is None:
            return
        teacher, data = condensed.teacher, condensed.training_images.to(strategy.device)
        teacher.network.to(strategy.device)
        chosen = torch.randperm(len(data))[: strategy.train_mb_size]
        crops = condensed.metadata.augmentation(data.take(chosen))
        tasks, labels = torch.tensor(self.rehearses.memory.groups, device=strategy.device).T
        own = tasks[data.labels[chosen]]
        images = denormalise(condensed, crops).reshape(-1, *form.shape).to(form.dtype)
        ours, theirs = avalanche_forward(strategy.model, images, own), teacher.logits(crops)
        strategy.loss = strategy.loss + _task_losses(
            ours, theirs, own, tasks, labels, teacher.temperature
        )


def _task_losses(
    student: Tensor, teacher: Tensor, own: Tensor, tasks: Tensor, labels: Tensor, temperature: float
) -> Tensor:
    """Each image's loss over its own task's classes. The teacher has a column for each group."""
    total = student.new_zeros(())
    for task in own.unique():
        rows, groups = own == task, tasks == task
        targets = (teacher[rows][:, groups] / temperature).softmax(1)
        loss = soft_loss(student[rows][:, labels[groups]], targets, temperature)
        total = total + loss * rows.float().mean()
    return total
