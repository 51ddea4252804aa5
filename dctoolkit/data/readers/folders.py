"""Class folders, with or without `train/` and `test/` above them."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from PIL import Image

from dctoolkit.data.files import read_files
from dctoolkit.data.split import Reader, Request, Split
from dctoolkit.errors import DataError, some

# Pillow reads the last two only with a plugin. Listing them makes that an error, not a silent loss.
EXTENSIONS = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif"),
    *(".ppm", ".pgm", ".pbm", ".avif", ".heic", ".heif"),
)

_TRAIN = ("train", "training")
_HELD_OUT = ("test", "testing", "val", "valid", "validation")
_LITTER = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
_ANNOTATIONS = "val_annotations.txt"


def folder_readers(root: Path) -> tuple[Reader, Reader | None]:
    """Readers for the training images and for the first held-out split that has labels."""
    folders = {folder.name.lower(): folder for folder in _subfolders(root)}
    train = next((folders[name] for name in _TRAIN if name in folders), None)
    held_out = [folders[name] for name in _HELD_OUT if name in folders]
    # `train/` with images directly inside, and no held-out split beside it, is a class of trains.
    if train is None or not (held_out or _holds_classes(train)):
        if nested := [folder.name for folder in held_out if _holds_classes(folder)]:
            raise DataError(
                f"{root} has {some(nested)}, which looks like a held-out split, but no 'train' "
                "beside it; pass the folder that holds the class folders"
            )
        return partial(_read_classes, root), None
    others = [folder for folder in folders.values() if folder != train]
    if not held_out and (rivals := [f.name for f in others if any(_images_under(str(f)))]):
        raise DataError(
            f"{train} may be the training split, or a class like {some(rivals)}; "
            "pass that folder itself, or rename the class"
        )
    for folder in held_out:
        if (folder / _ANNOTATIONS).is_file():
            return partial(_read_classes, train), partial(_read_annotated, folder)
        if _holds_classes(folder):
            return partial(_read_classes, train), partial(_read_classes, folder)
    return partial(_read_classes, train), None


def stored_size(root: Path) -> tuple[int, int]:
    """The height and width of the first image under a folder."""
    for path in _images_under(str(root)):
        with Image.open(path) as image:
            return image.height, image.width
    raise DataError(f"{root} has no class folders with images; expected {root}/<class>/<image>")


def _read_classes(root: Path, request: Request) -> Split:
    if (root / _ANNOTATIONS).is_file():
        return _read_annotated(root, request)
    found = {folder.name: list(_images_under(str(folder))) for folder in _subfolders(root)}
    if not any(found.values()):
        raise DataError(f"{root} has no class folders with images; expected {root}/<class>/<image>")
    if empty := [name for name, paths in found.items() if not paths]:
        raise DataError(f"class folder {some(empty)} in {root} has no images; fill or remove it")
    return read_files(root, ((name, p) for name, paths in found.items() for p in paths), request)


def _read_annotated(root: Path, request: Request) -> Split:
    """Tiny-ImageNet's validation layout: one folder of images, and a file that labels them."""
    lines = (root / _ANNOTATIONS).read_text(encoding="utf-8-sig", errors="replace").splitlines()
    rows = [line.split() for line in lines if line.strip()]
    if not rows or min(map(len, rows)) < 2:
        raise DataError(f"each line of {root / _ANNOTATIONS} needs a file name and a class")
    return read_files(root, ((row[1], str(root / "images" / row[0])) for row in rows), request)


def _holds_classes(folder: Path) -> bool:
    """Whether it has class folders, and not just one folder of unlabelled images."""
    return any(child.name != "images" for child in _subfolders(folder))


def _subfolders(folder: Path) -> list[Path]:
    with os.scandir(folder) as entries:
        return sorted(Path(e.path) for e in entries if e.is_dir() and not _is_litter(e.name))


def _images_under(folder: str, above: frozenset[str] = frozenset()) -> Iterator[str]:
    """Image files at any depth. Links are followed, but never in a circle."""
    if (real := os.path.realpath(folder)) in above:
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if _is_litter(entry.name):
                continue
            if entry.is_dir():
                yield from _images_under(entry.path, above | {real})
            elif entry.name.lower().endswith(EXTENSIONS):
                yield entry.path


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name in _LITTER
