"""Turn a list of labelled image files into a split."""

import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path

import torch

from dctoolkit.data.cache import decode_once
from dctoolkit.data.decode import DEFAULT_SIDE, default_size, upright_size
from dctoolkit.data.split import Request, Split
from dctoolkit.errors import DataError, some
from dctoolkit.utils import limits

_SIZE_SAMPLE = 256


def read_files(owner: Path, labelled: Iterable[tuple[str, str]], request: Request) -> Split:
    """Decode (class name, path) pairs. Classes are numbered by name, as in `ImageFolder`."""
    pairs = sorted(labelled)
    classes = sorted({name for name, _ in pairs})
    paths = [path for _, path in pairs]
    size = request.size or _usual_size(paths)
    limits.check_size(size, len(paths))
    limits.check_set(len(classes), request.ipc, 3 * size[0] * size[1])

    decoded = decode_once(str(owner), paths, size, request.progress)
    root = owner if owner.is_dir() else owner.parent
    failed = {Path(os.path.relpath(p, root)).as_posix(): why for p, why in decoded.failures.items()}
    if failed and not request.skip_unreadable:
        listed = some((f"{path}: {why}" for path, why in failed.items()), limit=10)
        raise DataError(
            f"cannot read {len(failed):,} of the files in {owner}: {listed}; "
            "fix them, or go on without them with --skip-unreadable"
        )
    numbers = {name: number for number, name in enumerate(classes)}
    labels = [numbers[name] for name, path in pairs if path not in decoded.failures]
    if lost := sorted(set(classes) - {classes[number] for number in set(labels)}):
        raise DataError(f"no image of class {some(lost)} in {owner} can be read")
    return Split(
        pixels=decoded.pixels,
        labels=torch.tensor(labels),
        classes=tuple(classes),
        digest=decoded.digest,
        skipped=tuple(failed),
        keys=tuple(os.path.relpath(p, root) for p in paths if p not in decoded.failures),
    )


def same_spelling(name: str) -> str:
    """One spelling for accented names, which macOS stores decomposed and other systems do not."""
    return unicodedata.normalize("NFC", name)


def _usual_size(paths: list[str]) -> tuple[int, int]:
    sample = paths[:: max(1, len(paths) // _SIZE_SAMPLE)]
    sizes = [size for size in map(upright_size, sample) if size]
    return default_size(sizes or [(DEFAULT_SIDE, DEFAULT_SIDE)])
