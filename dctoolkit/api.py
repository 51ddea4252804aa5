"""`compress` as users call it. It stands above evaluation, on which a search for a size rests."""

from functools import partial
from typing import Any

import torch

from dctoolkit.compression import compress as compression
from dctoolkit.compression.compress import Location
from dctoolkit.data.sources import Data
from dctoolkit.errors import OptionError
from dctoolkit.evaluation.keep import Unit, smallest_set
from dctoolkit.method.protocol import Method
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.utils.units import parse_share


def compress(
    data: Data | None = None,
    method: str | type[Method] | None = None,
    *,
    ipc: int | None = None,
    bytes: str | int | None = None,
    keep: str | float | None = None,
    minimise: Unit = "images",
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
        ipc: Stored images for each class; 10 unless `bytes` or `keep` is given.
        bytes: A budget for the whole file, such as `"300kB"`.
        keep: Search for the smallest set that keeps this share of the whole data's accuracy, such
            as `0.95` or `"95%"`.
        minimise: What that search counts: `"images"` or `"bytes"`.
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
    arguments = dict(locals())
    for name in ("keep", "minimise", "options"):
        del arguments[name]
    if minimise not in ("images", "bytes") or (keep is None and minimise != "images"):
        raise OptionError("minimise goes with keep, and must be images or bytes")
    if keep is not None:
        if ipc is not None or bytes is not None:
            raise OptionError("keep finds the size itself, so give it neither ipc nor bytes")
        if distributed:
            raise OptionError("keep searches on one machine, so run it without torchrun")
        arguments["search"] = partial(smallest_set, share=parse_share(keep), unit=minimise)
    return compression.compress(**arguments, **options)
