"""How time and memory grow: `python -m benchmarks.scaling DATA SCRATCH`, on Linux.

DATA holds `cifar10/`. SCRATCH needs 9 GB free, for a generated folder of images and its cache.
"""

import io
import os
import re
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from PIL import Image

from benchmarks.harness import Results, run_python

# Torchrun's store listens on every interface, so it gets a network with nothing but loopback.
LOOPBACK_ONLY = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def dm(data: Path, scratch: Path, *flags: str) -> list[str]:
    output = ["-o", str(scratch / "set.safetensors"), "--force", "--restart"]
    return ["-m", "dctoolkit", "compress", str(data), "--method=dm", *flags, *output]


def workers(data: Path, scratch: Path) -> dict[str, Any]:
    """The whole command, on one single-threaded worker and on two."""
    run_python(dm(data, scratch, "--steps=1", "--init=real"))  # fills the cache
    seconds, files = [], []
    for count in (1, 2):
        torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={count}"]
        command = [*torchrun, *dm(data, scratch, "--steps=600")]
        seconds.append(run_python(command, LOOPBACK_ONLY, OMP_NUM_THREADS="1")["seconds"])
        files.append((scratch / "set.safetensors").read_bytes())
    return {"seconds": seconds, "same_bytes": files[0] == files[1]}


def generate(folder: Path, classes: int = 1000, each: int = 500) -> None:
    """Separate 64 px JPEG files. To be quick to write, a class's files repeat 20 pictures."""
    random = np.random.default_rng(0)
    for label in range(classes):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        look = random.integers(0, 192, (8, 8, 3))
        for picture in range(20):
            image = Image.fromarray((look + random.integers(0, 64, look.shape)).astype(np.uint8))
            image.resize((64, 64)).save(encoded := io.BytesIO(), "JPEG")
            for index in range(picture, each, 20):
                (folder / f"{label}/{index}.jpg").write_bytes(encoded.getvalue())


def private_megabytes(pid: int) -> float:
    """The memory of a process and its descendants, less what the page cache backs."""
    try:
        found = re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
        lists = [path.read_text() for path in Path(f"/proc/{pid}/task").glob("*/children")]
    except OSError:  # it has just ended
        return 0
    children = sum(private_megabytes(int(child)) for child in " ".join(lists).split())
    return sum(map(int, found)) * 1.024e-3 + children


def large_folder(scratch: Path) -> dict[str, Any]:
    """Compress 500,000 files twice. Optimising has begun once the first part's state is saved."""
    generate(scratch / "large")
    runs = []
    for _ in range(2):
        began, optimising, peak = time.monotonic(), None, 0.0
        command = dm(scratch / "large", scratch, "--steps=1", "--init=real", "--real-batch=16")
        with subprocess.Popen([sys.executable, *command]) as process:
            while process.poll() is None:
                peak = max(peak, private_megabytes(process.pid))
                if not optimising and any(scratch.glob("set.safetensors.partial/part0.*")):
                    optimising = round(time.monotonic() - began, 1)
                time.sleep(0.1)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        seconds = round(time.monotonic() - began, 1)
        runs.append({"seconds": seconds, "optimising_after": optimising, "private_mb": round(peak)})
    return {"first": runs[0], "second": runs[1]}


@click.command()
@click.argument("data", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.argument("scratch", type=click.Path(resolve_path=True, path_type=Path))
def main(data: Path, scratch: Path) -> None:
    scratch.mkdir(parents=True, exist_ok=True)
    os.environ["DCTOOLKIT_CACHE"] = str(scratch / "cache")
    results, cifar = Results("scaling"), data / "cifar10"
    results.once("dm, one worker and two", partial(workers, cifar, scratch))
    results.once("dm, 500,000 files", partial(large_folder, scratch))
    results.once(
        "dm, ipc 1,250", partial(run_python, dm(cifar, scratch, "--ipc=1250", "--steps=2"))
    )


if __name__ == "__main__":
    main()
