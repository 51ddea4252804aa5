"""The cross-entropy's gradient in a network's weights, differentiable in the images."""

from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import get_total_norm

from dctoolkit import in_chunks, predict


def weight_gradient(
    network: nn.Module, images: Tensor, label: int, smoothing: float = 0
) -> list[Tensor]:
    """One tensor for each convolution and linear weight, for images of one class.

    The gradient jumps wherever a ReLU switches, and its exact derivative is blind to those jumps.
    With `smoothing`, the derivative is a central difference that spans them: the weights move each
    way by that share of their length. It needs no second derivative, so it can run in bfloat16.
    """
    if smoothing:
        return list(_Smoothed.apply(network, images, label, smoothing))

    def piece(rows: slice) -> tuple[Tensor, ...]:
        exact = images.requires_grad
        logits = network(images[rows]) if exact else predict(network, images[rows])
        loss = _summed_loss(logits, label) / len(images)
        return torch.autograd.grad(loss, _weights(network), create_graph=exact)

    pieces = in_chunks(piece, network, images)
    return [reduce(torch.add, terms) for terms in zip(*pieces, strict=True)]


class _Smoothed(torch.autograd.Function):
    """∇ₓ⟨v, ∇_w L(x, w)⟩ ≈ (∇ₓL(x, w + hv) − ∇ₓL(x, w − hv)) / 2h."""

    @staticmethod
    def forward(
        ctx: Any, network: nn.Module, images: Tensor, label: int, smoothing: float
    ) -> tuple[Tensor, ...]:
        ctx.network, ctx.label, ctx.smoothing = network, label, smoothing
        with torch.enable_grad():
            gradient = weight_gradient(network, images.detach(), label)
        ctx.save_for_backward(images, *gradient)
        return tuple(gradient)

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[None, Tensor, None, None]:
        images, *gradient = ctx.saved_tensors
        # A dead unit's cosine is infinitely steep, and would take up the whole difference.
        direction = [
            v * g.any(tuple(range(1, g.ndim)), keepdim=True)
            for v, g in zip(incoming, gradient, strict=True)
        ]
        weights = _weights(ctx.network)
        centre = [weight.clone() for weight in weights]
        h = ctx.smoothing * get_total_norm(centre) / (get_total_norm(direction) + 1e-12)
        sides = []
        for reach in (h, -h):
            for weight, w, v in zip(weights, centre, direction, strict=True):
                weight.copy_(w.addcmul(v, reach))
            sides.append(_image_gradient(ctx.network, images, ctx.label))
        for weight, w in zip(weights, centre, strict=True):
            weight.copy_(w)
        return None, (sides[0] - sides[1]) / (2 * h), None, None


@torch.enable_grad()
def _image_gradient(network: nn.Module, images: Tensor, label: int) -> Tensor:
    def piece(rows: slice) -> Tensor:
        x = images[rows].detach().requires_grad_()
        return torch.autograd.grad(_summed_loss(predict(network, x), label) / len(images), x)[0]

    return torch.cat(in_chunks(piece, network, images))


def _summed_loss(logits: Tensor, label: int) -> Tensor:
    return -F.log_softmax(logits, 1)[:, label].sum()


def _weights(network: nn.Module) -> list[Tensor]:
    return [weight for weight in network.parameters() if weight.ndim > 1 and weight.requires_grad]
