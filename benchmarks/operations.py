"""Every operation that a user calls, timed with its peak memory: `python -m benchmarks.operations`.

Each runs as a process of its own on generated images, for a fixed amount of work: a few steps, or
one seed. Memory is what the process and its workers hold together, with shared pages counted once.
"""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import click
import numpy as np
import psutil

from benchmarks.harness import Results

# Classes, images in each, and their side.
INPUTS = {"small": (4, 50, 16), "large": (100, 200, 32), "thousand": (1000, 50, 32)}
METHODS = ("random", "herding", "kcenter", "dm", "mosaic", "dc", "dsa", "sre2l")
PREPARATION = {"mosaic": ["--expert-epochs=1"], "sre2l": ["--teacher-epochs=1", "--ipc=2"]}

LOAD = "import dctoolkit; made = dctoolkit.load('dm.safetensors'); "
CROPS = """
from torch.utils.data import DataLoader
for batch in DataLoader(made.crops(epochs=10), batch_size=64, shuffle=True): pass
"""
FOREIGN = """
import torch
torch.save({"data": [[made.normalise(made.images / 255), made.labels]]}, "foreign.pt")
"""
COUNTED = """
import pathlib
from dctoolkit.cli import main
from dctoolkit.compression.job import Job
def counted(job, results, prepared, merge=Job._merge):
    pathlib.Path("steps").write_text(" ".join(str(r["history"]["steps"]) for r in results))
    return merge(job, results, prepared)
Job._merge = counted
main()
"""
AVALANCHE = """
import dctoolkit, numpy, torch
from avalanche.benchmarks import nc_benchmark
from dctoolkit_avalanche import CondensedReplay
arrays = numpy.load("data.npz")
x, y = (torch.from_numpy(arrays[name]) for name in ("x_train", "y_train"))
x = x.permute(0, 3, 1, 2) / 255
data, classes = torch.utils.data.TensorDataset(x, y), int(y.max()) + 1
model = dctoolkit.build_network("mlp", tuple(x.shape[1:]), classes)
strategy = CondensedReplay(
    model=model, optimizer=torch.optim.Adam(model.parameters()), train_mb_size=64,
    criterion=torch.nn.CrossEntropyLoss(), mem_size=4 * classes, method="dm", steps=5,
)
for experience in nc_benchmark(data, data, 2, task_labels=False, seed=0).train_stream:
    strategy.train(experience)
"""
NNI = """
from dctoolkit_nni import ConvNetSpace, search
shape, classes = tuple(made.images.shape[1:]), int(made.labels.max()) + 1
space = ConvNetSpace(shape, classes, depths=(2,), widths=(16,))
search(space, "dm.safetensors", trials=1)
"""


def generate(path: Path, classes: int, each: int, side: int) -> None:
    """Each class is a coarse pattern under noise, with a tenth as many images again for tests."""
    random, arrays = np.random.default_rng(0), {}
    looks = random.integers(0, 128, (classes, 4, 4, 3), np.uint8)
    looks = looks.repeat(side // 4, 1).repeat(side // 4, 2)
    for split, count in (("train", each), ("test", each // 10)):
        labels = np.arange(classes * count) % classes
        noise = random.integers(0, 128, (len(labels), side, side, 3), np.uint8)
        arrays |= {f"x_{split}": looks[labels] + noise, f"y_{split}": labels}
    np.savez(path, **arrays)  # type: ignore[arg-type]


def operations(name: str) -> Iterator[tuple[str, list[str]]]:
    """Python's arguments for each, to be run in a folder that holds the data and dm's set."""
    tool, compress = ["-m", "dctoolkit"], ["compress", "data.npz", "--force"]
    if name == "thousand":
        for method in ("mosaic", "dsa"):
            yield f"{method} in 2m", ["-c", COUNTED, *compress, f"--method={method}", "--time=2m"]
        return
    for method in METHODS:
        flags = [f"--method={method}", "--steps=3", "--holdout=0.1", *PREPARATION.get(method, [])]
        yield method, [*tool, *compress, *flags, "-o", f"{method}.safetensors"]
    yield "info", [*tool, "info", "dm.safetensors"]
    yield "evaluate", [*tool, "evaluate", "dm.safetensors", "--seeds=1", "--no-whole"]
    rivals = ["--method=dm", "--method=random", "--ipc=1", "--steps=3", "--seeds=1", "--no-whole"]
    yield "compare", [*tool, "compare", "data.npz", *rivals]
    yield "import", [*tool, "import", "foreign.pt", "data.npz", "-o", "imported.safetensors"]
    yield "export", [*tool, "export", "dm.safetensors", "exported"]
    yield "load", ["-c", LOAD]
    yield "crops", ["-c", LOAD + CROPS]
    yield "avalanche", ["-c", AVALANCHE]
    yield "nni", ["-c", LOAD + NNI]


def measure(arguments: list[str], folder: Path) -> dict[str, float]:
    began, peak = time.monotonic(), 0
    with psutil.Popen(
        [sys.executable, *arguments], cwd=folder, stdout=subprocess.DEVNULL
    ) as process:
        while process.poll() is None:
            with suppress(psutil.Error):  # one has just ended
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            time.sleep(0.25)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, arguments)
    row = {"seconds": round(time.monotonic() - began, 1), "peak_mb": round(peak / 1e6)}
    if COUNTED in arguments:
        steps = np.loadtxt(folder / "steps", int)
        row |= {"fewest_steps": int(steps.min()), "mean_steps": round(steps.mean(), 1)}
    return row


@click.command()
@click.option("--only", default="", help="A regular expression for names such as 'small: dm'.")
def main(only: str) -> None:
    results = Results("operations")
    for name, sizes in INPUTS.items():
        wanted = {f"{name}: {operation}": arguments for operation, arguments in operations(name)}
        wanted = {k: v for k, v in wanted.items() if re.search(only, k) and k not in results.rows}
        if not wanted:
            continue
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            generate(folder / "data.npz", *sizes)
            if name != "thousand":
                measure(dict(operations(name))["dm"], folder)
                measure(["-c", LOAD + FOREIGN], folder)
            for key, arguments in wanted.items():
                results.once(key, partial(measure, arguments, folder))


if __name__ == "__main__":
    main()
