"""Choose how many images a set has, and how they are stored."""

import json
import math
from bisect import bisect_left
from dataclasses import replace

import torch

from dctoolkit.codecs import sizing
from dctoolkit.codecs.avif import Avif
from dctoolkit.codecs.lossy import Lossy
from dctoolkit.codecs.tiles import Tiles
from dctoolkit.compression.settings import DEFAULT_IPC, Settings
from dctoolkit.errors import DataError, OptionError, some
from dctoolkit.images.store import Images
from dctoolkit.labels.teacher import as_teacher
from dctoolkit.method.options import recorded_options
from dctoolkit.method.protocol import Method
from dctoolkit.method.task import Task
from dctoolkit.sets.budget import LEAST_CODED, too_small
from dctoolkit.utils import limits
from dctoolkit.utils.records import to_json
from dctoolkit.utils.seeding import generator

_HEADER = 1400  # at most, in bytes, of all that `_header_bytes` does not measure
_SAMPLE_VALUES = 2**21  # of the real images that a quantiser is set on
_RAW_LABEL, _ROUNDS = 8, 100
_CODED_FROM, _CODED_SHARE, _CODED_QUALITY = 96 * 96, 0.1, 90.0  # with no budget in bytes


def with_storage(
    task: Task, real: Images, method: Method, settings: Settings, source: object = None
) -> Task:
    """The task with its `ipc` and its `codec`. `source` is what the file will say of the data."""
    if settings.bytes:
        header = _header_bytes(task, names=task.names, space=real.space, source=source)
        header += _header_bytes(task, options=recorded_options(method))
        return _within(task, real, method, settings, settings.bytes, _HEADER + header)
    task = replace(task, ipc=settings.ipc or DEFAULT_IPC, codec=Tiles())
    factor = settings.factor or getattr(method, "choose_factor", lambda _: 1)(task)
    task = replace(task, codec=Tiles(factor))
    if min(task.tile_size) < limits.MIN_SIDE:
        raise OptionError(f"factor {factor} leaves tiles of under {limits.MIN_SIDE} px a side")
    if empty := [name for name, count in zip(task.names, task.counts, strict=True) if not count]:
        raise DataError(f"class {some(empty)} has too few images to pack {factor}×{factor} tiles")
    return task


def final_codec(task: Task, real: Images, preset: str) -> Lossy | None:
    """What codes the finished images, if anything does. Large ones are coded under `ipc` too."""
    if isinstance(task.codec, Lossy):
        return task.codec
    large = sizing.is_photograph(task.shape) and math.prod(real.size) >= _CODED_FROM
    if task.bytes or preset == "paper" or not large:
        return None
    each = _CODED_SHARE * math.prod(task.shape)
    return Avif(space=real.space, image_bytes=each, tile=real.size, best=_CODED_QUALITY)


def coding_seconds(task: Task, real: Images, preset: str) -> float:
    """The time to keep back for coding the finished images."""
    codec = final_codec(task, real, preset)
    if codec is None:
        return 0.0
    return codec.seconds(len(task.labels) * task.shape[0] * math.prod(codec.tile_size(real.size)))


def check_room(task: Task, prepared: object) -> None:
    """Refuse, before the optimisation, a teacher that leaves the images no room."""
    if task.bytes and (teacher := as_teacher(prepared)) and not teacher.cache:
        weights = sum(tensor.nbytes + 100 for tensor in teacher.tensors().values())
        beside = weights + _HEADER + _header_bytes(task, names=task.names)
        if task.bytes < beside + _least_coded(task):
            # Without `label_bytes`, a larger budget is first taken to be for more images.
            most = replace(task, ipc=max(task.ipc, *task.real_counts))
            message = f"{task.bytes:,} bytes cannot hold the teacher of {weights:,} bytes"
            raise OptionError(f"{message}; {beside + _least_coded(most):,} will do")


def _within(
    task: Task, real: Images, method: Method, settings: Settings, budget: int, header: int
) -> Task:
    if (settings.factor or 1) > 1:
        raise OptionError("factor packs raw images and bytes codes them; give one or the other")

    def room(ipc: int, budget: int = budget) -> int:
        labels = getattr(method, "label_bytes", lambda _: 0)(replace(task, ipc=ipc, bytes=budget))
        return budget - header - labels

    fewest, least = replace(task, ipc=settings.ipc or 1), budget
    for _ in range(_ROUNDS):  # a method may size its teacher by the budget, so check each in turn
        if (lacking := _least_coded(fewest) - room(fewest.ipc, least)) <= 0:
            break
        least += lacking
    if least > budget:
        what = f"{len(fewest.labels):,} images" if settings.ipc else f"{task.num_classes:,} classes"
        labels = " and their soft labels" if room(fewest.ipc) < budget - header else ""
        raise too_small(budget, least, what + labels)

    each = sizing.image_bytes(task.shape, room(1) / task.num_classes)
    if hasattr(method, "image_bytes"):
        wanted = method.image_bytes(task, room(1) / task.num_classes)
        each = max(wanted, sizing.least_image_bytes(task.shape))

    def crowded(ipc: int) -> bool:
        return sum(replace(task, ipc=ipc).counts) * each > room(ipc)

    most = min(max(task.real_counts) or limits.MAX_IPC, limits.MAX_IPC)
    task = replace(task, ipc=settings.ipc or 1 + bisect_left(range(2, most + 1), True, key=crowded))
    limits.check_set(1, 1, len(task.labels) * math.prod(task.shape))
    each = room(task.ipc) / len(task.labels)
    if each >= math.prod(task.shape) + _RAW_LABEL:
        return task
    codec = sizing.codec_for(task.shape, real.space, each)
    count = min(len(task.labels), max(4, _SAMPLE_VALUES // math.prod(task.shape)))
    if len(real):
        order = torch.randperm(len(real), generator=generator(0, "codec"))
        sample = real.subset(order[:count])
        if getattr(method, "tries_avif", False):
            codec = sizing.best_codec(sample, each)
        codec = codec.calibrated(codec.tiles_of(sample))
    return replace(task, codec=codec)


def _least_coded(task: Task) -> int:
    return LEAST_CODED + len(task.labels) * sizing.least_image_bytes(task.shape)


def _header_bytes(task: Task, **fields: object) -> int:
    """What these fields take as JSON within JSON, and a count for each class with the names."""
    return len(json.dumps(to_json(**fields))) + ("names" in fields) * 6 * task.num_classes
