"""Our own record of finished trials. NNI's `resume` fails on current torch, and loses trials."""

import hashlib
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

import dctoolkit
from dctoolkit import OptionError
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


class TrialLog:
    """One line of JSON for each trial, under a first line that says which search it is of."""

    def __init__(self, path: Path, identity: Mapping[str, str]) -> None:
        self._path, self._rows = path, {}
        data = path.read_bytes() if path.exists() else b""
        whole = data[: data.rfind(b"\n") + 1]  # a killed search may leave half a line
        if not data:
            return self._append(dict(identity))
        try:
            header, *rows = map(json.loads, whole.splitlines())
            changed = [key for key in identity if header[key] != identity[key]]
            self._rows = {(row["training"], row["sample"]): row["result"] for row in rows}
        except (ValueError, LookupError, TypeError) as error:
            raise OptionError(f"{path} is not a trial log; name another") from error
        if changed:
            raise OptionError(
                f"{path} is the log of a search with another {changed[0]}; name another"
            )
        os.truncate(path, len(whole))

    def trial(self, sample: dict[str, Any], training: str, run: Callable[[], float]) -> Trial:
        """The logged result of this candidate under this training, or else that of `run`."""
        key = training, json.dumps(sample, sort_keys=True, default=repr)
        if key not in self._rows:
            began = time.monotonic()
            try:
                result: dict[str, Any] = {"score": run()}
            except Exception as error:  # a candidate is any code
                result = {"score": FAILED, "error": f"{type(error).__name__}: {error}"}
            self._rows[key] = result | {"seconds": time.monotonic() - began}
            self._append({"training": key[0], "sample": key[1], "result": self._rows[key]})
        return Trial(sample=sample, **self._rows[key])

    def _append(self, row: Mapping[str, Any]) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")


@contextmanager
def opened(location: Location | None, identity: Mapping[str, str]) -> Iterator[TrialLog]:
    """A named log is kept. The default one is in the cache, and only until its search ends."""
    name = hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]
    folder = dctoolkit.cache_folder() / "searches"
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}.jsonl" if location is None else Path(location).expanduser()
    lock = FileLock(folder / f"{hashlib.sha256(bytes(path.resolve())).hexdigest()[:32]}.lock")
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
