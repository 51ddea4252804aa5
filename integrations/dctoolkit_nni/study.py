"""A space, a proxy and a log: what a search and a proxy check both work with."""

import hashlib
import inspect
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from nni.nas.nn.pytorch import ModelSpace
from nni.nas.space import model_context
from torch import nn

from dctoolkit import OptionError, Progress, Recipe, Workers, count_workers, run_on_workers
from dctoolkit_nni import trial_log
from dctoolkit_nni.proxy import (
    CONDENSED,
    EARLY_STOPPING,
    Location,
    Proxy,
    proxy_recipe,
    seeded,
    stopped_early,
)
from dctoolkit_nni.trial_log import Trial, TrialLog

Sample = dict[str, Any]

_CPU = torch.device("cpu")


def build(space: ModelSpace, sample: Sample) -> nn.Module:
    """The candidate with these choices, untrained."""
    with model_context(sample):
        return space.trace_copy().get(traceable=False)


@dataclass(frozen=True)
class Training:
    """A recipe, and whether it is for the real images or the set."""

    recipe: Recipe
    real: bool

    def shortened(self, share: float) -> "Training":
        if share == 1:
            return self
        epochs, warmup = self.recipe.epochs * share, self.recipe.warmup * share
        return Training(replace(self.recipe, epochs=epochs, warmup=warmup), self.real)


@dataclass(frozen=True, kw_only=True)
class Study:
    space: ModelSpace
    proxy: Proxy
    log: TrialLog
    seed: int
    device: str | None
    workers: int
    progress: Progress

    def cheap(self, kind: str, recipe: Recipe | None, real_recipe: Recipe) -> Training:
        """The training of either kind of proxy. Both take as many steps on as many images."""
        condensed = self.proxy.condensed
        recipe = recipe or proxy_recipe(condensed)
        if kind == CONDENSED:
            return Training(recipe, real=False)
        if kind != EARLY_STOPPING:
            raise OptionError(f"proxy must be {CONDENSED!r} or {EARLY_STOPPING!r}, not {kind!r}")
        real = len(self.proxy.real_images())
        return Training(stopped_early(recipe, len(condensed), real, real_recipe), real=True)

    def find(self, sample: Sample, training: Training) -> Trial | None:
        return self.log.find(sample, self._name(training))

    def run(
        self,
        samples: Sequence[Sample],
        training: Training,
        stage: str,
        done: tuple[float, float] = (0, 1),
    ) -> list[Trial]:
        """Train those that are not in the log. `done` is the stage's progress before and after."""
        unique = {repr(sample): sample for sample in samples if not self.find(sample, training)}
        pending, name = list(unique.values()), self._name(training)
        with tempfile.TemporaryDirectory() as claims:

            def work(workers: Workers) -> None:
                for number, sample in enumerate(pending):
                    try:  # candidates differ manyfold in cost, so each worker takes the next free
                        Path(claims, str(number)).touch(exist_ok=False)
                    except FileExistsError:
                        continue
                    if workers.is_rank_zero:
                        fraction = done[0] + (done[1] - done[0]) * number / len(pending)
                        self.progress.update(stage, fraction)
                    workers.raise_if_failed()
                    self.log.record(sample, name, partial(self._score, sample, training))
                for rows in workers.gather(self.log.rows):
                    self.log.rows |= rows

            count = min(self.workers, len(pending))
            run_on_workers(count, work, _CPU) if count > 1 else work(Workers())
        return [trial for sample in samples if (trial := self.find(sample, training))]

    def _name(self, training: Training) -> str:
        return f"{'real' if training.real else 'condensed'}, seed {self.seed}, {training.recipe}"

    def _score(self, sample: Sample, training: Training) -> float:
        with seeded(self.seed):
            network = build(self.space, sample)
        data = self.proxy.real_images() if training.real else self.proxy.condensed
        return self.proxy.score(network, data, training.recipe, self.seed, self.device)


@contextmanager
def study(
    space: ModelSpace,
    file: Location,
    validation: Location | None,
    train: Location | None,
    log: Location | None,
    seed: int,
    device: str | None,
    workers: int | None,
    progress: bool,
) -> Iterator[Study]:
    if not isinstance(space, ModelSpace):
        raise OptionError(f"space must be an instance of an NNI ModelSpace, not {space!r}")
    proxy = Proxy.open(file, validation, train)
    on_cpu = not torch.accelerator.is_available() if device in (None, "auto") else device == "cpu"
    count = count_workers(workers, _CPU, proxy.validation.size) if on_cpu else 1
    identity = {"space": _digest(space), "data": proxy.digest(file)}
    with trial_log.opened(log, identity) as trials, Progress(progress) as display:
        yield Study(
            space=space,
            proxy=proxy,
            log=trials,
            seed=seed,
            device=device,
            workers=count,
            progress=display,
        )


def _digest(space: ModelSpace) -> str:
    """Of its layers, its choices and, where it has a file, its class's code."""
    code = ""
    with suppress(OSError, TypeError):
        code = inspect.getsource(type(space))
    return hashlib.sha256(f"{space} {space.simplify()} {code}".encode()).hexdigest()
