"""Whether `--time` holds, or is refused early: `python -m benchmarks.budgets SCRATCH`.

The data is generated, since what an image shows changes no cost.
"""

import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import click
import numpy as np

import dctoolkit
from benchmarks.harness import Results

DATA = {"10": (10, 500, 32), "100": (100, 100, 32), "1000": (1000, 50, 32), "224px": (10, 60, 224)}
METHODS = ("mosaic", "dm", "dsa", "dc", "sre2l", "etch", "retouch")


def generate(file: Path, classes: int, each: int, side: int) -> None:
    random = np.random.default_rng(0)
    labels = np.arange(classes * each) % classes
    coarse = random.integers(0, 128, (classes, 8, 8, 3))[labels]
    coarse += random.integers(0, 128, coarse.shape)
    images = coarse.astype(np.uint8).repeat(side // 8, 1).repeat(side // 8, 2)
    np.savez(file, images=images, labels=labels)


def attempt(data: Path, method: str, budget: str) -> dict[str, Any]:
    """One whole command. A class is unmoved if any of its images is still made of flat blocks."""
    with tempfile.TemporaryDirectory() as folder:
        output, began = Path(folder, "set"), time.monotonic()
        flags = [f"--method={method}", f"--time={budget}", "--restart", "-o", output]
        command = [sys.executable, "-m", "dctoolkit", "compress", data, *flags]
        done = subprocess.run(command, capture_output=True, text=True)
        row: dict[str, Any] = {"budget": budget, "seconds": round(time.monotonic() - began, 1)}
        if refusal := re.search(r"too short .* --time (\w+)", done.stderr):
            return row | {"suggested": refusal[1]}
        if done.returncode:
            raise RuntimeError(done.stderr)
        made = dctoolkit.load(output)
    tiles = made.training_images
    blocks = tiles.pixels.unflatten(3, (8, -1))
    unmoved = tiles.labels[(blocks == blocks[..., :1]).flatten(1).all(1)].unique()
    return row | {"steps": made.metadata.steps, "unmoved classes": len(unmoved)}


def measure(data: Path, method: str, budget: str, longest: float) -> dict[str, Any]:
    row = attempt(data, method, budget)
    if "suggested" in row and dctoolkit.parse_duration(row["suggested"]) <= longest:
        row["then"] = attempt(data, method, row["suggested"])
    return row


@click.command()
@click.argument("scratch", type=click.Path(resolve_path=True, path_type=Path))
@click.option("--only", default="", help="A regular expression for the keys to measure.")
@click.option("--longest", default="10m", help="A longer suggested time is recorded, but not run.")
@click.option("--together", default=1, help="Commands at once, which is a slower, busier machine.")
def main(scratch: Path, only: str, longest: str, together: int) -> None:
    scratch.mkdir(parents=True, exist_ok=True)
    for name, shape in DATA.items():
        if not (scratch / f"{name}.npz").exists():
            generate(scratch / f"{name}.npz", *shape)

    def run(budget: str, name: str, method: str) -> None:
        if re.search(only, key := f"{method} {name} {budget}"):
            limit = dctoolkit.parse_duration(longest)
            work = partial(measure, scratch / f"{name}.npz", method, budget, limit)
            Results("budgets").once(key, lambda: work() | {"together": together})

    with ThreadPoolExecutor(together) as pool:
        list(pool.map(lambda case: run(*case), product(("30s", "2m"), DATA, METHODS)))


if __name__ == "__main__":
    main()
