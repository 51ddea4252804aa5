"""The commands that look at files: `info`, `export` and `cache`."""

import json
from dataclasses import asdict
from pathlib import Path

import click

import dctoolkit
from dctoolkit.errors import some
from dctoolkit.utils.progress import printable
from dctoolkit.utils.units import format_range, format_shape, format_sizes


@click.command()
@click.argument("file", type=Path)
@click.option("--json", "as_json", is_flag=True, help="Print all of the metadata as JSON.")
def info(file: Path, as_json: bool) -> None:
    """Show what FILE holds and how it was made."""
    small = dctoolkit.load(file)
    metadata, teacher = small.metadata, small.teacher
    counts = small.labels.bincount(minlength=len(small.classes)).tolist()
    if as_json:
        contents = {"images": len(small.images), "training_images": len(small)}
        more = {"shape": small.shape, "counts": counts, "nbytes": small.nbytes}
        labelled_by = {
            "teacher": teacher and teacher.architecture,
            "labels": small.labeller.describe(),
        }
        click.echo(json.dumps(contents | more | labelled_by | asdict(metadata), indent=2))
        return
    tiles = f"{metadata.factor}×{metadata.factor} tiles, {len(small):,} training images"
    source, each = metadata.source, format_range(counts)
    rows = {
        "Images": f"{len(small.images):,}, {format_shape(small.shape)}, {each} per class",
        "Packing": tiles if metadata.factor > 1 else "none",
        "Classes": f"{len(small.classes):,}: {some(small.classes, limit=20)}",
        "Labels": small.labeller.describe(),
        "Bytes": format_sizes(small.nbytes),
        "Augmentation": ", ".join(metadata.augmentation.families) or "none",
        "Method": f"{metadata.method}, preset {metadata.preset}, seed {metadata.seed}, "
        f"{metadata.steps:,} steps",
        "Options": " ".join(f"{k}={v}" for k, v in metadata.options.items()) or "none",
        "Source": f"{source.name}, {source.images:,} images, {len(source.skipped):,} skipped, "
        f"{source.holdout:.0%} held out, fingerprint {source.fingerprint[:12]}",
        "Made with": ", ".join(f"{k} {v}" for k, v in metadata.versions.items()),
    }
    for name, text in rows.items():
        click.echo(f"{name:<14}{printable(text)}")


@click.command()
@click.argument("file", type=Path)
@click.argument("folder", type=Path)
def export(file: Path, folder: Path) -> None:
    """Write FILE's training images to FOLDER, as PNG class folders."""
    small = dctoolkit.load(file)
    dctoolkit.export(small, folder)
    click.echo(
        printable(f"Wrote {len(small):,} images in {len(small.classes):,} classes to {folder}")
    )
    if small.soft:
        click.echo("The soft labels stay in the file; folders hold hard labels.", err=True)
