"""Remember, on this machine, where the data with a fingerprint was read from.

A condensed file is made to be shared, so it holds its source's name and fingerprint but no path.
"""

import os
from contextlib import suppress
from pathlib import Path

from dctoolkit.utils.storage import cache_folder, replacing


def remember(fingerprint: str, location: str) -> None:
    with suppress(OSError):  # with a read-only cache, evaluation asks for the path
        _entry(fingerprint).parent.mkdir(parents=True, exist_ok=True)
        with replacing(_entry(fingerprint)) as temporary:
            temporary.write_bytes(os.fsencode(location))


def recall(fingerprint: str) -> str | None:
    entry = _entry(fingerprint)
    return os.fsdecode(entry.read_bytes()) if entry.is_file() else None


def _entry(fingerprint: str) -> Path:
    return cache_folder() / "origins" / fingerprint
