"""Time a whole command, and keep results as data so that a stopped benchmark goes on."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from dctoolkit.utils.hardware import CPU, has_fast_bfloat16
from dctoolkit.utils.storage import replacing

HERE = Path(__file__).parent


def run_python(
    arguments: Sequence[object], prefix: Sequence[str] = (), /, **environment: str
) -> dict[str, float]:
    """The wall-clock seconds and peak resident memory of one Python process, on Linux."""
    began = time.monotonic()
    command = [*prefix, sys.executable, *map(str, arguments)]
    process = subprocess.Popen(command, env=os.environ | environment, cwd=HERE.parent)
    _, status, usage = os.wait4(process.pid, 0)
    if code := os.waitstatus_to_exitcode(status):
        raise subprocess.CalledProcessError(code, command)
    return {
        "seconds": round(time.monotonic() - began, 1),
        "peak_mb": round(usage.ru_maxrss * 1.024e-3),
    }


def run_compress(cache: str | Path, file: Path, *arguments: object) -> dict[str, float]:
    """The cost of one whole `compress` command."""
    file.parent.mkdir(exist_ok=True)
    command = ["-m", "dctoolkit", "compress", *arguments, "-o", file, "--force", "--restart"]
    return run_python(command, DCTOOLKIT_CACHE=str(cache))


def compress_cold(data: Path, file: Path, *flags: str) -> dict[str, float]:
    """The same, with an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        return run_compress(cache, file, data, *flags)


def testing_data(source: Path) -> Path:
    """Its test folder, so that scoring needs no training images; IDX files have none."""
    return source / "test" if (source / "test").exists() else source


def hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    processor = names[0] if names else platform.machine()
    cores = len(os.sched_getaffinity(0))
    extensions = torch.backends.cpu.get_cpu_capability() + " with bfloat16" * has_fast_bfloat16(CPU)
    return f"{cores} core{'s' * (cores > 1)} of {processor}, {extensions}, torch {version('torch')}"


def device_name(device: str | torch.device) -> str:
    kind = torch.device(device).type
    return torch.cuda.get_device_name(device) if kind == "cuda" else kind


class Results:
    """One JSON file of named measurements."""

    def __init__(self, name: str) -> None:
        self.path = HERE / "results" / f"{name}.json"
        self.rows: dict[str, Any] = self._read()

    def once(self, key: str, measure: Callable[[], Mapping[str, Any]]) -> dict[str, Any]:
        """Measure, unless the file already has this key."""
        self.rows = self._read()
        if key not in self.rows:
            row = {**measure(), "hardware": hardware()}
            self._change(lambda rows: rows | {key: row})
        print(key, json.dumps(self.rows[key]), flush=True)
        return self.rows[key]

    def forget(self, stale: Callable[[str], bool]) -> None:
        self._change(lambda rows: {key: row for key, row in rows.items() if not stale(key)})

    def _read(self) -> dict[str, Any]:
        return json.loads(self.path.read_text()) if self.path.exists() else {}

    def _change(self, change: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
        self.path.parent.mkdir(exist_ok=True)
        with FileLock(self.path.with_suffix(".lock")):  # processes may share a benchmark out
            self.rows = change(self._read())
            lines = [f"{json.dumps(k)}: {json.dumps(row)}" for k, row in sorted(self.rows.items())]
            with replacing(self.path) as temporary:
                temporary.write_text("{\n" + ",\n".join(lines) + "\n}\n")
