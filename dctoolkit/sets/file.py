"""Read and write the safetensors file. `docs/file-format.md` describes it."""

from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from dctoolkit.codecs.decoders import decoded
from dctoolkit.codecs.lossy import Coded, Coding
from dctoolkit.labels.base import Labels
from dctoolkit.labels.cached import CachedLabels
from dctoolkit.labels.crop_table import CropTable
from dctoolkit.labels.hard import HardLabels
from dctoolkit.labels.learned import LearnedLabels
from dctoolkit.labels.teacher import Teacher
from dctoolkit.networks.architectures import check_architecture
from dctoolkit.networks.factory import build_network
from dctoolkit.networks.fitted import Fitted
from dctoolkit.sets.header import BLANK, KEY, VERSION, opened, sealed
from dctoolkit.sets.metadata import LabelsRecord, Metadata, TeacherRecord
from dctoolkit.training.recipe import Recipe
from dctoolkit.utils import limits
from dctoolkit.utils.records import parse, to_json
from dctoolkit.utils.seeding import private_state
from dctoolkit.utils.storage import replacing

_TEACHER, _STORED = "teacher.", "stored."


class Contents(NamedTuple):
    images: Tensor
    labels: Tensor
    metadata: Metadata
    labeller: Labels
    coded: Coded | None = None
    """What the file holds in place of the images, which it decodes to."""


def serialised(contents: Contents) -> bytes:
    images, labels, metadata, labeller, coded = contents
    tensors = {"images": images, "labels": labels} | labeller.tensors()
    fields = {"format_version": VERSION, "checksum": BLANK} | labeller.record() | vars(metadata)
    if coded:
        del tensors["images"]
        tensors["coded"] = torch.frombuffer(bytearray(coded.data), dtype=torch.uint8)
        fields["coding"] = coded.coding
        if labels.diff().ge(0).all():
            fields["counts"] = labels.bincount(minlength=len(metadata.classes)).tolist()
            del tensors["labels"]
    tensors = {name: tensor.contiguous() for name, tensor in tensors.items()}
    return sealed(safetensors.torch.save(tensors, {KEY: to_json(**fields)}))


def write(path: Path, contents: Contents) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(serialised(contents))


def read(path: Path) -> Contents:
    """Nothing in the file can run code, fetch anything, or claim memory out of proportion."""
    with opened(path, "pt") as (header, file):
        # Copied, because a tensor that maps the file would change if the file did.
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        metadata = parse(Metadata, header, "metadata")
        coded = _decode(header, tensors)
        images, labels = _checked(tensors.get("images"), tensors.get("labels"), metadata)
        return Contents(images, labels, metadata, _labeller(header, tensors, metadata), coded)


def _decode(header: dict[str, Any], tensors: dict[str, Tensor]) -> Coded | None:
    """Add to the tensors the images and labels that a coded file stands for."""
    coding, data = parse(Coding | None, header.get("coding"), "coding"), tensors.get("coded")
    if coding is None:
        return None
    if data is None or data.dtype != torch.uint8:
        raise ValueError("it lacks the bytes of its coded images")
    coded = Coded(coding, data.numpy().tobytes())
    tensors["images"] = decoded(coded)
    if counts := parse(tuple[int, ...] | None, header.get("counts"), "counts"):
        if min(counts) < 0 or sum(counts) != coding.shape[0]:
            raise ValueError("its counts do not add up to its images")
        tensors["labels"] = torch.repeat_interleave(torch.tensor(counts))
    return coded


def _labeller(header: dict[str, Any], tensors: dict[str, Tensor], metadata: Metadata) -> Labels:
    if teacher := parse(TeacherRecord | None, header.get("teacher"), "teacher"):
        return _rebuild(teacher, tensors, metadata)
    if stored := parse(LabelsRecord | None, header.get("stored_labels"), "stored_labels"):
        return _stored_labels(stored, tensors, metadata)
    student = parse(Recipe | None, header.get("student"), "student")
    if not header.get("learned_labels"):
        return HardLabels(student=student)
    rows = tensors.get("learned.probabilities")
    wanted = len(tensors["labels"]) * metadata.codec.tiles, len(metadata.classes)
    if rows is None or (rows.dtype, rows.shape) != (torch.float16, wanted):
        raise ValueError("its learned labels do not fit its images")
    return LearnedLabels(probabilities=rows, student=student)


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
    if min(metadata.codec.tile_size((images.shape[2], images.shape[3]))) < limits.MIN_SIDE:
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
) -> CachedLabels:
    found, classes = _under(_STORED, tensors), len(metadata.classes)
    logits, top = found.get("logits"), found.get("classes")
    if logits is None or logits.ndim != 3 or not logits.numel() or not record.student.augmentation:
        raise ValueError("its stored labels lack their logits or their augmentation")
    rows = (len(logits), len(tensors["images"]) * metadata.codec.tiles)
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
    return CachedLabels(table=table, logits=logits, top_classes=top, **vars(record))


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
