"""What a sweep found: accuracy against size."""

from dataclasses import dataclass, field
from typing import Any

from dctoolkit.evaluation.results import Evaluation, Whole
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.utils.units import format_bytes, format_duration

_ENOUGH = 0.95


@dataclass(frozen=True, kw_only=True)
class Point:
    size: int
    """The budget, in the curve's unit."""
    seconds: float
    evaluation: Evaluation
    condensed: CondensedSet = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class Curve:
    unit: str
    """`ipc` or `bytes`."""
    points: tuple[Point, ...]
    """Smallest first."""
    hurried: bool = False
    """Whether the smaller sets shared a part of the largest one's time."""

    @property
    def whole(self) -> Whole | None:
        """The smallest set is judged last, when most is known of the whole data."""
        return self.points[0].evaluation.whole

    def kept(self, point: Point) -> float | None:
        whole = self.whole and self.whole.score.accuracy.mean
        return point.evaluation.accuracy.mean / whole if whole else None

    def label(self, point: Point) -> str:
        return f"ipc {point.size:,}" if self.unit == "ipc" else format_bytes(point.size)

    def headline(self) -> str:
        """The smallest set that keeps 95%, or else the best."""
        best = max(self.points, key=lambda point: point.evaluation.accuracy.mean)
        if self.whole is None or self.whole.instead or not self.kept(best):
            return f"{self._subject(best)} scores best, with {best.evaluation.accuracy.mean:.1f}%."
        point = next((p for p in self.points if round(self.kept(p) or 0, 2) >= _ENOUGH), best)
        kept = f"{self.kept(point):.0%} of the whole set's accuracy"
        return f"{self._subject(point)} keeps {kept}."

    def caveat(self) -> str:
        text = (
            "The smaller sets had less time than compress gives them, so they may do better there."
        )
        return text * self.hurried

    def _subject(self, point: Point) -> str:
        if self.unit == "bytes":
            return f"A file of {self.label(point)}"
        return f"A set of {point.size:,} image{'s' * (point.size > 1)} a class"

    def rows(self) -> list[dict[str, str]]:
        """A table for people."""
        return [
            {
                "Size": self.label(point),
                "Images": f"{len(point.condensed):,}",
                "File": format_bytes(point.evaluation.file_bytes),
                "The set": str(point.evaluation.accuracy),
                "Control": str(point.evaluation.control or ""),
                "Verdict": point.evaluation.comparisons[0].outcome,
                "Kept": self._kept_text(point),
                "Time": format_duration(point.seconds),
            }
            for point in self.points
        ]

    def _kept_text(self, point: Point) -> str:
        if self.whole is None or (kept := self.kept(point)) is None:
            return ""
        return f"<= {kept:.0%}" * (kept < 1) if self.whole.instead else f"{kept:.0%}"

    def __str__(self) -> str:
        return f"{self.headline()} {self.whole or ''}".strip()

    def to_dict(self) -> dict[str, Any]:
        rows = [
            {self.unit: point.size, "images": len(point.condensed), "seconds": point.seconds}
            | {"kept": self.kept(point), "evaluation": point.evaluation.to_dict()}
            for point in self.points
        ]
        return {"verdict": str(self), "whole": self.whole and self.whole.to_dict(), "points": rows}
