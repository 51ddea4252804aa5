"""Remember, on this machine, where the data with a fingerprint was read from.

A condensed file is made to be shared, so it holds its source's name and fingerprint but no path.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

from dctoolkit.utils.storage import cache_folder, replacing


def remember(fingerprint: str, location: str, image_folder: str | None = None) -> None:
    entry = _entry(fingerprint).with_suffix(".json")
    if image_folder:  # one that is not found from here was given from the table's folder
        folder = Path(image_folder)
        image_folder = str(folder.absolute() if folder.is_dir() else folder)
    with suppress(OSError):  # with a read-only cache, evaluation asks for the path
        entry.parent.mkdir(parents=True, exist_ok=True)
        with replacing(entry) as temporary:
            temporary.write_text(json.dumps([location, image_folder]))


def recall(fingerprint: str) -> list[tuple[str, str | None]]:
    """Each location with its image folder, the latest first."""
    plain, listed = _entry(fingerprint), _entry(fingerprint).with_suffix(".json")
    places = [tuple(json.loads(listed.read_text()))] if listed.is_file() else []
    if plain.is_file():  # as release 0.2 wrote it
        places.append((os.fsdecode(plain.read_bytes()), None))
    return list(dict.fromkeys(places))


def _entry(fingerprint: str) -> Path:
    return cache_folder() / "origins" / fingerprint
