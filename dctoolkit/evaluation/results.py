"""Accuracies over seeds, their intervals, and what they say about a set."""

import math
import statistics
from dataclasses import dataclass
from typing import Any

from scipy.special import stdtrit


@dataclass(frozen=True)
class Estimate:
    """One figure for each seed, in percent."""

    values: tuple[float, ...]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)

    @property
    def margin(self) -> float | None:
        """Half the width of the mean's 95% Student's t interval. One seed gives none."""
        count = len(self.values)
        if count < 2:
            return None
        return float(stdtrit(count - 1, 0.975)) * statistics.stdev(self.values) / math.sqrt(count)

    def __str__(self) -> str:
        return f"{self.mean:.1f}" + ("" if self.margin is None else f" ± {self.margin:.1f}")

    def to_dict(self) -> dict[str, Any]:
        return {"mean": self.mean, "margin": self.margin, "values": list(self.values)}


@dataclass(frozen=True, kw_only=True)
class Score:
    """How one training set did on the test images."""

    accuracy: Estimate
    balanced: Estimate
    """The mean over classes of each class's accuracy."""
    per_class: dict[str, float]
    """The mean over seeds, for each class that has test images."""

    def to_dict(self) -> dict[str, Any]:
        figures = {"accuracy": self.accuracy.to_dict(), "balanced": self.balanced.to_dict()}
        return figures | {"per_class": self.per_class}


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """A set beside its random control, on one architecture."""

    model: str
    condensed: Score
    control: Score | None
    hard: "Comparison | None" = None
    """For a set with soft labels: the same images under their hard labels alone."""

    @property
    def difference(self) -> Estimate | None:
        """Paired by seed: both networks share their first weights, batches and augmentation."""
        if self.control is None:
            return None
        pairs = zip(self.condensed.accuracy.values, self.control.accuracy.values, strict=True)
        return Estimate(tuple(ours - theirs for ours, theirs in pairs))

    @property
    def verdict(self) -> str:
        """`better` or `worse` where the interval leaves out zero; `unclear`; or `no control`."""
        gap = self.difference
        if gap is None:
            return "no control"
        if gap.margin is None or abs(gap.mean) <= gap.margin:
            return "unclear"
        return "better" if gap.mean > 0 else "worse"

    def __str__(self) -> str:
        text = f"On {self.model} the set scores {self.condensed.accuracy}%."
        if self.hard and self.hard.control and not self.control:
            text += " Its labels are stored, with no teacher to label a control."
        elif not self.control:
            text += " Without its source there is no control, and so no verdict."
        text += self._against_control()
        if self.hard:
            text += f" With hard labels alone it scores {self.hard.condensed.accuracy}%."
            text += self.hard._against_control()
        return text

    def _against_control(self) -> str:
        if self.control is None:
            return ""
        outcome = {
            "better": "It beats",
            "worse": "It loses to",
            "unclear": "These seeds cannot tell it from",
        }[self.verdict]
        return (
            f" {outcome} a random subset of the same size ({self.control.accuracy}%): "
            f"the difference is {self.difference} points."
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "model": self.model,
            "verdict": self.verdict,
            "condensed": self.condensed.to_dict(),
            "control": self.control and self.control.to_dict(),
            "difference": self.difference and self.difference.to_dict(),
            "hard": self.hard and self.hard.to_dict(),
        }


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """One comparison for each architecture. The shorthand properties read the first."""

    protocol: str
    test: str
    """What was scored on, in words."""
    test_counts: dict[str, int]
    nbytes: dict[str, int]
    comparisons: tuple[Comparison, ...]

    @property
    def accuracy(self) -> Estimate:
        return self.comparisons[0].condensed.accuracy

    @property
    def control(self) -> Estimate | None:
        control = self.comparisons[0].control
        return control.accuracy if control else None

    @property
    def difference(self) -> Estimate | None:
        return self.comparisons[0].difference

    @property
    def verdict(self) -> str:
        return self.comparisons[0].verdict

    def __str__(self) -> str:
        return "\n".join(map(str, self.comparisons))

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"comparisons": [c.to_dict() for c in self.comparisons]}
