"""A space, a proxy and a log: what a search and a proxy check both work with."""

import hashlib
import inspect
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from nni.nas.nn.pytorch import ModelSpace
from nni.nas.space import model_context
from torch import nn

from dctoolkit import CondensedSet, Images, OptionError, Recipe
from dctoolkit_nni import trial_log
from dctoolkit_nni.proxy import Location, Proxy
from dctoolkit_nni.trial_log import Trial, TrialLog


def build(space: ModelSpace, sample: dict[str, Any]) -> nn.Module:
    """The candidate with these choices, untrained."""
    with model_context(sample):
        return space.trace_copy().get(traceable=False)


@dataclass(frozen=True, kw_only=True)
class Study:
    space: ModelSpace
    proxy: Proxy
    log: TrialLog
    seed: int
    device: str | None

    def on_proxy(self, sample: dict[str, Any], recipe: Recipe) -> Trial:
        return self._trial(sample, "condensed", self.proxy.condensed, recipe)

    def on_real(self, sample: dict[str, Any], recipe: Recipe) -> Trial:
        return self._trial(sample, "real", self.proxy.real_images(), recipe)

    def _trial(
        self, sample: dict[str, Any], name: str, data: CondensedSet | Images, recipe: Recipe
    ) -> Trial:
        def run() -> float:
            with torch.random.fork_rng([]):
                torch.default_generator.manual_seed(self.seed)
                network = build(self.space, sample)
            return self.proxy.score(network, data, recipe, self.seed, self.device)

        return self.log.trial(sample, f"{name}, seed {self.seed}, {recipe}", run)


@contextmanager
def study(
    space: ModelSpace,
    file: Location,
    validation: Location | None,
    train: Location | None,
    log: Location | None,
    seed: int,
    device: str | None,
) -> Iterator[Study]:
    if not isinstance(space, ModelSpace):
        raise OptionError(f"space must be an instance of an NNI ModelSpace, not {space!r}")
    proxy = Proxy.open(file, validation, train)
    with trial_log.opened(log, {"space": _digest(space), "data": proxy.digest(file)}) as trials:
        yield Study(space=space, proxy=proxy, log=trials, seed=seed, device=device)


def _digest(space: ModelSpace) -> str:
    """Of its layers, its choices and, where it has a file, its class's code."""
    code = ""
    with suppress(OSError, TypeError):
        code = inspect.getsource(type(space))
    return hashlib.sha256(f"{space} {space.simplify()} {code}".encode()).hexdigest()
