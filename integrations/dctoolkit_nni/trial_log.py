"""Our own record of finished trials. NNI's `resume` fails on current torch, and loses trials."""

import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from dctoolkit import OptionError, cache_entry
from dctoolkit_nni.proxy import FAILED, Location


@dataclass(frozen=True, kw_only=True)
class Trial:
    sample: dict[str, Any]
    """The choices, as NNI's `model_context` takes them."""
    score: float
    """Validation accuracy in percent, or `FAILED`."""
    seconds: float
    error: str | None = None
    real: "Trial | None" = None
    """The same candidate trained on the real data, if it was."""
    share: float = 1.0
    """How much of the recipe it was trained for. Successive halving stops poor candidates early."""


class TrialLog:
    """One line of JSON for each trial, under a first line that says which search it is of."""

    def __init__(self, path: Path, identity: Mapping[str, str]) -> None:
        self._path = path
        self.rows: dict[tuple[str, str], Any] = {}
        data = path.read_bytes() if path.exists() else b""
        whole = data[: data.rfind(b"\n") + 1]  # a killed search may leave half a line
        if not data:
            return self._append(dict(identity))
        try:
            header, *rows = map(json.loads, whole.splitlines())
            changed = [key for key in identity if header[key] != identity[key]]
            self.rows = {(row["training"], row["sample"]): row["result"] for row in rows}
        except (ValueError, LookupError, TypeError) as error:
            raise OptionError(f"{path} is not a trial log; name another") from error
        if changed:
            raise OptionError(
                f"{path} is the log of a search with another {changed[0]}; name another"
            )
        os.truncate(path, len(whole))

    def find(self, sample: dict[str, Any], training: str) -> Trial | None:
        result = self.rows.get(_key(sample, training))
        return result and Trial(sample=sample, **result)

    def record(self, sample: dict[str, Any], training: str, run: Callable[[], float]) -> None:
        """Run a trial and write it down at once. Any worker may call this."""
        began, key = time.monotonic(), _key(sample, training)
        try:
            result: dict[str, Any] = {"score": run()}
        except Exception as error:  # a candidate is any code
            result = {"score": FAILED, "error": f"{type(error).__name__}: {error}"}
        self.rows[key] = result | {"seconds": time.monotonic() - began}
        self._append({"training": key[0], "sample": key[1], "result": self.rows[key]})

    def _append(self, row: Mapping[str, Any]) -> None:
        with _lock(self._path, "writing"), self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")


def _key(sample: dict[str, Any], training: str) -> tuple[str, str]:
    return training, json.dumps(sample, sort_keys=True, default=repr)


def _lock(path: Path, purpose: str) -> FileLock:
    return FileLock(cache_entry("searches", str(path.resolve()), purpose, suffix=".lock"))


@contextmanager
def opened(location: Location | None, identity: Mapping[str, str]) -> Iterator[TrialLog]:
    """A named log is kept. The default one is in the cache, and only until its search ends."""
    path = Path(location or cache_entry("searches", identity, suffix=".jsonl")).expanduser()
    lock = _lock(path, "searching")
    try:
        lock.acquire(timeout=0)
    except Timeout as error:
        raise OptionError(f"another search is using {path}; give this one its own log") from error
    try:
        yield TrialLog(path, identity)
        if location is None:
            path.unlink()
    finally:
        lock.release()
