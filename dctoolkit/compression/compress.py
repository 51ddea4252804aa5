"""Compress a data set with any installed method."""

import os
import time as clock
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch

from dctoolkit.compression.choose_method import check_options, default_for
from dctoolkit.compression.execute import Context, execute
from dctoolkit.compression.plan import make_plan, plan_without_data, read_for
from dctoolkit.compression.settings import parse_arguments
from dctoolkit.data.readers.named import EMBEDDED, named_source
from dctoolkit.data.sources import Data, open_source
from dctoolkit.errors import OptionError
from dctoolkit.method import registry
from dctoolkit.method.protocol import Method
from dctoolkit.runtime import torchrun
from dctoolkit.runtime.checkpoint import claimed, clear
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.utils.hardware import choose_device
from dctoolkit.utils.progress import Progress
from dctoolkit.utils.seeding import private_state, reseed
from dctoolkit.utils.storage import check_output

Location = str | os.PathLike[str]


def compress(
    data: Data | None = None,
    method: str | type[Method] | None = None,
    *,
    ipc: int | None = None,
    bytes: str | int | None = None,
    time: str | float | None = None,
    steps: int | None = None,
    preset: str = "fast",
    factor: int | None = None,
    size: str | int | tuple[int, int] | None = None,
    augment: str = "auto",
    holdout: float | None = None,
    seed: int = 0,
    output: Location | None = None,
    force: bool = False,
    checkpoint: Location | None = None,
    restart: bool = False,
    device: str | torch.device | None = None,
    workers: int | None = None,
    distributed: bool = False,
    progress: bool = True,
    started: float | None = None,
    **options: Any,
) -> CondensedSet:
    """Make a small training set from a large one.

    Args:
        data: A path, a known name such as `"cifar10"`, or a `Dataset`. The default is `"digits"`.
        method: An installed method's name, or a method's class. The default follows the data.
        ipc: Stored images for each class; 10 unless `bytes` is given.
        bytes: A budget for the whole file, such as `"300kB"`.
        time: A wall-clock budget for the call, such as `"5m"`, or seconds. With neither this nor
            `steps`, the `fast` preset has a budget that follows from the data's shape.
        steps: Fix the work instead. A seed then fixes the bytes.
        preset: `"fast"`, `"paper"`, or another of the method's.
        factor: Pack factor × factor tiles into each stored image.
        size: The images' side, or their `(height, width)`.
        augment: `"auto"`, `"none"`, or families joined by commas.
        holdout: A share of each class to keep from the method, for validation.
        seed: For every random choice of the method.
        output: A file to save the set in. The run is then checkpointed beside it, so that the same
            call goes on after an interruption.
        force: Replace `output` if it exists.
        checkpoint: A folder for that state instead, which is left for the caller to delete.
        restart: Discard saved state, and train any cached teacher again.
        device: `"cpu"`, `"cuda"` or `"mps"`; by default the fastest present.
        workers: Processes on a CPU; by default one for each core. The images do not depend on it.
        distributed: Every process that torchrun started makes this call, and they share the work.
        progress: Whether to show progress on stderr.
        started: A `time.monotonic()` reading from which `time` counts.
        **options: The method's own options, and how to read the data: `skip_unreadable`,
            `label_column`, `image_column`, `split_column` and `image_folder`; and
            `min_classes=1`, to accept data of one class.

    Returns:
        A torch `Dataset` of (float32 C×H×W image, label) items.

    Raises:
        TimeBudgetError: Before the optimisation, if `time` is too short for every class.

    Example:
        >>> small = dctoolkit.compress("photos/", ipc=10, time="5m", output="photos.safetensors")
    """
    started = clock.monotonic() if started is None else started
    budgets = {"ipc": ipc, "bytes": bytes, "time": time, "steps": steps, "preset": preset}
    images = {"factor": factor, "size": size, "augment": augment, "holdout": holdout, "seed": seed}
    settings, reading, options = parse_arguments(budgets | images | options)
    chosen = check_options(method, preset=preset, **options)
    outline = getattr(chosen, "outline", lambda: None)()
    if outline and data is not None:
        name = registry.name_of_method(type(chosen))
        raise OptionError(f"with these options {name} runs with no data; give it none")
    source = named_source(EMBEDDED) if data is None else open_source(data, reading)
    target = torchrun.own_device(device) if distributed else choose_device(device)
    file = None if output is None else Path(output).expanduser()
    folder = Path(checkpoint) if checkpoint else file and unfinished(file)

    with (
        torchrun.joined(target) if distributed else nullcontext() as ranks,
        _owning(file, folder, force)
        if (first := not ranks or ranks.is_rank_zero)
        else nullcontext(),
        Progress(progress and first) as display,
        private_state(target),
    ):
        reseed(target, seed, "reading")
        if data is None and not outline:
            display.note(f"No data given, so using the embedded '{EMBEDDED}' set.")
        if method is None:
            chosen, reason = default_for(source, settings, options)
            display.note(f"Method: {registry.name_of_method(type(chosen))}, {reason}.")
        if outline:
            plan = plan_without_data(outline, chosen, settings, target)
        else:
            plan = make_plan(read_for(source, chosen, settings, display), chosen, settings, target)
        for line in plan.summary():
            display.note(line)
        context = Context(
            device=target,
            display=display,
            started=started,
            folder=folder,
            restart=restart and not (distributed and torchrun.restarted()),
            local_workers=workers,
            torchrun=ranks,
        )
        result = execute(plan, settings, context)
        if file and folder and first:
            result.save(file)
            if not checkpoint:
                clear(folder)
    result.origin = None if source.location else data
    return result


def unfinished(output: Path) -> Path:
    """Where the run that writes `output` keeps its state."""
    return Path(f"{output}.partial")


@contextmanager
def _owning(output: Path | None, folder: Path | None, force: bool) -> Iterator[None]:
    """Hold the output from before the data is read until it is written, against any other run."""
    if output:
        check_output(output, force)
    with claimed(folder) if folder else nullcontext():
        if output:  # another run may have finished while this one waited for the folder
            check_output(output, force)
        yield
