"""Open the checkpoints of release 0.2, which pickled classes from modules that are gone.

Avalanche loads with dill and takes no unpickler, so dill's is taught the old names. Each old set is
written out in file format 2 and loaded from that, so this knows little of today's classes.
"""

import functools
import json
from types import SimpleNamespace
from typing import Any

import dill
import safetensors.torch

from dctoolkit import Augmentation, CondensedSet, Recipe
from dctoolkit_avalanche.buffer import CondensedBuffer
from dctoolkit_avalanche.files import from_bytes
from dctoolkit_avalanche.rehearsal import Rehearsal
from dctoolkit_avalanche.strategy import CondensedReplay


class _Attributes(SimpleNamespace):
    """Stands for an object of which only the attributes are wanted."""

    __hash__ = object.__hash__  # type: ignore[assignment]


class _ReleasedSet(CondensedSet):
    def __setstate__(self, state: dict[str, Any]) -> None:
        header = {"format_version": 2} | vars(state["metadata"])
        tensors = {"images": state["images"], "labels": state["labels"]}
        if teacher := state["teacher"]:
            fitting = getattr(teacher.network, "fitting", None)
            about = {
                name: vars(teacher)[name] for name in ("architecture", "temperature", "student")
            }
            header["teacher"] = about | {"fitting": fitting}
            tensors |= {f"teacher.{k}": v for k, v in teacher.network.state_dict().items()}
        copies = {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
        file = safetensors.torch.save(copies, {"dctoolkit": json.dumps(header, default=vars)})
        self.__class__, self.__dict__ = CondensedSet, vars(from_bytes(file))  # type: ignore[assignment]


_RELEASED: dict[str, type] = {
    "dctoolkit.augment.Augmentation": Augmentation,
    "dctoolkit.condensed.CondensedSet": _ReleasedSet,
    "dctoolkit.data.images.Images": _Attributes,
    "dctoolkit.metadata.Metadata": _Attributes,
    "dctoolkit.metadata.SourceRecord": _Attributes,
    "dctoolkit.recipe.Recipe": Recipe,
    "dctoolkit.teacher.Teacher": _Attributes,
    "dctoolkit.values.ValueSpace": _Attributes,
    "dctoolkit_avalanche.buffer.CondensedBuffer": CondensedBuffer,
    "dctoolkit_avalanche.condenser.Condenser": _Attributes,
    "dctoolkit_avalanche.items.Form": _Attributes,
    "dctoolkit_avalanche.items._Remembered": _Attributes,
    "dctoolkit_avalanche.items._Shown": _Attributes,
    "dctoolkit_avalanche.memory.Memory": _Attributes,
    "dctoolkit_avalanche.rehearsal.Rehearsal": Rehearsal,
    "dctoolkit_avalanche.strategy.CondensedReplay": CondensedReplay,
}


def install() -> None:
    """Every other name is looked up as before."""
    find_class = dill.Unpickler.find_class

    @functools.wraps(find_class)
    def find_released_class(self: Any, module: str, name: str) -> Any:
        return _RELEASED.get(f"{module}.{name}") or find_class(self, module, name)

    dill.Unpickler.find_class = find_released_class
