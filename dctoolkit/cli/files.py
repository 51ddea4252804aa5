"""The commands that look at files: `info` and `export`."""

import json
from pathlib import Path
from typing import Any

import click

import dctoolkit
from dctoolkit.errors import FileFormatError, some
from dctoolkit.utils.progress import printable
from dctoolkit.utils.units import format_bytes, format_range, format_shape, format_sizes


@click.command()
@click.argument("file", type=Path)
@click.option("--json", "as_json", is_flag=True, help="Print all of the metadata as JSON.")
def info(file: Path, as_json: bool) -> None:
    """Show what FILE holds and how it was made."""
    from dctoolkit.sets.summary import summary

    about = summary(file := file.expanduser())
    try:
        rows = _rows(about)
    except (LookupError, TypeError, AttributeError, ValueError) as error:
        raise FileFormatError(f"{file} is damaged: its metadata is incomplete ({error})") from error
    if as_json:
        click.echo(json.dumps(about, indent=2))
        return
    for name, text in rows.items():
        if text:
            click.echo(f"{name:<14}{printable(text)}")


def _rows(about: dict[str, Any]) -> dict[str, str | None]:
    source, coding, chosen = about["source"], about["coding"], about["chosen"]
    each, classes = format_range(about["counts"]), about["classes"]
    tiles = "{factor}×{factor} tiles, {training_images:,} training images".format_map(about)
    return {
        "Images": f"{about['images']:,}, {format_shape(about['shape'])}, {each} per class",
        "Packing": tiles if about["factor"] > 1 else "none",
        "Coding": coding
        and f"{coding['codec']} at {coding['tile'][0]}×{coding['tile'][1]}, "
        f"{format_bytes(about['nbytes']['images'] / about['images'])} an image",
        "Classes": f"{len(classes):,}: {some(classes, limit=20)}",
        "Labels": about["labels"],
        "Bytes": format_sizes(about["nbytes"]),
        "Augmentation": ", ".join(about["augmentation"]["families"]) or "none",
        "Method": "{method}, preset {preset}, seed {seed}, {steps:,} steps".format_map(about),
        "Options": " ".join(f"{k}={v}" for k, v in about["options"].items()) or "none",
        "Backbone": about["backbone"],
        "Chosen": chosen and f"{len(chosen):,} files: {some(chosen)}",
        "Source": f"{source['name']}, {source['images']:,} images, "
        f"{len(source['skipped']):,} skipped, {source['holdout']:.0%} held out, "
        f"fingerprint {source['fingerprint'][:12]}",
        "Made with": ", ".join(f"{k} {v}" for k, v in about["versions"].items()),
    }


@click.command()
@click.argument("file", type=Path)
@click.argument("out", type=Path)
@click.option(
    "--format",
    type=click.Choice(["folders", "parquet", "npz"]),
    help="[default: by the ending of OUT, or else folders]",
)
def export(file: Path, out: Path, format: str | None) -> None:
    """Write FILE's training images to OUT, with a card that says how to train on them.

    OUT is a new or empty folder, or a new file that ends in .parquet or .npz. An interrupted export
    goes on when the same command is repeated.
    """
    small = dctoolkit.load(file)
    dctoolkit.export(small, out, format=format, progress=True)
    click.echo(printable(f"Wrote {len(small):,} images in {len(small.classes):,} classes to {out}"))
    if small.soft and not small.labeller.per_image:
        click.echo("Soft labels for each crop stay in the file; these are hard labels.", err=True)
