"""Gather what a page shows, and fill its template."""

import os
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import markupsafe

from dctoolkit.errors import OptionError
from dctoolkit.evaluation.curve import Curve
from dctoolkit.evaluation.ranking import Ranking
from dctoolkit.evaluation.references import References
from dctoolkit.evaluation.report import chart, gallery
from dctoolkit.evaluation.report.gallery import Entry
from dctoolkit.evaluation.results import Comparison, Evaluation, times_fewer
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.utils.progress import printable
from dctoolkit.utils.storage import check_writable, replacing
from dctoolkit.utils.units import format_bytes, format_shape

_MARK = b'<meta name="generator" content="dctoolkit">'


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


def write_evaluation(
    path: Path,
    condensed: CondensedSet,
    result: Evaluation,
    references: References,
    commands: Sequence[str],
) -> None:
    row = result.comparisons[0]
    entry = Entry(condensed.metadata.method, condensed, result, references.real, row)
    _write_sets(path, [entry], headline=_headline(row), verdict=str(row), commands=commands)


def write_ranking(
    path: Path, ranking: Ranking, references: Mapping[str, References], commands: Sequence[str]
) -> None:
    entries = [
        Entry(c.method, c.condensed, c.evaluation, references[c.method].real, c.within_budget[0])
        for c in ranking.contestants
    ]
    headline = f"Of {len(entries)} methods, {entries[0].name} scores highest {ranking.budget}."
    if len(entries) == 1:
        headline = _headline(entries[0].ranked)
    _write_sets(path, entries, headline=headline, verdict=str(ranking), commands=commands)


def write_curve(path: Path, curve: Curve, commands: Sequence[str]) -> None:
    strips = [gallery.overview(point.condensed) for point in curve.points]
    shown = {"strips": strips, "shown": gallery.OVERVIEW_CLASSES}
    _write(path, "sweep.html", curve=curve, chart=chart.draw(curve), commands=commands, **shown)


def _write_sets(path: Path, entries: Sequence[Entry], **values: Any) -> None:
    first = entries[0]
    _write(
        path,
        "page.html",
        entries=entries,
        first=first,
        facts=list(_facts(first)),
        networks={
            comparison.model: list(_bars(entries, position))
            for position, comparison in enumerate(first.evaluation.comparisons)
        },
        curves=[entry for entry in entries if len(entry.condensed.metadata.losses) > 1],
        copies=list(gallery.near_copies(entries)),
        classes=list(gallery.classes(entries)),
        open_classes=gallery.OPEN_CLASSES,
        **values,
    )


def _write(path: Path, template: str, **values: Any) -> None:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, markupsafe.Markup) else printable(value),
    )
    environment.filters |= {"bytes": format_bytes, "shape": format_shape, "curve": _curve}
    environment.filters |= {"unbroken": _unbroken, "points": _points}
    text = environment.get_template(template).render(version=version("dctoolkit"), **values)
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def _headline(row: Comparison) -> str:
    subject = "This set"
    if row.hard and row.hard.control and not row.control:
        subject, row = "With hard labels, this set", row.hard
    if row.difference is None:
        return f"{subject} has no control, and so no verdict."
    if row.difference.margin is None:
        return "One seed gives no verdict."
    gap = abs(row.difference.mean)
    return {
        "better": f"{subject} beats random real images by {gap:.1f} points.",
        "worse": f"{subject} loses to random real images by {gap:.1f} points.",
        "unclear": f"{subject} cannot be told from random real images.",
    }[row.verdict]


def _facts(entry: Entry) -> Iterator[tuple[str, str]]:
    """What was given up and what was gained, as large figures."""
    result, accuracy = entry.evaluation, entry.ranked.condensed.accuracy.mean
    yield f"{accuracy:.1f}%", "test accuracy"
    if result.whole and (whole := result.whole.score.accuracy.mean):
        if not result.whole.instead:
            yield f"{accuracy / whole:.0%}", "of the whole set's accuracy"
        elif accuracy < whole:
            yield f"≤ {accuracy / whole:.0%}", "of the whole set's accuracy"
    for ratio, kind in ((result.fewer_images, "images"), (result.fewer_bytes, "bytes")):
        if ratio:
            figure, direction = times_fewer(ratio).split()
            yield figure, f"{direction} {kind}"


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
        yield from (soft, hard) if entry.ranked.hard else (hard, soft)  # as they are ranked


def _points(places: Sequence[chart.Place]) -> str:
    return " ".join(f"{x},{y}" for x, y in places)


def _curve(losses: Sequence[float]) -> str:
    """The points of a line in a box of 100 × 100."""
    low, high = min(losses), max(losses)
    return " ".join(
        f"{100 * position / (len(losses) - 1):.1f},{100 * (high - loss) / (high - low or 1):.1f}"
        for position, loss in enumerate(losses)
    )
