"""Gather what the page shows, and fill its template."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import markupsafe

from dctoolkit.errors import OptionError
from dctoolkit.evaluation.references import References
from dctoolkit.evaluation.results import Comparison, Evaluation, Score
from dctoolkit.images import pictures
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.utils.progress import printable
from dctoolkit.utils.storage import check_writable, replacing
from dctoolkit.utils.units import format_bytes, format_shape

_MARK = b'<meta name="generator" content="dctoolkit">'
_OPEN_CLASSES = 20  # past this many the weakest are shown, and the rest are folded away
_HEIGHT, _FOLDED_HEIGHT = 64, 32


@dataclass(frozen=True)
class Entry:
    name: str
    condensed: CondensedSet
    evaluation: Evaluation


def checked_destination(path: str | os.PathLike[str] | None) -> Path | None:
    """Find out before the work that the page can be written. It replaces only an earlier report."""
    if path is None:
        return None
    path = Path(path).expanduser()
    check_writable(path)
    if path.exists():
        with path.open("rb") as file:
            if _MARK not in file.read(1000):
                raise OptionError(f"{path} exists and is not a dctoolkit report; name another")
    return path


def write(
    path: Path,
    verdict: str,
    entries: Sequence[Entry],
    references: References,
    commands: Sequence[str],
) -> None:
    """The first entry leads: its accuracy orders the classes."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, markupsafe.Markup) else printable(value),
    )
    environment.filters |= {"bytes": format_bytes, "shape": format_shape, "curve": _curve}
    environment.filters["unbroken"] = _unbroken
    first = entries[0]
    text = environment.get_template("page.html").render(
        headline=_headline(entries),
        verdict=verdict,
        entries=entries,
        first=first,
        networks={
            comparison.model: list(_bars(entries, position))
            for position, comparison in enumerate(first.evaluation.comparisons)
        },
        classes=list(_classes(entries, references)),
        open_classes=_OPEN_CLASSES,
        commands=commands,
        version=version("dctoolkit"),
    )
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def _headline(entries: Sequence[Entry]) -> str:
    if len(entries) > 1:
        return f"Of {len(entries)} methods, {entries[0].name} scores highest at equal bytes."
    row = entries[0].evaluation.comparisons[0]
    subject = "This set"
    if row.hard and row.hard.control and not row.control:
        subject, row = "With hard labels, this set", row.hard
    gap = abs(row.difference.mean) if row.difference else 0
    return {
        "better": f"{subject} beats a random subset by {gap:.1f} points.",
        "worse": f"{subject} loses to a random subset by {gap:.1f} points.",
        "unclear": f"{subject} cannot be told from a random subset.",
        "no control": f"{subject} has no control, and so no verdict.",
    }[row.verdict]


def _unbroken(text: str) -> markupsafe.Markup:
    """Keep each figure on one line with its interval."""
    return markupsafe.escape(printable(text)).replace(
        " ± ", "\N{NO-BREAK SPACE}±\N{NO-BREAK SPACE}"
    )


def _bars(entries: Sequence[Entry], position: int) -> Iterator[dict[str, Any]]:
    """Each score on one network, with its control."""
    for entry in entries:
        comparison = entry.evaluation.comparisons[position]
        if comparison.hard is None:
            yield {"name": entry.name, "note": "", "row": comparison}
            continue
        soft = {"name": entry.name, "note": "soft labels", "row": comparison}
        hard = {"name": entry.name, "note": "hard labels", "row": comparison.hard}
        yield from (soft, hard) if len(entries) == 1 else (hard, soft)  # as they are ranked


def _classes(entries: Sequence[Entry], references: References) -> Iterator[dict[str, Any]]:
    first, real = entries[0], references.real or references.test
    names, lead = first.condensed.classes, first.evaluation.comparisons[0]
    order = list(range(len(names)))
    if len(names) > _OPEN_CLASSES:
        order.sort(key=lambda label: lead.condensed.per_class.get(names[label], 101))
    for place, label in enumerate(order):
        height, count = (_HEIGHT, 6) if place < _OPEN_CLASSES else (_FOLDED_HEIGHT, 3)
        name, sets = names[label], []
        for entry in entries:
            own = entry.condensed.training_images.by_class[label][:count]
            row: Comparison = entry.evaluation.comparisons[0]
            row = row.hard if row.hard and len(entries) > 1 else row
            strip = pictures.strip(entry.condensed.pixels(own), height) if len(own) else None
            sets.append({"name": entry.name, "strip": strip, "score": _of(row.condensed, name)})
        chosen = real.by_class[label][:count]
        strip = (
            pictures.strip(real.space.quantise(real.take(chosen)), height) if len(chosen) else None
        )
        control = _of(lead.control, name) if len(entries) == 1 else None
        yield {"name": name, "sets": sets, "real": strip, "control": control}


def _of(score: Score | None, name: str) -> float | None:
    return score.per_class.get(name) if score else None


def _curve(losses: Sequence[float]) -> str:
    """The points of a line in a box of 100 × 100."""
    low, high = min(losses), max(losses)
    return " ".join(
        f"{100 * position / (len(losses) - 1):.1f},{100 * (high - loss) / (high - low or 1):.1f}"
        for position, loss in enumerate(losses)
    )
