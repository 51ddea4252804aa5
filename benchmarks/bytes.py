"""Accuracy against the file's bytes: `python -m benchmarks.bytes DATA`.

DATA holds `cifar10/`, `cifar100/`, `fashion-mnist/`, `clothing/` and `trashnet/`. Making a set is
timed, as a whole command with a cold cache. A key with a bar scores the set before the bar, or its
control. `fixed` needs only `benchmarks/sets/` and the test splits, so it may run elsewhere.
What `results/bytes.json` already has is not measured again.
"""

import re
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import click
import torch
from matplotlib.figure import Figure

import dctoolkit
from benchmarks.harness import HERE, Results, compress_cold, testing_data
from dctoolkit.codecs.control import draw_control
from dctoolkit.codecs.decoders import decoded
from dctoolkit.data.load import load_real
from dctoolkit.data.sources import open_source
from dctoolkit.data.split import Request


class Entry(NamedTuple):
    data: str
    bytes: int
    minutes: int
    trials: tuple[str, ...] = ("fixed", "fixed control")
    """Each a protocol, perhaps a model, and perhaps the word control."""

    @property
    def key(self) -> str:
        return f"{self.data} {self.bytes} {self.minutes}m"


RESNET = "torchvision/resnet18"
PLAN = [
    Entry(
        "cifar10",
        307_200,
        10,
        ("fixed", "fixed control", f"quick {RESNET}", f"quick {RESNET} control"),
    ),
    Entry("cifar10", 307_200, 1, ("fixed",)),
    Entry("cifar10", 30_720, 5),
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
    budgets = [f"--bytes={entry.bytes}", f"--time={entry.minutes}m"]
    cost = compress_cold(data / entry.data, file, *budgets)
    made = dctoolkit.load(file)
    how = {"method": made.metadata.method, "steps": made.metadata.steps}
    return cost | how | {"images": len(made), "bytes": file.stat().st_size}


def write_control(entry: Entry, data: Path, file: Path, like: Path) -> None:
    """The control that `evaluate` would draw, as a file that can be scored without the source."""
    torch.manual_seed(0)
    real = load_real(open_source(data / entry.data), Request()).real
    chosen, coded = draw_control(real, entry.bytes, pretrained=False)
    assert coded
    own = dctoolkit.load(like).contents
    contents = own._replace(images=decoded(coded), labels=chosen.labels, coded=coded)
    dctoolkit.CondensedSet.from_contents(contents).save(file)


def score(trial: str, source: Path, file: Path) -> dict[str, Any]:
    protocol, *models = trial.removesuffix(" control").split()
    if protocol == "probe":
        result = dctoolkit.evaluate(file, train=source, protocol=protocol, whole=True)
    else:
        result = dctoolkit.evaluate(
            file, testing_data(source), protocol=protocol, model=models, seeds=1, control=False
        )
    figures = {
        "accuracy": result.accuracy,
        "control": result.control,
    }
    figures["whole"] = result.whole.score.accuracy if result.whole else None
    return {k: [round(x, 2) for x in v.values] for k, v in figures.items() if v is not None}


def draw(rows: dict[str, Any], path: Path) -> None:
    """CIFAR-10's longest run at each size, beside its control and published figures."""
    entries = sorted(e for e in PLAN if e.data == "cifar10" and f"{e.key} | fixed" in rows)
    longest = {
        entry.bytes: entry.key for entry in entries if f"{entry.key} | fixed control" in rows
    }
    if not longest:
        return
    figure = Figure(figsize=(6, 3.6), dpi=110, layout="constrained")
    axes = figure.subplots()
    for end, name in (("", "dctoolkit"), (" control", "Random real images in AVIF")):
        scores = [fmean(rows[f"{key} | fixed{end}"]["accuracy"]) for key in longest.values()]
        axes.plot(list(longest), scores, "o-", label=name)
    for name, points in PUBLISHED.items():
        axes.plot(list(points), list(points.values()), "x--", lw=1, label=f"{name} (published)")
    axes.set(xscale="log", xlabel="Bytes", ylabel="CIFAR-10 test accuracy (%)")
    axes.legend(frameon=False, fontsize=8, loc="lower right")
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
        control = file.with_suffix(".control.safetensors")
        if wanted and file.exists() and "fixed control" in entry.trials and not control.exists():
            write_control(entry, data, control, file)
        for key in (key for key in wanted if key in trials):
            judged = control if key.endswith("control") else file
            results.once(key, partial(score, trials[key], data / entry.data, judged))
    draw(results.rows, HERE.parent / "docs" / "bytes.png")


if __name__ == "__main__":
    main()
