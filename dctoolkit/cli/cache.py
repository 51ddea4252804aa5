"""`dctoolkit cache`. The folder may hold a user's own files, so each entry is recognised first."""

import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import click

from dctoolkit.utils.progress import printable
from dctoolkit.utils.storage import ENTRY_PREFIX, cache_folder
from dctoolkit.utils.units import format_bytes

_OURS = re.compile(rf"\.?{ENTRY_PREFIX}[0-9a-f]{{32}}(\.[\w.]+)?")
_IDX = [f"{s}-{k}-ubyte" for s in ("train", "t10k") for k in ("images-idx3", "labels-idx1")]
# What torchvision writes for each name. Release 0.2 kept these directly in `downloads`.
_DOWNLOADS = {
    "mnist": [f"MNIST/raw/{name}{end}" for name in _IDX for end in ("", ".gz")],
    "fashion-mnist": [f"FashionMNIST/raw/{name}{end}" for name in _IDX for end in ("", ".gz")],
    "svhn": ["train_32x32.mat", "test_32x32.mat"],
    "cifar10": ["cifar-10-python.tar.gz", "cifar-10-batches-py"],
    "cifar100": ["cifar-100-python.tar.gz", "cifar-100-python"],
}


@click.command()
@click.option("--clear", is_flag=True, help="Delete what dctoolkit wrote there, and nothing else.")
def cache(clear: bool) -> None:
    """Show where decoded images, features, downloads and teachers are kept, and their size."""
    root = cache_folder()
    kinds: dict[str, list[Path]] = defaultdict(list, decoded=[], downloads=[], teachers=[])
    marked = (path for path in root.glob(f"*/*{ENTRY_PREFIX}*") if _OURS.fullmatch(path.name))
    for path in (*marked, *_unmarked(root)):
        kinds[path.relative_to(root).parts[0]].append(path)
    for kind, paths in sorted(kinds.items()):
        files = (file for path in paths for file in (path, *path.rglob("*")) if file.is_file())
        size = format_bytes(sum(file.stat().st_size for file in files))
        for path in paths if clear else ():
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        click.echo(printable(f"{root / kind}: {size}{' deleted' if clear else ''}"))


def _unmarked(root: Path) -> Iterator[Path]:
    """Entries from before their names were marked, known by their names and their contents."""
    for lock in root.glob(f"decoded/{'[0-9a-f]' * 32}.lock"):
        if not lock.with_suffix(".bytes").exists() and not lock.stat().st_size:
            yield lock
    for data in root.glob(f"decoded/{'[0-9a-f]' * 32}.bytes"):
        index = data.with_suffix(".json")
        if not index.exists() or _start(index).startswith(b'{"bytes": '):
            yield from (data, index, data.with_suffix(".lock"))
    for teacher in root.glob(f"teachers/{'[0-9a-f]' * 64}"):
        if b"\x04\0\0\0loop" in _start(teacher):
            yield teacher
    # A download has no mark of its own, so it counts only if a set was made from it by name.
    used = {_start(entry) for entry in root.glob(f"origins/{'[0-9a-f]' * 64}")}
    for name, files in _DOWNLOADS.items():
        if name.encode() in used:
            yield from filter(Path.exists, (root / "downloads" / file for file in files))


def _start(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(256)
