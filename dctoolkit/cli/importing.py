"""`dctoolkit import`."""

from pathlib import Path
from typing import Any

import click

import dctoolkit
from dctoolkit.cli import data_flags, flags
from dctoolkit.utils.progress import printable
from dctoolkit.utils.units import format_shape


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split(",")))


@click.command("import")
@click.argument("path", metavar="SET", type=Path)
@click.argument("data")
@click.option("-o", "--output", type=Path, help="[default: SET.safetensors]")
@click.option("--labels", type=Path, help="A second .pt file, if the labels have their own.")
@click.option("--index", type=int, help="Which set, of several in one file.  [default: 0]")
@click.option(
    "--values",
    type=click.Choice(["auto", "plain", "normalised", "whitened"]),
    help="What floats are.  [default: plain if they lie in DATA's range]",
)
@click.option(
    "--mean", type=_numbers, metavar="R,G,B", help="As they were normalised.  [default: DATA's]"
)
@click.option("--std", type=_numbers, metavar="R,G,B", help="The deviations that go with it.")
@click.option("--factor", type=int, help="Each image is a grid of F×F tiles.  [default: 1]")
@click.option(
    "--numbers",
    type=click.Choice(["auto", "names", "positions"]),
    help="What class numbers are, if DATA's classes are named by numbers too.",
)
@flags.augment
@data_flags.reading
@click.option("--force", is_flag=True, help="Replace the output if it exists.")
def import_(path: Path, data: str, output: Path | None, force: bool, **options: Any) -> None:
    """Bring in a SET that other code made from DATA, to evaluate it like any other.

    SET is a .pt file of image and label tensors, or a folder of class folders.
    """
    from dctoolkit.utils.storage import check_output

    output = (output or Path(f"{path.resolve().stem}.safetensors")).expanduser()
    check_output(output, force)
    small = dctoolkit.import_set(path, data, **flags.given(options))
    small.save(output)
    contents = f"{len(small.images):,} images, {format_shape(small.shape)}"
    click.echo(printable(f"Wrote {contents}, in {len(small.classes):,} classes to {output}"))
