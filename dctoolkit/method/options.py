"""A method's options: read from its fields, filled from a preset, and checked."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from dctoolkit.errors import OptionError, PluginError, some
from dctoolkit.method.protocol import Method
from dctoolkit.utils.checks import name_of

PRESETS = ("fast", "paper")

RESERVED = frozenset(
    {"augment", "checkpoint", "data", "device", "factor", "force", "help", "holdout", "ipc"}
    | {"method", "output", "preset", "progress", "restart", "seed", "size", "skip_unreadable"}
    | {"distributed", "started", "steps", "time", "bytes", "keep", "minimise", "workers"}
    | {"label_column", "image_column", "split_column", "image_folder", "min_classes"}
)
"""The names of `compress`'s own arguments, which a method's options may not take."""


@dataclass(frozen=True, kw_only=True)
class Option:
    """One field of a method, as the command line needs it."""

    name: str
    kind: type
    choices: tuple[Any, ...]
    members: tuple[Any, ...]
    """Every type in its union, without their parameters."""
    default: Any
    help: str

    def checked(self, value: Any) -> Any:
        """Refuse a value of the wrong type. Ranges are the method's own business."""
        if value is None and NoneType in self.members:
            return None
        if tuple in self.members and isinstance(value, list | tuple):
            return tuple(value)
        if Path in self.members and isinstance(value, str | os.PathLike):
            if (path := Path(value).expanduser()).is_file():
                return path
            if not isinstance(value, str):
                raise OptionError(f"{self.name}: {value} is not a file")
        if self.choices and value not in self.choices:
            raise OptionError(f"{self.name} must be one of {some(self.choices)}, not {value!r}")
        accepted = (int, float) if self.kind is float else self.kind
        if not isinstance(value, accepted) and not (self.kind is str and callable(value)):
            raise OptionError(f"{self.name} must be of type {self.kind.__name__}, not {value!r}")
        return float(value) if self.kind is float else value  # so that 1 is recorded as 1.0 is


def options_of(method: type[Method]) -> list[Option]:
    """Describe a method's fields. In a union, the first type is the one a flag is parsed as."""
    if not dataclasses.is_dataclass(method) or not hasattr(method, "condense"):
        raise PluginError(f"{method!r} is not a dataclass with a condense method")
    hints = get_type_hints(method, include_extras=True)
    return [_describe(field, hints[field.name]) for field in dataclasses.fields(method)]


def _describe(field: "dataclasses.Field[Any]", hint: Any) -> Option:
    hint, *notes = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    members = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    choices = get_args(members[0]) if get_origin(members[0]) is Literal else ()
    kind = type(choices[0]) if choices else members[0]
    if field.name in RESERVED:
        raise PluginError(f"its option {field.name!r} clashes with one of dctoolkit's own")
    if kind not in (bool, int, float, str) or field.default is dataclasses.MISSING:
        raise PluginError(f"its option {field.name!r} needs a default and a plain type")
    return Option(
        name=field.name,
        kind=kind,
        choices=choices,
        members=tuple(get_origin(member) or member for member in members),
        default=field.default,
        help=next((note for note in notes if isinstance(note, str)), ""),
    )


def preset_values(method: type[Method], preset: str) -> Mapping[str, Any]:
    """The options that a preset changes from the fields' defaults."""
    presets = getattr(method, "presets", {})
    if preset not in presets and preset not in PRESETS:
        known = sorted({*PRESETS, *presets})
        raise OptionError(f"preset must be one of {some(known)}, not {preset!r}")
    return presets.get(preset, {})


def configure(method: type[Method], preset: str, given: Mapping[str, Any]) -> Method:
    """Build a method from a preset and the user's options, which win."""
    options = {option.name: option for option in options_of(method)}
    values = dict(preset_values(method, preset))
    for name, value in given.items():
        if name not in options:
            known = ", ".join(options) or "none"
            raise OptionError(f"{method.__name__} has no option {name!r}; its options: {known}")
        values[name] = options[name].checked(value)
    try:
        return method(**values)
    except ValueError as error:
        raise OptionError(str(error)) from error


def recorded_options(method: Method) -> dict[str, Any]:
    """A method's options as JSON values. A file or a factory is recorded by its name alone."""
    return {name: _recorded(value) for name, value in option_values(method).items()}


def option_values(method: Method) -> dict[str, Any]:
    return {option.name: getattr(method, option.name) for option in options_of(type(method))}


def _recorded(value: Any) -> Any:
    if isinstance(value, tuple):
        return ",".join(map(str, value))
    if isinstance(value, Path):
        return value.name
    return name_of(value) if callable(value) else value
