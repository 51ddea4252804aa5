"""`dctoolkit evaluate`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from rich.table import Table

import dctoolkit
from dctoolkit.cli import flags
from dctoolkit.utils.progress import plain_console, printable
from dctoolkit.utils.units import format_sizes

if TYPE_CHECKING:
    from dctoolkit.evaluation.results import Comparison

_CLASSES_SHOWN = 10
_IMBALANCE = 1.5  # from this ratio of class sizes, plain accuracy can mislead


@click.command()
@click.argument("file", type=Path)
@click.option("--train", metavar="DATA", help="The source, for the control, if it has moved.")
@flags.judging
@flags.running
def evaluate(file: Path, as_json: bool, **options: Any) -> None:
    """Judge FILE against random real images of the same size."""
    small = dctoolkit.load(file)
    result = dctoolkit.evaluate(small, **options)
    if as_json:
        click.echo(json.dumps(result.to_dict(), indent=2))
        return
    console = plain_console()
    console.print(printable(conditions(result)))
    console.print(f"Bytes: {format_sizes(result.nbytes)}.")
    uneven = any(
        max(counts) >= _IMBALANCE * min(counts)
        for counts in (result.test_counts.values(), small.training_images.counts)
    )
    console.print(_accuracies(result, uneven))
    if uneven:
        console.print(_weakest_classes(result))
    for comparison in result.comparisons:
        console.print(printable(comparison))


def conditions(result: "dctoolkit.Evaluation") -> str:
    images, seeds = sum(result.test_counts.values()), len(result.accuracy.values)
    tested = f"Tested on {images:,} images of {result.test}."
    return f"{tested} Protocol: {result.protocol}. Seeds: {seeds}. Intervals: 95%."


def scores(row: "Comparison") -> tuple[object, ...]:
    return row.condensed.accuracy, row.control and row.control.accuracy, row.difference


def _accuracies(result: "dctoolkit.Evaluation", balanced: bool) -> Table:
    table = Table("Network", "This set", "Random", "Difference")
    for row in result.comparisons:
        table.add_row(*cells(row.model, *scores(row)))
        if balanced:
            control = row.control and row.control.balanced
            table.add_row(*cells("  balanced", row.condensed.balanced, control))
        if row.hard:
            table.add_row(*cells("  hard labels", *scores(row.hard)))
    return table


def _weakest_classes(result: "dctoolkit.Evaluation") -> Table:
    row = result.comparisons[0]
    ours = row.condensed.per_class
    table = Table("Weakest classes", "Test images", "This set", "Random")
    for name in sorted(ours, key=ours.__getitem__)[:_CLASSES_SHOWN]:
        control = row.control and f"{row.control.per_class[name]:.1f}"
        table.add_row(*cells(name, result.test_counts[name], f"{ours[name]:.1f}", control))
    return table


def cells(*values: object) -> list[str]:
    return ["" if value is None else printable(value) for value in values]
