"""Checks and names for the values that users pass."""

import math

from dctoolkit.errors import OptionError


def name_of(factory: object) -> str:
    """A name itself, or a function's or class's name, which stays the same from run to run."""
    if isinstance(factory, str):
        return factory
    return getattr(factory, "__name__", type(factory).__name__)


def require_positive(**values: float | None) -> None:
    """Refuse any value that is set but is not a finite number above zero."""
    for name, value in values.items():
        if value is not None and not 0 < value < math.inf:
            raise OptionError(f"{name} must be above 0, not {value}")


def require_whole(**values: object) -> None:
    """Refuse any value that is set but is not a whole number above zero."""
    for name, value in values.items():
        if value is not None and type(value) is not int:
            raise OptionError(f"{name} must be a whole number, not {value!r}")
        require_positive(**{name: value})
