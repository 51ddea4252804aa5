"""Judge a set against its random controls and the whole data."""

import math
import os
import time as clock
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from dctoolkit.data.options import ReadOptions
from dctoolkit.data.sources import Data
from dctoolkit.errors import DCToolkitWarning
from dctoolkit.evaluation.evaluator import Effort
from dctoolkit.evaluation.judging import Judging
from dctoolkit.evaluation.protocols import Model
from dctoolkit.evaluation.report import commands, page
from dctoolkit.evaluation.results import Evaluation
from dctoolkit.sets.condensed import CondensedSet, load
from dctoolkit.utils.checks import require_whole
from dctoolkit.utils.hardware import choose_device
from dctoolkit.utils.progress import Progress
from dctoolkit.utils.seeding import private_state
from dctoolkit.utils.units import parse_duration


def evaluate(
    condensed: CondensedSet | str | os.PathLike[str],
    test: Data | None = None,
    *,
    train: Data | None = None,
    validation: bool = False,
    model: Model | Sequence[Model] = (),
    protocol: str | None = None,
    seeds: int | None = None,
    control: bool = True,
    whole: bool | None = None,
    time: str | float | None = None,
    report: str | os.PathLike[str] | None = None,
    device: str | torch.device | None = None,
    workers: int | None = None,
    progress: bool = True,
    started: float | None = None,
    **reading: Any,
) -> Evaluation:
    """Judge a set against random real images, and say how much of the whole data's score it keeps.

    Finished trainings are cached, so a call that was interrupted goes on when it is repeated.

    Args:
        condensed: A set, or its file.
        test: Test data. The default is the source's held-out split.
        train: The source, for the controls. It is found by itself on the machine that made the set.
        validation: Score on the share that `compress` held out, which is the one to tune on.
        model: One network or several: a name such as `"resnet18"`, a function of
            `(shape, classes)`, or a pretrained network as `load_backbone` takes it.
        protocol: `"quick"`, `"probe"`, `"finetune"`, `"fixed"`, `"paper"` or `"paper-dc"`. The
            default is `"probe"` for a pretrained `model` or a set made for one, else `"quick"`.
        seeds: Trainings on the set, and controls. One gives no verdict.
        control: With False, only the set's own score is measured.
        whole: True trains on the whole data in full, and False not at all. By default it gets
            about as long as two trainings on a set, and the result says so if that is too little.
        time: A wall-clock budget such as `"2m"`. Fewer networks are trained to keep it, and then
            `quick` is shortened. No other protocol's recipe is ever changed.
        report: An HTML page to write.
        device: `"cpu"`, `"cuda"` or `"mps"`; by default the fastest present.
        workers: Processes on a CPU; by default one for each core. Scores do not depend on it.
        progress: Whether to show progress on stderr.
        started: A `time.monotonic()` reading from which `time` counts.
        **reading: How to read the data, as in `compress`: `skip_unreadable`, `label_column`,
            `image_column`, `split_column` and `image_folder`.

    Example:
        >>> result = dctoolkit.evaluate("photos.safetensors")
        >>> result.accuracy.mean, result.control.mean, result.verdict, result.kept
    """
    started = clock.monotonic() if started is None else started
    deadline = math.inf if time is None else started + parse_duration(time)
    require_whole(seeds=seeds)
    if not isinstance(condensed, CondensedSet):
        condensed = load(condensed)
    destination, target = page.checked_destination(report), choose_device(device)
    effort = Effort(seeds=seeds, control=control, whole=whole if control else bool(whole))
    with Progress(progress) as display, private_state(target):
        judging = Judging(
            device=target,
            test=test,
            train=train,
            validation=validation,
            model=model,
            protocol=protocol,
            workers=workers,
            reading=ReadOptions(**reading),
        )
        references = judging.references(condensed, display)
        if control and references.real is None:
            message = "the set's source was not found, so there is no control; pass it as --train"
            warnings.warn(message, DCToolkitWarning, stacklevel=2)
        used = references if control or whole else replace(references, real=None)
        result = judging.evaluator(condensed, used, display, deadline).evaluate(effort, deadline)
        if destination:
            lines = commands.to_evaluate(condensed, result, judging, effort)
            page.write_evaluation(destination, condensed, result, references, lines)
    return result
