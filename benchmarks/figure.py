"""The README's figure: accuracy against time, drawn from the stored results."""

from pathlib import Path
from statistics import fmean
from typing import Any

from matplotlib.figure import Figure

from benchmarks.plan import PLAN, SETS

TITLES = {"cifar10": "CIFAR-10", "fashion-mnist": "Fashion-MNIST"}
COLOURS = {
    "mosaic": "#c2410c",
    "sre2l": "#7e22ce",
    "dm": "#1d4ed8",
    "dsa": "#047857",
    "dc": "#a16207",
}


def draw(rows: dict[str, Any], path: Path) -> None:
    """A line for each run by the quick protocol, from its control to its score."""
    figure = Figure(figsize=(9, 3.2), dpi=110, layout="constrained")
    for axes, data in zip(figure.subplots(1, len(SETS)), SETS, strict=True):
        entries = [e for e in PLAN if e.data == data and f"{e.key} | quick" in rows]
        entries.sort(key=lambda entry: fmean(rows[f"{entry.key} | quick"]["accuracy"]))
        for place, entry in enumerate(entries):
            scores = rows[f"{entry.key} | quick"]
            ours, control = fmean(scores["accuracy"]), fmean(scores["control"])
            axes.plot([control, ours], [place, place], color="#d4d4d8", lw=3, zorder=1)
            axes.scatter(control, place, color="#71717a", s=28)
            axes.scatter(ours, place, color=COLOURS[entry.method], s=60)
            text = {"textcoords": "offset points", "va": "center", "fontsize": 9}
            side = 8 if ours >= control else -8
            align = ("left", "right") if side > 0 else ("right", "left")
            axes.annotate(
                f"{ours:.1f}", (ours, place), (side, 0), ha=align[0], weight="bold", **text
            )
            axes.annotate(
                f"{control:.1f}", (control, place), (-side, 0), ha=align[1], color="#71717a", **text
            )
        names = [f"{e.method} {e.variant}".strip() + f", {e.minutes} min" for e in entries]
        axes.set_yticks(range(len(entries)), names)
        axes.set(title=TITLES[data], xlabel="Test accuracy (%); grey is the random control")
        axes.margins(x=0.15, y=0.15)
        axes.tick_params(left=False)
        axes.spines[["top", "right", "left"]].set_visible(False)
    figure.savefig(path)
