"""A folder of saved state, from which the same run can go on."""

import io
import json
import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from dctoolkit.errors import DivergenceError, OptionError
from dctoolkit.runtime.workers import Workers
from dctoolkit.utils.storage import replacing

_MANIFEST, _LOCK, _SUFFIX = "dctoolkit-run.json", "dctoolkit-run.lock", ".dctoolkit-state"
_MIN_INTERVAL, _MAX_INTERVAL = 0.2, 20.0  # seconds between saves


def loop_key(part: str, number: int) -> str:
    return f"{part}-{number}"


class Checkpoint:
    """With no folder, it saves nothing and has nothing."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = folder
        self.saved_seconds = 0.0
        """The work that earlier attempts saved."""
        self._identity: dict[str, Any] = {}
        self._held: dict[str, bytes] = {}
        self._opened = self._saved = time.monotonic()

    @contextmanager
    def opened(
        self, identity: dict[str, Any], restart: bool = False, workers: Workers | None = None
    ) -> Iterator[None]:
        """Begin a run, or go on with the one in the folder if `identity` is the same.

        Rank 0 must have `claimed` the folder.
        """
        workers = workers or Workers()
        own = self.folder if workers.is_rank_zero else None
        self._identity = json.loads(json.dumps(identity))
        if own and restart:
            clear(own)
        self.saved_seconds = workers.broadcast(_saved_seconds(own, self._identity) if own else 0.0)
        if self.folder and not (self.folder / _LOCK).exists():
            raise OptionError(f"worker {workers.rank} cannot see {self.folder}; share that folder")
        self._opened = self._saved = time.monotonic()
        try:
            yield
        except DivergenceError:  # going on would only diverge again
            if own:
                clear(own)
            raise

    def is_due(self) -> bool:
        """True every 20 s, or sooner in a run so short that this would be over a tenth of it."""
        now = time.monotonic()
        so_far = self.saved_seconds + now - self._opened
        interval = min(_MAX_INTERVAL, max(_MIN_INTERVAL, so_far / 12))
        return self.folder is not None and now - self._saved >= interval

    def hold(self, key: str, state: dict[str, Any]) -> None:
        """Keep state for the next save, so that brief parts do not each wait for the disk."""
        if self.folder is not None:
            buffer = io.BytesIO()
            torch.save(state, buffer)  # written by Python, so that a full disk is a plain OSError
            self._held[key] = buffer.getvalue()

    def save(self) -> None:
        """Write what is held, oldest first, since later state builds on it."""
        if self.folder is None:
            return
        # The manifest goes first, so that no state is ever found without its run's identity.
        seconds = self.saved_seconds + time.monotonic() - self._opened
        with replacing(self.folder / _MANIFEST) as temporary:
            temporary.write_text(json.dumps({"run": self._identity, "spent": seconds}))
        for key in list(self._held):
            with replacing(self.folder / (key + _SUFFIX)) as temporary:
                temporary.write_bytes(self._held.pop(key))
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

    def finish_part(self, part: str, result: dict[str, Any]) -> None:
        """Hold a part's result in place of its loops' state, which is many times the size."""
        if self.folder is None:
            return
        keys = (loop_key(part, number) for number in count(1))
        loops = list(takewhile(lambda key: key in self._held or self.has(key), keys))
        written = [key for key in loops if self.has(key)]
        for key in loops:
            self._held.pop(key, None)
        self.hold(part, result)
        if written or self.is_due():
            self.save()
        for key in written:
            (self.folder / (key + _SUFFIX)).unlink()


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    """Keep other runs out of the folder, and leave no trace if nothing is saved in it."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK, timeout=0.5)  # a killed run's workers take a moment to end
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


def clear(folder: Path) -> None:
    """Remove a run's saved state, and nothing else that the folder may hold."""
    for inner in [
        path.parent for path in folder.glob(f"trial*/{_MANIFEST}")
    ]:  # a search's own runs
        with claimed(inner):
            clear(inner)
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
