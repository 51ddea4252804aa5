"""Squeeze: SRe2L's teacher, trained here or taken from elsewhere, and the options that name it."""

import copy
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Self

import torch
from torch import nn

from dctoolkit import (
    DCToolkitWarning,
    OptionError,
    Outline,
    Pretrained,
    Recipe,
    Run,
    Shape,
    Statistics,
    Task,
    check_architecture,
    require_positive,
)
from dctoolkit_methods.losses.batch_norm_distance import statistics_layers
from dctoolkit_methods.sre2l import inspection
from dctoolkit_methods.sre2l.class_names import IMAGENET_CLASSES, Names, outputs_for, read_names
from dctoolkit_methods.sre2l.default_teacher import default_teacher, stored_bytes, untrained_bytes
from dctoolkit_methods.sre2l.new_head import fit_new_head, replace_head

SQUEEZE_SHARE = 0.6  # of the time
_PUBLISHERS = ("timm/", "torchvision/")
_VIT_LR, _FINE_TUNING_LR = 3e-3, 3e-4
_POSITIONS_STD = 0.5
_LEAST_SIDE = 64  # most pretrained networks halve an image five times

Numbers = str | tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class Squeeze:
    teacher: Annotated[
        str | Path | nn.Module | None,
        "A BatchNorm network to train, timm/NAME or torchvision/NAME, or a weights file. "
        "By default a smallnet that suits the data's size.",
    ] = None
    teacher_architecture: Annotated[str | None, "What a weights file holds."] = None
    teacher_classes: Annotated[
        Names | None, "Its outputs' names in order: a,b,c or a file of lines, or imagenet."
    ] = None
    teacher_mean: Annotated[Numbers | None, "Its normalisation of 0 to 1 pixels: 0.5,0.5,0.5."] = (
        None
    )
    teacher_std: Annotated[Numbers | None, "The deviations that go with that mean."] = None
    teacher_size: Annotated[int | None, "The side of the images that it takes."] = None
    new_head: Annotated[
        bool | None,
        "Fit a trained teacher's last layer to the data; by default if it lacks a class.",
    ] = None
    classes: Annotated[Names | None, "Run with no data, on these of the teacher's classes."] = None

    def __post_init__(self) -> None:
        require_positive(teacher_size=self.teacher_size)
        self._statistics()
        if not isinstance(self.teacher, str | Path | nn.Module | None):
            raise OptionError("teacher must be a name, a weights file or an nn.Module")
        if isinstance(self.teacher, str) and self.teacher.endswith((".pt", ".pth", ".safetensors")):
            raise OptionError(f"teacher: {self.teacher} is not a file")
        about_it = ("teacher_classes", "teacher_mean", "teacher_size", "teacher_architecture")
        given = [name for name in (*about_it, "classes") if getattr(self, name) is not None]
        given += ["new_head"] if self.new_head else []
        if given and self._trained_here:
            raise OptionError(f"{given[0]} needs a teacher that is already trained")
        if self.new_head and {"teacher_classes", "classes"} & set(given):
            raise OptionError("a new head takes its classes from the data, so name none")

    def outline(self) -> Outline | None:
        """With `classes`, the teacher stands in for the data."""
        if self.classes is None:
            return None
        statistics = self._statistics() or (self._by_name and self._by_name.statistics)
        side = self.teacher_side
        if not (statistics and side):
            raise OptionError("with no data, give teacher_mean, teacher_std and teacher_size")
        mean, std = statistics
        return Outline(names=read_names(self.classes), size=(side, side), mean=mean, std=std)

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
        if self.teacher.startswith("bnvit"):  # a transformer does not train at a ConvNet's rate
            lr = _FINE_TUNING_LR if "/" in self.teacher else _VIT_LR
            recipe = replace(recipe, optimiser="adamw", lr=lr, weight_decay=0.05)
        right = run.train(
            network, recipe, share=SQUEEZE_SHARE, stage="Training the teacher", cache=True
        )
        run.note(f"The teacher is right on {right:.0%} of the real images.")
        if right < 1.3 / run.task.num_classes:
            message = "the teacher does little better than guessing; give it more time or epochs"
            warnings.warn(message, DCToolkitWarning, stacklevel=1)
        return network, architecture

    def _untrained(self, run: Run, name: str) -> tuple[nn.Module, str | None]:
        if self._by_name is None:
            check_architecture(name)
            network = _with_batch_norm(run.network(name), name)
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

    def _open(self, shape: Shape) -> Pretrained:
        """A copy of its own for each caller, since `prepare` runs twice under a time budget."""
        if isinstance(self.teacher, Path):
            if self.teacher_architecture is None:
                name = self.teacher.name
                raise OptionError(f"name the architecture of {name} with --teacher-architecture")
            channels, *size = shape
            rows, columns = (self.teacher_size or side for side in size)
            shape = (channels, rows, columns)
            found = Pretrained.from_file(self.teacher, self.teacher_architecture, shape)
        elif isinstance(self.teacher, nn.Module):
            found = Pretrained.from_module(self.teacher, self.teacher_architecture)
        else:
            assert self._by_name
            found = replace(self._by_name, network=copy.deepcopy(self._by_name.network))
        _with_batch_norm(found.network, found.architecture or type(found.network).__name__)
        statistics = self._statistics() or found.statistics
        return replace(found, statistics=statistics, side=self.teacher_side)

    @cached_property
    def _opened_once(self) -> Callable[[Shape], Pretrained]:
        return cache(self._open)

    @property
    def teacher_side(self) -> int | None:
        """The size that a trained teacher sees images at, where that is not their own."""
        return self.teacher_size or (self._by_name.side if self._by_name else None)

    @property
    def _trained_here(self) -> bool:
        name = self.teacher
        return name is None or (isinstance(name, str) and not name.startswith(_PUBLISHERS))

    @cached_property
    def _by_name(self) -> Pretrained | None:
        name = self.teacher if isinstance(self.teacher, str) else ""
        return Pretrained.by_name(name) if name.startswith((*_PUBLISHERS, "bnvit/")) else None

    def _statistics(self) -> Statistics | None:
        if self.teacher_mean is None and self.teacher_std is None:
            return None
        mean, std = (
            tuple(map(float, given.split(",") if isinstance(given, str) else given or ()))
            for given in (self.teacher_mean, self.teacher_std)
        )
        if not 0 < len(mean) == len(std):
            raise OptionError("teacher_mean and teacher_std need one number each for each channel")
        require_positive(teacher_std=min(std))
        return mean, std


def _has_fixed_side(found: Pretrained) -> bool:
    return bool(getattr(found.network, "pretrained_cfg", {}).get("fixed_input_size"))


def _with_batch_norm(network: nn.Module, name: str) -> nn.Module:
    if not statistics_layers(network):
        raise OptionError(
            f"teacher {name!r} has no BatchNorm to recover from; use smallnet, resnet18, "
            "timm/resnet18.a1_in1k or, for a vision transformer, bnvit or bnvit/TIMM_NAME"
        )
    return network
