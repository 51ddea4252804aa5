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

from dctoolkit import DCToolkitError, OptionError, Recipe
from dctoolkit_nni.proxy import CONDENSED, EARLY_STOPPING, REAL_RECIPE, Location
from dctoolkit_nni.study import Training, study
from dctoolkit_nni.trial_log import Trial

_FEWEST = 4


@dataclass(frozen=True)
class ProxyCheck:
    """Candidates that were trained both ways. One that failed only one way ranks last there."""

    trials: tuple[Trial, ...]
    early_stopping: "ProxyCheck | None" = None
    """The same candidates, with as short a run on the real data in place of the set."""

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

    @property
    def trusted(self) -> str | None:
        """The better `proxy` for `search`; None if neither clearly beats a random order."""
        rivals = {EARLY_STOPPING: self.early_stopping, CONDENSED: self}
        clear = {name: c.spearman for name, c in rivals.items() if c and c.interval[0] > 0}
        return max(clear, key=clear.__getitem__, default=None)

    def __str__(self) -> str:
        (low, high), (proxy, real) = self.interval, self.seconds
        text = (
            f"Over {len(self.trials)} candidates the rank correlation is {self.spearman:.2f} "
            f"(95%: {low:.2f} to {high:.2f}). The proxy's pick loses {self.regret():.1f} points, "
            f"and the best of its top three {self.regret(3):.1f}. "
            f"It took {proxy:.0f} s, against {real:.0f} s on the real data."
        )
        if (rival := self.early_stopping) is None:
            return text
        verdict = "Neither clearly beats a random order; check more candidates, or train longer."
        if self.trusted:
            apart = low > rival.spearman or rival.interval[0] > self.spearman
            close = "" if apart else ", though the two are close"
            verdict = f"Trust proxy={self.trusted!r}{close}."
        return (
            f"{text}\nEarly stopping on the real data has {rival.spearman:.2f} "
            f"(95%: {rival.interval[0]:.2f} to {rival.interval[1]:.2f}), and its pick loses "
            f"{rival.regret():.1f} points. It took {rival.seconds[0]:.0f} s.\n{verdict}"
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
    workers: int | None = None,
    progress: bool = True,
) -> ProxyCheck:
    """Rank random candidates on the set, by early stopping, and by training on the real data.

    The arguments are those of `search`, and a stopped check goes on in the same way.

    Example:
        >>> check = check_proxy(space, "proxy.safetensors", candidates=24)
        >>> trials = search(space, "proxy.safetensors", proxy=check.trusted or "condensed")
    """
    if candidates < _FEWEST:
        raise OptionError(f"a check needs {_FEWEST} candidates or more, not {candidates}")
    with study(space, file, validation, train, log, seed, device, workers, progress) as own:
        trainings = {
            "Training on the set": own.cheap(CONDENSED, recipe, real_recipe),
            "Stopping early": own.cheap(EARLY_STOPPING, recipe, real_recipe),
            "Training on real data": Training(real_recipe, real=True),
        }
        samples = draw(space, candidates, seed)
        columns = [own.run(samples, training, stage) for stage, training in trainings.items()]
    # Candidates that cannot be trained at all would agree for nothing.
    rows = [row for row in zip(*columns, strict=True) if not (row[0].error and row[2].error)]
    if len(rows) < _FEWEST:
        errors = [trial.error for trial in columns[0] if trial.error]
        cause = f"; the last failed with {errors[-1]}" if errors else ""
        raise DCToolkitError(f"only {len(rows)} different candidates could be trained{cause}")
    on_set, early = (tuple(replace(row[n], real=row[2]) for row in rows) for n in (0, 1))
    return ProxyCheck(on_set, ProxyCheck(early))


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
