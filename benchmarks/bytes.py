"""Accuracy against the file's bytes: `python -m benchmarks.bytes DATA`.

DATA holds `cifar10/`, `cifar100/`, `fashion-mnist/`, `clothing/` and `trashnet/`. A key that ends
in a protocol scores the set of the key before its bar. Making a set is timed, as a whole command
with a cold cache; scoring is not, so it may run on another machine, given `benchmarks/sets/`. What
`results/bytes.json` already has is not measured again.
"""

import re
import tempfile
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import click
from matplotlib.figure import Figure

import dctoolkit
from benchmarks.harness import HERE, Results, run_python


class Entry(NamedTuple):
    data: str
    bytes: int
    minutes: int
    trials: tuple[str, ...] = ("fixed",)
    """Each a protocol, and perhaps a model after a space."""

    @property
    def key(self) -> str:
        return f"{self.data} {self.bytes} {self.minutes}m"


PLAN = [
    Entry("cifar10", 307_200, 10, ("fixed", "fixed resnet18")),
    Entry("cifar10", 307_200, 1),
    Entry("cifar10", 30_720, 5),
    Entry("cifar10", 100_000, 5),
    Entry("fashion-mnist", 78_400, 5),
    Entry("clothing", 100_000, 5, ("probe",)),
    Entry("trashnet", 60_000, 5, ("probe",)),
    Entry("cifar100", 3_072_000, 20),
]
PUBLISHED = {
    "NCFM, raw tiles": {30_720: 49.5, 307_200: 71.8, 1_536_000: 77.4},
    "Rate-utility distillation": {130_000: 70.3, 970_000: 77.5},
}


def compress(entry: Entry, data: Path, file: Path) -> dict[str, Any]:
    file.parent.mkdir(exist_ok=True)
    command = ["-m", "dctoolkit", "compress", data / entry.data, "-o", file, "--force", "--restart"]
    budgets = [f"--bytes={entry.bytes}", f"--time={entry.minutes}m"]
    with tempfile.TemporaryDirectory() as cache:
        cost = run_python([*command, *budgets], DCTOOLKIT_CACHE=cache)
    made = dctoolkit.load(file)
    how = {"method": made.metadata.method, "steps": made.metadata.steps}
    return cost | how | {"images": len(made), "bytes": file.stat().st_size}


def evaluate(trial: str, source: Path, file: Path) -> dict[str, Any]:
    protocol, *models = trial.split()
    result = dctoolkit.evaluate(file, train=source, protocol=protocol, model=models, seeds=1)
    figures = {"accuracy": result.accuracy, "control": result.control}
    return {k: [round(x, 2) for x in v.values] for k, v in figures.items() if v is not None}


def draw(rows: dict[str, Any], path: Path) -> None:
    """CIFAR-10's longest run at each size, beside its control and published figures."""
    entries = sorted(e for e in PLAN if e.data == "cifar10" and f"{e.key} | fixed" in rows)
    scores = {entry.bytes: rows[f"{entry.key} | fixed"] for entry in entries}
    if not scores:
        return
    figure = Figure(figsize=(6, 3.6), dpi=110, layout="constrained")
    axes = figure.subplots()
    for kind, name in (("accuracy", "dctoolkit"), ("control", "Random real images in AVIF")):
        axes.plot(list(scores), [fmean(row[kind]) for row in scores.values()], "o-", label=name)
    for name, points in PUBLISHED.items():
        axes.plot(list(points), list(points.values()), "x--", lw=1, label=f"{name} (published)")
    axes.set(xscale="log", xlabel="Bytes", ylabel="CIFAR-10 test accuracy (%)")
    axes.legend(frameon=False, fontsize=8)
    figure.savefig(path)


@click.command()
@click.argument("data", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--only", default="", help="A regular expression for the keys; 'm$' makes the sets.")
def main(data: Path, only: str) -> None:
    results = Results("bytes")
    for entry in PLAN:
        file = HERE / "sets" / f"{entry.key.replace(' ', '_')}.safetensors"
        trials = {f"{entry.key} | {trial}": trial for trial in entry.trials}
        wanted = [key for key in (entry.key, *trials) if re.search(only, key)]
        if set(wanted) - set(results.rows) and not file.exists():
            results.forget({entry.key, *trials}.__contains__)  # scores belong to the timed run
        if wanted:
            results.once(entry.key, partial(compress, entry, data, file))
        for key in (key for key in wanted if key in trials):
            results.once(key, partial(evaluate, trials[key], data / entry.data, file))
    draw(results.rows, HERE.parent / "docs" / "bytes.png")


if __name__ == "__main__":
    main()
