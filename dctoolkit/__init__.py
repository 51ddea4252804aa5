"""Compress a labelled image data set into a few synthetic images per class."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dctoolkit.contract.hooks import hookimpl
from dctoolkit.contract.method import Method, Outline, Shape, Task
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
from dctoolkit.units import parse_duration

if TYPE_CHECKING:
    from dctoolkit.augment import Augmentation
    from dctoolkit.condensed import CondensedSet, load
    from dctoolkit.crops import Crops
    from dctoolkit.data.images import Images
    from dctoolkit.execution.run import Init, Run
    from dctoolkit.execution.steps import Step
    from dctoolkit.networks.bn_vit import to_bn_vit
    from dctoolkit.networks.factory import NetworkSpec, build_network, has_batch_norm
    from dctoolkit.networks.fitted import Fitted, Fitting
    from dctoolkit.networks.passes import embed, in_chunks, predict
    from dctoolkit.operations.compare import compare
    from dctoolkit.operations.compress import check_options, compress
    from dctoolkit.operations.evaluate import evaluate
    from dctoolkit.operations.export import export
    from dctoolkit.operations.importing import import_set
    from dctoolkit.operations.ranking import Ranking
    from dctoolkit.operations.relabel import relabel
    from dctoolkit.operations.trials import accuracy, fit
    from dctoolkit.operations.validation import held_out
    from dctoolkit.operations.verdict import Evaluation
    from dctoolkit.packing import coarsened, pack
    from dctoolkit.progress import Progress
    from dctoolkit.recipe import Recipe
    from dctoolkit.storage import cache_folder
    from dctoolkit.teacher import Ahead, Teacher, soft_loss

__all__ = [
    "Ahead",
    "Augmentation",
    "CondensedSet",
    "Crops",
    "DCToolkitError",
    "DCToolkitWarning",
    "DataError",
    "DivergenceError",
    "Evaluation",
    "FileFormatError",
    "Fitted",
    "Fitting",
    "Images",
    "Init",
    "Method",
    "NetworkSpec",
    "OptionError",
    "Outline",
    "PluginError",
    "Progress",
    "Ranking",
    "Recipe",
    "Run",
    "Shape",
    "Step",
    "Task",
    "Teacher",
    "accuracy",
    "build_network",
    "cache_folder",
    "check_options",
    "coarsened",
    "compare",
    "compress",
    "embed",
    "evaluate",
    "export",
    "fit",
    "has_batch_norm",
    "held_out",
    "hookimpl",
    "import_set",
    "in_chunks",
    "load",
    "pack",
    "parse_duration",
    "predict",
    "relabel",
    "require_positive",
    "soft_loss",
    "to_bn_vit",
]

# These import torch, which takes seconds, so they load on first use and `--help` stays instant.
_LAZY = {
    "augment": ("Augmentation",),
    "condensed": ("CondensedSet", "load"),
    "crops": ("Crops",),
    "data.images": ("Images",),
    "execution.run": ("Init", "Run"),
    "execution.steps": ("Step",),
    "networks.bn_vit": ("to_bn_vit",),
    "networks.factory": ("NetworkSpec", "build_network", "has_batch_norm"),
    "networks.fitted": ("Fitted", "Fitting"),
    "networks.passes": ("embed", "in_chunks", "predict"),
    "operations.compare": ("compare",),
    "operations.compress": ("check_options", "compress"),
    "operations.evaluate": ("evaluate",),
    "operations.export": ("export",),
    "operations.importing": ("import_set",),
    "operations.ranking": ("Ranking",),
    "operations.relabel": ("relabel",),
    "operations.trials": ("accuracy", "fit"),
    "operations.validation": ("held_out",),
    "operations.verdict": ("Evaluation",),
    "packing": ("coarsened", "pack"),
    "progress": ("Progress",),
    "recipe": ("Recipe",),
    "storage": ("cache_folder",),
    "teacher": ("Ahead", "Teacher", "soft_loss"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for module, names in _LAZY.items():
            if name in names:
                return getattr(import_module(f"dctoolkit.{module}"), name)
        raise AttributeError(f"module 'dctoolkit' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
