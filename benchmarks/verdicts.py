"""How often the default verdict errs: `python -m benchmarks.verdicts`.

A `random` set is no better than its controls, so about one verdict in twenty should be decisive.
The README's example, with the default method, should be called better.
"""

import re
from collections import Counter
from functools import partial
from typing import Any

import click

import dctoolkit
from benchmarks.harness import Results

SEEDS, SIZES = range(40), (1, 10)
EXAMPLE = "example"


def verdict(method: str | None, ipc: int, seed: int = 0) -> dict[str, Any]:
    made = dctoolkit.compress("digits", method, ipc=ipc, seed=seed, progress=False)
    result = dctoolkit.evaluate(made, whole=False, progress=False)
    assert result.difference
    figures = {"accuracy": result.accuracy.mean} | result.difference.to_dict()
    return {"verdict": result.verdict} | {name: round(x, 2) for name, x in figures.items()}


@click.command()
@click.option("--only", default="", help="A regular expression for the keys to measure.")
def main(only: str) -> None:
    results = Results("verdicts")
    runs = {
        f"random ipc{ipc} seed{seed:02}": partial(verdict, "random", ipc, seed)
        for seed in SEEDS
        for ipc in SIZES
    }
    for key, measure in (runs | {EXAMPLE: partial(verdict, None, 1)}).items():
        if re.search(only, key):
            results.once(key, measure)
    for ipc in SIZES:
        rows = [row for key, row in results.rows.items() if f" ipc{ipc} " in key]
        counts = Counter(row["verdict"] for row in rows)
        print(f"ipc {ipc}: {len(rows) - counts['unclear']} of {len(rows)} decisive", dict(counts))


if __name__ == "__main__":
    main()
