"""Scores, and what they say about a set."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from dctoolkit.evaluation.estimates import Difference, Estimate, from_controls
from dctoolkit.images.store import Images

RANDOM_SUBSET = "a random subset of the same size"
CODED_SUBSET = "random real images coded into the same bytes"


@dataclass(frozen=True, kw_only=True)
class Score:
    """How one training set did on the test images."""

    accuracy: Estimate
    balanced: Estimate
    """The mean over classes of each class's accuracy."""
    per_class: dict[str, float]
    """The mean over trainings, for each class that has test images."""

    @classmethod
    def of(cls, right: Tensor, test: Images, names: tuple[str, ...]) -> "Score":
        """From (trainings, test images) of right and wrong answers."""
        percent = 100 * right.double()
        members = {name: own for name, own in zip(names, test.by_class, strict=True) if len(own)}
        by_class = percent.new_zeros(len(right), len(members))
        for column, own in enumerate(members.values()):
            by_class[:, column] = percent[:, own].mean(1)
        return cls(
            accuracy=Estimate(tuple(percent.mean(1).tolist())),
            balanced=Estimate(tuple(by_class.mean(1).tolist())),
            per_class=dict(zip(members, by_class.mean(0).tolist(), strict=True)),
        )

    def to_dict(self) -> dict[str, Any]:
        figures = {"accuracy": self.accuracy.to_dict(), "balanced": self.balanced.to_dict()}
        return figures | {"per_class": self.per_class}


@dataclass(frozen=True, kw_only=True)
class Whole:
    """The score of all the real training images, under hard labels."""

    score: Score
    instead: str | None = None
    """What was trained, where training in full was too dear. The true score is then higher."""

    def __str__(self) -> str:
        if not self.instead:
            return f"The whole set scores {self.score.accuracy}%."
        return (
            f"The whole set was too dear to score in full (--whole does that): {self.instead} "
            f"reached {self.score.accuracy}%."
        )

    def to_dict(self) -> dict[str, Any]:
        return self.score.to_dict() | {"instead": self.instead}


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """A set beside its random controls and the whole data, on one network."""

    model: str
    condensed: Score
    control: Score | None
    test_images: int
    control_name: str = RANDOM_SUBSET
    whole: Whole | None = None
    steps: int | None = None
    """Of each training on the set or a control. A probe has none."""
    hard: "Comparison | None" = None
    """For a set with soft labels: the same images under their hard labels alone."""

    @property
    def difference(self) -> Difference | None:
        if self.control is None:
            return None
        return from_controls(self.condensed.accuracy, self.control.accuracy, self.test_images)

    @property
    def verdict(self) -> str:
        """`better` or `worse` where the interval leaves out zero; `unclear`; or `no control`."""
        gap = self.difference
        if gap is None:
            return "no control"
        return "unclear" if not gap.decisive else "better" if gap.mean > 0 else "worse"

    @property
    def outcome(self) -> str:
        """The verdict, for people."""
        return "no verdict" if self.difference and self.difference.margin is None else self.verdict

    @property
    def kept(self) -> float | None:
        """The share of the whole data's accuracy. With `whole.instead`, it is an upper bound."""
        whole = self.whole and self.whole.score.accuracy.mean
        return self.condensed.accuracy.mean / whole if whole else None

    def __str__(self) -> str:
        text = f"On {self.model} the set scores {self.condensed.accuracy}%."
        if self.hard and self.hard.control and not self.control:
            text += " Its labels are stored, with no teacher to label a control."
        elif not self.control:
            text += " There is no control, and so no verdict."
        text += self._against_control()
        if self.hard:
            text += f" With hard labels alone it scores {self.hard.condensed.accuracy}%."
            text += self.hard._against_control()
        return text + self._against_whole()

    def _against_control(self) -> str:
        if self.control is None or (gap := self.difference) is None:
            return ""
        rival = f"{self.control_name} ({self.control.accuracy}%)"
        if gap.margin is None:
            return (
                f" Against {rival} the difference is {gap} points, but one seed gives no verdict."
            )
        outcome = {"better": "beats", "worse": "loses to", "unclear": "cannot be told from"}
        return f" It {outcome[self.verdict]} {rival}: the difference is {gap} points."

    def _against_whole(self) -> str:
        if self.whole is None or self.kept is None:
            return ""
        score = self.whole.score.accuracy
        if not self.whole.instead:
            return f" It keeps {self.kept:.0%} of the whole set's accuracy ({score}%)."
        bound = f" It keeps at most {self.kept:.0%} of the whole set's accuracy." * (self.kept < 1)
        return f"{bound} {self.whole}"

    def to_dict(self) -> dict[str, Any]:
        parts = ("condensed", "control", "difference", "whole", "hard")
        return (
            {"model": self.model, "verdict": self.verdict, "steps": self.steps}
            | {"control_name": self.control_name, "kept": self.kept}
            | {name: (part := getattr(self, name)) and part.to_dict() for name in parts}
        )


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """One comparison for each network. The shorthand properties read the first."""

    protocol: str
    test: str
    """What was scored on, in words."""
    test_counts: dict[str, int]
    left_out: int
    """Test images that were not scored, because the source has copies of them."""
    nbytes: dict[str, int]
    file_bytes: int
    fewer_images: float | None
    """How many times fewer images it trains on than its source has."""
    fewer_bytes: float | None
    """How many times smaller its file is than its source's training images."""
    comparisons: tuple[Comparison, ...]

    @property
    def accuracy(self) -> Estimate:
        return self.comparisons[0].condensed.accuracy

    @property
    def control(self) -> Estimate | None:
        control = self.comparisons[0].control
        return control.accuracy if control else None

    @property
    def difference(self) -> Difference | None:
        return self.comparisons[0].difference

    @property
    def verdict(self) -> str:
        return self.comparisons[0].verdict

    @property
    def whole(self) -> Whole | None:
        return self.comparisons[0].whole

    @property
    def kept(self) -> float | None:
        return self.comparisons[0].kept

    def conditions(self, trainings: bool = True) -> str:
        """What was tested on and how, in a few sentences."""
        text = f"Tested on {sum(self.test_counts.values()):,} images of {self.test}"
        if self.left_out:
            text += f"; {self.left_out:,} more were left out as copies of the source's"
        text += f". Protocol: {self.protocol}"
        if trainings and (steps := self.comparisons[0].steps):
            text += f", {steps:,} steps. Seeds: {len(self.accuracy.values)}"
        if trainings and self.control:
            text += f". Controls: {len(self.control.values)}"
        return text + ". Intervals: 95%."

    def savings(self) -> str:
        if self.fewer_images is None or self.fewer_bytes is None:
            return ""
        images, nbytes = (times_fewer(x) for x in (self.fewer_images, self.fewer_bytes))
        return f"It has {images} images and {nbytes} bytes than its source."

    def __str__(self) -> str:
        return "\n".join(filter(None, [*map(str, self.comparisons), self.savings()]))

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"comparisons": [c.to_dict() for c in self.comparisons]}


def times_fewer(ratio: float) -> str:
    times = max(ratio, 1 / ratio)
    return f"{times:,.{int(times < 10)}f}× {'fewer' if ratio >= 1 else 'more'}"
