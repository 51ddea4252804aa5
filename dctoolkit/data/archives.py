"""Zip and tar files as a tree. Nothing is unpacked to disk, so no member's name can do harm."""

import itertools
import lzma
import posixpath
import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

from dctoolkit.data.image_files import Content
from dctoolkit.data.trees import Listing, Tree, files_state, is_litter
from dctoolkit.errors import DataError
from dctoolkit.utils import limits
from dctoolkit.utils.units import format_bytes

ARCHIVE = re.compile(r"\.(zip|tar|tgz|tbz2|txz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError)
_LONG_HEADERS = (tarfile.GNUTYPE_LONGNAME, tarfile.GNUTYPE_LONGLINK, b"x", b"g", b"X")


class _Member(NamedTuple):
    archive: int
    offset: int
    size: int
    zipped: zipfile.ZipInfo | None = None


class Archives(Tree):
    """Each archive is given with the folder that it stands in. Shards may share one."""

    def __init__(self, path: Path, archives: Sequence[tuple[str, Path]]) -> None:
        super().__init__(path)
        self._paths = [archive for _, archive in archives]
        self._members: dict[str, _Member] = {}
        self._folders: set[str] = set()
        count = unpacked = 0
        for number, (folder, archive) in enumerate(archives):
            with _opened(archive) as opened:
                for raw, member in _list(opened, number):
                    count, unpacked = count + 1, unpacked + (member.size if member else 0)
                    limits.check_members(path, count, unpacked)
                    parts = [p for p in re.split(r"[/\\]", f"{folder}/{raw}") if p not in ("", ".")]
                    if any(map(is_litter, parts)):  # `..` too
                        continue
                    if member and parts:
                        if self._members.get("/".join(parts), member).archive != number:
                            parts[-1] = f"{number}-{parts[-1]}"  # each shard may count from 0
                        self._members["/".join(parts)] = member
                    self._folders.add("/".join(parts[:-1] if member else parts))

    @cached_property
    def listing(self) -> Listing:
        return Listing(sorted(self._members), sorted(self._folders - {""}))

    def has(self, name: str) -> bool:
        return name in self._members

    def read(self, name: str) -> bytes:
        [(_, content)] = self.stream([name])
        if not isinstance(content, bytes):
            raise DataError(f"cannot read {name} in {self.path}: {content}")
        return content

    def stream(self, keys: Sequence[str]) -> Iterator[tuple[int, Content]]:
        """In the order of storage, since a compressed tar can only be read forwards."""
        wanted = []
        for row, name in enumerate(keys):
            if member := self._members.get(name):
                wanted.append((row, member))
            else:
                yield row, ValueError("No such file in the archive")
        wanted.sort(key=lambda pair: pair[1][:2])
        for number, members in itertools.groupby(wanted, lambda pair: pair[1].archive):
            with _opened(self._paths[number]) as opened:
                for row, member in members:
                    yield row, _fetch(opened, member)

    def state(self, keys: Sequence[str]) -> tuple[str, int]:
        members = filter(None, map(self._members.get, keys))
        stored = sum(m.zipped.compress_size if m.zipped else m.size for m in members)
        token, total = files_state(self._paths, keys)
        return token, min(stored, total)


class _Header(tarfile.TarInfo):
    @classmethod
    def fromtarfile(cls, archive: Any) -> Self:
        """Pass over a short PAX header that only refines times, which would double a listing's."""
        ahead = archive.fileobj.peek(1024)[:1024]
        short = len(ahead) == 1024 and ahead[156:157] == b"x" and ahead[124:132] == b"0" * 8
        if short and not re.search(rb"path=|size=|GNU\.", ahead[512:]):
            archive.fileobj.read(1024)
        return super().fromtarfile(archive)

    def _proc_member(self, archive: tarfile.TarFile) -> tarfile.TarInfo:
        """Tarfile would read a name of any length into memory."""
        if self.size < 0 or (self.type in _LONG_HEADERS and self.size > 2**20):
            raise tarfile.ReadError("a member's header is malformed")
        return super()._proc_member(archive)  # type: ignore[misc]


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with _open_zip(path) if path.suffix.lower() == ".zip" else _open_tar(path) as archive:
            yield archive
    except PermissionError:
        raise
    except (*_DAMAGE, NotImplementedError) as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise DataError(f"{path} is not a whole archive: {cause}") from error


def _open_tar(path: Path) -> tarfile.TarFile:
    return tarfile.open(path, tarinfo=_Header, encoding="utf-8")


def _open_zip(path: Path) -> zipfile.ZipFile:
    with path.open("rb") as file:  # the last record has the count, before any member is listed
        if end := zipfile._EndRecData(file):  # type: ignore[attr-defined]
            limits.check_members(path, end[zipfile._ECD_ENTRIES_TOTAL])  # type: ignore[attr-defined]
    try:  # macOS and Linux write UTF-8 names without the flag that says so
        return zipfile.ZipFile(path, metadata_encoding="utf-8")
    except UnicodeDecodeError:
        return zipfile.ZipFile(path)


def _list(archive: Any, number: int) -> Iterator[tuple[str, _Member | None]]:
    """Each name with its member, or with None for a folder. Links lead only to members."""
    if isinstance(archive, zipfile.ZipFile):
        for info in archive.infolist():
            member = _Member(number, info.header_offset, info.file_size, info)
            yield info.filename, None if info.filename.endswith(("/", "\\")) else member
        return
    files, links = {}, {}
    while header := archive.next():
        archive.members.clear()  # or it would keep every header
        name = posixpath.normpath(header.name)
        if header.isreg():
            files[name] = _Member(number, header.offset_data, header.size)
            yield name, files[name]
        elif header.islnk() or header.issym():
            start = posixpath.dirname(name) if header.issym() else ""
            links[name] = posixpath.normpath(posixpath.join(start, header.linkname))
        else:
            yield name if header.isdir() else "", None
    archive.fileobj.seek(archive.offset)  # tarfile takes a damaged header for the end
    if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise tarfile.ReadError("it breaks off")
    for name, target in links.items():
        yield name, files.get(target, _Member(number, 0, 0))


def _fetch(archive: Any, member: _Member) -> Content:
    if member.size > limits.MAX_MEMBER_BYTES:
        return ValueError(f"it is past the limit of {format_bytes(limits.MAX_MEMBER_BYTES)}")
    if not member.zipped:
        archive.fileobj.seek(member.offset)
        return archive.fileobj.read(member.size)
    if member.zipped.flag_bits & 1:
        raise DataError(f"{archive.filename} needs a password; unpack it first")
    try:
        with archive.open(member.zipped) as file:
            return file.read(member.size + 1)  # to the end, where the checksum is tested
    except (*_DAMAGE, NotImplementedError) as error:
        return ValueError(str(error))
