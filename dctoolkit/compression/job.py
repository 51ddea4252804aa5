"""Run a method's parts, each in its share of the time, and merge their results."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dctoolkit.compression.choose_codec import check_room
from dctoolkit.compression.pace import Pace
from dctoolkit.compression.relabel import labelling_seconds
from dctoolkit.errors import DivergenceError, PluginError
from dctoolkit.images.augment import Augmentation
from dctoolkit.images.store import Images
from dctoolkit.labels.base import Labels
from dctoolkit.labels.hard import HardLabels
from dctoolkit.labels.learned import LearnedLabels
from dctoolkit.labels.teacher import as_teacher
from dctoolkit.method.protocol import Method, Result
from dctoolkit.method.run import Run
from dctoolkit.method.task import Task
from dctoolkit.runtime.checkpoint import Checkpoint
from dctoolkit.runtime.steps import History, Loops
from dctoolkit.runtime.trained import TrainedCache
from dctoolkit.runtime.workers import Workers
from dctoolkit.training.recipe import Recipe
from dctoolkit.utils.hardware import CPU
from dctoolkit.utils.progress import Progress
from dctoolkit.utils.records import parse, to_json
from dctoolkit.utils.seeding import reseed

_FOR_EACH_TILE = ("tiles", "soft_labels", "chosen")


class Made(NamedTuple):
    """The merged result of all parts."""

    tiles: Tensor
    """uint8"""
    labeller: Labels
    backbone: str | None
    chosen: Tensor | None
    history: History


@dataclass(frozen=True, kw_only=True)
class Job:
    """A method, its data and its budget."""

    method: Method
    task: Task
    real: Images
    augmentation: Augmentation
    seed: int
    steps: int | None = None
    deadline: float | None = None
    least_seconds: float = 0.0
    """What the parts need, and so `prepare` must leave."""
    start: Images | None = None
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    progress: Progress = field(default_factory=lambda: Progress(shown=False))
    workers: Workers = field(default_factory=Workers)
    trained: TrainedCache | None = None

    def execute(self) -> Made:
        parts, checkpoint = self.parts, self.checkpoint
        prepared, _ = self.prepare()
        check_room(self.task, prepared)
        reserved = labelling_seconds(prepared, self.task, self.real.device)
        # Workers make a lone part together; otherwise each makes its own parts alone.
        together = self.workers if len(parts) == 1 else Workers()
        todo = [number for number in range(len(parts)) if not checkpoint.has(f"part{number}")]
        todo = self.workers.broadcast(todo)
        least = self.least_seconds * len(todo) / len(parts)
        end = self.deadline and max(self.deadline - reserved, time.monotonic() + least)
        mine = todo if len(parts) == 1 else self.workers.mine(todo)
        pace = Pace(end=end, images_left=sum(len(parts[number]) for number in mine))
        results: dict[int, dict[str, Any]] = {}
        for number in mine:
            name, part = f"part{number}", parts[number]
            deadline, least_steps = pace.start(len(part))
            show = self._shower(len(part), pace.images_left, together)
            run = self.run(
                name,
                part,
                prepared,
                deadline=deadline,
                fixed_steps=self.steps,
                least_steps=least_steps,
                workers=together,
                show=show,
            )
            show(None, 0)
            results[number] = self.condense(run)
            if together.is_rank_zero:
                checkpoint.finish_part(name, results[number])
            pace.finish(len(part), min(run.loops.lengths, default=0))
        if together.is_rank_zero:
            checkpoint.save()
        for theirs in reversed(self.workers.gather(results)):
            results |= theirs
        done = [
            results.get(number) or self.workers.broadcast(checkpoint.load(f"part{number}"))
            for number in range(len(parts))
        ]
        return self._merge([result for result in done if result], prepared)

    @cached_property
    def parts(self) -> list[list[int]]:
        if not hasattr(self.method, "split"):
            return self.task.whole()
        parts = [sorted(part) for part in self.method.split(self.task)]
        if not all(parts) or [sorted(i for part in parts for i in part)] != self.task.whole():
            raise PluginError(f"{self._name}.split must put each image in exactly one part")
        return parts

    def prepare(self) -> tuple[Any, Loops]:
        """What the method's `prepare` returns, and the loops that it was given."""
        run = self.run(
            "prepare",
            self.task.whole()[0],
            deadline=self.deadline and self.deadline - self.least_seconds,
            default_share=0.5,
            least_steps=0,
            workers=self.workers,
            show=lambda stage, fraction: self.progress.update(stage or "Preparing", fraction),
        )
        return self.method.prepare(run) if hasattr(self.method, "prepare") else None, run.loops

    def run(self, name: str, part: list[int], prepared: Any = None, **settings: Any) -> Run:
        reseed(self.real.device, self.seed, name)
        loops = Loops(
            seed=self.seed,
            name=name,
            device=self.real.device,
            checkpoint=self.checkpoint,
            after_step=self._project,
            **settings,
        )
        return Run(
            task=self.task,
            part=part,
            real=self.real,
            augmentation=self.augmentation,
            prepared=prepared,
            start=self.start,
            loops=loops,
            trained=self.trained,
            note=self.progress.note,
        )

    def condense(self, run: Run) -> dict[str, Any]:
        """One part's result, checked, as plain data."""
        result = self.method.condense(run)
        result = result if isinstance(result, Result) else Result(images=result)
        tiles, soft = result.images, result.soft_labels
        wanted = (len(run.labels), self.task.shape[0], *self.task.tile_size)
        if not isinstance(tiles, Tensor) or tiles.shape != wanted or not tiles.is_floating_point():
            got = f"{tiles.dtype} {tuple(tiles.shape)}" if isinstance(tiles, Tensor) else tiles
            raise PluginError(f"{self._name}.condense must return floats of {wanted}, not {got}")
        if soft is not None and soft.shape != (len(tiles), self.task.num_classes):
            raise PluginError(f"{self._name}'s soft labels need a row of classes for each image")
        if not all(values is None or values.isfinite().all() for values in (tiles, soft)):
            raise DivergenceError(f"{self._name} returned NaN or infinite values; try a lower --lr")
        return {
            "tiles": self.real.space.quantise(tiles.detach()).cpu(),
            "soft_labels": None if soft is None else soft.detach().float().cpu(),
            "chosen": None if result.chosen is None else result.chosen.cpu().clone(),
            "student": result.student and json.loads(to_json(**vars(result.student))),
            "backbone": result.backbone,
            "history": asdict(run.loops.history),
        }

    def _merge(self, results: list[dict[str, Any]], prepared: Any) -> Made:
        images = torch.tensor([image for part in self.parts for image in part])
        order = images.repeat_interleave(self.task.codec.tiles).argsort(stable=True)
        tiles, soft, chosen = (
            None
            if any(r[key] is None for r in results)
            else torch.cat([r[key] for r in results])[order]
            for key in _FOR_EACH_TILE
        )
        assert tiles is not None
        student, history = parse(Recipe | None, results[0]["student"], "student"), History()
        for result in results:
            history.add(History(**result["history"]))
        labeller: Labels = HardLabels(student=student)
        if teacher := as_teacher(prepared):
            teacher.network.to(CPU)
            labeller = teacher
        elif soft is not None:
            try:
                labeller = LearnedLabels(probabilities=soft, student=student)
            except ValueError as error:
                raise PluginError(f"{self._name}: {error}") from error
        return Made(tiles, labeller, results[0]["backbone"], chosen, history)

    def _shower(self, images: int, left: int, together: Workers) -> Callable[..., None]:
        """Shows a part's progress. `left` counts its images and this worker's later ones."""
        total = max(left, len(self.task.labels) * together.size / self.workers.size)

        def show(stage: str | None, fraction: float) -> None:
            self.workers.raise_if_failed()
            self.progress.update(stage or "Condensing", (total - left + fraction * images) / total)

        return show

    def _project(self, state: dict[str, Any]) -> None:
        if "images" in state:
            self.task.codec.project_(state["images"].detach(), self.real.space)

    @property
    def _name(self) -> str:
        return type(self.method).__name__
