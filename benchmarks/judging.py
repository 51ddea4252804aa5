"""How long a verdict and a sweep take: `python -m benchmarks.judging DATA`.

DATA holds `cifar10/` and `clothing/`. Each measurement has a cache of its own, which holds only
what `compress` left there.
"""

import re
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import click

from benchmarks.harness import HERE, Results, run_compress, run_python
from dctoolkit.evaluation.sweep import SIZES


def _run(cache: str, *words: object) -> dict[str, float]:
    return run_python(["-m", "dctoolkit", *words], DCTOOLKIT_CACHE=cache)


def verdict(data: Path) -> dict[str, Any]:
    """A verdict's time does not depend on how long the set was optimised for."""
    with tempfile.TemporaryDirectory() as folder:
        file, cache = Path(folder, "set.safetensors"), f"{folder}/cache"
        run_compress(cache, file, data, "--ipc=10", "--time=90s")
        return _run(cache, "evaluate", file)


def sweep(data: Path, sizes: tuple[int, ...]) -> dict[str, Any]:
    page = HERE / "sets" / f"sweep-{len(sizes)}.html"
    page.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as cache:
        return _run(cache, "sweep", data, *(f"--ipc={size}" for size in sizes), "--report", page)


@click.command()
@click.argument("data", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--only", default="", help="A regular expression for the keys to measure.")
def main(data: Path, only: str) -> None:
    runs = {f"verdict {name}": partial(verdict, data / name) for name in ("cifar10", "clothing")}
    for name, sizes in (("five sizes", SIZES), ("largest size", SIZES[-1:])):
        runs[f"sweep clothing, {name}"] = partial(sweep, data / "clothing", sizes)
    for key, measure in runs.items():
        if re.search(only, key):
            Results("judging").once(key, measure)


if __name__ == "__main__":
    main()
