"""Write a set's training images as PNG class folders."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from dctoolkit.data.files import same_spelling
from dctoolkit.errors import OptionError
from dctoolkit.images.pictures import to_pil
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.utils.storage import beside

_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f<>:"/\\|?*\ud800-\udfff]|^[. ]|[. ]\Z')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|\Z)", re.IGNORECASE)
_LONGEST_NAME = 200  # bytes


def export(condensed: CondensedSet, folder: str | os.PathLike[str]) -> None:
    """Fill a new or empty folder with one PNG for each item. Packed images are unpacked."""
    folder = Path(folder).expanduser().absolute()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise OptionError(f"{folder} exists and is not an empty folder")
    if condensed.shape[0] not in (1, 3):
        raise OptionError(f"a PNG cannot hold {condensed.shape[0]} channels")
    tiles = condensed.training_images
    staging = beside(folder / "classes")
    try:
        for name, members in zip(folder_names(condensed.classes), tiles.by_class, strict=True):
            (staging / name).mkdir(parents=True)
            for number, index in enumerate(members):
                to_pil(condensed.pixels(index[None])[0]).save(staging / name / f"{number:05}.png")
        for made in list(staging.iterdir()):
            made.rename(folder / made.name)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def folder_names(classes: Sequence[str]) -> list[str]:
    """Each class's name, with `%XX` for whatever a file system would read as more than text.

    A name that is too long, or that differs from another only in case, ends in `~` and its number.
    """
    names, taken = [], set()
    for number, name in enumerate(classes):
        name = _UNSAFE.sub(lambda match: _escape(match[0]), name)
        if _WINDOWS_DEVICE.match(name):
            name = _escape(name[0]) + name[1:]
        if not name or len(name.encode()) > _LONGEST_NAME:
            name = f"{name.encode()[:_LONGEST_NAME].decode(errors='ignore')}~{number}"
        while same_spelling(name).casefold() in taken:
            name += f"~{number}"
        taken.add(same_spelling(name).casefold())
        names.append(name)
    return names


def _escape(character: str) -> str:
    return "".join(f"%{byte:02X}" for byte in character.encode(errors="surrogatepass"))
