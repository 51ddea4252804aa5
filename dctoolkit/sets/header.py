"""A file's version, checksum and JSON header. It imports no torch, so that `info` is quick."""

import hashlib
import json
import mmap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors

from dctoolkit.errors import FileFormatError

VERSION = 3
KEY = "dctoolkit"
BLANK = "0" * 16
"""What stands in the checksum's place while the checksum is taken."""

_CHECKSUM_FROM = 3


def sealed(data: bytes) -> bytes:
    """A whole file, with its blank checksum filled in."""
    return data.replace(_entry(BLANK), _entry(_checksum(data)), 1)


@contextmanager
def opened(path: Path, framework: str) -> Iterator[tuple[dict[str, Any], Any]]:
    """The header and the open safetensors file. A `ValueError` within is reported as damage."""
    if not path.is_file():
        raise FileFormatError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
    try:
        with safetensors.safe_open(path, framework=framework) as file:
            header = _header(path, file.metadata())
            if header["format_version"] >= _CHECKSUM_FROM:
                _verify(path, str(header.get("checksum")))
            yield header, file
    except safetensors.SafetensorError as error:
        raise FileFormatError(f"{path} is not a dctoolkit file, or is cut off ({error})") from error
    except (ValueError, RuntimeError) as error:
        raise FileFormatError(f"{path} is damaged: {error}") from error


def training_images(header: dict[str, Any], stored: int) -> int:
    """How many images so many stored ones unpack to, as the format defines it."""
    return stored * header["factor"] ** 2


def _header(path: Path, entries: dict[str, str] | None) -> dict[str, Any]:
    if not entries or KEY not in entries:
        raise FileFormatError(f"{path} is a safetensors file, but not one that dctoolkit wrote")
    header = json.loads(entries[KEY])
    version = header.get("format_version") if isinstance(header, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError("it has no format version")
    if version > VERSION:
        raise FileFormatError(
            f"{path} has format version {version}, and this release reads up to {VERSION}; "
            "upgrade dctoolkit"
        )
    return header


def _verify(path: Path, stated: str) -> None:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start = data.find(_entry(stated))
        with memoryview(data) as view:
            rest = start + len(_entry(stated))
            whole = start >= 0 and stated == _checksum(view[:start], _entry(BLANK), view[rest:])
    if not whole:
        raise ValueError("its checksum does not match, so it has changed since it was written")


def _entry(checksum: str) -> bytes:
    """The value as it lies in the file: quoted, within a JSON string."""
    return json.dumps(f'"checksum":"{checksum}"')[1:-1].encode()


def _checksum(*pieces: bytes | memoryview) -> str:
    digest = hashlib.sha256()
    for piece in pieces:
        digest.update(piece)
    return digest.hexdigest()[: len(BLANK)]
