"""A tree of files by their relative names, and the one that a folder on disk is."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from dctoolkit.data.image_files import EXTENSIONS, Content, stored_size
from dctoolkit.utils import limits

_LITTER = {"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}
_LITTER |= {"Thumbs.db", "desktop.ini", "lost+found"}
# These often come one to an image, or very large, and need not be opened to know what they are.
_NOT_IMAGES = (
    *(".txt", ".json", ".jsonl", ".xml", ".csv", ".cls", ".npy", ".npz", ".parquet"),
    *(".zip", ".tar", ".gz", ".mp4", ".mov", ".ico"),
)


@dataclass
class Listing:
    """Names with `/` between their parts. Hidden files and a system's litter are left out."""

    files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    links: dict[str, str] = field(default_factory=dict)
    """Linked folders that lead back into the tree, with where to; "" is the root, or above it."""
    closed: dict[str, OSError] = field(default_factory=dict)
    """Folders that could not be listed."""


class Tree:
    """A folder. Archives override how files are listed and fetched."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def listing(self) -> Listing:
        listing = Listing()
        self._walk("", (Path(os.path.realpath(self.path)),), listing)
        listing.files.sort()
        return listing

    @cached_property
    def images(self) -> list[str]:
        """The files that are named as images, or that open as one."""
        files = self.listing.files
        unknown = [name for name in files if not name.lower().endswith(EXTENSIONS + _NOT_IMAGES)]
        found = {unknown[row] for row, content in self.stream(unknown) if stored_size(content)}
        return [name for name in files if name.lower().endswith(EXTENSIONS) or name in found]

    def has(self, name: str) -> bool:
        return os.path.isfile(os.path.join(self.path, name))  # noqa: PTH113, PTH118

    def read(self, name: str) -> bytes:
        return (self.path / name).read_bytes()

    def stream(self, keys: Sequence[str]) -> Iterator[tuple[int, Content]]:
        root = str(self.path)  # a Path for each of a million files is slow
        return enumerate(os.path.join(root, name) for name in keys)  # noqa: PTH118

    def state(self, keys: Sequence[str]) -> tuple[str, int]:
        return files_state([str(path) for _, path in self.stream(keys)])

    def _walk(self, prefix: str, above: tuple[Path, ...], listing: Listing) -> None:
        """Links are followed, but never in a circle. `above` holds the real folders on the way."""
        with os.scandir(self.path / prefix) as found:
            entries = [entry for entry in found if not is_litter(entry.name)]
        limits.check_members(self.path, len(listing.files) + len(listing.folders) + len(entries))
        for entry in entries:
            name = prefix + entry.name
            if not entry.is_dir():
                if entry.is_file() or entry.is_symlink():  # never a pipe, which would block
                    listing.files.append(name)
                continue
            real = Path(os.path.realpath(entry.path))
            if real != above[-1] / entry.name:
                if above[0].is_relative_to(real):
                    listing.links[name] = ""
                elif real.is_relative_to(above[0]):
                    listing.links[name] = real.relative_to(above[0]).as_posix()
                if any(folder.is_relative_to(real) for folder in above):
                    continue
            listing.folders.append(name)
            try:
                self._walk(f"{name}/", (*above, real), listing)
            except PermissionError as error:
                listing.closed[name] = error


def is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name in _LITTER


def files_state(paths: Sequence[str | Path], *more: object) -> tuple[str, int]:
    """A token of these files' names, lengths and times, and their total length."""
    state, total = hashlib.sha256(ascii(more).encode()), 0
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116
        except (OSError, ValueError):  # decoding will report it
            state.update(ascii(path).encode())
            continue
        total += status.st_size
        state.update(ascii((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
    return state.hexdigest(), total
