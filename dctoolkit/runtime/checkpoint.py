"""A folder of saved state, from which the same run can go on."""

import io
import json
import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from dctoolkit.errors import DivergenceError, OptionError
from dctoolkit.runtime.workers import Workers
from dctoolkit.utils.storage import replacing

_MANIFEST, _LOCK, _SUFFIX = "dctoolkit-run.json", "dctoolkit-run.lock", ".dctoolkit-state"
_SHORTEST, _LONGEST = 0.2, 20.0


def loop_key(part: str, number: int) -> str:
    return f"{part}-{number}"


class Checkpoint:
    """With no folder, it saves nothing and has nothing."""

    def __init__(self, folder: Path | None = None, workers: Workers | None = None) -> None:
        self.folder = folder
        self.spent = 0.0
        """Seconds of work that earlier attempts saved."""
        self._workers = workers or Workers()
        self._identity: dict[str, Any] = {}
        self._opened = self._saved = time.monotonic()

    @contextmanager
    def opened(self, identity: dict[str, Any], restart: bool = False) -> Iterator[None]:
        """Begin a run, or go on with the one in the folder if `identity` is the same."""
        folder, is_rank_zero = self.folder, self._workers.is_rank_zero
        self._identity = json.loads(json.dumps(identity))
        with _claimed(folder) if folder and is_rank_zero else nullcontext():
            if folder and is_rank_zero:
                if restart:
                    _clear(folder)
                self.spent = _saved_seconds(folder, self._identity)
            self.spent = self._workers.broadcast(self.spent)
            if folder and not (folder / _LOCK).exists():
                raise OptionError(
                    f"worker {self._workers.rank} cannot see {folder}; share that folder"
                )
            self._opened = self._saved = time.monotonic()
            try:
                yield
            except DivergenceError:  # going on would only diverge again
                if folder and is_rank_zero:
                    _clear(folder)
                raise

    def due(self) -> bool:
        """True every 20 s, or sooner in a run so short that this would be over a tenth of it."""
        now = time.monotonic()
        interval = min(_LONGEST, max(_SHORTEST, (self.spent + now - self._opened) / 12))
        return self.folder is not None and now - self._saved >= interval

    def save(self, key: str, state: dict[str, Any]) -> None:
        if self.folder is None:
            return
        # The manifest goes first, so that no state is ever found without its run's identity.
        spent = self.spent + time.monotonic() - self._opened
        with replacing(self.folder / _MANIFEST) as temporary:
            temporary.write_text(json.dumps({"run": self._identity, "spent": spent}))
        buffer = io.BytesIO()
        torch.save(state, buffer)  # written by Python, so that a full disk is a plain OSError
        with replacing(self.folder / (key + _SUFFIX)) as temporary:
            temporary.write_bytes(buffer.getbuffer())
        self._saved = time.monotonic()

    def has(self, key: str) -> bool:
        return self.folder is not None and (self.folder / (key + _SUFFIX)).exists()

    def load(self, key: str) -> dict[str, Any] | None:
        if self.folder is None or not self.has(key):
            return None
        path = self.folder / (key + _SUFFIX)
        try:
            return torch.load(path, map_location="cpu", weights_only=True)
        except (RuntimeError, EOFError, OSError, pickle.UnpicklingError) as error:
            raise OptionError(f"{path} is damaged; discard the run with --restart") from error

    def forget_loops(self, part: str) -> None:
        """Drop a finished part's optimiser state, which is many times the size of its images."""
        if self.folder is not None:
            for key in takewhile(self.has, (loop_key(part, number) for number in count(1))):
                (self.folder / (key + _SUFFIX)).unlink()


def discard(folder: Path) -> None:
    """Remove a run's saved state, and nothing else that the folder may hold."""
    with _claimed(folder):
        _clear(folder)


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    """Keep other runs out of the folder, and leave no trace if nothing is saved in it."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise OptionError(f"another run is using {folder}; choose another output") from error
    try:
        yield
    finally:
        lock.release()
        if not (folder / _MANIFEST).exists():
            (folder / _LOCK).unlink(missing_ok=True)
            if not any(folder.iterdir()):
                folder.rmdir()


def _clear(folder: Path) -> None:
    for pattern in (f"*{_SUFFIX}", ".dctoolkit-*.tmp", _MANIFEST):
        for path in folder.glob(pattern):
            path.unlink()


def _saved_seconds(folder: Path, now: dict[str, Any]) -> float:
    """The work that the folder holds. A folder of any other run is refused."""
    if not (folder / _MANIFEST).exists():
        return 0.0
    manifest = json.loads((folder / _MANIFEST).read_text())
    before = manifest["run"]
    if changed := [key for key in before | now if before.get(key) != now.get(key)]:
        changes = "; ".join(
            "the data has changed"
            if key == "data"
            else f"{key} was {before.get(key)}, now {now.get(key)}"
            for key in (["method"] if "method" in changed else changed)
        )
        raise OptionError(
            f"{folder} holds another, unfinished run ({changes}); "
            "repeat that command to finish it, or discard it with --restart"
        )
    return manifest["spent"]
