"""The step iterator, through which the core owns every optimisation loop."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from dctoolkit.errors import DivergenceError
from dctoolkit.runtime.checkpoint import Checkpoint, loop_key
from dctoolkit.runtime.trained import Entry
from dctoolkit.runtime.workers import Workers
from dctoolkit.utils.hardware import CPU
from dctoolkit.utils.seeding import reseed

T = TypeVar("T")

CURVE_POINTS = 50
_TICK_SECONDS = 0.2  # reading a loss waits for the GPU, so losses are read this rarely


@dataclass(frozen=True)
class Step:
    """One turn of a loop."""

    index: int
    fraction: float
    """How much of the loop is behind it, from 0 to 1, by steps or by time."""
    _losses: list[tuple[float, Tensor]]
    _loops: "Loops"
    _reseed: Callable[..., None]

    @property
    def cosine(self) -> float:
        """A factor that falls from 1 to 0 over the loop."""
        return (1 + math.cos(math.pi * self.fraction)) / 2

    def descend(self, optimiser: Optimizer, loss: Tensor, lr: float | None = None) -> None:
        """Take one step down `loss`. Pass it detached if its gradients are already accumulated."""
        if loss.requires_grad:
            loss.backward()
        if lr is not None:
            for group in optimiser.param_groups:
                group["lr"] = lr
        optimiser.step()
        optimiser.zero_grad()
        self._losses.append((self.fraction, loss.detach()))

    def share(self, items: Iterable[T]) -> Iterator[T]:
        """This worker's items, each with its own seed, so that it does not matter who takes it."""
        self._loops.shares_work = True
        for position, item in self._loops.workers.mine(list(enumerate(items))):
            self._reseed(position)
            yield item
        self._reseed("shared")

    def total(self, tensor: Tensor) -> Tensor:
        """Sum a tensor, in place, over the workers that shared items out."""
        return self._loops.workers.sum_(tensor)

    def synchronise(self, network: nn.Module) -> None:
        """Give all workers the same weights, which rounding on a GPU can pull apart."""
        for tensor in network.state_dict().values():
            self._loops.workers.broadcast_(tensor)


@dataclass
class History:
    """The steps done, and a sum and a count of losses for each stretch of the run."""

    steps: int = 0
    sums: list[float] = field(default_factory=lambda: [0.0] * CURVE_POINTS)
    counts: list[int] = field(default_factory=lambda: [0] * CURVE_POINTS)

    def add(self, other: "History") -> None:
        self.steps += other.steps
        self.sums = [a + b for a, b in zip(self.sums, other.sums, strict=True)]
        self.counts = [a + b for a, b in zip(self.counts, other.counts, strict=True)]

    def curve(self) -> tuple[float, ...]:
        return tuple(s / n for s, n in zip(self.sums, self.counts, strict=True) if n)


@dataclass(kw_only=True)
class Loops:
    """The loops of one part. Each is seeded, timed, shown, checked and checkpointed."""

    seed: int
    name: str = "loop"
    device: torch.device = CPU
    deadline: float | None = None
    fixed_steps: int | None = None
    default_share: float = 1.0
    least_steps: int = 1
    """Taken whatever the clock says, so that no part is left as it started."""
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    workers: Workers = field(default_factory=Workers)
    """The workers that run these loops together, step for step."""
    show: Callable[[str | None, float], None] = lambda stage, fraction: None
    after_step: Callable[[dict[str, Any]], None] = lambda state: None
    history: History = field(default_factory=History)
    lengths: list[int] = field(default_factory=list)
    """The steps of each loop that has ended."""
    seconds_in_steps: float = 0.0
    shares_work: bool = False
    """Whether a step has divided its work among the workers."""
    _begun: int = 0

    def seconds_left(self) -> float:
        return math.inf if self.deadline is None else self.deadline - time.monotonic()

    def __call__(
        self,
        count: int,
        cached: Entry | None = None,
        /,
        *,
        share: float | None = None,
        stage: str | None = None,
        **state: Any,
    ) -> Iterator[Step]:
        """Yield up to `count` steps, within `share` of the time left.

        `state` holds all that one step hands to the next: tensors, and objects with a `state_dict`.
        With `cached`, an earlier run's end stands in for the loop, or this one's is kept.
        """
        self._begun += 1
        key, count = loop_key(self.name, self._begun), self.fixed_steps or count
        share = self.default_share if share is None else share
        history, resumed_at = self._restore(key, state, cached, self.seconds_left() * share)
        # A resumed loop has used `resumed_at` of its share, which the time left no longer holds.
        seconds = self.seconds_left() * share * (1 - resumed_at) / max(1e-9, 1 - share * resumed_at)
        began = ticked = time.monotonic()
        losses: list[tuple[float, Tensor]] = []
        wanted = self.seconds_left() > 0 or history.steps < self.least_steps
        fraction, first = self.workers.broadcast(resumed_at if wanted else 1.0), history.steps
        owed = max(1, self.least_steps)
        while fraction < 1:
            seed_step = partial(reseed, self.device, self.seed, key, history.steps)
            seed_step()
            yield Step(history.steps, fraction, losses, self, seed_step)
            self.after_step(state)
            history.steps += 1
            now = time.monotonic()
            fraction = history.steps / count
            if self.deadline is not None:
                used = (now - began) / max(seconds, 1e-9)
                if (
                    used * (1 + 0.5 / (history.steps - first)) > 1
                ):  # nearer to the end than after another
                    used = 1
                by_clock = resumed_at + (1 - resumed_at) * used
                fraction = min(1, max(fraction, min(by_clock, history.steps / owed)))
                fraction = self.workers.broadcast(fraction)
            if now - ticked >= _TICK_SECONDS or fraction >= 1:
                ticked = now
                _record(losses, history, state)
                self.show(stage, fraction)
                # A loop's end is always kept, since a later checkpoint builds on it.
                due = self.checkpoint.is_due()
                if self.workers.is_rank_zero and self.checkpoint.folder and (due or fraction >= 1):
                    self.checkpoint.hold(key, _snapshot(state, history, fraction))
                    if due:
                        self.checkpoint.save()
        self.seconds_in_steps += time.monotonic() - began
        if cached and self.workers.is_rank_zero and history.steps and resumed_at < 1:
            allowed = seconds / (1 - resumed_at)
            cached.save(_snapshot(state, history, 1.0), allowed, whole=history.steps >= count)
        self.history.add(history)
        self.lengths.append(history.steps)
        reseed(self.device, self.seed, key, "after")

    def _restore(
        self, key: str, state: dict[str, Any], cached: Entry | None, seconds: float
    ) -> tuple[History, float]:
        """Load the loop's checkpoint, if it has one. Workers all start from rank 0's state."""
        saved = None
        if self.workers.is_rank_zero:
            saved = self.checkpoint.load(key)
            if saved is None and cached and (saved := cached.load(seconds)):
                self.checkpoint.hold(key, saved)  # a resumed run needs it, whatever the cache has
        if self.workers.size > 1:
            saved = self.workers.broadcast(saved or _snapshot(state, History(), 0.0))
        if saved is None:
            return History(), 0.0
        for name, value in state.items():
            if isinstance(value, Tensor):
                value.detach().copy_(saved["state"][name])
            else:
                value.load_state_dict(saved["state"][name])
        return History(**saved["history"]), saved["fraction"]


def _snapshot(state: dict[str, Any], history: History, fraction: float) -> dict[str, Any]:
    values = {k: v.detach() if isinstance(v, Tensor) else v.state_dict() for k, v in state.items()}
    return {"state": values, "history": vars(history), "fraction": fraction}


def _record(losses: list[tuple[float, Tensor]], history: History, state: dict[str, Any]) -> None:
    """Move new losses into the history, and stop if they or the state are no longer numbers."""
    values = torch.stack([loss for _, loss in losses]).tolist() if losses else []
    tensors = [value for value in state.values() if isinstance(value, Tensor)]
    if not all(map(math.isfinite, values)) or not all(t.isfinite().all() for t in tensors):
        raise DivergenceError(
            f"the optimisation reached NaN or infinity by step {history.steps}; "
            "try a tenth of the learning rate (--lr)"
        )
    for (fraction, _), value in zip(losses, values, strict=True):
        history.sums[int(fraction * CURVE_POINTS)] += value
        history.counts[int(fraction * CURVE_POINTS)] += 1
    losses.clear()
