"""Run several methods on one data set under one budget, and rank them."""

import math
import os
import shlex
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from dctoolkit.compression.choose_method import check_options
from dctoolkit.data.options import ReadOptions
from dctoolkit.data.sources import Data, open_source
from dctoolkit.errors import DCToolkitError, DCToolkitWarning, OptionError
from dctoolkit.evaluation.evaluator import Effort
from dctoolkit.evaluation.judging import Judging
from dctoolkit.evaluation.protocols import Model, choose_protocol, default_model
from dctoolkit.evaluation.ranking import Contestant, Ranking
from dctoolkit.evaluation.report import commands, page
from dctoolkit.evaluation.series import Series, as_folder
from dctoolkit.method import registry
from dctoolkit.method.options import RESERVED, options_of
from dctoolkit.method.protocol import Method
from dctoolkit.utils.checks import name_of, require_whole
from dctoolkit.utils.hardware import choose_device
from dctoolkit.utils.progress import Progress
from dctoolkit.utils.seeding import private_state

_TRUTHS = dict.fromkeys(("1", "true", "t", "yes", "y", "on"), True)
_TRUTHS |= dict.fromkeys(("0", "false", "f", "no", "n", "off"), False)


def compare(
    data: Data,
    methods: Sequence[str | type[Method]],
    *,
    ipc: int | None = None,
    bytes: str | int | None = None,
    time: str | float | None = None,
    steps: int | None = None,
    factor: int | None = None,
    size: str | int | tuple[int, int] | None = None,
    augment: str = "auto",
    holdout: float | None = None,
    seed: int = 0,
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
    **reading: Any,
) -> Ranking:
    """`compress` with each method, `evaluate` each set in the same way, and rank them.

    A method that fails is listed as such, and the others go on.

    Args:
        data: The source, as `compress` takes it.
        methods: Each is a name, perhaps with options (`"dm lr=0.1 factor=2"`), or a class.
        ipc: Stored images for each class; 10 unless `bytes` is given. Sets are then ranked under
            hard labels, since a teacher or stored labels come on top of this budget.
        bytes: A budget for each whole file, in which a set may spend what it likes on labels.
        time: For each method, with the data already decoded and no cached teacher.
        output: A folder to keep the sets in. The same call goes on from what it holds.
        protocol: The default is `"probe"` if any set was made for a pretrained network.
        size: For all. The default is the largest that any of the methods would choose.
        steps, factor, augment, holdout, seed: As in `compress`.
        test, validation, model, seeds, whole, report: As in `evaluate`.
        device, workers, progress, **reading: As in both.

    Example:
        >>> ranking = dctoolkit.compare("photos/", ["herding", "dm lr=0.1"], ipc=5, time="2m")
        >>> best = ranking.contestants[0].condensed
    """
    if isinstance(methods, str) or not methods or len(set(map(name_of, methods))) < len(methods):
        raise OptionError("give a list of methods, each once")
    require_whole(seeds=seeds)
    entrants = {name_of(method): parse_method(method) for method in methods}
    destination, target = page.checked_destination(report), choose_device(device)
    judging = Judging(
        device=target,
        test=test,
        train=data,
        validation=validation,
        model=model,
        protocol=protocol,
        workers=workers,
        reading=ReadOptions(**reading),
    )
    shared: dict[str, Any] = {"ipc": ipc, "bytes": bytes, "time": time, "steps": steps}
    shared |= {"factor": factor, "size": size, "augment": augment, "holdout": holdout}
    shared |= {"seed": seed} | reading
    shared["size"] = size or _common_size(data, judging.reading, entrants.values())
    series = Series(
        data=data, judging=judging, shared=shared, folder=as_folder(output), progress=progress
    )

    failures: dict[str, str] = {}
    made = {}
    for name, arguments in entrants.items():
        fingerprint = series.read(arguments)
        with _excused(name, failures, len(entrants)):
            made[name] = series.make(name, arguments, fingerprint, afresh=True)

    lead = max((each for each, _ in made.values()), key=lambda s: bool(s.metadata.backbone))
    judging.protocol = choose_protocol(protocol, judging.models, lead.metadata.backbone)
    judging.model = judging.models or default_model(judging.protocol, lead)
    effort = Effort(seeds=seeds, whole=whole, hard_control=True, draw=("compare", seed))
    contestants, references = [], {}
    with Progress(progress) as display, private_state(target):
        for name, (condensed, seconds) in made.items():
            display.note(f"Judging {name}.")
            references[name] = judging.references(condensed, display)
            with _excused(name, failures, len(entrants)):
                result = judging.evaluator(condensed, references[name], display).evaluate(effort)
                contestants.append(
                    Contestant(method=name, seconds=seconds, evaluation=result, condensed=condensed)
                )
        contestants.sort(key=lambda contestant: -contestant.accuracy.mean)
        ranking = Ranking(contestants=tuple(contestants), failures=failures)
        if destination:
            words = ["compare", lead.metadata.source.name, *(f"--method={n}" for n in entrants)]
            lines = commands.to_repeat(words, shared, contestants[0].evaluation, judging, effort)
            page.write_ranking(destination, ranking, references, lines)
    return ranking


def _common_size(
    data: Data, reading: ReadOptions, entrants: Iterable[dict[str, Any]]
) -> tuple[int, int] | None:
    """The largest that any method asks for, so that none is ranked on blurred images."""
    methods = [check_options(**arguments) for arguments in entrants]
    choices = [method.choose_size for method in methods if hasattr(method, "choose_size")]
    native = open_source(data, reading).native_size() if choices else None
    return max(filter(None, (choose(native) for choose in choices)), key=math.prod, default=None)


@contextmanager
def _excused(name: str, failures: dict[str, str], entrants: int) -> Iterator[None]:
    """A stranger's method must not cost the others their results."""
    try:
        yield
    except Exception as error:
        known = isinstance(error, DCToolkitError)
        failures[name] = str(error) if known else f"{type(error).__name__}: {error}"
        if len(failures) == entrants:
            raise
        warnings.warn(f"{name} failed: {failures[name]}", DCToolkitWarning, stacklevel=4)


def parse_method(method: str | type[Method]) -> dict[str, Any]:
    """Keywords for `compress`. Besides its own options, a method may have a factor and a preset."""
    if not isinstance(method, str):
        return {"method": method}
    try:
        name, *settings = shlex.split(method)
    except ValueError as error:
        raise OptionError(f"cannot read the method {method!r}") from error
    kinds = {option.name: option.kind for option in options_of(registry.load_method(name))}
    options: dict[str, Any] = {}
    for setting in settings:
        key, _, text = setting.partition("=")
        key = key.lstrip("-").replace("-", "_")
        if key in RESERVED - {"factor", "preset"}:
            raise OptionError(f"{key} is the same for every method, so {name} cannot set it")
        kind = int if key == "factor" else kinds.get(key, str)
        try:
            options[key] = _TRUTHS[text.lower()] if kind is bool else kind(text)
        except (KeyError, ValueError) as error:
            raise OptionError(f"{name}'s {key}: {text!r} is not a valid {kind.__name__}") from error
    check_options(name, **options)
    return {"method": name} | options
