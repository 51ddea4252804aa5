"""Read and write the safetensors file. `docs/file-format.md` describes it."""

import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from dctoolkit.errors import FileFormatError
from dctoolkit.labels.cached import StoredLabels
from dctoolkit.labels.crop_table import CropTable
from dctoolkit.labels.teacher import Teacher
from dctoolkit.networks.architectures import check_architecture
from dctoolkit.networks.factory import build_network
from dctoolkit.networks.fitted import Fitted
from dctoolkit.sets.metadata import LabelsRecord, Metadata, TeacherRecord, parse, to_json
from dctoolkit.utils import limits
from dctoolkit.utils.seeding import private_state
from dctoolkit.utils.storage import replacing

VERSION = 2
_KEY = "dctoolkit"
_TEACHER, _STORED = "teacher.", "stored."

Contents = tuple[Tensor, Tensor, Metadata, Teacher | None, StoredLabels | None]
"""Images, labels, metadata, and the two forms of soft labels."""


def write(path: Path, contents: Contents) -> None:
    images, labels, metadata, teacher, stored = contents
    tensors = {"images": images.contiguous(), "labels": labels.contiguous()}
    records: dict[str, object] = {"teacher": None, "stored_labels": None}
    if stored:
        tensors |= {_STORED + name: value.contiguous() for name, value in stored.tensors().items()}
        records["stored_labels"] = LabelsRecord(
            temperature=stored.temperature, student=stored.student
        )
    if teacher:
        assert teacher.architecture is not None
        tensors |= {_TEACHER + name: weight for name, weight in teacher.weights().items()}
        records["teacher"] = TeacherRecord(
            architecture=teacher.architecture,
            temperature=teacher.temperature,
            student=teacher.student,
            fitting=teacher.network.fitting if isinstance(teacher.network, Fitted) else None,
        )
    header = {_KEY: to_json(format_version=VERSION, **records, **vars(metadata))}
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
        stored = parse(LabelsRecord | None, header.get("stored_labels"), "stored_labels")
        return (
            images,
            labels,
            metadata,
            record and _rebuild(record, tensors, metadata),
            stored and _stored_labels(stored, tensors, metadata),
        )
    except safetensors.SafetensorError as error:
        raise FileFormatError(f"{path} is not a dctoolkit file, or is cut off ({error})") from error
    except (ValueError, RuntimeError) as error:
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
    if not images.shape[1] == len(metadata.normalisation.mean) == len(metadata.real_space.mean):
        raise ValueError("the normalisation does not match the images' channels")
    limits.check_size((images.shape[2], images.shape[3]), len(images))
    if min(images.shape[2:]) // metadata.factor < limits.MIN_SIDE:
        raise ValueError(f"factor {metadata.factor} is too large for its images")
    return images, labels


def _rebuild(record: TeacherRecord, tensors: dict[str, Tensor], metadata: Metadata) -> Teacher:
    check_architecture(record.architecture)
    weights, fitting = _under(_TEACHER, tensors), record.fitting
    _, channels, height, width = tensors["images"].shape
    shape, classes = (channels, height, width), len(metadata.classes)
    if fitting and (len(fitting.outputs) != classes or channels not in (1, len(fitting.scale))):
        raise ValueError("its teacher does not fit its classes or channels")

    def build() -> nn.Module:
        if fitting is None:
            return build_network(record.architecture, shape, classes)
        body = build_network(record.architecture, fitting.body_shape(shape), fitting.classes)
        return Fitted(body, fitting)

    with torch.device("meta"):  # no memory is taken until the file proves to hold every weight
        wanted = {name: weight.shape for name, weight in build().state_dict().items()}
    if wanted != {name: weight.shape for name, weight in weights.items()}:
        raise ValueError(f"its teacher's weights do not fit {record.architecture!r}")
    with private_state():
        network = build()
    network.load_state_dict(weights)
    return Teacher(
        network=network,
        architecture=record.architecture,
        temperature=record.temperature,
        student=record.student,
    )


def _stored_labels(
    record: LabelsRecord, tensors: dict[str, Tensor], metadata: Metadata
) -> StoredLabels:
    found, classes = _under(_STORED, tensors), len(metadata.classes)
    logits, top = found.get("logits"), found.get("classes")
    if logits is None or logits.ndim != 3 or not logits.numel() or not record.student.augmentation:
        raise ValueError("its stored labels lack their logits or their augmentation")
    rows = (len(logits), len(tensors["images"]) * metadata.factor**2)
    wanted = {
        "draws": (torch.uint8, (*rows, CropTable.width(record.student.augmentation))),
        "partners": (torch.int32, rows),
        "logits": (torch.float16, (*rows, classes if top is None else logits.shape[2])),
    } | ({} if top is None else {"classes": (torch.int16, (*rows, logits.shape[2] - 1))})
    if wanted != {name: (value.dtype, value.shape) for name, value in found.items()}:
        raise ValueError("its stored labels do not fit its images")
    for numbers, count in ((found["partners"], rows[1]), (top, classes)):
        if numbers is not None and ((numbers < 0) | (numbers >= count)).any():
            raise ValueError("its stored labels name an image or a class that it lacks")
    table = CropTable(draws=found["draws"], partners=found["partners"], recipe=record.student)
    return StoredLabels(table=table, logits=logits, top_classes=top, temperature=record.temperature)


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
