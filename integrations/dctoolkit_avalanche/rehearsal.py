"""The plugin that a buffer adds to its strategy, to see that the memory is really learnt from."""

import warnings
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from avalanche.core import SupervisedPlugin
from avalanche.models import avalanche_forward

from dctoolkit import DCToolkitWarning, Labels, OptionError, Recipe
from dctoolkit_avalanche.items import denormalise


class Rehearsal(SupervisedPlugin):
    """Refuses a loader that would skip the memory, and replays packing and soft labels rightly."""

    _warned = False
    _moved: tuple[Labels, Labels] | None = None
    """The memory's labels, and the same on the strategy's device."""

    def __init__(self, buffer: Any) -> None:
        super().__init__()
        self.rehearses = buffer

    def __reduce__(self) -> tuple[Any, ...]:
        """A checkpoint asks the buffer for a new one, and so does not name this class."""
        return getattr, (self.rehearses, "plugin")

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
        # Each experience of a stream draws other images, so in time all are replayed.
        if 0 < drawn < held and not (self._warned or self.rehearses.streams(streams[0][0])):
            self._warned = True
            message = f"this experience is so short that {drawn} of {held} images are replayed"
            warnings.warn(f"{message}; raise batch_size_mem", DCToolkitWarning, stacklevel=1)

    def before_forward(self, strategy: Any, **_: Any) -> None:
        """Give new images the memory's blur or artefacts, so that those are no sign of a class."""
        memory, images = self.rehearses.memory, strategy.mb_x
        if memory.exact or strategy.adapted_dataset is self.rehearses.buffer:
            return
        labels = torch.tensor(list(strategy.adapted_dataset.targets.uniques), device=images.device)
        new = torch.isin(strategy.mb_y, labels)
        if new.any():
            sharp = images[new]
            coarse = memory.degraded(sharp.reshape(len(sharp), -1, *sharp.shape[-2:]).float())
            coarse = coarse if sharp.is_floating_point() else coarse.round()
            images[new] = coarse.reshape(sharp.shape).to(sharp.dtype)

    def before_backward(self, strategy: Any, **_: Any) -> None:
        """Soft labels crash Avalanche's collation, so they get a batch of their own."""
        if not (self.rehearses.memory.soft and self.rehearses.condensed.soft):
            return
        condensed, form = self.rehearses.condensed, self.rehearses.form
        if self._moved is None or self._moved[0] is not condensed.labeller:
            self._moved = condensed.labeller, condensed.labeller.to(strategy.device)
        labeller, data = self._moved[1], replace(condensed.training_images, device=strategy.device)
        chosen = torch.randperm(len(data))[: strategy.train_mb_size]
        recipe = Recipe(augmentation=condensed.metadata.augmentation)
        crops, targets = labeller.batch(data, torch.zeros_like(chosen), chosen, recipe)
        tasks, labels = torch.tensor(self.rehearses.memory.groups, device=strategy.device).T
        own = tasks[data.labels[chosen]]
        images = denormalise(condensed.metadata, crops).reshape(-1, *form.shape).to(form.dtype)
        logits = avalanche_forward(strategy.model, images, own)
        for task in own.unique():  # each image's loss is over its own task's classes
            rows, groups = own == task, tasks == task
            within = F.normalize(targets[rows][:, groups].clamp(min=1e-30), p=1, eps=0)
            loss = labeller.loss(logits[rows][:, labels[groups]], within)
            strategy.loss = strategy.loss + loss * rows.float().mean()
