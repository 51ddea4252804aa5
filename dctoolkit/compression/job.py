"""Run a method's parts, each in its share of the time, and merge their images."""

import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from dctoolkit.codecs import tiles as packing
from dctoolkit.errors import DCToolkitWarning, DivergenceError, PluginError
from dctoolkit.images.augment import Augmentation
from dctoolkit.images.store import Images
from dctoolkit.method.protocol import Method
from dctoolkit.method.run import Run
from dctoolkit.method.task import Task
from dctoolkit.runtime.checkpoint import Checkpoint
from dctoolkit.runtime.steps import History, Loops
from dctoolkit.runtime.trained import TrainedCache
from dctoolkit.runtime.workers import Workers
from dctoolkit.utils.progress import Progress
from dctoolkit.utils.seeding import reseed
from dctoolkit.utils.units import format_duration


@dataclass(frozen=True, kw_only=True)
class Job:
    """A method, its data and its budget."""

    method: Method
    task: Task
    real: Images
    augmentation: Augmentation
    seed: int
    steps: int | None
    deadline: float | None
    checkpoint: Checkpoint
    progress: Progress
    workers: Workers = field(default_factory=Workers)
    trained: TrainedCache | None = None
    reserve: Callable[[Any], float] = lambda prepared: 0.0
    """The seconds to keep back for storing labels, given what `prepare` returned."""

    def execute(self) -> tuple[Tensor, Any, History]:
        """The stored images, whatever `prepare` returned, and the history of all parts."""
        parts = self._parts()
        prepared = self._prepare()
        reserved = self.reserve(prepared)
        end = self.deadline and self.deadline - reserved
        if reserved and end and end < time.monotonic():
            message = (
                f"storing the labels needs about {format_duration(reserved)}, all the time left"
            )
            warnings.warn(f"{message}, so the images are not optimised", DCToolkitWarning, 4)
        # Workers make a lone part together; otherwise each makes its own parts alone.
        together = self.workers if len(parts) == 1 else Workers()
        names = [f"part{number}" for number in range(len(parts))]
        todo = self.workers.broadcast(
            [n for n, name in enumerate(names) if not self.checkpoint.has(name)]
        )
        mine = todo if len(parts) == 1 else self.workers.mine(todo)
        left = sum(len(parts[number]) for number in mine)
        made: dict[int, dict[str, Any]] = {}
        for number in mine:
            made[number] = self._condense(
                names[number], parts[number], prepared, left, together, end
            )
            if together.is_rank_zero:
                self.checkpoint.save(names[number], made[number])
                self.checkpoint.forget_loops(names[number])
            left -= len(parts[number])
        for theirs in reversed(self.workers.gather(made)):
            made |= theirs

        images = torch.empty(len(self.task.labels), *self.task.shape, dtype=torch.uint8)
        history = History()
        for number, part in enumerate(parts):
            done = made.pop(number, None) or self.workers.broadcast(
                self.checkpoint.load(names[number])
            )
            assert done is not None
            images[part] = done["images"]
            history.add(History(**done["history"]))
        return images, prepared, history

    def _parts(self) -> list[list[int]]:
        if not hasattr(self.method, "split"):
            return self.task.whole()
        parts = [sorted(part) for part in self.method.split(self.task)]
        if not all(parts) or [sorted(i for part in parts for i in part)] != self.task.whole():
            raise PluginError(f"{self._name}.split must put each image in exactly one part")
        return parts

    def _prepare(self) -> Any:
        if not hasattr(self.method, "prepare"):
            return None
        run = self._run(
            "prepare",
            self.task.whole()[0],
            deadline=self.deadline,
            default_share=0.5,
            workers=self.workers,
            show=lambda stage, fraction: self.progress.update(stage or "Preparing", fraction),
        )
        return self.method.prepare(run)

    def _condense(
        self,
        name: str,
        part: list[int],
        prepared: Any,
        left: int,
        workers: Workers,
        end: float | None,
    ) -> dict[str, Any]:
        """Make one part. `left` counts the images of this part and of this worker's later ones."""
        now, total = (
            time.monotonic(),
            max(left, len(self.task.labels) * workers.size / self.workers.size),
        )

        def show(stage: str | None, fraction: float) -> None:
            done = total - left + fraction * len(part)
            self.progress.update(stage or "Condensing", done / total)

        deadline = end and now + (end - now) * len(part) / left
        run = self._run(
            name,
            part,
            prepared,
            deadline=deadline,
            fixed_steps=self.steps,
            workers=workers,
            show=show,
        )
        show(None, 0)
        tiles = self.method.condense(run)

        channels, *size = self.task.shape
        wanted = (len(run.labels), channels, *(side // self.task.factor for side in size))
        if not isinstance(tiles, Tensor) or tiles.shape != wanted or not tiles.is_floating_point():
            got = f"{tiles.dtype} {tuple(tiles.shape)}" if isinstance(tiles, Tensor) else tiles
            raise PluginError(f"{self._name}.condense must return floats of {wanted}, not {got}")
        if not tiles.isfinite().all():
            raise DivergenceError(f"{self._name} returned NaN or infinite pixels; try a lower --lr")
        pixels = self.real.space.quantise(tiles.detach()).cpu()
        images = packing.pack(pixels, self.task.factor, self.real.size)
        return {"images": images, "history": vars(run.loops.history)}

    def _run(self, name: str, part: list[int], prepared: Any = None, **settings: Any) -> Run:
        reseed(self.real.device, self.seed, name)
        loops = Loops(
            seed=self.seed,
            name=name,
            device=self.real.device,
            checkpoint=self.checkpoint,
            after_step=self._clamp,
            **settings,
        )
        return Run(
            task=self.task,
            part=part,
            real=self.real,
            augmentation=self.augmentation,
            prepared=prepared,
            loops=loops,
            trained=self.trained,
            note=self.progress.note,
        )

    def _clamp(self, state: dict[str, Any]) -> None:
        if "images" in state:
            self.real.space.clamp_(state["images"].detach())

    @property
    def _name(self) -> str:
        return type(self.method).__name__
