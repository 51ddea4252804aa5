"""Share trainings among the cores, and keep each one's answers so that none is done twice."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dctoolkit.runtime.local import run_on_workers
from dctoolkit.runtime.workers import Workers
from dctoolkit.utils.progress import Progress
from dctoolkit.utils.storage import cache_entry, replacing
from dctoolkit.utils.units import format_duration

Show = Callable[[float], None]

_ANNOUNCED_SECONDS = 5


@dataclass(frozen=True, kw_only=True)
class Trial:
    """One network, trained and tested. It runs on one thread, so it is the same on any worker."""

    key: tuple[object, ...]
    """All that its answers depend on."""
    lasting: bool
    """Whether the key holds in another process too. A user's own network may have been edited."""
    seconds: Callable[[], float]
    run: Callable[[Show], Tensor]
    """Gives whether each test image was classified correctly."""


@dataclass(kw_only=True)
class Runner:
    device: torch.device
    workers: int
    display: Progress
    done: dict[tuple[object, ...], Tensor]

    def is_done(self, trial: Trial) -> bool:
        if trial.key not in self.done and trial.lasting:
            with suppress(OSError, ValueError, EOFError):
                self.done[trial.key] = torch.from_numpy(np.load(_entry(trial, self.device)))
        return trial.key in self.done

    def seconds(self, trials: Sequence[Trial]) -> float:
        """An estimate of the wall-clock time for those that are still to do."""
        return max((sum(t.seconds() for t in own) for own in self._shared(trials)), default=0.0)

    def run(self, trials: Sequence[Trial]) -> None:
        shares, device, display = self._shared(trials), self.device, self.display
        seconds = [trial.seconds() for own in shares[:1] for trial in own]
        count = sum(map(len, shares))
        stage = f"Training {count} classifier{'s' * (count > 1)}"
        if sum(seconds) >= _ANNOUNCED_SECONDS:
            display.note(f"{stage}: about {format_duration(sum(seconds))}.")

        def work(workers: Workers) -> list[list[Tensor]]:
            answers: list[Tensor] = []

            def show(fraction: float) -> None:
                if workers.is_rank_zero:  # which has the most to do
                    workers.raise_if_failed()
                    done = sum(seconds[: len(answers)]) + fraction * seconds[len(answers)]
                    display.update(stage, done / sum(seconds))

            for trial in shares[workers.rank]:
                answers.append(trial.run(show))
                if trial.lasting:
                    _save(_entry(trial, device), answers[-1])
            return workers.gather(answers)

        if shares:
            for own, answers in zip(shares, run_on_workers(len(shares), work, device), strict=True):
                self.done |= {trial.key: right for trial, right in zip(own, answers, strict=True)}

    def answers(self, trials: Sequence[Trial]) -> Tensor:
        """(trials, test images), once they have been run."""
        return torch.stack([self.done[trial.key] for trial in trials])

    def _shared(self, trials: Sequence[Trial]) -> list[list[Trial]]:
        """Each worker's trials: the longest first, each to the worker that has the least."""
        wanted = {trial.key: trial for trial in trials if not self.is_done(trial)}.values()
        shares: list[list[Trial]] = [[] for _ in range(min(self.workers, len(wanted)))]

        def load(own: list[Trial]) -> float:
            return sum(trial.seconds() for trial in own)

        for trial in sorted(wanted, key=lambda trial: -trial.seconds()):
            min(shares, key=load).append(trial)
        return sorted(shares, key=load, reverse=True)


def _entry(trial: Trial, device: torch.device) -> Path:
    return cache_entry("scores", trial.key, device.type, version("dctoolkit"), suffix=".npy")


def _save(path: Path, right: Tensor) -> None:
    """A cache that cannot be written costs only time."""
    with suppress(OSError), replacing(path) as temporary, temporary.open("wb") as file:
        np.save(file, right.numpy())
