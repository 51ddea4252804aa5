"""`dctoolkit compare`."""

import json
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

import dctoolkit
from dctoolkit.cli import flags, judging_flags
from dctoolkit.cli.evaluate import scores
from dctoolkit.cli.tables import print_lines, print_table
from dctoolkit.utils.units import format_bytes, format_duration

if TYPE_CHECKING:
    from dctoolkit.evaluation.results import Comparison


@click.command()
@click.argument("data")
@click.option(
    "--method",
    "methods",
    metavar="NAME",
    multiple=True,
    required=True,
    help="Repeat it for each. Options follow the name: --method 'dm lr=0.1 factor=2'.",
)
@flags.making
@click.option("--bytes", metavar="SIZE", help="A budget for each whole file instead: 300kB, 2MB.")
@judging_flags.keeping
@judging_flags.judging
def compare(data: str, as_json: bool, **options: Any) -> None:
    """Run several methods on DATA under one budget, and rank them."""
    ranking = dctoolkit.compare(data, **flags.given(options))
    if as_json:
        click.echo(json.dumps(ranking.to_dict(), indent=2))
        return
    best = ranking.contestants[0].evaluation
    print_lines(best.conditions())
    names = ("", "Method", "The set", "Control", "Difference", "File", "Time")
    print_table(names, _ranked(ranking), _with_soft_labels(ranking))
    print_lines(ranking, best.whole)


def _ranked(ranking: "dctoolkit.Ranking") -> Iterator[tuple[object, ...]]:
    for rank, row in enumerate(ranking.contestants, 1):
        for cells in _rows(row.method, row.within_budget, row.file_bytes, row.seconds):
            yield rank, *cells


def _with_soft_labels(ranking: "dctoolkit.Ranking") -> Iterator[tuple[object, ...]]:
    """Scores that take bytes beyond the budget, for a teacher or stored labels, have no rank."""
    for row in (row for row in ranking.contestants if row.soft_labels_are_extra):
        name, result = f"{row.method}, soft labels", row.evaluation
        for cells in _rows(name, result.comparisons, result.file_bytes, row.seconds):
            yield None, *cells


def _rows(
    name: str, comparisons: Sequence["Comparison"], size: int, seconds: float
) -> Iterator[tuple[object, ...]]:
    for row in comparisons:
        title = f"{name} on {row.model}" if len(comparisons) > 1 else name
        yield title, *scores(row), format_bytes(size), format_duration(seconds)
