"""Find out whether a proxy ranks a space's candidates as the real data does."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from nni.mutable import MutableDict
from nni.nas.nn.pytorch import ModelSpace
from scipy import stats

from dctoolkit import DCToolkitError, OptionError, Progress, Recipe
from dctoolkit_nni.proxy import REAL_RECIPE, Location, proxy_recipe
from dctoolkit_nni.study import study
from dctoolkit_nni.trial_log import Trial

_FEWEST = 4


@dataclass(frozen=True)
class ProxyCheck:
    """Candidates that were trained both ways. One that failed only one way ranks last there."""

    trials: tuple[Trial, ...]

    @cached_property
    def _scores(self) -> Any:
        return np.array([(t.score, t.real.score) for t in self.trials if t.real]).T

    @property
    def spearman(self) -> float:
        """The rank correlation; 0 if either side gives every candidate the same score."""
        tied = (self._scores == self._scores[:, :1]).all(1).any()
        return 0.0 if tied else float(stats.spearmanr(*self._scores).statistic)

    @property
    def interval(self) -> tuple[float, float]:
        """95%, by Fisher's transform with Bonett and Wright's variance for rank correlations."""
        count = len(self.trials)
        # A few candidates can agree by luck, so a perfect order counts as half a swap off.
        most = 1 - 6 / (count**3 - count)
        rho = max(-most, min(most, self.spearman))
        margin = stats.norm.ppf(0.975) * math.sqrt((1 + rho**2 / 2) / (count - 3))
        low, high = (math.tanh(math.atanh(rho) + side * margin) for side in (-1, 1))
        return min(low, self.spearman), max(high, self.spearman)

    def regret(self, top: int = 1) -> float:
        """The points of real accuracy lost by taking the best of the proxy's `top` picks."""
        proxy, real = self._scores
        return float(real.max() - real[np.argsort(-proxy, kind="stable")[:top]].max())

    @property
    def seconds(self) -> tuple[float, float]:
        """For all the trials: on the proxy, and on the real data. Scoring is included."""
        real = sum(trial.real.seconds for trial in self.trials if trial.real)
        return sum(trial.seconds for trial in self.trials), real

    def __str__(self) -> str:
        (low, high), (proxy, real) = self.interval, self.seconds
        return (
            f"Over {len(self.trials)} candidates the rank correlation is {self.spearman:.2f} "
            f"(95%: {low:.2f} to {high:.2f}). The proxy's pick loses {self.regret():.1f} points, "
            f"and the best of its top three {self.regret(3):.1f}. "
            f"It took {proxy:.0f} s, against {real:.0f} s on the real data."
        )

    def plot(self, path: Location) -> None:
        """Write a scatter plot, in the format that the path's suffix names."""
        from matplotlib.figure import Figure

        proxy, real = self._scores
        figure = Figure(figsize=(5, 4), dpi=120, layout="constrained")
        axes = figure.subplots()
        axes.scatter(proxy, real, color="#71717a", s=24)
        axes.scatter(proxy.max(), real[proxy.argmax()], color="#c2410c", label="The proxy's pick")
        title = "Rank correlation {:.2f} ({:.2f} to {:.2f})".format(self.spearman, *self.interval)
        axes.set(title=title, xlabel="Trained on the proxy (%)", ylabel="Trained on real data (%)")
        axes.legend()
        axes.spines[["top", "right"]].set_visible(False)
        figure.savefig(Path(path).expanduser())


def check_proxy(
    space: ModelSpace,
    file: Location,
    validation: Location | None = None,
    *,
    candidates: int = 20,
    recipe: Recipe | None = None,
    real_recipe: Recipe = REAL_RECIPE,
    train: Location | None = None,
    log: Location | None = None,
    seed: int = 0,
    device: str | None = None,
    progress: bool = True,
) -> ProxyCheck:
    """Train random candidates both on the set in `file` and on the real data, and compare.

    The arguments are those of `search`, and a stopped check goes on in the same way.
    """
    if candidates < _FEWEST:
        raise OptionError(f"a check needs {_FEWEST} candidates or more, not {candidates}")
    with (
        study(space, file, validation, train, log, seed, device) as own,
        Progress(progress) as display,
    ):
        own.proxy.real_images()
        chosen, samples = recipe or proxy_recipe(own.proxy.condensed), draw(space, candidates, seed)
        trials = []
        for place, sample in enumerate(samples):
            display.update("Training each candidate twice", place / len(samples))
            trial = replace(own.on_proxy(sample, chosen), real=own.on_real(sample, real_recipe))
            # Candidates that cannot be trained at all would agree for nothing.
            if not (trial.error and trial.real and trial.real.error):
                trials.append(trial)
    if len(trials) < _FEWEST:
        cause = f"; the last failed with {trial.error}" if trial.error else ""
        raise DCToolkitError(f"only {len(trials)} different candidates could be trained{cause}")
    return ProxyCheck(tuple(trials))


def draw(space: ModelSpace, count: int, seed: int) -> list[dict[str, Any]]:
    """Up to `count` different samples."""
    random, choices = np.random.RandomState(seed), MutableDict(space.simplify())
    samples: dict[str, dict[str, Any]] = {}
    for _ in range(100 * count):
        sample: dict[str, Any] = {}
        choices.random(memo=sample, random_state=random)
        samples[repr(sample)] = sample
        if len(samples) == count:
            break
    return list(samples.values())
