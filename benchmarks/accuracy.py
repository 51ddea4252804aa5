"""Accuracy against wall-clock time and peak memory: `python -m benchmarks.accuracy DATA`.

DATA holds `cifar10/`, `cifar100/` and `fashion-mnist/`. Each run is a whole command with a
cold cache. What `results/accuracy.json` already has is not measured again.
"""

import re
import time
from functools import partial
from pathlib import Path
from typing import Any

import click

import dctoolkit
from benchmarks.figure import draw_speed
from benchmarks.harness import HERE, Results, compress_cold, testing_data
from benchmarks.plan import PLAN, Entry, Trial


def compress(entry: Entry, data: Path, file: Path) -> dict[str, Any]:
    cost = compress_cold(data / entry.data, file, *entry.flags)
    made = dctoolkit.load(file)
    return cost | {"steps": made.metadata.steps, "bytes": sum(made.nbytes.values())}


def evaluate(trial: Trial, source: Path, file: Path) -> dict[str, Any]:
    began = time.monotonic()
    result = dctoolkit.evaluate(
        file,
        testing_data(source),
        protocol=trial.protocol,
        seeds=trial.seeds,
        control=False,
        whole=False,
    )
    values = [round(x, 2) for x in result.accuracy.values]
    return {"accuracy": values, "seconds": round(time.monotonic() - began)}


@click.command()
@click.argument("data", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--only", default="", help="A regular expression for the keys to measure.")
def main(data: Path, only: str) -> None:
    results = Results("accuracy")
    for entry in PLAN:
        file = HERE / "sets" / f"{entry.key.replace(' ', '_')}.safetensors"
        keys = {f"{entry.key} | {trial.protocol}": trial for trial in entry.trials}
        wanted = [key for key in keys if re.search(only, key) and key not in results.rows]
        if wanted and not file.exists():  # scores must belong to the run that was timed
            results.forget({entry.key, *keys}.__contains__)
            wanted = [key for key in keys if re.search(only, key)]
        if wanted or re.search(only, entry.key):
            results.once(entry.key, partial(compress, entry, data, file))
        for key in wanted:
            results.once(key, partial(evaluate, keys[key], data / entry.data, file))
    draw_speed(results.rows, HERE.parent / "docs" / "accuracy.png")


if __name__ == "__main__":
    main()
