"""The options that name SRe2L's teacher, and how one that is already trained is opened."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated

from torch import nn

from dctoolkit import (
    OptionError,
    Outline,
    Pretrained,
    Shape,
    Statistics,
    require_positive,
)
from dctoolkit_methods.losses.batch_norm_distance import statistics_layers
from dctoolkit_methods.sre2l.class_names import Names, read_names

_PUBLISHERS = ("timm/", "torchvision/")

Numbers = str | tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class TeacherOptions:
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
        with_batch_norm(found.network, found.architecture or type(found.network).__name__)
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


def with_batch_norm(network: nn.Module, name: str) -> nn.Module:
    if not statistics_layers(network):
        raise OptionError(
            f"teacher {name!r} has no BatchNorm to recover from; use smallnet, resnet18, "
            "timm/resnet18.a1_in1k or, for a vision transformer, bnvit or bnvit/TIMM_NAME"
        )
    return network
