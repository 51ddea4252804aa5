"""Conformance checks for a method, which its author runs with pytest:

from dctoolkit.testing import MethodChecks

class TestMine(MethodChecks):
    method = "mine"
    options = {"epochs": 1}
"""

import itertools
import multiprocessing
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, ClassVar
from unittest import mock

import torch
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.data import TensorDataset

from dctoolkit.compression.compress import compress
from dctoolkit.images.store import Images
from dctoolkit.method import registry
from dctoolkit.method.protocol import Method, Result
from dctoolkit.runtime import steps
from dctoolkit.runtime.checkpoint import Checkpoint
from dctoolkit.sets.condensed import CondensedSet, load

_BUDGET, _TICK = 60.0, 0.25  # seconds on a pretend clock, and what one piece of work adds to it
_PATIENCE = 600  # real seconds, after which workers are taken to be waiting for each other


class MethodChecks:
    """Subclass it under a name that starts with `Test`."""

    method: ClassVar[str | type[Method]]
    """The method's installed name, or its class."""
    options: ClassVar[Mapping[str, Any]] = {}
    """Its options for these runs. Keep any preparation brief: each check makes several runs."""

    def test_shapes(self) -> None:
        """It takes colour and grey, sides that differ, uneven classes and packing."""
        for shape, ipc, factor in (((3, 8, 12), 2, 1), ((1, 17, 16), 1, 2)):
            made = self._make(_data(shape, (30, 9, 14)), ipc=ipc, factor=factor)
            _require(made.images.shape == (3 * ipc, *shape), f"made {tuple(made.images.shape)}")
            _require(len(made) == 3 * ipc * factor**2, f"holds {len(made)} training images")

    def test_range(self) -> None:
        """It returns valid pixels, so that what it optimised is what the file holds."""
        kind = registry.load_method(self.method) if isinstance(self.method, str) else self.method
        condense = kind.condense

        def checked(method: Method, run: Any) -> Any:
            result = condense(method, run)
            tiles = result.images if isinstance(result, Result) else result
            beyond = (run.real.space.clamp_(tiles.detach().clone()) - tiles.detach()).abs().max()
            _require(bool(beyond < 1e-3), "returns pixels out of range; name its tensor `images`")
            return result

        with mock.patch.object(kind, "condense", checked):
            self._make()

    def test_seeding(self) -> None:
        """A seed fixes the bytes, whatever the caller's random state, which it leaves alone."""
        state = torch.get_rng_state()
        first = self._make(seed=1)
        _require(torch.equal(torch.get_rng_state(), state), "changes the caller's random state")
        torch.rand(1)
        with torch.no_grad():
            again = self._make(seed=1)
        _require(_same(first, again), "differs between two runs; draw from torch's global stream")

    def test_resume(self, tmp_path: Path) -> None:
        """A run that is stopped again and again gives the bytes of an unbroken one."""
        for saves in (1, 2, 3, 5):
            with _stopped_after(saves), suppress(KeyboardInterrupt):
                self._make(checkpoint=tmp_path)
        message = "differs after resuming; pass all that one step hands to the next to `run.steps`"
        _require(_same(self._make(checkpoint=tmp_path), self._make()), message)

    def test_time_budget(self) -> None:
        """It stops when its time is up. The clock counts batches and steps, so no run is slow."""
        with _pretend_clock():
            self._make(steps=None, time=_BUDGET)

    def test_workers(self, tmp_path: Path) -> None:
        """Two workers make the images that one makes. They talk over the loopback interface."""
        context: Any = multiprocessing.get_context("spawn" if os.name == "nt" else "forkserver")
        if os.name != "nt":
            context.set_forkserver_preload([__name__, "torch._dynamo"])
        method = self.method, dict(self.options)
        workers = [
            context.Process(target=_work, args=(*method, rank, size, tmp_path), daemon=True)
            for rank, size in ((0, 1), (0, 2), (1, 2))
        ]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join(_PATIENCE)
            worker.kill()
        _require(all(worker.exitcode == 0 for worker in workers), "fails with several workers")
        alone, together = (load(tmp_path / f"{size}-0") for size in (1, 2))
        message = "depends on the number of workers; keep nothing from one part to the next"
        _require(torch.equal(alone.images, together.images), message)

    def _make(self, data: TensorDataset | None = None, **settings: Any) -> CondensedSet:
        return _make(self.method, data or _data(), dict(self.options) | settings)


def _make(method: str | type[Method], data: TensorDataset, given: dict[str, Any]) -> CondensedSet:
    """A brief run with an empty cache."""
    brief: dict[str, Any] = {
        "ipc": 2,
        "steps": 4,
        "augment": "crop,flip",
        "device": "cpu",
        "workers": 1,
        "progress": False,
    }
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, DCTOOLKIT_CACHE=cache):
        return compress(data, method, **brief | given)


def _data(shape: tuple[int, ...] = (3, 8, 8), counts: tuple[int, ...] = (20,) * 3) -> TensorDataset:
    """Noisy patterns, one for each class, with many pixels at the ends of their range."""
    stream = torch.Generator().manual_seed(0)
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    patterns = torch.rand(len(counts), *shape, generator=stream)
    noise = torch.randn(len(labels), *shape, generator=stream)
    return TensorDataset((patterns[labels] + 0.3 * noise).clamp(0, 1), labels)


def _work(
    method: str | type[Method], options: dict[str, Any], rank: int, size: int, folder: Path
) -> None:
    torch.set_num_threads(1)
    if os.name != "nt":
        os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    store = (folder / f"store{size}").as_uri()
    dist.init_process_group("gloo", init_method=store, rank=rank, world_size=size)
    _make(method, _data(), options | {"distributed": True}).save(folder / f"{size}-{rank}")
    dist.destroy_process_group()


@contextmanager
def _stopped_after(saves: int) -> Iterator[None]:
    """Save at every step, and press Ctrl-C just after one of the saves."""
    save, count = Checkpoint.save, itertools.count(1)

    def save_and_stop(checkpoint: Checkpoint) -> None:
        save(checkpoint)
        if next(count) == saves:
            raise KeyboardInterrupt

    with (
        mock.patch.object(steps, "_TICK_SECONDS", 0),
        mock.patch.multiple(Checkpoint, save=save_and_stop, is_due=lambda _: True),
    ):
        yield


@contextmanager
def _pretend_clock() -> Iterator[None]:
    now, take = 0.0, Images.take

    def tick(*_: object) -> None:
        nonlocal now
        now += _TICK
        _require(now < 1.25 * _BUDGET, "overruns its time budget; loop over `run.steps`")

    def ticking(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            tick()
            return function(*arguments)

        return call

    with ExitStack() as stack:
        stack.enter_context(mock.patch("time.monotonic", side_effect=lambda: now))
        stack.enter_context(mock.patch.object(Images, "take", ticking(take)))
        stack.enter_context(mock.patch.object(steps, "Step", ticking(steps.Step)))
        stack.enter_context(register_optimizer_step_post_hook(tick))
        yield


def _same(first: CondensedSet, second: CondensedSet) -> bool:
    return torch.equal(first.images, second.images) and first.metadata == second.metadata


def _require(holds: bool, fault: str) -> None:
    if not holds:
        raise AssertionError(f"the method {fault}")
