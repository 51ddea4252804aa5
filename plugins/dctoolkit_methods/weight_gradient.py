"""Each class's cross-entropy gradient in a network's weights, differentiable in the images.

Images are (n, classes, channels, height, width). Every class has a view of the weights to itself,
so that one backward pass keeps their gradients apart.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial, reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call, jvp, vjp, vmap
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode

from dctoolkit import in_chunks, predict


def weight_gradient(
    network: nn.Module, images: Tensor, labels: Tensor, smoothing: float = 0
) -> list[Tensor]:
    """For each convolution and linear weight, the classes' gradients joined along its first axis.

    The gradient jumps wherever a ReLU switches, and its exact derivative is blind to those jumps.
    With `smoothing`, the derivative is a central difference that spans them: the weights move each
    way by that share of their length. It needs no second derivative, so it can run in bfloat16.
    """
    gradients = _WeightGradient.apply(network, images, labels, smoothing)
    return [gradient.flatten(0, 1) for gradient in gradients]


@contextmanager
def _twice_differentiable(device: torch.device) -> Iterator[None]:
    """Choose kernels that have second derivatives, and keep cuDNN from rounding to TF32."""
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    pooling = IndexedPooling() if device.type == "mps" else nullcontext()
    try:
        with torch.enable_grad(), sdpa_kernel(SDPBackend.MATH), pooling, warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*torch.jit.script")  # torch's own use of it
            yield
    finally:
        convolutions.fp32_precision = before


class _ByClass(nn.Module):
    """A network in which each class has its own (classes, ...) `weights`."""

    def __init__(self, network: nn.Module, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.network, self.weights, self.training = network, weights, network.training
        self.cpu_chunk = getattr(network, "cpu_chunk", None)

    def forward(self, images: Tensor) -> Tensor:
        def logits(weights: dict[str, Tensor], own: Tensor) -> Tensor:
            return functional_call(self.network, weights, own)

        if images.shape[1] > 1:
            return vmap(logits, (0, 1), 1)(self.weights, images)
        weights = {name: weight.squeeze(0) for name, weight in self.weights.items()}
        return logits(weights, images.squeeze(1)).unsqueeze(1)


class IndexedPooling(TorchFunctionMode):
    """MPS has a second derivative only for the max pooling that also returns its indices."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if getattr(func, "__name__", "") == "max_pool2d":
            return F.max_pool2d_with_indices(*args, **kwargs)[0]
        return func(*args, **kwargs)


class _WeightGradient(torch.autograd.Function):
    """Its derivative ∇ₓ⟨v, ∇_w L(x, w)⟩ is the rate at which ∇ₓL changes as w moves along v."""

    @staticmethod
    def forward(
        ctx: Any, network: nn.Module, images: Tensor, labels: Tensor, smoothing: float
    ) -> tuple[Tensor, ...]:
        weights = {name: w.requires_grad_() for name, w in _weights(network, len(labels)).items()}
        by_class, x = _ByClass(network, weights), images.detach()

        @torch.enable_grad()
        def piece(rows: slice) -> tuple[Tensor, ...]:
            loss = _summed_loss(predict(by_class, x[rows]), labels) / len(x)
            return torch.autograd.grad(loss, list(weights.values()))

        pieces = in_chunks(piece, by_class, x)
        gradient = tuple(reduce(torch.add, terms) for terms in zip(*pieces, strict=True))
        ctx.network, ctx.smoothing = network, smoothing
        ctx.save_for_backward(images, labels, *gradient)
        return gradient

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[None, Tensor, None, None]:
        images, labels, *gradient = ctx.saved_tensors
        centre = _ByClass(ctx.network, _weights(ctx.network, len(labels)))
        if ctx.smoothing:
            # A dead unit's cosine is infinitely steep, and would take up the whole difference.
            direction = [
                v * g.any(tuple(range(2, g.ndim)), keepdim=True)
                for v, g in zip(incoming, gradient, strict=True)
            ]
            slope = _central_difference(centre, direction, labels, ctx.smoothing)
        else:
            slope = partial(_exact_slope, centre, incoming, labels)
        pieces = in_chunks(lambda rows: slope(images[rows].detach()), centre, images)
        return None, torch.cat(pieces) / len(images), None, None


def _central_difference(
    centre: _ByClass, direction: Sequence[Tensor], labels: Tensor, smoothing: float
) -> Callable[[Tensor], Tensor]:
    """(∇ₓL(x, w + hv) − ∇ₓL(x, w − hv)) / 2h, with an h for each class."""
    h = smoothing * _lengths(list(centre.weights.values())) / (_lengths(direction) + 1e-12)
    moves = [v * h.view(-1, *[1] * (v.ndim - 1)) for v in direction]
    pairs = list(zip(centre.weights.items(), moves, strict=True))
    ends = [
        _ByClass(centre.network, {name: w.add(move, alpha=sign) for (name, w), move in pairs})
        for sign in (1, -1)
    ]

    @torch.enable_grad()
    def slope(x: Tensor) -> Tensor:
        x.requires_grad_()
        ahead, behind = (
            torch.autograd.grad(_summed_loss(predict(end, x), labels), x)[0] for end in ends
        )
        return (ahead - behind) / (2 * h.view(-1, 1, 1, 1))

    return slope


def _exact_slope(
    centre: _ByClass, direction: Sequence[Tensor], labels: Tensor, x: Tensor
) -> Tensor:
    """In forward mode. A second backward pass would convolve class by class, for unused terms."""

    def image_gradient(*weights: Tensor) -> Tensor:
        moved = _ByClass(centre.network, dict(zip(centre.weights, weights, strict=True)))
        loss, backward, *_ = vjp(lambda images: _summed_loss(moved(images), labels), x)
        return backward(torch.ones_like(loss))[0]

    weights = tuple(weight.contiguous() for weight in centre.weights.values())
    with _twice_differentiable(x.device):
        return jvp(image_gradient, weights, tuple(direction))[1].detach()


def _summed_loss(logits: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(logits.flatten(0, 1), labels.repeat(len(logits)), reduction="sum")


def _lengths(tensors: Sequence[Tensor]) -> Tensor:
    """For each class, over all the tensors."""
    return torch.stack([tensor.flatten(1).norm(dim=1) for tensor in tensors]).norm(dim=0)


def _weights(network: nn.Module, classes: int) -> dict[str, Tensor]:
    return {
        name: weight.detach().expand(classes, *weight.shape)
        for name, weight in network.named_parameters()
        if weight.ndim > 1 and weight.requires_grad
    }
