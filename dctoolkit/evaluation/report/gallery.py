"""The pictures of a page: each class's images, over their nearest real ones."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch

from dctoolkit.evaluation.neighbours import Neighbours, find_neighbours
from dctoolkit.evaluation.results import Comparison, Evaluation, Score
from dctoolkit.images import pictures
from dctoolkit.images.store import Images
from dctoolkit.sets.condensed import CondensedSet

OPEN_CLASSES = 20  # past this many the weakest are shown, and the rest are folded away
OVERVIEW_CLASSES = 10
_HEIGHT, _FOLDED_HEIGHT = 78, 32


@dataclass(frozen=True)
class Entry:
    name: str
    condensed: CondensedSet
    evaluation: Evaluation
    real: Images | None
    ranked: Comparison
    """The scores that stand under its images."""

    @cached_property
    def neighbours(self) -> Neighbours | None:
        return find_neighbours(self.condensed.training_images, self.real) if self.real else None


def classes(entries: Sequence[Entry]) -> Iterator[dict[str, Any]]:
    """The first entry leads: its accuracy orders the classes."""
    names, scores = entries[0].condensed.classes, entries[0].ranked.condensed.per_class
    order = list(range(len(names)))
    if len(names) > OPEN_CLASSES:
        order.sort(key=lambda label: scores.get(names[label], 101))
    for place, label in enumerate(order):
        height, count = (_HEIGHT, 6) if place < OPEN_CLASSES else (_FOLDED_HEIGHT, 3)
        present = [entry for entry in entries if entry.condensed.training_images.counts[label]]
        yield {"name": names[label], "sets": [_pairs(e, label, height, count) for e in present]}


def _pairs(entry: Entry, label: int, height: int, count: int) -> dict[str, Any]:
    own, name, real = entry.condensed.training_images.by_class[label], entry.name, None
    if entry.neighbours and entry.real:
        own = own[entry.neighbours.closeness[own].argsort(stable=True)]
        nearest = entry.real.take(entry.neighbours.nearest[own[:count]])
        real = pictures.strip(entry.real.space.quantise(nearest), height)

    def of(score: Score | None) -> float | None:
        return score.per_class.get(entry.condensed.classes[label]) if score else None

    strip = pictures.strip(entry.condensed.pixels(own[:count]), height)
    scores = {"score": of(entry.ranked.condensed), "control": of(entry.ranked.control)}
    return {"name": name, "strip": strip, "real": real} | scores


def near_copies(entries: Sequence[Entry]) -> Iterator[str]:
    for entry in entries:
        if entry.neighbours:
            copies, total = int(entry.neighbours.near_copies.sum()), len(entry.condensed)
            whose = f"{entry.name}'s" if len(entries) > 1 else "the set's"
            verb = "is a near copy of a real one" if copies == 1 else "are near copies of real ones"
            yield f"{copies:,} of {whose} {total:,} images {verb}."


def overview(condensed: CondensedSet) -> str:
    """The last image of each of the first classes, which smaller sets are least likely to share."""
    lasts = [own[-1:] for own in condensed.training_images.by_class[:OVERVIEW_CLASSES]]
    return pictures.strip(condensed.pixels(torch.cat(lasts)), _HEIGHT)
