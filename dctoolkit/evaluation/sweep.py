"""Accuracy against size, for one method and its control."""

import math
import os
from collections.abc import Sequence
from typing import Any

import torch

from dctoolkit.compression.choose_method import check_options
from dctoolkit.compression.settings import parse_arguments
from dctoolkit.data.sources import Data
from dctoolkit.errors import OptionError, TimeBudgetError
from dctoolkit.evaluation.compare import parse_method
from dctoolkit.evaluation.curve import Curve, Point
from dctoolkit.evaluation.evaluator import Effort
from dctoolkit.evaluation.judging import Judging
from dctoolkit.evaluation.protocols import Model
from dctoolkit.evaluation.report import commands, page
from dctoolkit.evaluation.series import Series, as_folder
from dctoolkit.method.protocol import Method
from dctoolkit.utils.checks import name_of, require_whole
from dctoolkit.utils.hardware import choose_device
from dctoolkit.utils.progress import Progress
from dctoolkit.utils.seeding import private_state
from dctoolkit.utils.units import parse_bytes

SIZES = (1, 2, 5, 10, 20)
_OTHERS_SHARE = 0.6  # of the largest set's time, for all the smaller ones together
_LEAST_SECONDS = 5


def sweep(
    data: Data,
    method: str | type[Method] | None = None,
    *,
    ipc: Sequence[int] = (),
    bytes: Sequence[str | int] = (),
    time: str | float | None = None,
    output: str | os.PathLike[str] | None = None,
    test: Data | None = None,
    validation: bool = False,
    model: Model | Sequence[Model] = (),
    protocol: str | None = None,
    seeds: int | None = None,
    whole: bool | None = None,
    report: str | os.PathLike[str] | None = None,
    device: str | torch.device | None = None,
    workers: int | None = None,
    progress: bool = True,
    **options: Any,
) -> Curve:
    """Make and judge sets of several sizes, to see how small the data can go.

    Args:
        data: The source, as `compress` takes it.
        method: A name, perhaps with options (`"dm lr=0.1"`), or a class. The default follows the
            data.
        ipc: The sizes, in stored images for each class; 1, 2, 5, 10 and 20 by default.
        bytes: The sizes as budgets for the whole file instead, such as `["30kB", "300kB"]`.
        time: For the largest set. The others share three fifths of the time that it took.
        output: A folder to keep the sets in. The same call goes on from what it holds.
        test, validation, model, protocol, seeds, whole, report: As in `evaluate`.
        device, workers, progress: As in both.
        **options: Any other keywords of `compress`, such as `steps`, `size` or `holdout`.

    Example:
        >>> curve = dctoolkit.sweep("photos/", ipc=[1, 3, 10])
        >>> [(point.size, point.evaluation.kept) for point in curve.points]
    """
    if ipc and bytes:
        raise OptionError("give the sizes either in ipc or in bytes, not both")
    if not all(isinstance(given, list | tuple | range) for given in (ipc, bytes)):
        raise OptionError("give a list of sizes")
    for size in ipc:
        require_whole(ipc=size)
    require_whole(seeds=seeds)
    unit = "bytes" if bytes else "ipc"
    sizes = sorted(set(map(parse_bytes, bytes)) or set(ipc or SIZES), reverse=True)
    shared: dict[str, Any] = options | {"time": time} | (parse_method(method) if method else {})
    check_options(shared.get("method"), **{k: v for k, v in shared.items() if k != "method"})
    settings, reading, _ = parse_arguments(shared)
    destination, target = page.checked_destination(report), choose_device(device)
    judging = Judging(
        device=target,
        test=test,
        train=data,
        validation=validation,
        model=model,
        protocol=protocol,
        workers=workers,
        reading=reading,
    )
    series = Series(
        data=data, judging=judging, shared=shared, folder=as_folder(output), progress=progress
    )

    effort, timed = (
        Effort(seeds=seeds, whole=whole),
        settings.preset == "fast" and not settings.steps,
    )
    points: list[Point] = []
    own: dict[str, Any] = {}
    for size in sizes:
        own[unit] = size
        if points and (timed or time):
            share = math.sqrt(size) / sum(map(math.sqrt, sizes[1:]))
            own["time"] = max(_LEAST_SECONDS, round(_OTHERS_SHARE * share * points[0].seconds))
        name, fingerprint = f"{unit}-{size}", series.read(own)
        try:
            made, seconds = series.make(name, own, fingerprint, afresh=False)
        except TimeBudgetError as error:
            if not points:
                raise
            made, seconds = series.make(
                name, own | {"time": error.enough}, fingerprint, afresh=False
            )
        with Progress(progress) as display, private_state(target):
            references = judging.references(made, display)
            result = judging.evaluator(made, references, display).evaluate(effort)
            display.note(f"At {unit} {size:,}: {result.accuracy}%.")
        points.append(Point(size=size, seconds=seconds, evaluation=result, condensed=made))
        # The smaller sets are made and judged as the largest was.
        own["augment"] = ",".join(made.metadata.augmentation.families) or "none"
        own["holdout"] = made.metadata.source.holdout
        judging.protocol = result.protocol

    curve = Curve(unit=unit, points=tuple(reversed(points)), hurried="time" in own)
    if destination:
        words = ["sweep", made.metadata.source.name, *(f"--{unit}={n}" for n in reversed(sizes))]
        flags = options | {"time": time, "method": method and name_of(method)}
        page.write_curve(
            destination, curve, commands.to_repeat(words, flags, result, judging, effort)
        )
    return curve
