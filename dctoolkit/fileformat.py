"""Read and write the safetensors file. `docs/file-format.md` describes it."""

import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from dctoolkit import limits
from dctoolkit.errors import FileFormatError
from dctoolkit.metadata import Metadata, TeacherRecord, parse, to_json
from dctoolkit.networks.factory import build_network
from dctoolkit.storage import replacing
from dctoolkit.teacher import Teacher

VERSION = 1
_KEY = "dctoolkit"
_TEACHER = "teacher."

Contents = tuple[Tensor, Tensor, Metadata, Teacher | None]
"""Images, labels, metadata and teacher."""


def write(path: Path, contents: Contents) -> None:
    images, labels, metadata, teacher = contents
    tensors, record = {"images": images.contiguous(), "labels": labels.contiguous()}, None
    if teacher:
        tensors |= {_TEACHER + name: weight for name, weight in teacher.weights().items()}
        record = TeacherRecord(
            architecture=teacher.architecture,
            temperature=teacher.temperature,
            student=teacher.student,
        )
    header = {_KEY: to_json(format_version=VERSION, teacher=record, **vars(metadata))}
    with replacing(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(tensors, header))


def read(path: Path) -> Contents:
    """Nothing in the file can run code, fetch anything, or claim memory beyond its own size."""
    if not path.is_file():
        raise FileFormatError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            header = _header(path, file.metadata())
            # Copied, because a tensor that maps the file would change if the file did.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        metadata = parse(Metadata, header, "metadata")
        images, labels = _checked(tensors.get("images"), tensors.get("labels"), metadata)
        record = parse(TeacherRecord | None, header.get("teacher"), "teacher")
        return images, labels, metadata, record and _rebuild(record, tensors, metadata)
    except safetensors.SafetensorError as error:
        raise FileFormatError(f"{path} is not a dctoolkit file, or is cut off ({error})") from error
    except (ValueError, RecursionError) as error:
        raise FileFormatError(f"{path} is damaged: {error}") from error


def _header(path: Path, entries: dict[str, str] | None) -> dict[str, Any]:
    if not entries or _KEY not in entries:
        raise FileFormatError(f"{path} is a safetensors file, but not one that dctoolkit wrote")
    header = json.loads(entries[_KEY])
    version = header.get("format_version") if isinstance(header, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError("it has no format version")
    if version > VERSION:
        raise FileFormatError(
            f"{path} has format version {version}, and this release reads up to {VERSION}; "
            "upgrade dctoolkit"
        )
    return header


def _checked(
    images: Tensor | None, labels: Tensor | None, metadata: Metadata
) -> tuple[Tensor, Tensor]:
    if images is None or images.dtype != torch.uint8 or images.ndim != 4 or not images.numel():
        raise ValueError("it needs uint8 images of shape (count, channels, height, width)")
    if labels is None or labels.dtype != torch.int64 or labels.shape != images.shape[:1]:
        raise ValueError("it needs one int64 label for each image")
    if labels.min() < 0 or labels.max() >= len(metadata.classes):
        raise ValueError("a label has no class")
    if images.shape[1] != len(metadata.normalisation.mean):
        raise ValueError("the normalisation does not match the images' channels")
    limits.check_size((images.shape[2], images.shape[3]), len(images))
    if min(images.shape[2:]) // metadata.factor < limits.MIN_SIDE:
        raise ValueError(f"factor {metadata.factor} is too large for its images")
    return images, labels


def _rebuild(record: TeacherRecord, tensors: dict[str, Tensor], metadata: Metadata) -> Teacher:
    Teacher.check_architecture(record.architecture)
    weights = {k.removeprefix(_TEACHER): v for k, v in tensors.items() if k.startswith(_TEACHER)}
    _, channels, height, width = tensors["images"].shape
    with torch.device("meta"):  # no memory is taken until the file proves to hold every weight
        network = build_network(
            record.architecture, (channels, height, width), len(metadata.classes)
        )
    wanted = {name: weight.shape for name, weight in network.state_dict().items()}
    if wanted != {name: weight.shape for name, weight in weights.items()}:
        raise ValueError(f"its teacher's weights do not fit {record.architecture!r}")
    network.to_empty(device="cpu").load_state_dict(weights)
    return Teacher(network=network, **vars(record))
