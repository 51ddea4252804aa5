"""The default for photographs against random ones: `python -m benchmarks.photographs DATA`.

Keys that start with `make` time a cold `compress` and leave its set in benchmarks/sets; `verdict`
times the `evaluate` that follows it. Those that start with `score` only judge the sets, on any
machine. `picture` draws docs/photographs.jpg.
"""

import re
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import click
import torch
from PIL import Image, ImageDraw, ImageFont

import dctoolkit
from benchmarks.harness import HERE, Results, run_compress, run_python

SETS = ("clothing", "trashnet")
RUNS = {
    "ipc 1": ("--ipc=1",),
    "ipc 10": ("--ipc=10",),
    "herding": ("--ipc=10", "--method=herding"),
}
JUDGES: dict[str, dict[str, Any]] = {
    "probe": {"protocol": "probe", "whole": True},
    "ResNet-50": {"protocol": "probe", "model": "timm/resnet50.a1_in1k"},
    "ViT": {"protocol": "probe", "model": "timm/vit_small_patch16_224.augreg_in21k_ft_in1k"},
    "finetune": {"protocol": "finetune", "seeds": 2},
    "ConvNet": {"protocol": "quick", "seeds": 2},
}
_THUMBNAIL, _CAPTION = 144, 24


def file_of(data: Path, run: str) -> Path:
    return HERE / "sets" / f"photographs_{data.name}_{run.replace(' ', '_')}.safetensors"


def make(data: Path, run: str) -> dict[str, Any]:
    """The cache starts empty, and is left for `verdict`."""
    file, cache = file_of(data, run), file_of(data, "cache").with_suffix("")
    shutil.rmtree(cache, ignore_errors=True)
    cache.mkdir(parents=True)
    cost = run_compress(cache, file, data, *RUNS[run])
    made = dctoolkit.load(file)
    return cost | {"images": len(made), "steps": made.metadata.steps, "bytes": file.stat().st_size}


def verdict(data: Path, run: str) -> dict[str, Any]:
    command = ["-m", "dctoolkit", "evaluate", file_of(data, run), "--train", data]
    return run_python(command, DCTOOLKIT_CACHE=str(file_of(data, "cache").with_suffix("")))


def score(data: Path, run: str, judge: str) -> dict[str, Any]:
    settings = {"whole": False} | JUDGES[judge]
    row = dctoolkit.evaluate(file_of(data, run), train=data, **settings).comparisons[0]
    scores = {"accuracy": row.condensed, "control": row.control}
    scores["whole"] = row.whole.score if row.whole else None
    values = {key: [round(x, 2) for x in s.accuracy.values] for key, s in scores.items() if s}
    return values | {"device": torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu"}


def picture(data: Path) -> dict[str, Any]:
    """Every image of the set at ipc 1, above its class's name."""
    made = dctoolkit.load(file_of(data, "ipc 1"))
    columns, height = -(-len(made) // 2), _THUMBNAIL + _CAPTION
    sheet = Image.new("RGB", (columns * _THUMBNAIL, 2 * height), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    for label, pixels in zip(made.labels.tolist(), made.images, strict=True):
        left, top = label % columns * _THUMBNAIL, label // columns * height
        image = Image.fromarray(torch.movedim(pixels, 0, 2).numpy())
        sheet.paste(image.resize((_THUMBNAIL - 4,) * 2), (left + 2, top + 2))
        middle = left + _THUMBNAIL // 2, top + _THUMBNAIL + 2
        draw.text(middle, made.classes[label], "black", font, anchor="mt")
    sheet.save(HERE.parent / "docs" / "photographs.jpg", quality=88)
    return {"images": len(made)}


@click.command()
@click.argument("data", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--only", default="", help="A regular expression for the keys to measure.")
def main(data: Path, only: str) -> None:
    plan: dict[str, Callable[[], dict[str, Any]]] = {}
    for name in SETS:
        for run in RUNS:
            plan[f"make, {name}, {run}"] = partial(make, data / name, run)
            if run == "ipc 10":
                plan[f"verdict, {name}, {run}"] = partial(verdict, data / name, run)
    for judge in JUDGES:
        for name in SETS:
            for run in RUNS if judge == "probe" else ("ipc 1", "ipc 10"):
                plan[f"score, {name}, {run}, {judge}"] = partial(score, data / name, run, judge)
    plan["picture"] = partial(picture, data / SETS[0])
    results = Results("photographs")
    for key, measure in plan.items():
        if re.search(only, key):
            results.once(key, measure)


if __name__ == "__main__":
    main()
