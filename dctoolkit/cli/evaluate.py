"""`dctoolkit evaluate`."""

import json
from pathlib import Path
from typing import Any

import click
from rich.table import Table

import dctoolkit
from dctoolkit.progress import plain_console, printable
from dctoolkit.units import format_bytes

_CLASSES_SHOWN = 10
_IMBALANCE = 1.5  # from this ratio of class sizes, plain accuracy can mislead


@click.command()
@click.argument("file", type=Path)
@click.option("--test", metavar="DATA", help="[default: the source's held-out split]")
@click.option("--train", metavar="DATA", help="The source, for the control, if it has moved.")
@click.option("--validation", is_flag=True, help="Score on the share kept by `compress --holdout`.")
@click.option(
    "--model",
    metavar="NAME",
    multiple=True,
    help="convnet, mlp, lenet, alexnet, vgg11, resnet18, convnet:width=64,norm=batch or "
    "package.module:function. May be repeated.",
)
@click.option(
    "--protocol", type=click.Choice(["quick", "paper"]), default="quick", show_default=True
)
@click.option("--seeds", type=int, help="Networks for the set, and for its control.  [default: 3]")
@click.option(
    "--skip-unreadable", is_flag=True, help="Go on without test files that do not decode."
)
@click.option("--device", metavar="[cpu|cuda|mps]", help="[default: the fastest present]")
@click.option("--json", "as_json", is_flag=True, help="Print every figure as JSON.")
def evaluate(file: Path, as_json: bool, **options: Any) -> None:
    """Judge FILE against random real images of the same size."""
    small = dctoolkit.load(file)
    result = dctoolkit.evaluate(small, **options)
    if as_json:
        click.echo(json.dumps(result.to_dict(), indent=2))
        return
    console = plain_console()
    sizes = ", ".join(f"{name} {format_bytes(n)}" for name, n in result.nbytes.items() if n)
    images, seeds = sum(result.test_counts.values()), len(result.accuracy.values)
    console.print(printable(f"Tested on {images:,} images of {result.test}."))
    console.print(f"Protocol: {result.protocol}. Seeds: {seeds}. Intervals: 95%. Bytes: {sizes}.")
    uneven = any(
        max(counts) >= _IMBALANCE * min(counts)
        for counts in (result.test_counts.values(), small.training_images.counts)
    )
    console.print(_accuracies(result, uneven))
    if uneven:
        console.print(_weakest_classes(result))
    for comparison in result.comparisons:
        console.print(printable(comparison))


def _accuracies(result: "dctoolkit.Evaluation", balanced: bool) -> Table:
    table = Table("Network", "This set", "Random", "Difference")
    for row in result.comparisons:
        ours, control, name = row.condensed, row.control, printable(row.model)
        table.add_row(name, *_cells(ours.accuracy, control and control.accuracy, row.difference))
        if balanced:
            table.add_row("  balanced", *_cells(ours.balanced, control and control.balanced))
    return table


def _weakest_classes(result: "dctoolkit.Evaluation") -> Table:
    row = result.comparisons[0]
    ours = row.condensed.per_class
    table = Table("Weakest classes", "Test images", "This set", "Random")
    for name in sorted(ours, key=ours.__getitem__)[:_CLASSES_SHOWN]:
        control = row.control and f"{row.control.per_class[name]:.1f}"
        cells = _cells(result.test_counts[name], f"{ours[name]:.1f}", control)
        table.add_row(printable(name), *cells)
    return table


def _cells(*values: object) -> list[str]:
    return ["" if value is None else str(value) for value in values]
