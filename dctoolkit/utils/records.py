"""Dataclasses to JSON, and back through a reader that trusts nothing."""

import dataclasses
import json
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints


def to_json(**fields: object) -> str:
    return json.dumps(fields, default=vars, allow_nan=False, sort_keys=True, separators=(",", ":"))


def parse(kind: Any, value: Any, where: str) -> Any:
    """Build `kind` from decoded JSON, or raise ValueError.

    Unknown keys are passed over and absent ones take their defaults, so a record can gain fields.
    """
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        errors = []
        for member in arguments:
            try:
                return parse(member, value, where)
            except ValueError as error:
                errors.append(error)
        raise errors[0]
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        hints = get_type_hints(kind)
        wanted = [
            f.name for f in dataclasses.fields(kind) if f.name in value or not _has_default(f)
        ]
        return kind(**{key: parse(hints[key], value.get(key), key) for key in wanted})
    if origin is tuple and isinstance(value, list):
        return tuple(parse(arguments[0], item, where) for item in value)
    if origin is dict and isinstance(value, dict):
        return {key: parse(arguments[1], item, where) for key, item in value.items()}
    if origin is Literal and value in arguments:
        return value
    if kind is float and type(value) in (int, float) and abs(value) < 1e38:
        return value
    if kind is not float and type(value) is kind:
        return value
    raise ValueError(f"{where!r} is missing or has a value of the wrong kind")


def _has_default(field: "dataclasses.Field[Any]") -> bool:
    return (field.default, field.default_factory) != (dataclasses.MISSING, dataclasses.MISSING)
