"""Judge a set against its random control."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace

import torch

from dctoolkit.data.sources import Data
from dctoolkit.data.split import Request
from dctoolkit.errors import DCToolkitWarning
from dctoolkit.evaluation.evaluator import Evaluator
from dctoolkit.evaluation.protocols import protocol_for
from dctoolkit.evaluation.references import find_references
from dctoolkit.evaluation.report import commands, page
from dctoolkit.evaluation.results import Evaluation
from dctoolkit.networks.factory import NetworkSpec, build_network
from dctoolkit.sets.condensed import CondensedSet, load
from dctoolkit.utils.checks import require_positive
from dctoolkit.utils.hardware import choose_device
from dctoolkit.utils.progress import Progress
from dctoolkit.utils.seeding import private_state, reseed


def evaluate(
    condensed: CondensedSet | str | os.PathLike[str],
    test: Data | None = None,
    *,
    train: Data | None = None,
    validation: bool = False,
    model: NetworkSpec | Sequence[NetworkSpec] = (),
    protocol: str = "quick",
    seeds: int | None = None,
    control: bool = True,
    report: str | os.PathLike[str] | None = None,
    skip_unreadable: bool = False,
    device: str | torch.device | None = None,
    progress: bool = True,
) -> Evaluation:
    """Judge a set, or a file, against random real images of the same bytes.

    `test` defaults to the source's held-out split; `validation` scores on the share that `compress`
    held out instead, which is the one to tune on. The control is drawn from the source, which is
    found by itself on the machine that made the set; elsewhere, pass it as `train`. Without
    `control`, only the set's own score is measured. `report` names an HTML page to write.
    """
    if not isinstance(condensed, CondensedSet):
        condensed = load(condensed)
    destination = page.checked_destination(report)
    target = choose_device(device)
    with Progress(progress) as display, private_state(target):
        evaluator = make_evaluator(
            condensed,
            test,
            train=train,
            validation=validation,
            model=model,
            protocol=protocol,
            seeds=seeds,
            request=Request(skip_unreadable=skip_unreadable, progress=display),
            device=target,
        )
        references = evaluator.references
        if not control:
            evaluator.references = replace(references, real=None)
        elif references.real is None:
            message = "the set's source was not found, so there is no control; pass it as --train"
            warnings.warn(message, DCToolkitWarning, stacklevel=2)
        result = evaluator.evaluate(condensed, hard=control)
    if destination:
        entry = page.Entry(condensed.metadata.method, condensed, result)
        command = commands.to_evaluate(condensed, result, test, validation)
        page.write(destination, str(result.comparisons[0]), [entry], references, command)
    return result


def make_evaluator(
    condensed: CondensedSet,
    test: Data | None,
    *,
    train: Data | None,
    validation: bool,
    model: NetworkSpec | Sequence[NetworkSpec],
    protocol: str,
    seeds: int | None,
    request: Request,
    device: torch.device,
) -> Evaluator:
    """A judge for this set and its like. What is wrong with the arguments is found here."""
    require_positive(seeds=seeds)
    plan = protocol_for(protocol, condensed)
    models = [model] if isinstance(model, str) or callable(model) else list(model) or [plan.model]
    for spec in models:
        build_network(spec, condensed.shape, len(condensed.classes))
    reseed(device, condensed.metadata.seed, "reading")
    return Evaluator(
        references=find_references(condensed, test, train, validation, request),
        protocol=protocol,
        models=models,
        seeds=seeds or plan.seeds,
        device=device,
        display=request.progress,
    )
