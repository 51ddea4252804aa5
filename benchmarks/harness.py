"""Time a whole command, and keep results as data so that a stopped benchmark goes on."""

import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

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


def hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    processor = names[0] if names else platform.machine()
    return f"{os.cpu_count()} cores of {processor}, torch {version('torch')}"


class Results:
    """One JSON file of named measurements."""

    def __init__(self, name: str) -> None:
        self.path = HERE / "results" / f"{name}.json"
        self.rows: dict[str, Any] = json.loads(self.path.read_text()) if self.path.exists() else {}

    def once(self, key: str, measure: Callable[[], Mapping[str, Any]]) -> dict[str, Any]:
        """Measure, unless the file already has this key."""
        if key not in self.rows:
            self.rows[key] = {**measure(), "hardware": hardware()}
            self.save()
        print(key, json.dumps(self.rows[key]), flush=True)
        return self.rows[key]

    def save(self) -> None:
        self.path.parent.mkdir(exist_ok=True)
        lines = [f"{json.dumps(key)}: {json.dumps(row)}" for key, row in sorted(self.rows.items())]
        temporary = self.path.with_suffix(".tmp")
        temporary.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        temporary.replace(self.path)
