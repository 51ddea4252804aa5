"""Squeeze: SRe2L's teacher, trained here or taken from elsewhere, and the options that name it."""

import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated

import torch
from torch import nn

from dctoolkit import (
    DCToolkitWarning,
    Fitted,
    OptionError,
    Outline,
    Pretrained,
    Recipe,
    Run,
    Statistics,
    check_architecture,
    require_positive,
)
from dctoolkit_methods.losses.batch_norm_distance import statistics_layers
from dctoolkit_methods.sre2l import class_names, inspection
from dctoolkit_methods.sre2l.class_names import IMAGENET_CLASSES, Names, read_names

SQUEEZE_SHARE = 0.6  # of the time
_PUBLISHERS = ("timm/", "torchvision/")
_VIT_LR, _FINE_TUNING_LR = 3e-3, 3e-4

Numbers = str | tuple[float, ...]


@dataclass(frozen=True, kw_only=True)
class Squeeze:
    teacher: Annotated[
        str | Path | nn.Module,
        "A BatchNorm network to train, timm/NAME or torchvision/NAME, or a weights file.",
    ] = "smallnet"
    teacher_architecture: Annotated[str | None, "What a weights file holds."] = None
    teacher_classes: Annotated[
        Names | None, "Its outputs' names in order: a,b,c or a file of lines, or imagenet."
    ] = None
    teacher_mean: Annotated[Numbers | None, "Its normalisation of 0 to 1 pixels: 0.5,0.5,0.5."] = (
        None
    )
    teacher_std: Annotated[Numbers | None, "The deviations that go with that mean."] = None
    teacher_size: Annotated[int | None, "The side of the images that it takes."] = None
    classes: Annotated[Names | None, "Run with no data, on these of the teacher's classes."] = None

    def __post_init__(self) -> None:
        require_positive(teacher_size=self.teacher_size)
        self._statistics()
        if not isinstance(self.teacher, str | Path | nn.Module):
            raise OptionError("teacher must be a name, a weights file or an nn.Module")
        if isinstance(self.teacher, str) and self.teacher.endswith((".pt", ".pth", ".safetensors")):
            raise OptionError(f"teacher: {self.teacher} is not a file")
        about_it = ("teacher_classes", "teacher_mean", "teacher_size", "teacher_architecture")
        given = [name for name in (*about_it, "classes") if getattr(self, name) is not None]
        if given and self._trained_here:
            raise OptionError(f"{given[0]} needs a teacher that is already trained")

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

    def squeeze(self, run: Run, recipe: Recipe) -> tuple[nn.Module, str | None]:
        """The teacher, and the name from which a file can rebuild it, if there is one."""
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
        found = self._by_name
        if found is None:
            check_architecture(name)
            return _with_batch_norm(run.network(name), name), name
        found.network.reset_classifier(run.task.num_classes)  # type: ignore[operator]
        fitting = replace(
            inspection.fit_inputs(found, run), outputs=tuple(range(run.task.num_classes))
        )
        return Fitted(found.network, fitting).to(run.device), found.architecture

    def _adopt(self, run: Run) -> tuple[nn.Module, str | None]:
        found = self._open(run)
        found = replace(
            found,
            statistics=self._statistics() or found.statistics,
            side=self.teacher_side,
        )
        _with_batch_norm(found.network, found.architecture or type(found.network).__name__)
        if found.statistics and len(found.statistics[0]) not in (1, found.channels):
            raise OptionError(f"teacher_mean needs one number, or {found.channels}")
        fitting = inspection.fit_inputs(found, run)
        outputs, by_name = self._outputs(run, found, fitting.classes)
        network = Fitted(found.network, replace(fitting, outputs=outputs)).to(run.device).eval()
        if len(run.real):
            inspection.check_accuracy(network, run, by_name)
        architecture = found.architecture
        if architecture and inspection.is_rebuilt(network, architecture, run.task.shape):
            network.body.to(memory_format=torch.channels_last)
            return network, architecture
        if self.teacher_architecture and isinstance(self.teacher, nn.Module):
            raise OptionError(f"the teacher cannot be rebuilt as a {architecture!r}")
        return network, None

    def _open(self, run: Run) -> Pretrained:
        if isinstance(self.teacher, Path):
            if self.teacher_architecture is None:
                name = self.teacher.name
                raise OptionError(f"name the architecture of {name} with --teacher-architecture")
            channels, *size = run.task.shape
            rows, columns = (self.teacher_size or side for side in size)
            shape = (channels, rows, columns)
            return Pretrained.from_file(self.teacher, self.teacher_architecture, shape)
        if isinstance(self.teacher, nn.Module):
            return Pretrained.from_module(self.teacher, self.teacher_architecture)
        assert self._by_name
        return self._by_name

    def _outputs(self, run: Run, found: Pretrained, count: int) -> tuple[tuple[int, ...], bool]:
        """The output for each class, and whether names chose it rather than an assumed order."""
        classes, given = run.task.names, self.teacher_classes
        if given is not None or found.imagenet:
            if given is None or given == "imagenet":
                names = class_names.imagenet_names()
            else:
                names = [(name,) for name in read_names(given)]
            if len(names) != count:
                raise OptionError(f"the teacher has {count:,} outputs, but {len(names):,} names")
            if given is not None or not _are_outputs(classes, count):
                return class_names.match(classes, names), True
        elif len(run.real) and count == len(classes):
            return tuple(range(count)), False
        if _are_outputs(classes, count):
            return tuple(map(int, classes)), False
        if len(run.real) and count == IMAGENET_CLASSES:
            return class_names.match(classes, class_names.imagenet_names()), False
        raise OptionError(f"name the teacher's {count:,} outputs with --teacher-classes")

    @property
    def teacher_side(self) -> int | None:
        """The size that a trained teacher sees images at, where that is not their own."""
        return self.teacher_size or (self._by_name.side if self._by_name else None)

    @property
    def _trained_here(self) -> bool:
        return isinstance(self.teacher, str) and not self.teacher.startswith(_PUBLISHERS)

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


def _are_outputs(classes: tuple[str, ...], count: int) -> bool:
    return all(name.isdecimal() and int(name) < count for name in classes)


def _with_batch_norm(network: nn.Module, name: str) -> nn.Module:
    if not statistics_layers(network):
        raise OptionError(
            f"teacher {name!r} has no BatchNorm to recover from; use smallnet, resnet18, "
            "timm/resnet18.a1_in1k or, for a vision transformer, bnvit or bnvit/TIMM_NAME"
        )
    return network
