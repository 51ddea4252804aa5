"""A buffer as plain values, with its memory in dctoolkit's file format.

None of our classes is named in them, so moving code cannot break a checkpoint. A key keeps its
meaning for good, and a new one needs a default.
"""

from typing import Any

import torch

from dctoolkit_avalanche import files
from dctoolkit_avalanche.coded import CodedMemory
from dctoolkit_avalanche.condenser import Condenser
from dctoolkit_avalanche.groups import Group, Limits
from dctoolkit_avalanche.items import Form
from dctoolkit_avalanche.memory import Memory

Parts = tuple[Limits, Condenser, Memory | CodedMemory, Form | None]

_IN_THE_FILE = ("condensed", "file", "metadata", "codes")


def pack(
    limits: Limits, condenser: Condenser, memory: Memory | CodedMemory, form: Form | None
) -> dict[str, Any]:
    counts = {k: v for k, v in vars(memory).items() if k not in _IN_THE_FILE}
    if isinstance(memory, CodedMemory):
        file = memory.file
    else:
        file = files.to_bytes(memory.condensed) if memory.condensed else b""
    return {
        "limits": dict(vars(limits)),
        "condenser": {key: value for key, value in vars(condenser).items() if key != "model"},
        "memory": counts | {"groups": [tuple(group) for group in memory.groups]},
        # A tensor, since torch's pickles spell out `bytes` at one and a half times their size.
        "file": torch.frombuffer(bytearray(file), dtype=torch.uint8) if file else None,
        "form": form and dict(vars(form)),
    }


def unpack(state: dict[str, Any]) -> Parts:
    """From what `pack` gave, or from the attributes that release 0.2 pickled."""
    if "limits" not in state:
        return _released(state)
    limits, form = Limits(**state["limits"]), state["form"]
    counts = state["memory"] | {"groups": [Group(*pair) for pair in state["memory"]["groups"]]}
    file = b"" if state["file"] is None else state["file"].cpu().numpy().tobytes()
    memory: Memory | CodedMemory
    if limits.bytes:
        memory = CodedMemory(**counts, file=file)
    else:
        memory = Memory(**counts, condensed=files.from_bytes(file) if file else None)
    return limits, Condenser(**state["condenser"]), memory, form and Form(**form)


def _released(state: dict[str, Any]) -> Parts:
    """It did not count the real images, so each class is taken to have had only those it holds."""
    old, form, memory = state["memory"], state["form"], Memory()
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
    limits = Limits(images=state["max_size"], per_class=state["per_class"])
    return limits, Condenser(**vars(old.condenser)), memory, form and Form(**vars(form))
