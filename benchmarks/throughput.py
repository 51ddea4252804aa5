"""Work per second against another checkout: `python -m benchmarks.throughput DATA OTHER`.

DATA holds `cifar10/`. Both sides run the command line with default flags and the same `--time`,
start-up included. Work is the steps that the file records, which cost the same on both sides.
This checkout scores both sets, by `quick`.
"""

import math
import os
import re
import subprocess
import sys
import tempfile
import time
import timeit
import tomllib
from functools import partial
from pathlib import Path

import click
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.harness import HERE, Results, testing_data
from dctoolkit import CondensedSet, build_network, evaluate, load

# One 32 px image through the 32-wide ConvNet, as direct convolutions. Winograd's algorithm needs
# fewer operations, so a share of the peak can exceed what the processor really did.
FIRST, LATER = 2 * 9 * 32 * 3 * 32**2, 2 * 9 * 32 * 32 * (16**2 + 8**2)
FORWARD = FIRST + LATER
TO_IMAGES, TO_WEIGHTS = 2 * FORWARD, 2 * FORWARD + LATER


def step_flops(method: str) -> float:
    """Of one recorded step at ipc 10 on CIFAR-10. Training an expert or a teacher is left out."""
    if method == "sre2l":
        return 100 * 2 * _smallnet_flops() + 10 * (32 * FORWARD + 10 * TO_IMAGES)
    return {
        "dm": 64 * FORWARD + 10 * TO_IMAGES,
        "mosaic": 48 * FORWARD + 1.25 * 40 * TO_IMAGES,
        "dsa": 10 * (42 * TO_WEIGHTS + 20 * TO_IMAGES) + 0.9 * 300 * TO_WEIGHTS,
    }[method]


def _smallnet_flops() -> int:
    with FlopCounterMode(display=False) as counter:
        build_network("smallnet", (3, 32, 32), 10).eval()(torch.zeros(1, 3, 32, 32))
    return counter.get_total_flops()


def peak_flops() -> float:
    """One core's best float32 matrix product, times the cores."""
    torch.set_num_threads(1)
    matrix = torch.randn(768, 768)
    seconds = min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=20))
    return 2 * 768**3 / seconds * len(os.sched_getaffinity(0))


def environment(checkout: Path, scratch: Path) -> dict[str, str]:
    """Runs a checkout's own code and entry points without installing it, with its own cache."""
    project = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]
    record = scratch / "dctoolkit-0.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text(f"Name: dctoolkit\nVersion: {project['version']}\n")
    (record / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in points.items())
            for group, points in project["entry-points"].items()
        )
    )
    paths = os.pathsep.join(map(str, [scratch, checkout, checkout / "plugins"]))
    inherited = {k: v for k, v in os.environ.items() if k != "OMP_NUM_THREADS"}
    return inherited | {"PYTHONPATH": paths, "DCTOOLKIT_CACHE": str(scratch / "cache")}


def compress(
    data: Path, scratch: Path, variables: dict[str, str], *flags: str
) -> tuple[CondensedSet, float]:
    """The set that a command made, and its wall-clock seconds."""
    output = scratch / "set.safetensors"
    command = [sys.executable, "-m", "dctoolkit", "compress", data, *flags, "-o", output, "--force"]
    began = time.monotonic()
    subprocess.run(command, env=variables, cwd=scratch, check=True)  # type: ignore[arg-type]
    seconds = time.monotonic() - began
    return load(output), seconds


@click.command()
@click.argument("data", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.argument("other", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--only", default="", help="A regular expression for the methods to measure.")
@click.option("--seconds", default=45, help="Of each run. Longer ones hide the start-up.")
def main(data: Path, other: Path, only: str, seconds: int) -> None:
    results, peak = Results("throughput"), peak_flops()
    with tempfile.TemporaryDirectory() as folder:
        sides = {}
        for name, checkout in (("other", other), ("ours", HERE.parent)):
            scratch = Path(folder, name)
            sides[name] = partial(
                compress, data / "cifar10", scratch, environment(checkout, scratch)
            )
            sides[name]("--method=dm", "--steps=1", "--init=real")  # fills the caches

        def measure(method: str) -> dict[str, float]:
            row, rates = {"peak_gflops": round(peak / 1e9, 0)}, []
            for name, run in sides.items():
                made, wall = run(f"--method={method}", f"--time={seconds}s")
                steps = made.metadata.steps
                result = evaluate(made, testing_data(data / "cifar10"), control=False, whole=False)
                row[f"{name}_accuracy"] = round(result.accuracy.mean, 1)
                rates.append(steps / wall)
                share = round(rates[-1] * step_flops(method) / peak, 2)
                row |= {f"{name}_steps": steps, f"{name}_seconds": round(wall, 1)}
                row |= {f"{name}_share_of_peak": share}
            return row | {"ratio": round(rates[1] / rates[0], 2) if rates[0] else math.inf}

        for method in ("mosaic", "dm", "dsa", "sre2l"):
            if re.search(only, method):
                results.once(f"{method} in {seconds} s", partial(measure, method))


if __name__ == "__main__":
    main()
