"""`dctoolkit held-out`."""

from pathlib import Path

import click

import dctoolkit
from dctoolkit.utils.progress import printable


@click.command("held-out")
@click.argument("file", type=Path)
@click.option("--train", metavar="DATA", help="FILE's source, if it has moved.")
@click.option("--image-folder", metavar="FOLDER", help="Where a moved table's images are.")
def held_out(file: Path, train: str | None, image_folder: str | None) -> None:
    """List the images that compress held out when it made FILE, one to a line."""
    small = dctoolkit.load(file)
    for name in dctoolkit.held_out_names(small, train=train, image_folder=image_folder):
        click.echo(printable(name))
