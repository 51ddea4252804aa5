"""Accuracies over several trainings, and the intervals that verdicts rest on."""

import math
import statistics
from dataclasses import dataclass
from typing import Any

from scipy.special import stdtrit


@dataclass(frozen=True)
class Estimate:
    """One figure for each training, in percent."""

    values: tuple[float, ...]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)

    @property
    def variance(self) -> float:
        """Of one figure. It is 0 where there is only one."""
        return statistics.variance(self.values) if len(self.values) > 1 else 0.0

    @property
    def margin(self) -> float | None:
        """Half the width of the mean's 95% Student's t interval. One figure gives none."""
        return _margin(self.variance / len(self.values), len(self.values))

    def __str__(self) -> str:
        return _text(self.mean, self.margin)

    def to_dict(self) -> dict[str, Any]:
        return {"mean": self.mean, "margin": self.margin, "values": list(self.values)}


@dataclass(frozen=True)
class Difference:
    """Points of accuracy, with half the width of their 95% interval if there is one."""

    mean: float
    margin: float | None

    @property
    def decisive(self) -> bool:
        return self.margin is not None and abs(self.mean) > self.margin

    def __str__(self) -> str:
        return _text(self.mean, self.margin)

    def to_dict(self) -> dict[str, Any]:
        return vars(self).copy()


def from_controls(ours: Estimate, controls: Estimate, test_images: int) -> Difference:
    """A set less the mean of its controls, with a prediction interval.

    A set that is no better than random is one more draw from the controls' spread, however often
    it is trained on. So its own luck counts in full, beside the error of the controls' mean.
    """
    spread, count = _spread(controls, test_images), len(controls.values)
    variance = _luck(ours, spread) + spread / count
    return Difference(ours.mean - controls.mean, _margin(variance, count))


def between_sets(
    first: Estimate, second: Estimate, controls: Estimate, test_images: int
) -> Difference:
    """One set less another, where each is taken to have as much luck as a control has."""
    spread = _spread(controls, test_images)
    variance = _luck(first, spread) + _luck(second, spread)
    return Difference(first.mean - second.mean, _margin(variance, len(controls.values)))


def _spread(controls: Estimate, test_images: int) -> float:
    """Controls that happen to tie on a small test set still vary by one test image."""
    return max(controls.variance, (100 / test_images) ** 2)


def _luck(ours: Estimate, spread: float) -> float:
    """A set may train less steadily than real images do."""
    return max(spread, ours.variance / len(ours.values))


def _margin(variance: float, count: int) -> float | None:
    return float(stdtrit(count - 1, 0.975)) * math.sqrt(variance) if count > 1 else None


def _text(mean: float, margin: float | None) -> str:
    return f"{mean:.1f}" + ("" if margin is None else f" ± {margin:.1f}")
