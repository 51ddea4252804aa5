"""Whether `--keep` keeps its promise on the test split: `python -m benchmarks.keep DATA`.

Keys that start with `make` time a cold search. Those that start with `score` judge its set, and
random subsets of three times as many images.
"""

import re
from functools import partial
from pathlib import Path
from typing import Any

import click

import dctoolkit
from benchmarks.harness import HERE, Results, compress_cold

SHARES = {"clothing": "95%", "trashnet": "95%", "fashion-mnist": "90%"}


def make(data: Path, file: Path) -> dict[str, Any]:
    cost = compress_cold(data, file, f"--keep={SHARES[data.name]}")
    made = dctoolkit.load(file).metadata
    return cost | {"ipc": made.ipc, "bytes": file.stat().st_size, "kept on held-out": made.kept}


def score(data: Path, file: Path) -> dict[str, Any]:
    made = dctoolkit.load(file)
    result = dctoolkit.evaluate(made, train=data, whole=True)
    augment = ",".join(made.metadata.augmentation.families) or "none"
    more = dctoolkit.compress(
        data, "random", ipc=3 * made.metadata.ipc, size=made.shape[1:], augment=augment
    )
    random = dctoolkit.evaluate(more, train=data, protocol=result.protocol, whole=False).control
    assert result.whole
    assert result.control
    assert random
    scores = {"accuracy": result.accuracy, "control": result.control, "three times": random}
    scores["whole"] = result.whole.score.accuracy
    return {name: round(estimate.mean, 2) for name, estimate in scores.items()}


@click.command()
@click.argument("data", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--only", default="", help="A regular expression for the keys to measure.")
def main(data: Path, only: str) -> None:
    for name in SHARES:
        file = HERE / "sets" / f"keep_{name}.safetensors"
        for measure in (make, score):
            if re.search(only, key := f"{measure.__name__}, {name}"):
                Results("keep").once(key, partial(measure, data / name, file))


if __name__ == "__main__":
    main()
