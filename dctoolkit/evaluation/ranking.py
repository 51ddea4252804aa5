"""Several methods' sets, in the order of their scores at equal bytes."""

from dataclasses import dataclass, field
from typing import Any

from dctoolkit.evaluation.results import Comparison, Estimate, Evaluation
from dctoolkit.sets.condensed import CondensedSet


@dataclass(frozen=True, kw_only=True)
class Contestant:
    method: str
    seconds: float
    evaluation: Evaluation
    condensed: CondensedSet = field(repr=False)

    @property
    def at_equal_bytes(self) -> tuple[Comparison, ...]:
        """Its scores under hard labels, since a teacher or stored labels cost further bytes."""
        return tuple(row.hard or row for row in self.evaluation.comparisons)

    @property
    def accuracy(self) -> Estimate:
        """What it is ranked by: at equal bytes, on the first network."""
        return self.at_equal_bytes[0].condensed.accuracy


@dataclass(frozen=True, kw_only=True)
class Ranking:
    contestants: tuple[Contestant, ...]
    """Best first."""
    failures: dict[str, str]
    """Why each method that is missing from them failed."""

    def __str__(self) -> str:
        best, *others = self.contestants
        row = best.at_equal_bytes[0]
        text = f"At equal bytes on {row.model}, {best.method} leads with {best.accuracy}%"
        text += f", where its random control has {row.control.accuracy}%." if row.control else "."
        if others:
            pairs = zip(best.accuracy.values, others[0].accuracy.values, strict=True)
            lead = Estimate(tuple(first - second for first, second in pairs))
            if lead.margin is not None and lead.mean > lead.margin:
                text += f" It is {lead} points ahead of {others[0].method}."
            else:
                text += f" These seeds cannot tell it from {others[0].method}."
        return text + "".join(f" {method} failed." for method in self.failures)

    def to_dict(self) -> dict[str, Any]:
        rows = [
            {"rank": rank, "method": row.method, "seconds": row.seconds}
            | {"accuracy": row.accuracy.to_dict(), "evaluation": row.evaluation.to_dict()}
            for rank, row in enumerate(self.contestants, 1)
        ]
        return {"verdict": str(self), "ranking": rows, "failures": self.failures}
