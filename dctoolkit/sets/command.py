"""The command line that makes a set again. Data goes by its name, since the line is shared."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from dctoolkit.errors import DCToolkitError
from dctoolkit.method import registry
from dctoolkit.method.options import configure, recorded_options
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.sets.metadata import IMPORTED, NO_DATA, Metadata
from dctoolkit.utils.shell import command_line

_COLUMNS = ("label_column", "image_column", "split_column")


def making_command(condensed: CondensedSet, output: str = "set.safetensors") -> str | None:
    """None for a set that a program put together, such as a replay memory."""
    metadata = condensed.metadata
    data = [metadata.source.name] if metadata.source.images else []
    if not data and metadata.source.name != NO_DATA:
        return None
    if metadata.method == IMPORTED:
        options = {**metadata.options, "factor": metadata.factor}
        words = ["import", options.pop("file", ""), *data, *flags(options)]
    else:
        own = {"method": metadata.method, "preset": metadata.preset, "factor": metadata.factor}
        settings = own | shared_flags(condensed) | _search(metadata) | _changed(metadata)
        words = ["compress", *data, *flags(settings)]
    return command_line(["dctoolkit", *words, "-o", output])


def shared_flags(condensed: CondensedSet) -> dict[str, Any]:
    """The settings that `compress` and `compare` both take."""
    metadata = condensed.metadata
    return {
        "ipc": metadata.ipc,
        "bytes": metadata.bytes,
        "time": metadata.time and f"{metadata.time:.10g}s",
        "steps": metadata.fixed_steps,
        "size": "x".join(map(str, condensed.shape[1:])),
        "augment": ",".join(metadata.augmentation.families) or "none",
        "holdout": metadata.source.holdout,
        "seed": metadata.seed,
        "skip_unreadable": bool(metadata.source.skipped) or None,
    } | {name: getattr(metadata.source, name) for name in _COLUMNS}


def flags(values: Mapping[str, Any]) -> Iterator[str]:
    for name, value in values.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            yield f"--{flag}" if value else f"--no-{flag}"
        elif value is not None:
            yield f"--{flag}={value}"


def _search(metadata: Metadata) -> dict[str, Any]:
    """A search holds images out and builds on its earlier sets, so a size would not repeat it."""
    if metadata.keep is None:
        return {}
    keep, unit = f"{100 * metadata.keep:.10g}%", "bytes" if metadata.bytes else None
    return {"ipc": None, "bytes": None, "keep": keep, "minimise": unit}


def _changed(metadata: Metadata) -> dict[str, Any]:
    """The options that differ from the preset's; all of them where the method is not installed."""
    usual: dict[str, Any] = {}
    with suppress(DCToolkitError):
        usual = recorded_options(
            configure(registry.load_method(metadata.method), metadata.preset, {})
        )
    return {name: value for name, value in metadata.options.items() if usual.get(name) != value}
