"""Where files go, and how they are written so that none is ever left half done."""

import hashlib
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dctoolkit.errors import OptionError

ENTRY_PREFIX = "dctoolkit-"


def cache_folder() -> Path:
    """The home of all that can be made again: `$DCTOOLKIT_CACHE`, or under torch's hub folder."""
    if chosen := os.environ.get("DCTOOLKIT_CACHE"):
        return Path(chosen).expanduser()
    # `torch.hub.get_dir()` would cost an import of torch, unless the caller has one already.
    if hub := sys.modules.get("torch.hub"):
        return Path(hub.get_dir(), "dctoolkit")
    home = os.environ.get("TORCH_HOME") or Path(
        os.environ.get("XDG_CACHE_HOME", "~/.cache"), "torch"
    )
    return Path(home, "hub", "dctoolkit").expanduser()


def cache_entry(kind: str, *key: object, suffix: str = "") -> Path:
    """Where to keep a file, or a folder of files, that `repr(key)` identifies.

    Its name marks it as ours, so `dctoolkit cache` lists it under `kind` and can clear it:

        with replacing(cache_entry("features", fingerprint, model, suffix=".npy")) as temporary: ...
    """
    folder = cache_folder() / kind
    with suppress(OSError):  # a read-only cache is the writer's to report
        folder.mkdir(parents=True, exist_ok=True)
    name = hashlib.sha256(ascii(key).encode()).hexdigest()[:32]
    return folder / f"{ENTRY_PREFIX}{name}{suffix}"


def downloads_folder() -> Path:
    return cache_folder() / "downloads"


def teachers_folder() -> Path:
    return cache_folder() / "teachers"


def beside(path: Path) -> Path:
    """An unused hidden name in the same folder, from which a rename is atomic."""
    return path.with_name(f".dctoolkit-{uuid.uuid4().hex}.tmp")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which becomes `path` only if the block succeeds."""
    temporary = beside(path)
    try:
        yield temporary
        with temporary.open("r+b") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def check_output(path: Path, force: bool) -> None:
    """Refuse to replace a file unasked."""
    if os.path.lexists(path) and not force and not path.is_dir():
        raise OptionError(f"{path} exists; choose another with -o, or replace it with --force")
    check_writable(path)


def check_writable(path: Path) -> None:
    """Find out now, and not after the work, that a file cannot be written."""
    if path.is_dir():
        raise OptionError(f"{path} is a folder; name a file")
    probe = beside(path)
    try:
        probe.touch()
        probe.unlink()
    except OSError as error:
        raise OptionError(f"cannot write in {path.absolute().parent}: {error.strerror}") from error
