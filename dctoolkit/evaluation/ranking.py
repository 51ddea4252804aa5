"""Several methods' sets, in the order of their scores under one budget."""

from dataclasses import dataclass, field
from typing import Any

from dctoolkit.evaluation.estimates import Estimate, between_sets
from dctoolkit.evaluation.results import Comparison, Evaluation
from dctoolkit.sets.condensed import CondensedSet


@dataclass(frozen=True, kw_only=True)
class Contestant:
    method: str
    seconds: float
    evaluation: Evaluation
    condensed: CondensedSet = field(repr=False)

    @property
    def soft_labels_are_extra(self) -> bool:
        """A budget in bytes counts a teacher or stored labels, and a budget in images does not."""
        return not self.condensed.metadata.bytes and self.evaluation.comparisons[0].hard is not None

    @property
    def within_budget(self) -> tuple[Comparison, ...]:
        """Its scores with no more than the budget allows."""
        extra = self.soft_labels_are_extra
        return tuple((row.hard or row) if extra else row for row in self.evaluation.comparisons)

    @property
    def file_bytes(self) -> int:
        """Of the file that has those scores."""
        extra = self.soft_labels_are_extra
        return self.condensed.with_hard_labels().file_size if extra else self.evaluation.file_bytes

    @property
    def accuracy(self) -> Estimate:
        """What it is ranked by: within the budget, on the first network."""
        return self.within_budget[0].condensed.accuracy


@dataclass(frozen=True, kw_only=True)
class Ranking:
    contestants: tuple[Contestant, ...]
    """Best first."""
    failures: dict[str, str]
    """Why each method that is missing from them failed."""

    @property
    def budget(self) -> str:
        metadata = self.contestants[0].condensed.metadata
        return f"in {metadata.bytes:,} bytes" if metadata.bytes else f"at ipc {metadata.ipc}"

    def __str__(self) -> str:
        best, *others = self.contestants
        row = best.within_budget[0]
        text = f"On {row.model} {self.budget}, {best.method} leads with {best.accuracy}%"
        text += f", where its random control has {row.control.accuracy}%." if row.control else "."
        if others and row.control:
            second = others[0]
            lead = between_sets(
                best.accuracy, second.accuracy, row.control.accuracy, row.test_images
            )
            if lead.margin is None:
                text += " One seed gives no verdict on that lead."
            elif lead.decisive:
                text += f" It is {lead} points ahead of {second.method}."
            else:
                text += f" It cannot be told from {second.method}: the lead is {lead} points."
        return text + "".join(f" {method} failed." for method in self.failures)

    def to_dict(self) -> dict[str, Any]:
        rows = [
            {"rank": rank, "method": row.method, "seconds": row.seconds}
            | {"accuracy": row.accuracy.to_dict(), "evaluation": row.evaluation.to_dict()}
            for rank, row in enumerate(self.contestants, 1)
        ]
        return {"verdict": str(self), "ranking": rows, "failures": self.failures}
