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
from dctoolkit.networks.factory import has_batch_norm
from dctoolkit.utils.hardware import mixed_precision

T = TypeVar("T")

_CPU_PIXELS = 2**17  # 128 images of 32 px
_GPU_PIXELS = 2**22
_KEPT_CHUNKS = 8  # past this many, activations are computed again rather than held
_halvings: Counter[torch.device] = Counter()  # how often each device has run out of memory


def in_chunks(work: Callable[[slice], T], network: nn.Module, images: Tensor) -> list[T]:
    """Call `work` on slices of a batch. If memory runs out, start again with smaller slices.

    A network that takes statistics from the batch gets it whole.
    """
    while True:
        size = _chunk_size(network, images)
        try:
            return [work(slice(start, start + size)) for start in range(0, len(images), size)]
        except torch.OutOfMemoryError as error:
            if size == 1 or _needs_whole_batch(network):
                message = f"{images.device} is out of memory; use a smaller size or network"
                raise OptionError(message) from error
            while _chunk_size(network, images) == size:
                _halvings[images.device] += 1


def _chunk_size(network: nn.Module, images: Tensor) -> int:
    pixels = images.shape[-2] * images.shape[-1]
    if images.device.type == "cpu":
        most = getattr(network, "cpu_chunk", _CPU_PIXELS // pixels)
    else:
        most = _GPU_PIXELS // pixels
    most = max(1, most >> _halvings[images.device])
    if len(images) <= most * 5 // 4 or _needs_whole_batch(network):
        return len(images)
    return math.ceil(len(images) / math.ceil(len(images) / most))


def _needs_whole_batch(network: nn.Module) -> bool:
    return network.training and has_batch_norm(network)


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
        crowded = _halvings[images.device] or len(images) > _KEPT_CHUNKS * (rows.stop - rows.start)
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
