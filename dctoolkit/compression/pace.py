"""Share a worker's time among its parts, so that the last of a thousand fare like the first."""

import statistics
import time
from dataclasses import dataclass, field

_BRIEF_SECONDS, _USUAL_SHARE, _RECENT_PARTS = 1.0, 0.9, 15


@dataclass(kw_only=True)
class Pace:
    end: float | None
    images_left: int
    _began: float = 0.0
    _deadline: float = 0.0
    _overrun: float = 0.0
    _speeds: list[float] = field(default_factory=list)
    """For each earlier part: its steps times its images, for each second."""

    def start(self, images: int) -> tuple[float | None, int]:
        """A part's deadline, and the steps that each of its loops takes whatever the clock says.

        Parts overrun by what follows their loops, so each makes up for the usual amount. And one
        stall could use up a brief part's time, so it is owed most of the usual steps.
        """
        self._began = time.monotonic()
        if self.end is None:
            return None, 1
        seconds = (self.end - self._began) * images / self.images_left
        seconds -= max(0, self._overrun / max(1, len(self._speeds)))
        self._deadline = self._began + seconds
        if not self._speeds or seconds > _BRIEF_SECONDS:
            return self._deadline, 1
        usual = statistics.median(self._speeds[-_RECENT_PARTS:]) * seconds / images
        return self._deadline, max(1, int(_USUAL_SHARE * usual))

    def finish(self, images: int, steps: int) -> None:
        """`steps` are those of the part's shortest loop."""
        now = time.monotonic()
        self._overrun += now - self._deadline
        self._speeds.append(steps * images / max(now - self._began, 1e-9))
        self.images_left -= images
