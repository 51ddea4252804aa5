"""Decode image files once, in parallel, into a memory-mapped array that runs can share."""

import hashlib
import json
import os
import shutil
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from dctoolkit.data.decode import decode_files
from dctoolkit.errors import DataError
from dctoolkit.utils.progress import Progress
from dctoolkit.utils.storage import cache_entry, replacing
from dctoolkit.utils.units import format_bytes

_DECODER_VERSION = 1  # raise this whenever the same files would decode to other pixels
_CHUNK_FILES, _CHUNK_BYTES = 512, 2**24
_PARALLEL_FILES, _PARALLEL_BYTES = 4000, 2**25  # less is done before workers could start


@dataclass(frozen=True)
class Decoded:
    pixels: Tensor
    """One row for each file that could be read."""
    digest: str
    failures: dict[str, str]


def decode_once(
    owner: str, paths: Sequence[str], size: tuple[int, int], progress: Progress
) -> Decoded:
    """Map the cached pixels, decoding first if any file's name, length or time has changed.

    Each owner (a folder or a manifest) has one entry for each size, so a source that keeps
    changing does not fill the disk.
    """
    state, file_bytes = hashlib.sha256(str(_DECODER_VERSION).encode()), 0
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116 (a Path for each of a million files is slow)
        except (OSError, ValueError):  # decoding will report it
            state.update(ascii(path).encode())
            continue
        file_bytes += status.st_size
        state.update(ascii((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())

    entry = cache_entry("decoded", owner, size)
    index, data = entry.with_suffix(".json"), entry.with_suffix(".bytes")
    with FileLock(entry.with_suffix(".lock")):
        record = json.loads(index.read_text()) if index.exists() and data.exists() else {}
        if record.get("state") != state.hexdigest() or record["bytes"] != data.stat().st_size:
            index.unlink(missing_ok=True)
            data.unlink(missing_ok=True)  # a run that has it mapped keeps its pixels
            parallel = len(paths) >= _PARALLEL_FILES or file_bytes >= _PARALLEL_BYTES
            record = _decode(paths, size, data, parallel, progress) | {"state": state.hexdigest()}
            with replacing(index) as temporary:
                temporary.write_text(json.dumps(record))
        flat = _map(data) if record["bytes"] else torch.empty(0, dtype=torch.uint8)
    return Decoded(flat.view(-1, record["channels"], *size), record["digest"], record["failures"])


def _map(data: Path) -> Tensor:
    """Read-only, since Linux refuses a private, writable mapping that is larger than memory."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        return torch.from_numpy(np.memmap(data, np.uint8, "r"))


def _decode(
    paths: Sequence[str], size: tuple[int, int], data: Path, parallel: bool, progress: Progress
) -> dict[str, Any]:
    plane = size[0] * size[1]
    need, free = len(paths) * 3 * plane, shutil.disk_usage(data.parent).free
    if need > free:
        raise DataError(
            f"decoding needs {format_bytes(need)} but {data.parent} has {format_bytes(free)} free; "
            "lower the size, or set DCTOOLKIT_CACHE to a larger disk"
        )
    step = max(1, min(_CHUNK_FILES, _CHUNK_BYTES // (3 * plane), len(paths) // 32))
    starts = range(0, len(paths), step)
    workers = joblib.Parallel(-1 if parallel else 1, return_as="generator")
    chunks = workers(joblib.delayed(decode_files)(paths[i : i + step], size) for i in starts)
    failures: dict[str, str] = {}
    grey = True
    # The entry does not count until its index exists, so a killed run's bytes are just replaced.
    with data.open("wb") as file:
        for start, (pixels, failed) in zip(starts, chunks, strict=True):
            file.write(pixels.tobytes())
            failures |= failed
            grey = grey and bool((pixels[:, 1:] == pixels[:, :1]).all())
            progress.update("Reading images", start / len(paths))
    if grey:
        _keep_one_channel(data, plane)
    with data.open("r+b") as file:
        os.fsync(file.fileno())
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    length, channels = data.stat().st_size, 1 if grey else 3
    return {"bytes": length, "channels": channels, "digest": digest, "failures": failures}


def _keep_one_channel(data: Path, plane: int) -> None:
    """Compact the file in place; the writer always trails the reader."""
    with data.open("rb") as reader, data.open("r+b") as writer:
        step = 3 * plane * max(1, _CHUNK_BYTES // (3 * plane))
        blocks: Iterator[bytes] = iter(lambda: reader.read(step), b"")
        for block in blocks:
            writer.write(np.frombuffer(block, np.uint8).reshape(-1, 3, plane)[:, 0].tobytes())
        writer.truncate()
