"""Compress a data set with any installed method."""

import os
import time as clock
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

import torch

from dctoolkit.compression.choose_method import check_options, default_for
from dctoolkit.compression.execute import Context, execute
from dctoolkit.compression.plan import make_plan, plan_without_data, read_for
from dctoolkit.compression.settings import Settings, parse_arguments
from dctoolkit.data.load import RealData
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
from dctoolkit.utils.units import format_shape

Location = str | os.PathLike[str]


Search = Callable[[RealData, Method, Settings, Context], CondensedSet]


def compress(
    data: Data | None = None,
    method: str | type[Method] | None = None,
    *,
    search: Search | None = None,
    output: Location | None = None,
    force: bool = False,
    checkpoint: Location | None = None,
    restart: bool = False,
    device: str | torch.device | None = None,
    workers: int | None = None,
    distributed: bool = False,
    progress: bool = True,
    started: float | None = None,
    **arguments: Any,
) -> CondensedSet:
    """The life of a run: claim the output, read, make the set, save it, and clear the state.

    `dctoolkit.compress` documents the arguments. A `search` makes the set in place of one plan.
    """
    started = clock.monotonic() if started is None else started
    settings, reading, options = parse_arguments(arguments)
    chosen = check_options(method, preset=settings.preset, **options)
    outline = getattr(chosen, "outline", lambda: None)()
    if outline and search:
        raise OptionError("keep needs data to measure accuracy on")
    if outline and data is not None:
        name = registry.name_of_method(type(chosen))
        raise OptionError(f"with these options {name} runs with no data; give it none")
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
        reseed(target, settings.seed, "reading")
        source = named_source(EMBEDDED) if data is None else open_source(data, reading)
        if data is None and not outline:
            display.note(f"No data given, so using the embedded '{EMBEDDED}' set.")
        if method is None:
            chosen, reason = default_for(source, settings, options)
            display.note(f"Method: {registry.name_of_method(type(chosen))}, {reason}.")
        context = Context(
            device=target,
            display=display,
            started=started,
            folder=folder,
            restart=restart and not (distributed and torchrun.restarted()),
            local_workers=workers,
            torchrun=ranks,
        )
        if outline:
            plan = plan_without_data(outline, chosen, settings, target)
            display.note(
                f"No data: {plan.task.num_classes:,} classes, {format_shape(plan.task.shape)}."
            )
            result = execute(plan, settings, context)
        else:
            real = read_for(source, chosen, settings, display)
            for line in real.summary():
                display.note(line)
            result = (search or _as_asked)(real, chosen, settings, context)
        if file and folder and first:
            result.save(file)
            if not checkpoint:
                clear(folder)
    result.origin = None if source.location else data
    return result


def _as_asked(data: RealData, method: Method, settings: Settings, context: Context) -> CondensedSet:
    return execute(make_plan(data, method, settings, context.device), settings, context)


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
