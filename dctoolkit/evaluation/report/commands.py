"""The command lines that make a result again. Data goes by its name, since a page is shared."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from dctoolkit.errors import DCToolkitError
from dctoolkit.evaluation.results import Evaluation
from dctoolkit.method import registry
from dctoolkit.method.options import configure, recorded_options
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.sets.metadata import IMPORTED, NO_DATA, Metadata

_FILE = "set.safetensors"


def to_evaluate(
    condensed: CondensedSet, result: Evaluation, test: object, validation: bool
) -> list[str]:
    metadata = condensed.metadata
    data = [metadata.source.name] if metadata.source.images else []
    if metadata.method == IMPORTED:
        options = dict(metadata.options)
        making = ["import", options.pop("file", ""), *data, *_flags(options)]
        making += _flags({"factor": metadata.factor})
    else:
        own = {"method": metadata.method, "preset": metadata.preset, "factor": metadata.factor}
        making = ["compress", *data, *_flags(own | _shared(condensed) | _changed(metadata))]
    judging = ["evaluate", _FILE, *_judging(result, test, validation)]
    if not data and metadata.source.name != NO_DATA:  # a program put it together, such as a memory
        return [_line(judging)]
    return [_line([*making, "-o", _FILE]), _line(judging)]


def to_compare(
    methods: Sequence[str], first: CondensedSet, result: Evaluation, test: object, **flags: Any
) -> list[str]:
    words = ["compare", first.metadata.source.name, *(f"--method={name}" for name in methods)]
    validation = flags.pop("validation")
    return [_line([*words, *_flags(_shared(first) | flags), *_judging(result, test, validation)])]


def _shared(condensed: CondensedSet) -> dict[str, Any]:
    metadata = condensed.metadata
    return {
        "ipc": metadata.ipc,
        "time": metadata.time and f"{metadata.time:.10g}s",
        "steps": metadata.fixed_steps,
        "size": "x".join(map(str, condensed.shape[1:])),
        "augment": ",".join(metadata.augmentation.families) or "none",
        "holdout": metadata.source.holdout,
        "seed": metadata.seed,
        "skip_unreadable": bool(metadata.source.skipped) or None,
    }


def _changed(metadata: Metadata) -> dict[str, Any]:
    """The options that differ from the preset's; all of them where the method is not installed."""
    usual: dict[str, Any] = {}
    with suppress(DCToolkitError):
        usual = recorded_options(
            configure(registry.load_method(metadata.method), metadata.preset, {})
        )
    return {name: value for name, value in metadata.options.items() if usual.get(name) != value}


def _judging(result: Evaluation, test: object, validation: bool) -> list[str]:
    named = Path(test).name if isinstance(test, str | os.PathLike) else test and type(test).__name__
    flags = {"test": named, "validation": validation or None, "protocol": result.protocol}
    models = [f"--model={comparison.model}" for comparison in result.comparisons]
    return [*_flags(flags | {"seeds": len(result.accuracy.values)}), *models]


def _flags(values: dict[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            yield f"--{flag}" if value else f"--no-{flag}"
        elif value is not None:
            yield f"--{flag}={value}"


def _line(words: Sequence[object]) -> str:
    return shlex.join(["dctoolkit", *map(str, words)])
