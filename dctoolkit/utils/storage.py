"""Where files go, and how they are written so that none is ever left half done."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from dctoolkit.errors import OptionError


def cache_folder() -> Path:
    """The home of all that can be made again: `$DCTOOLKIT_CACHE`, or under torch's hub folder."""
    return Path(os.environ.get("DCTOOLKIT_CACHE") or Path(torch.hub.get_dir(), "dctoolkit"))


def decoded_folder() -> Path:
    return cache_folder() / "decoded"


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
