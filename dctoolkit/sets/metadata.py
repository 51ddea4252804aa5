"""What a file says about itself, and a reader for it that trusts nothing."""

import dataclasses
import json
import re
from dataclasses import dataclass
from importlib.metadata import version
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from dctoolkit.images.augment import Augmentation
from dctoolkit.images.normalisation import ValueSpace
from dctoolkit.networks.fitted import Fitting
from dctoolkit.training.recipe import Recipe
from dctoolkit.utils.checks import require_positive

NO_DATA = "no data"
"""The source of a set that was made from none."""
IMPORTED = "imported"
"""The method of a set that other code made."""


@dataclass(frozen=True, kw_only=True)
class SourceRecord:
    """The real data that a set was made from."""

    name: str
    built_in: bool
    """Whether `name` is one of the sets known by name, and not a file's or a class's."""
    fingerprint: str
    images: int
    """How many the method could see. With 0, the set stands for no one source."""
    has_test: bool
    """Whether it came with a held-out split of its own."""
    holdout: float
    named_classes: bool
    skipped: tuple[str, ...]

    def __post_init__(self) -> None:
        if not re.fullmatch("[0-9a-f]{64}", self.fingerprint) or not 0 <= self.holdout < 1:
            raise ValueError("the source's fingerprint or holdout is malformed")


@dataclass(frozen=True, kw_only=True)
class TeacherRecord:
    architecture: str
    temperature: float
    student: Recipe
    fitting: Fitting | None


@dataclass(frozen=True, kw_only=True)
class LabelsRecord:
    temperature: float
    student: Recipe

    def __post_init__(self) -> None:
        require_positive(temperature=self.temperature)


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """Everything but the tensors. It holds no clock time, so equal runs give equal files."""

    classes: tuple[str, ...]
    label_values: tuple[int | str, ...] | None
    """The source's own label for each class. With None, a label is its class's number."""
    normalisation: ValueSpace
    real_normalisation: ValueSpace | None = None
    """Set where the stored images leave the range of real ones, whose bytes this then describes."""
    factor: int
    augmentation: Augmentation
    method: str
    preset: str
    options: dict[str, bool | int | float | str | None]
    ipc: int
    seed: int
    time: float | None = None
    fixed_steps: int | None = None
    """The budget that was asked for, in seconds or in steps."""
    steps: int
    """Steps done, over all parts."""
    losses: tuple[float, ...]
    """The loss over the run, averaged over parts, in equal stretches."""
    source: SourceRecord
    versions: dict[str, str]

    def __post_init__(self) -> None:
        require_positive(factor=self.factor, ipc=self.ipc)
        for names in (self.classes, self.label_values or self.classes):
            if not len(set(names)) == len(names) == len(self.classes):
                raise ValueError("each class needs its own name and its own label")

    @property
    def real_space(self) -> ValueSpace:
        return self.real_normalisation or self.normalisation


def installed_versions() -> dict[str, str]:
    return {package: version(package) for package in ("dctoolkit", "torch")}


def to_json(**fields: object) -> str:
    return json.dumps(fields, default=vars, allow_nan=False, sort_keys=True)


def parse(kind: Any, value: Any, where: str) -> Any:
    """Build `kind` from decoded JSON, or raise ValueError. Unknown keys are passed over."""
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
        hints = get_type_hints(kind).items()
        return kind(**{key: parse(hint, value.get(key), key) for key, hint in hints})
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
