"""Forward passes at the precision and in the chunks that the device likes."""

import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from dctoolkit.errors import OptionError
from dctoolkit.images.store import memory_of
from dctoolkit.networks.factory import has_batch_norm
from dctoolkit.utils.hardware import mixed_precision

T = TypeVar("T")

_CPU_PIXELS = 2**17  # 128 images of 32 px
_BYTES_FOR_A_CPU_CHUNK = 2**28  # an accelerator takes one such chunk for this much of its memory
_BYTES_FOR_A_PIXEL = 2**14  # or, in a network that names no chunk, one pixel
_KEPT_CHUNKS = 8  # past this many, activations are computed again rather than held
_most_pixels: dict[torch.device, int] = {}  # in a chunk, on each device that has run out of memory
_largest: Counter[torch.device] = Counter()  # the pixels of a divisible chunk, in this attempt


def within_memory(work: Callable[[], T], device: torch.device) -> T:
    """Call `work`. Whenever the device runs out of memory, call it again with smaller chunks.

    Args:
        work: Runs networks through `predict`, `embed` or `in_chunks`, and may go on to the backward
            pass. It must be safe to repeat: have it return gradients, not accumulate them.
        device: Where it runs.

    Example:
        >>> (gradient,) = within_memory(lambda: torch.autograd.grad(loss_of(x), x), x.device)
    """
    outer = _largest[device]
    while True:
        _largest[device] = 0
        try:
            result = work()
        except RuntimeError as error:  # MPS raises a plain one
            if not isinstance(error, torch.OutOfMemoryError) and "out of memory" not in str(error):
                raise
            if not _largest[device]:
                message = f"{device} is out of memory; use a smaller size, batch or network"
                raise OptionError(message) from error
            _most_pixels[device] = _largest[device] // 2
        else:
            _largest[device] = max(outer, _largest[device])
            return result


def in_chunks(work: Callable[[slice], T], network: nn.Module, images: Tensor) -> list[T]:
    """Call `work` on slices of a batch. If memory runs out, start again with smaller slices.

    A network that takes statistics from the batch gets it whole. Each of `images` may itself be a
    stack of images.
    """

    def attempt() -> list[T]:
        size = _chunk_size(network, images)
        return [work(slice(start, start + size)) for start in range(0, len(images), size)]

    return within_memory(attempt, images.device)


def _chunk_size(network: nn.Module, images: Tensor) -> int:
    device, area = images.device, images.shape[-2] * images.shape[-1]
    pixels, chunk = area * math.prod(images.shape[1:-3]), getattr(network, "cpu_chunk", None)
    if device.type == "cpu":
        most = chunk * area if chunk else _CPU_PIXELS
    elif chunk:
        most = chunk * area * memory_of(device) // _BYTES_FOR_A_CPU_CHUNK
    else:
        most = memory_of(device) // _BYTES_FOR_A_PIXEL
    if network.training and has_batch_norm(network):
        return len(images)
    most = max(1, min(most, _most_pixels.get(device, most)) // pixels)
    chunks = 1 if len(images) <= most * 5 // 4 else math.ceil(len(images) / most)
    if (size := math.ceil(len(images) / chunks)) > 1:
        _largest[device] = max(_largest[device], size * pixels)
    return size


def predict(network: nn.Module, images: Tensor) -> Tensor:
    """The network's logits, in float32."""
    return _forward(network, network, images)


def embed(network: nn.Module, images: Tensor) -> Tensor:
    """What `network.embed` returns or, where there is none, the input of the last linear layer."""
    function = getattr(network, "embed", None) or partial(_last_linear_input, network)
    return _forward(function, network, images).flatten(1)


def _forward(function: Callable[[Tensor], Tensor], network: nn.Module, images: Tensor) -> Tensor:
    def work(rows: slice) -> Tensor:
        if rows.stop - rows.start >= len(images):
            return function(images).float()
        many = len(images) > _KEPT_CHUNKS * (rows.stop - rows.start)
        crowded = many or images.device in _most_pixels
        if crowded and images.requires_grad and torch.is_grad_enabled():
            return checkpoint(function, images[rows], use_reentrant=False).float()
        return function(images[rows]).float()

    with mixed_precision(images.device):
        outputs = in_chunks(work, network, images)
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs)


def _last_linear_input(network: nn.Module, images: Tensor) -> Tensor:
    linear = [module for module in network.modules() if isinstance(module, nn.Linear)]
    if not linear:
        raise OptionError("a network for matching needs a last nn.Linear or an embed method")
    inputs: list[Tensor] = []
    with linear[-1].register_forward_pre_hook(lambda _, args: inputs.append(args[0])):
        network(images)
    return inputs[-1]
