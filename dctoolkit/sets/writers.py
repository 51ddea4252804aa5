"""The formats of an export. Each takes the images a few at a time, so memory stays level."""

import io
import json
import math
import zipfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dctoolkit.errors import OptionError
from dctoolkit.images.pictures import to_pil
from dctoolkit.labels.base import View
from dctoolkit.sets.card import card_of
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.utils.progress import Progress

_CHUNK_VALUES = 2**22


@dataclass(frozen=True, eq=False)
class Contents:
    """A set, with its classes in the order that the export's readers will number them."""

    condensed: CondensedSet
    order: Sequence[int]
    progress: Progress

    @cached_property
    def card(self) -> dict[str, Any]:
        return card_of(self.condensed, self.order)

    @cached_property
    def members(self) -> list[Tensor]:
        return [self.condensed.training_images.by_class[number] for number in self.order]

    def labels(self, indices: Tensor) -> Any:
        return (
            torch.tensor(self.order)
            .argsort()[self.condensed.training_images.labels[indices]]
            .numpy()
        )

    def soft_labels(self, indices: Tensor) -> Any:
        data, unmixed = self.condensed.training_images, View(torch.empty(0))
        rows = self.condensed.labeller.targets(data, torch.zeros_like(indices), indices, unmixed)
        return rows[:, self.order].numpy()

    def chunks(self, indices: Tensor, before: int = 0) -> Iterator[Tensor]:
        """`before` images have been written ahead of these."""
        values = math.prod(self.condensed.shape) + len(self.order) * self.card["soft_labels"]
        for chunk in indices.split(max(1, _CHUNK_VALUES // values)) if len(indices) else ():
            self.progress.update("Exporting", before / len(self.condensed))
            before += len(chunk)
            yield chunk

    def pngs(self, indices: Tensor) -> list[bytes]:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:  # zlib releases the GIL
            return list(pool.map(_png, self.condensed.pixels(indices)))


def write_class(contents: Contents, position: int, folder: Path, before: int) -> None:
    """Files are written in order, so only the last that a stopped export left is redone."""
    members = contents.members[position]
    folder.mkdir(exist_ok=True)
    number, digits = max(0, len(list(folder.glob("*.png"))) - 1), max(5, len(str(len(members) - 1)))
    for chunk in contents.chunks(members[number:], before + number):
        for png in contents.pngs(chunk):
            (folder / f"{number:0{digits}}.png").write_bytes(png)
            number += 1


def write_npz(contents: Contents, path: Path) -> None:
    card, indices = contents.card, torch.cat(contents.members)
    channels, height, width = card["shape"]
    small = {
        "labels": contents.labels(indices),
        "classes": np.array(card["classes"]),
        "mean": np.array(card["mean"], np.float32),
        "std": np.array(card["std"], np.float32),
        "card": np.array(json.dumps(card)),
    } | ({"soft_labels": contents.soft_labels(indices)} if card["soft_labels"] else {})
    shape = (len(indices), height, width, channels)
    with zipfile.ZipFile(path, "w") as archive:
        with archive.open("images.npy", "w", force_zip64=True) as file:
            header = {"descr": "|u1", "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(file, header)
            for chunk in contents.chunks(indices):
                file.write(contents.condensed.pixels(chunk).permute(0, 2, 3, 1).numpy().tobytes())
        for name, array in small.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)


def write_parquet(contents: Contents, path: Path) -> None:
    """As Hugging Face's `datasets` writes it: PNG bytes, and the features in the schema."""
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ModuleNotFoundError as error:
        raise OptionError("writing Parquet needs pyarrow: pip install pyarrow") from error
    card = contents.card
    picture = pa.struct({"bytes": pa.binary(), "path": pa.string()})
    types = {"image": picture, "label": pa.int64()}
    features: dict[str, Any] = {
        "image": {"_type": "Image"},
        "label": {"_type": "ClassLabel", "names": card["classes"]},
    }
    if card["soft_labels"]:
        types["soft_label"] = pa.list_(pa.float32())
        value = {"_type": "Value", "dtype": "float32"}
        features["soft_label"] = {"_type": "Sequence", "feature": value}
    about = {"huggingface": {"info": {"features": features}}, "card": card}
    schema = pa.schema(types, {key: json.dumps(value) for key, value in about.items()})
    with pq.ParquetWriter(path, schema) as writer:
        for chunk in contents.chunks(torch.cat(contents.members)):
            images = [{"bytes": png, "path": None} for png in contents.pngs(chunk)]
            columns = {"image": images, "label": contents.labels(chunk)}
            if card["soft_labels"]:
                columns["soft_label"] = list(contents.soft_labels(chunk))
            writer.write_table(pa.table(columns, schema))


def _png(pixels: Tensor) -> bytes:
    to_pil(pixels).save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return buffer.getvalue()
