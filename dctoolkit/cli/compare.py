"""`dctoolkit compare`."""

import json
from pathlib import Path
from typing import Any

import click
from rich.table import Table

import dctoolkit
from dctoolkit.cli import flags
from dctoolkit.cli.evaluate import cells, conditions, scores
from dctoolkit.errors import OptionError
from dctoolkit.utils.progress import plain_console, printable
from dctoolkit.utils.units import format_bytes, format_duration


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
@click.option("-o", "--output", type=Path, help="A new or empty folder to keep the sets in.")
@flags.judging
@flags.running
def compare(data: str, output: Path | None, as_json: bool, **options: Any) -> None:
    """Run several methods on DATA at equal bytes and time, and rank them."""
    from dctoolkit.sets.export import folder_names
    from dctoolkit.utils.storage import check_writable

    if output:
        if output.exists() and (not output.is_dir() or any(output.iterdir())):
            raise OptionError(f"{output} exists and is not an empty folder")
        output.mkdir(parents=True, exist_ok=True)
        check_writable(output / "set")
    ranking = dctoolkit.compare(data, **flags.given(options))
    if output:
        names = folder_names([row.method for row in ranking.contestants])
        for name, row in zip(names, ranking.contestants, strict=True):
            row.condensed.save(output / f"{name}.safetensors")
    if as_json:
        click.echo(json.dumps(ranking.to_dict(), indent=2))
        return
    console = plain_console()
    console.print(printable(conditions(ranking.contestants[0].evaluation)))
    console.print(_table(ranking), soft_wrap=False)
    console.print(printable(ranking))


def _table(ranking: "dctoolkit.Ranking") -> Table:
    """Scores that take further bytes, for a teacher or stored labels, stand below with no rank."""
    table = Table("", "Method", "The set", "Random", "Difference", "Bytes", "Time")
    several = len(ranking.contestants[0].evaluation.comparisons) > 1
    for rank, row in enumerate(ranking.contestants, 1):
        size = format_bytes(sum(row.condensed.with_hard_labels().nbytes.values()))
        for score in row.at_equal_bytes:
            name = f"{row.method} on {score.model}" if several else row.method
            table.add_row(*cells(rank, name, *scores(score), size, format_duration(row.seconds)))
    table.add_section()
    for row in (row for row in ranking.contestants if row.condensed.soft):
        size = format_bytes(sum(row.evaluation.nbytes.values()))
        for score in row.evaluation.comparisons:
            name = f"{row.method}, soft labels" + (f" on {score.model}" if several else "")
            table.add_row(*cells(None, name, *scores(score), size, format_duration(row.seconds)))
    return table
