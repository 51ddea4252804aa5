"""Squeeze: SRe2L's teacher, trained here or taken from elsewhere."""

import re
import warnings
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import nn

from dctoolkit import (
    DCToolkitWarning,
    OptionError,
    Pretrained,
    Recipe,
    Run,
    Task,
    check_architecture,
)
from dctoolkit_methods.losses.batch_norm_distance import statistics_layers
from dctoolkit_methods.sre2l import inspection
from dctoolkit_methods.sre2l.class_names import IMAGENET_CLASSES, outputs_for
from dctoolkit_methods.sre2l.default_teacher import default_teacher, stored_bytes, untrained_bytes
from dctoolkit_methods.sre2l.new_head import fit_new_head, replace_head, store_statistics
from dctoolkit_methods.sre2l.teacher_options import TeacherOptions, with_batch_norm

SQUEEZE_SHARE = 0.6  # of the time
_VIT_LR, _FINE_TUNING_LR, _MOST_LR = 3e-3, 3e-4, 0.05
_POSITIONS_STD = 0.5
_SMALL_SIDE, _QUICK_MOMENTUM = 64, 0.4
_LEAST_SIDE = 64  # most pretrained networks halve an image five times


@dataclass(frozen=True, kw_only=True)
class Squeeze(TeacherOptions):
    def with_teacher(self, task: Task) -> tuple[Self, bool]:
        """These options with the teacher's settled, and whether a file could rebuild it."""
        if self._trained_here:
            return replace(self, teacher=self.teacher or default_teacher(task)), True
        found = self._open(task.shape)
        count, new_head = inspection.count_outputs(found, task.shape), self.new_head
        if new_head is None:
            new_head = self._needs_new_head(task, found, count)
        if new_head and not self.teacher_size and found.side and not _has_fixed_side(found):
            # The head is fitted at any size, so small images need not pay for the teacher's own.
            found = replace(found, side=min(found.side, max(_LEAST_SIDE, 2 * max(task.shape[1:]))))
        headless = getattr(found.network, "num_classes", None) == 0
        rebuilt = inspection.is_rebuilt(found, task.shape, 0 if headless else count)
        if not rebuilt and self.teacher_architecture and isinstance(self.teacher, nn.Module):
            raise OptionError(f"the teacher cannot be rebuilt as a {found.architecture!r}")
        return replace(self, new_head=new_head, teacher_size=found.side), rebuilt

    def teacher_bytes(self, task: Task) -> int | None:
        """What the teacher would add to the file; None if it has no architecture to go by."""
        if self._trained_here and self._by_name is None:
            name = str(self.teacher or default_teacher(task))
            check_architecture(name)
            return untrained_bytes(name, task.shape, task.num_classes)
        found = self._opened_once(task.shape)
        return stored_bytes(found.network) if found.architecture else None

    def squeeze(self, run: Run, recipe: Recipe) -> tuple[nn.Module, str | None]:
        """The teacher, and the name of its architecture, if it has one."""
        if not self._trained_here:
            return self._adopt(run)
        assert isinstance(self.teacher, str)
        network, architecture = self._untrained(run, self.teacher)
        recipe = _suited(recipe, self.teacher)
        if recipe.optimiser == "adamw" and max(run.task.shape[1:]) > _SMALL_SIDE:
            # There may be time for only a few steps, in which the stored statistics must catch up.
            recipe = replace(recipe, batch=recipe.batch // 2)
            for layer in statistics_layers(network):
                layer.momentum = _QUICK_MOMENTUM  # type: ignore[assignment]
        right = run.train(
            network, recipe, share=SQUEEZE_SHARE, stage="Training the teacher", cache=True
        )
        run.note(f"The teacher is right on {right:.0%} of its training images.")
        if right < 1.3 / run.task.num_classes:
            message = "the teacher does little better than guessing; give it more time or epochs"
            warnings.warn(message, DCToolkitWarning, stacklevel=1)
        return network, architecture

    def _untrained(self, run: Run, name: str) -> tuple[nn.Module, str | None]:
        if self._by_name is None:
            check_architecture(name)
            network = with_batch_norm(run.network(name), name)
            for key, weight in network.named_parameters():
                if key.endswith("pos_embed"):  # with faint ones, recovery shuffles a ViT's patches
                    nn.init.normal_(weight, std=_POSITIONS_STD)
            return network, name
        found, classes = self._open(run.task.shape), run.task.num_classes
        replace_head(found.network, classes)
        return inspection.fitted(found, run, classes, tuple(range(classes))), found.architecture

    def _adopt(self, run: Run) -> tuple[nn.Module, str | None]:
        found, task = self._open(run.task.shape), run.task
        count, outputs, by_name = task.num_classes, tuple(range(task.num_classes)), True
        if not self.new_head:
            count = inspection.count_outputs(found, task.shape)
            outputs, by_name = outputs_for(task, count, self.teacher_classes, found.imagenet)
        found = replace(
            found, statistics=found.statistics or inspection.likeliest_statistics(found, run)
        )
        if self.new_head:
            fit_new_head(found, run)
        network = inspection.fitted(found, run, count, outputs)
        if run.task.device == "mps":  # where channels-last gives BatchNorm wrong gradients
            network.to(memory_format=torch.contiguous_format)
        elif found.architecture:
            network.to(memory_format=torch.channels_last)
        if self.new_head:
            store_statistics(network, run)
        if len(run.real):
            inspection.check_accuracy(network, run, by_name)
        return network, found.architecture

    def _needs_new_head(self, task: Task, found: Pretrained, count: int) -> bool:
        if self.teacher_classes is not None or not any(task.real_counts):
            return False
        try:
            outputs, by_name = outputs_for(task, count, None, found.imagenet)
        except OptionError:
            return True
        # Labels that merely count from 0 are seldom meant as ImageNet's first few classes.
        return not by_name and max(outputs) < len(outputs) < count == IMAGENET_CLASSES


def _suited(recipe: Recipe, teacher: str) -> Recipe:
    """A transformer does not train at a ConvNet's rate, and under Adam a narrow one needs more."""
    if teacher.startswith("bnvit"):
        lr = _FINE_TUNING_LR if "/" in teacher else _VIT_LR
        return replace(recipe, optimiser="adamw", lr=lr, weight_decay=0.05)
    if recipe.optimiser == "adamw" and (width := re.fullmatch(r"smallnet:width=(\d+)", teacher)):
        return replace(recipe, lr=min(_MOST_LR, recipe.lr * 128 / int(width[1])))
    return recipe


def _has_fixed_side(found: Pretrained) -> bool:
    return bool(getattr(found.network, "pretrained_cfg", {}).get("fixed_input_size"))
