"""The pieces for a `NasExperiment` of the user's own."""

import logging
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

import nni
from nni.nas.evaluator import FunctionalEvaluator
from nni.nas.experiment import NasExperimentConfig
from torch import nn

from dctoolkit import Augmentation, Recipe
from dctoolkit_nni.proxy import FAILED, Location, Proxy, proxy_recipe, seeded

_log = logging.getLogger(__name__)


def proxy_evaluator(
    file: Location,
    validation: Location | None = None,
    *,
    recipe: Recipe | None = None,
    seed: int = 0,
    device: str | None = None,
) -> FunctionalEvaluator:
    """Trains each candidate on the set in `file`, and reports its validation accuracy in percent.

    `validation` defaults to the share that `compress` held out. NNI serialises an evaluator and
    refuses a large one, so this holds only paths and plain values.
    """
    _open.cache_clear()
    Proxy.open(file, validation)  # what is wrong with the data should not fail every trial in turn
    return _SeededEvaluator(
        _evaluate,
        file=_absolute(file),
        validation=validation and _absolute(validation),
        recipe=recipe and asdict(recipe),
        seed=seed,
        device=device,
    )


def in_process(trials: int | None = None, model_format: str = "simplified") -> NasExperimentConfig:
    """A config that opens no socket. Without one, NNI serves every interface, unauthenticated.

    One-shot strategies need the format `raw`.
    """
    config = NasExperimentConfig("sequential", model_format)
    config.execution_engine.max_model_count = trials
    config.execution_engine.continue_on_failure = model_format != "raw"
    return config


class _SeededEvaluator(FunctionalEvaluator):
    def _execute(self, model: Any) -> Any:
        with seeded(self.arguments["seed"]):
            network = model.executable_model()
        return self.evaluate(network)


def _evaluate(
    network: nn.Module,
    file: str,
    validation: str | None,
    recipe: dict[str, Any] | None,
    seed: int,
    device: str | None,
) -> None:
    proxy = _open(file, validation, Path(file).stat().st_mtime_ns)
    chosen = _recipe(**recipe) if recipe else proxy_recipe(proxy.condensed)
    try:
        score = proxy.score(network, proxy.condensed, chosen, seed, device)
    except Exception as error:  # a candidate is any code
        _log.warning("A candidate failed, and ranks last: %r", error)
        score = FAILED
    nni.report_final_result(score)


def _recipe(augmentation: dict[str, Any] | None, **values: Any) -> Recipe:
    if augmentation is None:
        return Recipe(**values)
    families = Augmentation(tuple(augmentation["families"]), augmentation["chained"])
    return Recipe(augmentation=families, **values)


@lru_cache(maxsize=1)
def _open(file: str, validation: str | None, modified: int) -> Proxy:
    return Proxy.open(file, validation)


def _absolute(location: Location) -> str:
    """What is not a path is the name of a built-in data set."""
    path = Path(location).expanduser()
    return str(path.absolute() if path.exists() else location)
