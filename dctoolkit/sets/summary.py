"""What a file holds, from its header and its tensors' shapes, with no torch and no decoding."""

import math
from collections import Counter
from pathlib import Path
from typing import Any

from dctoolkit.sets.header import opened, training_images

_ITEM_BYTES = {"F64": 8, "I64": 8, "F32": 4, "I32": 4, "F16": 2, "BF16": 2, "I16": 2}
_STORAGE = (
    *("format_version", "checksum", "coding", "counts"),
    *("teacher", "stored_labels", "learned_labels", "student"),
)
# Earlier formats lack these.
_LATER = (
    "real_normalisation",
    "bytes",
    "time",
    "fixed_steps",
    "backbone",
    "chosen",
    "keep",
    "kept",
)


def summary(path: Path) -> dict[str, Any]:
    """The counts and sizes, and then the metadata, as plain values."""
    with opened(path, "numpy") as (header, file):
        try:
            return _contents(header, file) | dict.fromkeys(_LATER) | _metadata(header)
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError(f"its header does not describe its images ({error!r})") from error


def _metadata(header: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in header.items() if key not in _STORAGE}


def _contents(header: dict[str, Any], file: Any) -> dict[str, Any]:
    slices = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
    shapes = {name: part.get_shape() for name, part in slices.items()}
    nbytes = Counter(images=0, labels=0, teacher=0)
    for name, part in slices.items():
        kind = {"images": "images", "coded": "images", "teacher": "teacher"}
        size = math.prod(shapes[name]) * _ITEM_BYTES.get(part.get_dtype(), 1)
        nbytes[kind.get(name.partition(".")[0], "labels")] += size

    coding, teacher, counts = header.get("coding"), header.get("teacher"), header.get("counts")
    images, channels, height, width = coding["shape"] if coding else shapes["images"]
    if not counts:
        found = Counter(file.get_tensor("labels").tolist())
        counts = [found[number] for number in range(len(header["classes"]))]
    if sum(counts) != images:
        raise ValueError("it needs a class for each image")
    return {
        "images": images,
        "training_images": training_images(header, images),
        "shape": (channels, height, width),
        "counts": counts,
        "nbytes": dict(nbytes),
        "teacher": teacher["architecture"] if teacher else None,
        "labels": _labels(header, shapes),
        "coding": coding,
    }


def _labels(header: dict[str, Any], shapes: dict[str, list[int]]) -> str:
    """In the words of `Labels.describe`."""
    if header.get("teacher"):
        return f"soft, from a {header['teacher']['architecture']} teacher"
    if header.get("stored_labels"):
        kind = f"top {shapes['stored.classes'][2]}" if "stored.classes" in shapes else "fp16"
        return f"soft, stored as {kind} for {shapes['stored.logits'][0]:,} epochs"
    return "soft, learned for each image" if header.get("learned_labels") else "hard"
