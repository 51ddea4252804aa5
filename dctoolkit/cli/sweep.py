"""`dctoolkit sweep`."""

import json
from typing import Any

import click

import dctoolkit
from dctoolkit.cli import flags, judging_flags
from dctoolkit.cli.tables import print_lines, print_table


@click.command()
@click.argument("data")
@click.option("--method", metavar="NAME", help="Options follow the name: --method 'dm lr=0.1'.")
@click.option(
    "--ipc",
    type=int,
    multiple=True,
    help="Stored images per class. Repeat it for each size.  [default: 1, 2, 5, 10, 20]",
)
@click.option("--bytes", metavar="SIZE", multiple=True, help="Sizes of the whole file instead.")
@click.option("--time", metavar="DURATION", help="For the largest set; the others get less.")
@click.option("--steps", type=int, help="A number of steps for each set instead.")
@click.option("--size", metavar="N|HxW", help="The images' size.")
@flags.augment
@click.option("--holdout", type=float, help="The fraction of each class held out for validation.")
@click.option("--seed", type=int, help="The random seed.  [default: 0]")
@judging_flags.keeping
@judging_flags.judging
def sweep(data: str, as_json: bool, **options: Any) -> None:
    """Make and judge sets of several sizes, to see how small DATA can go."""
    curve = dctoolkit.sweep(data, **flags.given(options))
    if as_json:
        click.echo(json.dumps(curve.to_dict(), indent=2))
        return
    rows = curve.rows()
    print_lines(curve.points[-1].evaluation.conditions(trainings=False))
    print_table(rows[0], [list(row.values()) for row in rows])
    print_lines(curve, curve.caveat())
