"""Progress on stderr: a bar in a terminal or notebook, an occasional line in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import TracebackType
from typing import TYPE_CHECKING, Self

from dctoolkit.utils.units import format_duration

if TYPE_CHECKING:
    from rich.console import Console

_LOG_SECONDS = 30
_SAID = ContextVar[set[str]]("said")


def printable(text: object) -> str:
    """Spell out control characters, so that a user's text cannot steer the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(text))


def plain_console(*, stderr: bool = False) -> "Console":
    """A console that reads no markup, and does not break lines that a user may copy."""
    from rich.console import Console  # a third of the start of a command that needs none

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


@contextmanager
def without_repeats(said: set[str]) -> Iterator[None]:
    """Leave out the notes that are in `said`, and add the others to it."""
    token = _SAID.set(said)
    try:
        yield
    finally:
        _SAID.reset(token)


class Progress:
    """Shows the stage and the time left. Use it as a context."""

    def __init__(self, shown: bool) -> None:
        from rich import progress

        self._console = plain_console(stderr=True)
        self._console.quiet = not shown
        self._live = shown and (self._console.is_terminal or self._console.is_jupyter)
        self._bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TextColumn("{task.fields[left]}", markup=False),
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task("Starting", total=1, left="")
        self._stage = ""
        self._began = (time.monotonic(), 0.0)
        self._logged = time.monotonic()
        self.deadline: float | None = None
        """When the whole job must end. Without one, the time left is the stage's, estimated."""

    def __enter__(self) -> Self:
        if self._live:
            self._bar.start()
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if self._live:
            self._bar.stop()

    def __reduce__(self) -> tuple[type, tuple[bool]]:
        """Only the process that made it shows anything."""
        return Progress, (False,)

    def note(self, text: str) -> None:
        if text not in (said := _SAID.get(set())):
            said.add(text)
            self._console.print(printable(text))

    def update(self, stage: str, fraction: float) -> None:
        now = time.monotonic()
        if stage != self._stage:
            self._stage, self._began = stage, (now, fraction)
        seconds, done = now - self._began[0], fraction - self._began[1]
        left = ""
        if self.deadline is not None:
            left = f"{format_duration(max(0, self.deadline - now))} left"
        elif done > 0:
            left = f"about {format_duration(seconds * (1 - fraction) / done)} left"
        if self._live:
            self._bar.update(
                self._task,
                description=printable(stage),
                completed=fraction,
                left=left,
                refresh=True,
            )
        elif now - self._logged >= _LOG_SECONDS:
            self._logged = now
            self._console.print(printable(f"{stage}: {fraction:.0%} {left}".rstrip()))
