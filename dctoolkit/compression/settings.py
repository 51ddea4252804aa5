"""The arguments of `compress` that decide its result, checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dctoolkit.data.options import ReadOptions
from dctoolkit.errors import OptionError
from dctoolkit.images.augment import Augmentation
from dctoolkit.method.options import RESERVED
from dctoolkit.utils.checks import require_whole
from dctoolkit.utils.units import parse_bytes, parse_duration, parse_size

DEFAULT_IPC = 10


@dataclass(frozen=True, kw_only=True)
class Settings:
    """None leaves a choice to the data and the method."""

    preset: str = "fast"
    ipc: int | None = None
    bytes: int | None = None
    time: float | None = None
    steps: int | None = None
    factor: int | None = None
    size: tuple[int, int] | None = None
    augment: str = "auto"
    holdout: float | None = None
    seed: int = 0
    min_classes: int = 2

    def __post_init__(self) -> None:
        require_whole(ipc=self.ipc, bytes=self.bytes, steps=self.steps, factor=self.factor)
        if type(self.seed) is not int:
            raise OptionError(f"seed must be a whole number, not {self.seed!r}")
        if self.time is not None and self.steps is not None:
            raise OptionError("give either time or steps, not both")
        if self.holdout is not None and not 0 <= self.holdout < 1:
            raise OptionError(f"holdout must be a share from 0 to below 1, not {self.holdout}")
        self.augmentation()

    def augmentation(self) -> Augmentation | None:
        """None stands for `auto`."""
        if self.augment == "auto":
            return None
        names = [] if self.augment == "none" else self.augment.split(",")
        return Augmentation(tuple(name.strip() for name in names))


def parse_arguments(given: Mapping[str, Any]) -> tuple[Settings, ReadOptions, dict[str, Any]]:
    """Sort keywords of `compress` into its settings, how to read, and the method's options."""
    parsers: dict[str, Any] = {"bytes": parse_bytes, "time": parse_duration, "size": parse_size}
    values = {k: parsers[k](v) if k in parsers and v is not None else v for k, v in given.items()}
    settings, reading = (
        {name: values[name] for name in vars(kind()) if name in values}
        for kind in (Settings, ReadOptions)
    )
    own = {name: value for name, value in given.items() if name not in RESERVED}
    return Settings(**settings), ReadOptions(**reading), own
