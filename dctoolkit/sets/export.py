"""Write a set's training images as class folders, Parquet or `.npz`, with a data card."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch

from dctoolkit.data.class_names import same_spelling
from dctoolkit.errors import OptionError, some
from dctoolkit.images.store import digest
from dctoolkit.sets.card import markdown
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.sets.writers import Contents, write_class, write_npz, write_parquet
from dctoolkit.utils.progress import Progress
from dctoolkit.utils.storage import check_writable, replacing

_README, _CARD, _SOFT_LABELS = "README.md", "card.json", "soft_labels.npy"
_STAGING = re.compile(r"\.dctoolkit-[0-9a-f]{32}\.tmp")
_WRITERS = {"parquet": write_parquet, "npz": write_npz}
_LAYOUTS = {
    "folders": "Each class is a folder of PNG files, numbered as torchvision's `ImageFolder` does.",
    "parquet": "Hugging Face's `datasets.load_dataset` opens the columns `image` and `label`.",
    "npz": "`images` is uint8, count × height × width × channels, and `labels` index `classes`.",
}
_SOFT_LAYOUTS = {
    "folders": f" `{_SOFT_LABELS}` has a row for each of its items.",
    "parquet": " `soft_label` has a probability for each class.",
    "npz": " `soft_labels` has a row for each image.",
}
# Without this, `load_dataset` would guess which of the folder's files hold the data.
_HUB_HEADER = "---\nconfigs:\n- config_name: default\n  data_files: train.parquet\n---\n\n"

_UNSAFE = re.compile(r'[\x00-\x1f\x7f-\x9f<>:"/\\|?*\ud800-\udfff]|^[. ]|[. ]\Z')
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|\Z)", re.IGNORECASE)
_LONGEST_NAME = 200  # bytes


def export(
    condensed: CondensedSet,
    folder: str | os.PathLike[str],
    *,
    format: str | None = None,
    progress: bool = False,
) -> None:
    """Write every item, unpacked, in a form that needs no dctoolkit to read.

    Args:
        condensed: The set. Its `transform` plays no part.
        folder: A new or empty folder, or one where this export was stopped. A name that ends in
            `.parquet` or `.npz` is instead one new file, with its card beside it.
        format: `"folders"`, `"parquet"` or `"npz"`. The default follows the name.
        progress: Whether to show progress on stderr.

    Example:
        >>> dctoolkit.export(small, "small.parquet")
    """
    path = Path(folder).expanduser().absolute()
    suffix = path.suffix.lower()[1:]
    format = format or (suffix if suffix in _WRITERS and not path.is_dir() else "folders")
    if format not in _LAYOUTS:
        raise OptionError(f"format must be one of {some(_LAYOUTS)}, not {format!r}")
    if format != "npz" and condensed.shape[0] not in (1, 3):
        raise OptionError(f"a PNG cannot hold {condensed.shape[0]} channels; export to .npz")
    names = folder_names(condensed.classes)
    order = sorted(range(len(names)), key=names.__getitem__ if format == "folders" else None)
    with Progress(progress) as display:
        contents = Contents(condensed, order, display)
        layout = _LAYOUTS[format] + _SOFT_LAYOUTS[format] * contents.card["soft_labels"]
        text = markdown(contents.card, layout)
        if suffix == format and not path.is_dir():
            _write_file(contents, path, format, text)
        else:
            _fill_folder(contents, path, format, text, sorted(names) if format == "folders" else [])


def _write_file(contents: Contents, path: Path, format: str, text: str) -> None:
    card = path.with_name(f"{path.name}.md")
    for taken in filter(os.path.lexists, (path, card)):
        if taken == path or not card.is_file() or card.read_bytes() != text.encode():
            raise OptionError(f"{taken} exists; choose another name")
    path.parent.mkdir(parents=True, exist_ok=True)
    check_writable(path)
    with replacing(path) as temporary:
        _WRITERS[format](contents, temporary)
        card.write_bytes(text.encode())


def _fill_folder(
    contents: Contents, folder: Path, format: str, text: str, names: list[str]
) -> None:
    """All is written in a hidden folder, named after its contents, and moved up once complete."""
    data, card = contents.condensed.training_images, contents.card
    soft = contents.soft_labels(torch.cat(contents.members)) if card["soft_labels"] else None
    identity = ascii((format, card, digest(data.pixels), digest(data.rows), digest(data.labels)))
    staging = folder / f".dctoolkit-{hashlib.sha256(identity.encode()).hexdigest()[:32]}.tmp"
    ours = {*names, _README, _CARD, _SOFT_LABELS, f"train.{format}"} if staging.is_dir() else set()
    found = list(folder.iterdir()) if folder.is_dir() else []
    stopped = [entry for entry in found if _STAGING.fullmatch(entry.name) and entry.is_dir()]
    if folder.is_file() or any(e.name not in ours and e not in stopped for e in found):
        raise OptionError(f"{folder} exists and is not an empty folder")
    for other in set(stopped) - {staging}:
        shutil.rmtree(other)
    staging.mkdir(parents=True, exist_ok=True)

    before = 0
    for position, name in enumerate(names):
        if not (folder / name).exists():
            write_class(contents, position, staging / name, before)
        before += len(contents.members[position])
    if format in _WRITERS:
        _WRITERS[format](contents, staging / f"train.{format}")
    elif soft is not None:
        np.save(staging / _SOFT_LABELS, soft)
    (staging / _CARD).write_text(json.dumps(card | ({"folders": names} if names else {}), indent=1))
    (staging / _README).write_bytes((_HUB_HEADER * (format == "parquet") + text).encode())
    for made in list(staging.iterdir()):
        made.replace(folder / made.name)
    staging.rmdir()


def folder_names(classes: Sequence[str]) -> list[str]:
    """Each class's name, with `%XX` for whatever a file system would read as more than text.

    A name that is too long, or that differs from another only in case, ends in `~` and its number.
    """
    names, taken = [], {name.casefold() for name in (_README, _CARD, _SOFT_LABELS)}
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
