"""Multi-trial search in one call."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import nni
from nni.nas.evaluator import Evaluator
from nni.nas.execution import SequentialExecutionEngine
from nni.nas.nn.pytorch import ModelSpace
from nni.nas.space import SimplifiedModelSpace
from nni.nas.strategy import GridSearch, Random, RegularizedEvolution
from torch import nn

from dctoolkit import DCToolkitError, OptionError, Recipe, require_positive
from dctoolkit_nni.proxy import CONDENSED, REAL_RECIPE, Location
from dctoolkit_nni.study import Sample, Study, Training, build, study
from dctoolkit_nni.trial_log import Trial

_RUNGS, _KEPT = (1 / 9, 1 / 3, 1.0), 3  # each takes the best of three, for three times as long


class Trials(list[Trial]):
    """Best first: those retrained on real data by that score, then by share and by score."""

    def __init__(self, space: ModelSpace, trials: Iterable[Trial]) -> None:
        super().__init__(sorted(trials, key=_merit, reverse=True))
        self._space = space

    def winner(self) -> nn.Module:
        """The best candidate, built anew and untrained."""
        return build(self._space, self[0].sample)


def search(
    space: ModelSpace,
    file: Location,
    validation: Location | None = None,
    *,
    strategy: str = "random",
    trials: int = 20,
    proxy: str = CONDENSED,
    halving: bool = False,
    retrain: int = 0,
    recipe: Recipe | None = None,
    real_recipe: Recipe = REAL_RECIPE,
    train: Location | None = None,
    log: Location | None = None,
    seed: int = 0,
    device: str | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> Trials:
    """Rank candidates by training each briefly. A stopped search goes on when it is repeated.

    Args:
        space: An instance of any NNI `ModelSpace`. Its networks take normalised images.
        file: The path of a set.
        validation: The path of the images to rank on; by default those that `compress` held out.
        strategy: `"grid"`, `"random"` or `"evolution"`.
        trials: The most candidates to try.
        proxy: `"condensed"` trains on the set, and `"early stopping"` as briefly on real data.
        halving: Train all for a ninth of `recipe`, the best third of them for a third, and the best
            third of those for all of it.
        retrain: How many of the best to train on the real data, which then decides their order.
        recipe: For the proxy.
        real_recipe: For the real data.
        train: The source's path, if it has moved.
        log: A file of finished trials to keep, and to share between calls.
        seed: For the strategy, the first weights and the training.
        device: `"cpu"`, `"cuda"` or `"mps"`; by default the fastest present.
        workers: Trials at once on a CPU; by default one for each core.
        progress: Whether to show progress on stderr.

    Example:
        >>> model = search(space, "proxy.safetensors", trials=50, halving=True, retrain=3).winner()
    """
    require_positive(trials=trials, retrain=retrain or None)
    with study(space, file, validation, train, log, seed, device, workers, progress) as own:
        if retrain:
            own.proxy.real_images()  # found now, not after the search
        training = own.cheap(proxy, recipe, real_recipe)
        first, *later = _RUNGS if halving else (1.0,)
        tried = _explore(own, training.shortened(first), strategy, trials)
        ranked = Trials(space, (replace(trial, share=first) for trial in tried))
        count = len(ranked)
        for share in later:
            count = max(retrain, math.ceil(count / _KEPT))
            again = own.run(_best(ranked, count), training.shortened(share), f"Best {count}")
            ranked[: len(again)] = (replace(trial, share=share) for trial in again)
            ranked = Trials(space, ranked)
        full = Training(real_recipe, real=True)
        for place, real in enumerate(own.run(_best(ranked, retrain), full, "Retraining")):
            ranked[place] = replace(ranked[place], real=real)
        if failed := [trial for trial in ranked if trial.error]:
            own.progress.note(
                f"{len(failed)} of {len(ranked)} candidates failed: {failed[0].error}"
            )
    if len(failed) == len(ranked):
        raise DCToolkitError(f"every candidate failed; the first with {failed[0].error}")
    return Trials(space, ranked)


def _explore(own: Study, training: Training, strategy: str, trials: int) -> list[Trial]:
    """The strategy is seeded, so it asks for the same candidates again, given the same scores.

    To keep the workers busy, it is run ahead as if its next candidates had scored nothing, and
    those are then trained together. Only evolution heeds scores, and so may ask for others.
    """

    def explore(count: int, score: Callable[[Sample], float]) -> list[Sample]:
        asked: list[Sample] = []

        def noted(sample: Sample) -> float:
            asked.append(sample)
            return score(sample)

        chooser = _strategy(strategy, trials, len(own.space.simplify()), own.seed)
        candidates = SimplifiedModelSpace.from_model(own.space, _BySample(noted))
        chooser(candidates, SequentialExecutionEngine(max_model_count=count))
        return asked

    def logged(sample: Sample) -> float:
        return trial.score if (trial := own.find(sample, training)) else 0.0

    if strategy != "evolution":
        return own.run(explore(trials, logged), training, "Searching")
    settled = 0
    while True:
        horizon = min(trials, max(_population(trials), settled + own.workers))
        asked = explore(horizon, logged)
        settled = next((n for n, s in enumerate(asked) if not own.find(s, training)), len(asked))
        done = own.run(asked, training, "Searching", (settled / trials, horizon / trials))
        if settled == len(asked) and (settled < horizon or horizon == trials):
            return done
        settled = min(settled + 1, len(asked))


def _best(ranked: Trials, count: int) -> list[Sample]:
    return [trial.sample for trial in ranked[:count] if not trial.error]


class _BySample(Evaluator):
    """Scores a sample, so that a candidate that cannot even be built is only a failed trial."""

    def __init__(self, score: Callable[[Sample], float]) -> None:
        self._score = score

    def _execute(self, model: Any) -> None:
        nni.report_final_result(self._score(dict(model.sample)))


def _strategy(name: str, trials: int, choices: int, seed: int) -> Any:
    if name == "grid":
        return GridSearch(seed=seed)
    if name == "random":
        return Random(seed=seed)
    if name != "evolution":
        raise OptionError(f"strategy must be grid, random or evolution, not {name!r}")
    population = _population(trials)
    return RegularizedEvolution(
        population_size=population,
        sample_size=max(2, population // 4),
        mutation_prob=1 / max(2, choices),
        seed=seed,
    )


def _population(trials: int) -> int:
    return min(100, max(2, trials // 3))  # NNI's 100 would leave a short search all random


def _merit(trial: Trial) -> tuple[bool, bool, float, float]:
    last = trial.real or trial
    return not last.error, trial.real is not None, trial.share, last.score
