"""The errors that a user can cause, and fix."""

from collections.abc import Iterable


class DCToolkitError(Exception):
    """A problem with the input. Its message is one line that names the cause."""


class OptionError(DCToolkitError, ValueError):
    """An argument or a method's option is unknown or out of range."""


class TimeBudgetError(OptionError):
    """The time is too short to optimise every class. `enough` is seconds that will do."""

    def __init__(self, given: float, enough: float, classes: int) -> None:
        super().__init__(given, enough, classes)
        self.enough = enough

    def __str__(self) -> str:
        given, enough, classes = self.args
        flag = f"{enough // 60:.0f}m" if enough % 60 == 0 else f"{enough:.0f}s"
        return (
            f"{given:g} s is too short to optimise all {classes:,} classes on this machine; "
            f"give it --time {flag}, or use fewer or smaller images"
        )


class DataError(DCToolkitError):
    """The real images cannot be read or used."""


class FileFormatError(DCToolkitError):
    """The file is not a condensed set that this release can read."""


class PluginError(DCToolkitError):
    """A method failed to load, or broke the contract."""


class DivergenceError(DCToolkitError):
    """An optimisation produced NaN or infinite values."""


class DCToolkitWarning(UserWarning):
    """The work went on, but its result is not quite what was asked for."""


def some(items: Iterable[object], limit: int = 5) -> str:
    """Quote the first few items for a message, and count the rest."""
    quoted = [repr(str(item)) for item in items]
    rest = f" and {len(quoted) - limit:,} more" if len(quoted) > limit else ""
    return ", ".join(quoted[:limit]) + rest
