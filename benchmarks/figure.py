"""The docs' figures, drawn from the stored results."""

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
PUBLISHED = {
    "cifar10": {"DC": 44.9, "DM": 48.9, "DSA": 52.1, "NCFM (packed)": 71.8},
    "fashion-mnist": {"DC": 82.3, "DM": 83.5, "DSA": 84.6, "DANCE (packed)": 86.3},
}
_GREY: dict[str, Any] = {"color": "#71717a", "fontsize": 9}
_LABEL: dict[str, Any] = {
    "textcoords": "offset points",
    "weight": "bold",
    "bbox": {"color": "white", "pad": 0},
}
_ABOVE: dict[str, Any] = {"xytext": (0, 8), "ha": "center"}
_BESIDE: dict[str, Any] = {"xytext": (-8, 0), "ha": "right", "va": "center"}


def draw_speed(rows: dict[str, Any], path: Path) -> None:
    """Accuracy by each paper's protocol against the whole command's time, at ipc 10."""
    figure = Figure(figsize=(9, 3.4), dpi=110, layout="constrained")
    for axes, data in zip(figure.subplots(1, len(SETS)), SETS, strict=True):
        for name, accuracy in PUBLISHED[data].items():
            axes.axhline(accuracy, color="#a1a1aa", lw=1, ls="--", zorder=1)
            label, place = f"{name} {accuracy}", axes.get_yaxis_transform()
            axes.text(1, accuracy, label, transform=place, ha="right", va="bottom", **_GREY)
        for entry in PLAN:
            scores = rows.get(f"{entry.key} | {'paper-dc' if entry.method == 'dc' else 'paper'}")
            if scores and (entry.data, entry.ipc) == (data, 10):
                point = rows[entry.key]["seconds"] / 60, fmean(scores["accuracy"])
                colour, name = COLOURS[entry.method], entry.method
                axes.scatter(*point, color=colour, s=60)
                # The late runs lie one over another, so their labels go beside them.
                gap, where = (" ", _BESIDE) if entry.minutes > 10 else ("\n", _ABOVE)
                axes.annotate(f"{name}{gap}{point[1]:.1f}", point, color=colour, **_LABEL, **where)
        label = "Minutes on one or two cores; dashes are published"
        axes.set(title=TITLES[data], xlabel=label, xlim=(-1, 20))
        axes.set(ylabel="Test accuracy (%)", xticks=(0, 2, 5, 10, 15))
        axes.margins(y=0.3)
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)
