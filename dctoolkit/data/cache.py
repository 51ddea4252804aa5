"""Decode image files once, in parallel, into a memory-mapped array that runs can share."""

import hashlib
import json
import os
import shutil
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Protocol

import joblib
import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from dctoolkit.data.image_files import Content, decode_files
from dctoolkit.data.scale import VERSION, PixelRules, Survey
from dctoolkit.data.split import Request, Size
from dctoolkit.errors import DataError
from dctoolkit.utils.storage import cache_entry, replacing
from dctoolkit.utils.units import format_bytes

_CHUNK_FILES, _CHUNK_BYTES = 512, 2**23
_PROCESS_FILES = 4000  # fewer are done before worker processes could start
_THREAD_BYTES = 2**13  # for a file this large, most of the time is spent outside the GIL


class Store(Protocol):
    """Where image files are kept: a folder, archives or Parquet files. Each has its own keys."""

    def stream(self, keys: Sequence[Any]) -> Iterator[tuple[int, Content]]:
        """Each file with its position in `keys`, in whatever order is quickest."""

    def state(self, keys: Sequence[Any]) -> tuple[str, int]:
        """A token that changes when any of these files does, and roughly their length."""


@dataclass(frozen=True)
class Decoded:
    pixels: Tensor
    """One row for each file that could be read."""
    digest: str
    copies: dict[int, int]
    failures: dict[int, str]
    rules: PixelRules
    disk_bytes: int


def decode_once(
    owner: str, store: Store, keys: Sequence[Any], size: Size, request: Request
) -> Decoded:
    """Map the cached pixels, decoding first if any file has changed.

    Each owner (a split of a source) has one entry for each size, so a source that keeps changing
    does not fill the disk.
    """
    state, disk_bytes = store.state(keys)
    entry = cache_entry("decoded", size, owner, request.rules or VERSION)
    index, data = entry.with_suffix(".json"), entry.with_suffix(".bytes")
    with FileLock(entry.with_suffix(".lock")):
        record = json.loads(index.read_text()) if index.exists() and data.exists() else {}
        if record.get("state") != state or record["bytes"] != data.stat().st_size:
            index.unlink(missing_ok=True)
            data.unlink(missing_ok=True)  # a run that has it mapped keeps its pixels
            record = _decode(store, keys, disk_bytes, size, data, request) | {"state": state}
            with replacing(index) as temporary:
                temporary.write_text(json.dumps(record))
        flat = _map(data) if record["bytes"] else torch.empty(0, dtype=torch.uint8)
    return Decoded(
        pixels=flat.view(-1, record["channels"], *size),
        digest=record["digest"],
        copies=dict(record["copies"]),
        failures=dict(record["failures"]),
        rules=PixelRules(**record["rules"] | {"levels": tuple(record["rules"]["levels"])}),
        disk_bytes=record["file_bytes"],
    )


def _map(data: Path) -> Tensor:
    """Read-only, since Linux refuses a private, writable mapping that is larger than memory."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(np.memmap(data, np.uint8, "r"))


def _decode(
    store: Store, keys: Sequence[Any], disk_bytes: int, size: Size, data: Path, request: Request
) -> dict[str, Any]:
    plane = size[0] * size[1]
    need, free = len(keys) * 3 * plane, shutil.disk_usage(data.parent).free
    if need > free:
        raise DataError(
            f"decoding needs {format_bytes(need)} but {data.parent} has {format_bytes(free)} free; "
            "lower the size, or set DCTOOLKIT_CACHE to a larger disk"
        )
    threads = disk_bytes >= _THREAD_BYTES * len(keys) or plane >= 128 * 128
    jobs = -1 if threads or len(keys) >= _PROCESS_FILES else 1
    step = max(1, min(_CHUNK_FILES, _CHUNK_BYTES // (3 * plane), len(keys) // 32))

    def write(rules: PixelRules) -> tuple[Survey, dict[int, str], bool, int]:
        backend = "threading" if threads else "loky"
        workers = joblib.Parallel(jobs, backend, return_as="generator", batch_size=1)
        chunks = _chunks(store.stream(keys), step)
        survey, failures, grey, done, read = Survey(), dict[int, str](), True, 0, 0
        # The entry does not count until its index exists, so a killed run's bytes are replaced.
        with data.open("wb") as file:
            for batch in workers(joblib.delayed(decode_files)(c, size, rules) for c in chunks):
                for row, pixels in zip(batch.rows, batch.pixels, strict=True):
                    file.seek(row * 3 * plane)
                    file.write(pixels.data)
                    grey = grey and bool((pixels[1:] == pixels[0]).all())
                survey.update(batch.survey)
                failures |= batch.failures
                done, read = done + len(batch.rows), read + batch.file_bytes
                request.progress.update("Reading images", done / len(keys))
        return survey, failures, grey, read

    # Ordinary photographs suit the first guess. Others are decoded again, on the scale they need.
    survey, failures, grey, read = write(guess := request.rules or PixelRules())
    if (rules := survey.rules(request.rules)) != guess:
        _, failures, grey, read = write(rules)
    channels = 1 if grey else 3
    if grey or failures:
        _compact(data, [row for row in range(len(keys)) if row not in failures], plane, channels)
    digest, copies = _digest(data, channels * plane)
    found = {"failures": sorted(failures.items()), "rules": asdict(rules), "file_bytes": read}
    return {
        "bytes": data.stat().st_size,
        "channels": channels,
        "digest": digest,
        "copies": copies,
    } | found


def _digest(data: Path, image_bytes: int) -> tuple[str, list[tuple[int, int]]]:
    """The file's digest, and each row that repeats an earlier one, with that one."""
    whole, first, copies = hashlib.sha256(), dict[int, int](), []
    with data.open("r+b", buffering=2**20) as file:
        os.fsync(file.fileno())
        for row, image in enumerate(iter(lambda: file.read(image_bytes), b"")):
            whole.update(image)
            if (original := first.setdefault(hash(image), row)) != row:
                copies.append((row, original))
    return whole.hexdigest(), copies


def _chunks(files: Iterator[tuple[int, Content]], step: int) -> Iterator[list[tuple[int, Content]]]:
    chunk, held = [], 0
    for row, content in files:
        chunk.append((row, content))
        held += len(content) if isinstance(content, bytes) else 0
        if len(chunk) == step or held >= _CHUNK_BYTES:
            yield chunk
            chunk, held = [], 0
    yield chunk


def _compact(data: Path, rows: list[int], plane: int, channels: int) -> None:
    """Keep these rows and channels, in place; the writer always trails the reader."""
    with data.open("rb") as reader, data.open("r+b") as writer:
        for row in rows:
            reader.seek(row * 3 * plane)
            writer.write(reader.read(channels * plane))
        writer.truncate()
