"""A buffer as plain values, with its memory in dctoolkit's file format.

None of our classes is named in them, so moving code cannot break a checkpoint. A key keeps its
meaning for good, and a new one needs a default.
"""

import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import dctoolkit
from dctoolkit import CondensedSet
from dctoolkit_avalanche.condenser import Condenser
from dctoolkit_avalanche.items import Form
from dctoolkit_avalanche.memory import Group, Memory


def pack(condenser: Condenser, memory: Memory, form: Form | None) -> dict[str, Any]:
    plain = {
        "groups": [tuple(group) for group in memory.groups],
        "condensed": None if memory.condensed is None else _to_file(memory.condensed),
    }
    return {
        "condenser": dict(vars(condenser)),
        "memory": vars(memory) | plain,
        "form": form and dict(vars(form)),
    }


def unpack(state: dict[str, Any]) -> tuple[Condenser, Memory, Form | None]:
    """From what `pack` gave, or from the attributes that release 0.2 pickled."""
    if "condenser" not in state:
        return _released(state["memory"], state["form"])
    memory, form = Memory(**state["memory"]), state["form"]
    memory.groups = [Group(*pair) for pair in memory.groups]
    if (file := state["memory"]["condensed"]) is not None:
        memory.condensed = from_file(file.cpu().numpy().tobytes())
    return Condenser(**state["condenser"]), memory, form and Form(**form)


def from_file(data: bytes) -> CondensedSet:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "memory").write_bytes(data)
        return dctoolkit.load(Path(folder, "memory"))


def _to_file(condensed: CondensedSet) -> Tensor:
    """As a tensor, since torch's pickles spell out `bytes` at one and a half times their size."""
    with tempfile.TemporaryDirectory() as folder:
        condensed.save(path := Path(folder, "memory"))
        return torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.uint8)


def _released(old: Any, form: Any) -> tuple[Condenser, Memory, Form | None]:
    """It did not count the real images, so each class is taken to have had only those it holds."""
    memory = Memory()
    if old.condensed is not None:
        held = list(old.condensed.training_images.counts)
        memory = Memory(
            groups=[Group(*pair) for pair in old.groups],
            condensed=old.condensed,
            seen=held,
            held=held,
            whole=False,
            judged=True,
            soft=old.taught,
        )
    return Condenser(**vars(old.condenser)), memory, form and Form(**vars(form))
