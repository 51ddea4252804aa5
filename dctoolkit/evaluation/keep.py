"""Find the smallest set that keeps a share of the whole data's accuracy."""

import math
import time
import warnings
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from torch import Tensor

from dctoolkit.compression.execute import Context, execute, identity_of
from dctoolkit.compression.plan import make_plan
from dctoolkit.compression.settings import Settings
from dctoolkit.data.holdout import divide
from dctoolkit.data.load import RealData
from dctoolkit.errors import DataError, DCToolkitWarning, TimeBudgetError
from dctoolkit.evaluation.answers import Examiner
from dctoolkit.evaluation.size_search import Point, near_miss, next_size
from dctoolkit.method.protocol import Method
from dctoolkit.runtime.checkpoint import Checkpoint, claimed
from dctoolkit.sets.condensed import CondensedSet, load
from dctoolkit.utils.units import format_bytes, format_duration

Unit = Literal["images", "bytes"]

_HELD_OUT, _MOST_HELD_OUT, _FEWEST_HELD_OUT = 0.2, 3000, 20
_SECONDS, _LONG_SECONDS, _LONG_FROM = 540, 840, 10_000  # the default budget, by the images
_WHOLE_PIXELS = 350_000  # trained on for each second of the budget: a fifth of it, on one core
_TRIALS = 5  # under a time budget; later ones get more of it
_LEAST_SECONDS = 0.04  # of the budget: a briefer trial says little
_RANDOM_STEP = 4
_CLASS_BYTES, _HEADER_BYTES = (200, 10_000), 4000  # the first size that is tried in bytes


def kept_share(ours: Tensor, whole: Tensor) -> tuple[float, float]:
    """The share of the whole data's accuracy that is kept, and that less one standard error.

    Both are (trainings, images) right answers on the same images, whose luck therefore cancels.
    """
    ours, whole = ours.double().mean(0), whole.double().mean(0)
    accuracy = max(float(whole.mean()), 1e-9)
    share = float(ours.mean()) / accuracy
    return share, share - float((ours - share * whole).std()) / accuracy / math.sqrt(len(ours))


def smallest_set(
    data: RealData, method: Method, settings: Settings, context: Context, share: float, unit: Unit
) -> CondensedSet:
    """Search on images that are cut from the training data, so that no verdict ever meets them."""
    real, held_out = divide(data.real, min(_HELD_OUT, _MOST_HELD_OUT / len(data.real)))
    if len(held_out) < _FEWEST_HELD_OUT:
        raise DataError(
            f"{len(data.real):,} images are too few to measure a share of their accuracy on; "
            "name a size with --ipc instead"
        )
    context.display.note(f"Searching for the size on {len(held_out):,} of the training images.")
    state = Checkpoint(context.folder)
    identity = identity_of(method, settings, data.fingerprint) | {"keep": share, "minimise": unit}
    with state.opened(identity, context.restart):
        usual = _LONG_SECONDS if len(real) > _LONG_FROM else _SECONDS
        seconds = math.inf if settings.steps else settings.time or usual
        if not settings.steps and not settings.time:
            context.display.note(
                f"Time budget: up to {format_duration(seconds)} (--time changes it)."
            )
        if state.saved_seconds:
            context.display.note(
                f"Resuming after {format_duration(state.saved_seconds)} of saved work."
            )
        running: dict[str, Any] = {"device": context.device, "workers": context.local_workers}
        search = _Search(
            data=replace(data, real=real),
            method=method,
            settings=replace(
                settings, factor=settings.factor or 1
            ),  # a tile is an image to train on
            context=context,
            share=share,
            unit=unit,
            examiner=Examiner(held_out, real, display=context.display, **running),
            state=state,
            seconds=seconds,
            deadline=context.started + 0.98 * seconds - state.saved_seconds,
        )
        return search.run()


@dataclass(kw_only=True)
class _Search:
    data: RealData
    method: Method
    settings: Settings
    context: Context
    share: float
    unit: Unit
    examiner: Examiner
    state: Checkpoint
    seconds: float
    deadline: float
    tried: dict[Point, CondensedSet] = field(default_factory=dict)
    whole: Tensor | None = None
    judging_seconds: float = 0.0

    def run(self) -> CondensedSet:
        classes = len(self.data.classes)
        first = 1
        if self.unit == "bytes":
            each = int(np.clip(math.prod(self.data.real.shape) // 4, *_CLASS_BYTES))
            first = _HEADER_BYTES + classes * each
        like = self._try(first, 1 / (_TRIALS + 1))
        random = self._random_curve(like)
        most = max(self.data.real.counts)
        most *= classes * math.prod(self.data.real.shape) if self.unit == "bytes" else 1
        for left in range(_TRIALS - 1 if self.seconds < math.inf else 99, 0, -1):
            last = left == 1 or self._seconds_left() < 3 * _LEAST_SECONDS * self.seconds
            size = next_size(list(self.tried), random, self.share, most, last)
            if self.seconds < math.inf and (again := near_miss(list(self.tried), self.share)):
                size, last = again, True
            if size is None or self._seconds_left() < _LEAST_SECONDS * self.seconds < math.inf:
                break
            try:
                self._try(size, 1 if last else 1 / min(left, 3))
            except TimeBudgetError:
                break
            if last:
                break
        return self._choice()

    def _try(self, size: int, fraction: float) -> CondensedSet:
        """Make and judge a set in a fraction of the time left, or take up an earlier attempt's."""
        name, folder = f"trial{len(self.tried)}", self.context.folder
        planned = self.state.load(name) or {"size": size, "time": fraction * self._seconds_left()}
        file = folder and folder / f"{name}.safetensors.dctoolkit-state"
        if file and file.exists():
            made = load(file)
        else:
            try:
                made = self._make(name, planned)
            except TimeBudgetError as error:
                if error.enough > self._seconds_left() and (self.tried or self.settings.time):
                    whole = error.enough * (_TRIALS + 1) + time.monotonic() - self.context.started
                    raise TimeBudgetError(
                        self.seconds, 60 * math.ceil(whole / 60), len(self.data.classes)
                    ) from None
                made = self._make(name, planned | {"time": error.enough})
            if file:
                made.save(file)
        if self.whole is None:
            seconds = _LONG_SECONDS if self.seconds == math.inf else self.seconds
            images = int(_WHOLE_PIXELS * seconds / math.prod(self.data.real.size))
            self.whole, instead = self.examiner.of_whole(made, images)
            accuracy = f"The whole data scores {self.whole.float().mean():.1%} on them"
            self.context.display.note(f"{accuracy}, by {instead}." if instead else f"{accuracy}.")
        began = time.monotonic()
        point = Point(planned["size"], *kept_share(self.examiner.of_set(made), self.whole))
        self.judging_seconds = time.monotonic() - began
        self.tried[point] = made
        self.context.display.note(f"{self._words(point)} keeps {point.kept:.1%} of that.")
        return made

    def _make(self, name: str, planned: dict[str, Any]) -> CondensedSet:
        self.state.hold(name, planned)
        self.state.save()
        size, folder = planned["size"], self.context.folder and self.context.folder / name
        settings = replace(
            self.settings,
            time=None if self.settings.steps else max(1.0, planned["time"]),
            **{"ipc" if self.unit == "images" else "bytes": size},
        )
        with warnings.catch_warnings():  # nobody asked for this ipc
            warnings.filterwarnings("ignore", "too few real images", DCToolkitWarning)
            plan = make_plan(self.data, self.method, settings, self.context.device)
        start = None
        if self.tried:
            nearest = self.tried[
                min(self.tried, key=lambda point: abs(math.log(point.size / size)))
            ]
            start = nearest.training_images if self.unit == "images" else None
            settings = replace(
                settings, augment=",".join(nearest.metadata.augmentation.families) or "none"
            )
        own = replace(
            self.context, started=time.monotonic(), start=start, restart=False, folder=folder
        )
        with claimed(folder) if folder else nullcontext():
            return execute(plan, settings, own)

    def _random_curve(self, like: CondensedSet) -> list[Point]:
        """What random images keep, which cheaply shows how accuracy grows with size."""
        assert self.whole is not None
        points, ipc = list[Point](), 1
        end = time.monotonic() + self._seconds_left() / 6
        while len(points) < 2 or (points[-1].sure < self.share and time.monotonic() < end):
            if points and ipc >= max(self.data.real.counts) / 2:
                break
            points.append(Point(ipc, *kept_share(self.examiner.of_random(like, ipc), self.whole)))
            ipc *= _RANDOM_STEP
        return [*points, Point(round(np.mean(self.data.real.counts)) + 1, 1.0, 1.0)]

    def _choice(self) -> CondensedSet:
        enough = [point for point in self.tried if point.sure >= self.share]
        best = min(enough) if enough else max(self.tried, key=lambda point: point.sure)
        if not enough:
            message = (
                f"no set that was tried is sure to keep {self.share:.0%}; this one, "
                f"{self._words(best)}, keeps at least {math.floor(100 * best.sure)}%. "
                "More --time makes better sets, and lets larger ones be tried"
            )
            warnings.warn(message, DCToolkitWarning, stacklevel=6)
        made = self.tried[best]
        record: dict[str, Any] = {
            "keep": self.share,
            "kept": round(best.kept, 4),
            "time": self.settings.time,
        }
        return replace(made, metadata=replace(made.metadata, **record))

    def _seconds_left(self) -> float:
        """For making sets, once the next has been judged."""
        return self.deadline - time.monotonic() - 2 * self.judging_seconds

    def _words(self, point: Point) -> str:
        return f"ipc {point.size:,}" if self.unit == "images" else format_bytes(point.size)
