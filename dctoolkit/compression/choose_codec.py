"""Choose how many images a set has, and how they are stored."""

from dataclasses import replace

from dctoolkit.codecs.tiles import Tiles
from dctoolkit.compression.settings import DEFAULT_IPC, Settings
from dctoolkit.errors import DataError, OptionError, some
from dctoolkit.images.store import Images
from dctoolkit.method.protocol import Method
from dctoolkit.method.task import Task
from dctoolkit.utils import limits


def with_storage(task: Task, real: Images, method: Method, settings: Settings) -> Task:
    """The task with its `ipc` and its `codec`."""
    if settings.bytes:
        raise OptionError("a budget in bytes needs a codec that can meet one")
    task = replace(task, ipc=settings.ipc or DEFAULT_IPC, codec=Tiles())
    factor = settings.factor or getattr(method, "choose_factor", lambda _: 1)(task)
    task = replace(task, codec=Tiles(factor))
    if min(task.tile_size) < limits.MIN_SIDE:
        raise OptionError(f"factor {factor} leaves tiles of under {limits.MIN_SIDE} px a side")
    if empty := [name for name, count in zip(task.names, task.counts, strict=True) if not count]:
        raise DataError(f"class {some(empty)} has too few images to pack {factor}×{factor} tiles")
    return task
