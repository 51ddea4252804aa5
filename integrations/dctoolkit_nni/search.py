"""Multi-trial search in one call."""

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

from dctoolkit import DCToolkitError, OptionError, Progress, Recipe, require_positive
from dctoolkit_nni.proxy import REAL_RECIPE, Location, proxy_recipe
from dctoolkit_nni.study import build, study
from dctoolkit_nni.trial_log import Trial


class Trials(list[Trial]):
    """Best first: those retrained on real data by that score, then the rest by the proxy's."""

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
    retrain: int = 0,
    recipe: Recipe | None = None,
    real_recipe: Recipe = REAL_RECIPE,
    train: Location | None = None,
    log: Location | None = None,
    seed: int = 0,
    device: str | None = None,
    progress: bool = True,
) -> Trials:
    """Rank up to `trials` candidates of `space` by training each on the set in `file`.

    `strategy` is `grid`, `random` or `evolution`. The best `retrain` are then trained on the real
    data, which `train` names if it has moved. A stopped search goes on when the call is repeated.
    """
    require_positive(trials=trials, retrain=retrain or None)
    with (
        study(space, file, validation, train, log, seed, device) as own,
        Progress(progress) as display,
    ):
        if retrain:
            own.proxy.real_images()  # found now, not after the search
        chosen, done = recipe or proxy_recipe(own.proxy.condensed), list[Trial]()

        def try_out(sample: dict[str, Any]) -> float:
            done.append(own.on_proxy(sample, chosen))
            display.update("Searching", len(done) / trials)
            return done[-1].score

        # The strategy is seeded, so a repeated search asks for the logged candidates again.
        explore = _strategy(strategy, trials, len(space.simplify()), seed)
        candidates = SimplifiedModelSpace.from_model(space, _BySample(try_out))
        explore(candidates, SequentialExecutionEngine(max_model_count=trials))

        ranked = Trials(space, done)
        best = [trial for trial in ranked if not trial.error][:retrain]
        for place, trial in enumerate(best):
            display.update("Retraining on real data", place / len(best))
            ranked[place] = replace(trial, real=own.on_real(trial.sample, real_recipe))
        if failed := [trial for trial in done if trial.error]:
            display.note(f"{len(failed)} of {len(done)} candidates failed: {failed[0].error}")
    if len(failed) == len(done):
        raise DCToolkitError(f"every candidate failed; the first with {done[0].error}")
    return Trials(space, ranked)


class _BySample(Evaluator):
    """Scores a sample, so that a candidate that cannot even be built is only a failed trial."""

    def __init__(self, score: Callable[[dict[str, Any]], float]) -> None:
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
    population = min(100, max(2, trials // 3))  # NNI's 100 would leave a short search all random
    return RegularizedEvolution(
        population_size=population,
        sample_size=max(2, population // 4),
        mutation_prob=1 / max(2, choices),
        seed=seed,
    )


def _merit(trial: Trial) -> tuple[bool, bool, float]:
    last = trial.real or trial
    return not last.error, trial.real is not None, last.score
