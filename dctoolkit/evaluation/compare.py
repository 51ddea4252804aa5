"""Run several methods on one data set at equal bytes and time, and rank them."""

import os
import shlex
import time as clock
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import click
import torch
from torch import Tensor

from dctoolkit.compression.choose_method import check_options
from dctoolkit.compression.compress import compress
from dctoolkit.data.sources import Data
from dctoolkit.data.split import Request
from dctoolkit.errors import DCToolkitError, DCToolkitWarning, OptionError
from dctoolkit.evaluation.evaluate import make_evaluator
from dctoolkit.evaluation.ranking import Contestant, Ranking
from dctoolkit.evaluation.report import commands, page
from dctoolkit.method import registry
from dctoolkit.method.options import RESERVED, options_of
from dctoolkit.method.protocol import Method
from dctoolkit.method.run import Run
from dctoolkit.networks.factory import NetworkSpec
from dctoolkit.utils.checks import name_of
from dctoolkit.utils.hardware import choose_device
from dctoolkit.utils.progress import Progress
from dctoolkit.utils.seeding import private_state


def compare(
    data: Data,
    methods: Sequence[str | type[Method]],
    *,
    ipc: int = 10,
    time: str | float | None = None,
    steps: int | None = None,
    factor: int | None = None,
    size: str | int | tuple[int, int] | None = None,
    augment: str = "auto",
    holdout: float | None = None,
    seed: int = 0,
    test: Data | None = None,
    validation: bool = False,
    model: NetworkSpec | Sequence[NetworkSpec] = (),
    protocol: str = "quick",
    seeds: int | None = None,
    report: str | os.PathLike[str] | None = None,
    skip_unreadable: bool = False,
    device: str | torch.device | None = None,
    progress: bool = True,
) -> Ranking:
    """`compress` with each method, `evaluate` each set, and rank them. The arguments are theirs.

    A method is a name, perhaps with options (`"dm lr=0.1"`), or a class. Each has the whole of
    `time`, with the data already decoded and no cached teacher. One that fails is listed as such.
    """
    if isinstance(methods, str) or not methods or len(set(methods)) < len(methods):
        raise OptionError("give a list of methods, each once")
    entrants = {name_of(method): _parse(method) for method in methods}
    destination, target = page.checked_destination(report), choose_device(device)
    common: dict[str, Any] = {"ipc": ipc, "factor": factor, "size": size, "holdout": holdout}
    common |= {"skip_unreadable": skip_unreadable, "device": target, "progress": progress}

    # A moment's rehearsal finds what is wrong with the data, and does the work that all share.
    rehearsal = compress(data, _Rehearsal, steps=1, augment=augment, **common)
    common["augment"] = ",".join(rehearsal.metadata.augmentation.families) or "none"
    with Progress(progress) as display, private_state(target):
        evaluator = make_evaluator(
            rehearsal,
            test,
            train=data,
            validation=validation,
            model=model,
            protocol=protocol,
            seeds=seeds,
            request=Request(skip_unreadable=skip_unreadable, progress=display),
            device=target,
        )

    contestants, failures = [], {}
    for name, (method, options) in entrants.items():
        try:
            began = clock.monotonic()
            budget: dict[str, Any] = {"time": time, "steps": steps, "seed": seed, "restart": True}
            made = compress(data, method, **budget | common | options)
            seconds = clock.monotonic() - began
            with Progress(progress) as evaluator.display, private_state(target):
                result = evaluator.evaluate(made, hard_control=True)
        except Exception as error:  # a stranger's method must not cost the others their results
            known = isinstance(error, DCToolkitError)
            failures[name] = str(error) if known else f"{type(error).__name__}: {error}"
            if len(failures) == len(entrants):
                raise
            warnings.warn(f"{name} failed: {failures[name]}", DCToolkitWarning, stacklevel=2)
        else:
            contestants.append(
                Contestant(method=name, seconds=seconds, evaluation=result, condensed=made)
            )
    contestants.sort(key=lambda contestant: -contestant.accuracy.mean)
    ranking = Ranking(contestants=tuple(contestants), failures=failures)

    if destination:
        best, flags = contestants[0], {"factor": factor, "validation": validation}
        command = commands.to_compare(
            list(entrants), best.condensed, best.evaluation, test, **flags
        )
        entries = [page.Entry(row.method, row.condensed, row.evaluation) for row in contestants]
        page.write(destination, str(ranking), entries, evaluator.references, command)
    return ranking


@dataclass(frozen=True, kw_only=True)
class _Rehearsal:
    def condense(self, run: Run) -> Tensor:
        """The slow imports happen here, and not in the first method's time."""
        import sklearn.cluster  # noqa: F401

        images = run.initial("real")
        torch.optim.Adam([images])
        return images


def _parse(method: str | type[Method]) -> tuple[str | type[Method], dict[str, Any]]:
    """A method and its options. Besides its own, it may have a `factor` and a `preset`."""
    if not isinstance(method, str):
        return method, {}
    try:
        name, *settings = shlex.split(method)
    except ValueError as error:
        raise OptionError(f"cannot read the method {method!r}") from error
    kinds = {option.name: option.kind for option in options_of(registry.load_method(name))} | {
        "factor": int
    }
    options: dict[str, Any] = {}
    for setting in settings:
        key, _, text = setting.partition("=")
        key = key.lstrip("-").replace("-", "_")
        try:
            options[key] = click.types.convert_type(kinds.get(key, str))(text)
        except click.BadParameter as error:
            raise OptionError(f"{name}'s {key}: {error.message}") from error
        if key in RESERVED - {"factor", "preset"}:
            raise OptionError(f"{key} is the same for every method, so {name} cannot set it")
    check_options(name, **options)
    return name, options
