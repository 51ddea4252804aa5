"""`dctoolkit evaluate`."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import dctoolkit
from dctoolkit.cli import flags, judging_flags
from dctoolkit.cli.tables import print_lines, print_table
from dctoolkit.utils.units import format_sizes

if TYPE_CHECKING:
    from dctoolkit.evaluation.results import Comparison

_CLASSES_SHOWN = 10
_IMBALANCE = 1.5  # from this ratio of class sizes, plain accuracy can mislead


@click.command()
@click.argument("file", type=Path)
@click.option("--train", metavar="DATA", help="The source, for the control, if it has moved.")
@click.option("--time", metavar="DURATION", help="A wall-clock budget: 90s, 5m, 1h.")
@judging_flags.judging
def evaluate(file: Path, as_json: bool, **options: Any) -> None:
    """Judge FILE against random real images and the whole data set.

    Finished trainings are kept, so a stopped command goes on when it is repeated.
    """
    started = time.monotonic()
    small = dctoolkit.load(file)
    result = dctoolkit.evaluate(small, started=started, **flags.given(options))
    if as_json:
        click.echo(json.dumps(result.to_dict(), indent=2))
        return
    print_lines(result.conditions(), f"Bytes: {format_sizes(result.nbytes)}.")
    uneven = any(
        max(counts) >= _IMBALANCE * min(counts)
        for counts in (result.test_counts.values(), small.training_images.counts)
    )
    names = ("Network", "This set", "Control", "Difference", "Whole set")
    print_table(names, _accuracies(result, uneven))
    if uneven:
        print_table(("Weakest classes", "Test images", *names[1:3]), _weakest_classes(result))
    print_lines(*result.comparisons, result.savings())


def scores(row: "Comparison") -> tuple[object, ...]:
    return row.condensed.accuracy, row.control and row.control.accuracy, row.difference


def _accuracies(result: "dctoolkit.Evaluation", balanced: bool) -> Iterator[tuple[object, ...]]:
    for row in result.comparisons:
        whole = row.whole and f"{'>= ' * bool(row.whole.instead)}{row.whole.score.accuracy}"
        yield row.model, *scores(row), whole
        if balanced:
            yield "  balanced", row.condensed.balanced, row.control and row.control.balanced
        if row.hard:
            yield "  hard labels", *scores(row.hard)


def _weakest_classes(result: "dctoolkit.Evaluation") -> Iterator[tuple[object, ...]]:
    row = result.comparisons[0]
    ours = row.condensed.per_class
    for name in sorted(ours, key=ours.__getitem__)[:_CLASSES_SHOWN]:
        control = row.control and f"{row.control.per_class[name]:.1f}"
        yield name, result.test_counts[name], f"{ours[name]:.1f}", control
