"""Compress a labelled image data set into a few synthetic images per class."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dctoolkit.contract.hooks import hookimpl
from dctoolkit.contract.method import Method, Task
from dctoolkit.contract.options import require_positive
from dctoolkit.errors import (
    DataError,
    DCToolkitError,
    DCToolkitWarning,
    DivergenceError,
    FileFormatError,
    OptionError,
    PluginError,
)

if TYPE_CHECKING:
    from dctoolkit.augment import Augmentation
    from dctoolkit.condensed import CondensedSet, load
    from dctoolkit.execution.run import Init, Run
    from dctoolkit.execution.steps import Step
    from dctoolkit.networks.factory import NetworkSpec, build_network, has_batch_norm
    from dctoolkit.networks.passes import embed, in_chunks, predict
    from dctoolkit.operations.compress import compress
    from dctoolkit.operations.evaluate import evaluate
    from dctoolkit.operations.export import export
    from dctoolkit.operations.verdict import Evaluation
    from dctoolkit.recipe import Recipe
    from dctoolkit.teacher import Teacher

__all__ = [
    "Augmentation",
    "CondensedSet",
    "DCToolkitError",
    "DCToolkitWarning",
    "DataError",
    "DivergenceError",
    "Evaluation",
    "FileFormatError",
    "Init",
    "Method",
    "NetworkSpec",
    "OptionError",
    "PluginError",
    "Recipe",
    "Run",
    "Step",
    "Task",
    "Teacher",
    "build_network",
    "compress",
    "embed",
    "evaluate",
    "export",
    "has_batch_norm",
    "hookimpl",
    "in_chunks",
    "load",
    "predict",
    "require_positive",
]

# These import torch, which takes seconds, so they load on first use and `--help` stays instant.
_LAZY = {
    "augment": ("Augmentation",),
    "condensed": ("CondensedSet", "load"),
    "execution.run": ("Init", "Run"),
    "execution.steps": ("Step",),
    "networks.factory": ("NetworkSpec", "build_network", "has_batch_norm"),
    "networks.passes": ("embed", "in_chunks", "predict"),
    "operations.compress": ("compress",),
    "operations.evaluate": ("evaluate",),
    "operations.export": ("export",),
    "operations.verdict": ("Evaluation",),
    "recipe": ("Recipe",),
    "teacher": ("Teacher",),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _LAZY.items():
            if name in names:
                return getattr(import_module(f"dctoolkit.{module}"), name)
        raise AttributeError(f"module 'dctoolkit' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
