"""The statistics loss of SRe2L's recovery."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

FIRST_LAYER_WEIGHT = 10.0


def batch_norm_gaps(
    network: nn.Module, forward: Callable[[], Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """What `forward` returns; then the `moment_gaps` of the BatchNorm layers that it ran."""
    output, moments, layers = input_moments(network, forward)
    return output, *moment_gaps(moments, layers)


def input_moments(
    network: nn.Module, forward: Callable[[], Tensor]
) -> tuple[Tensor, Tensor, list[nn.Module]]:
    """What `forward` returns, the moments at the input of each BatchNorm that it ran, and those.

    The moments are (2, all the layers' channels): means, then mean squares. Unlike variances, those
    of a batch are the mean of its pieces'.
    """
    moments: list[Tensor] = []
    layers: list[nn.Module] = []

    def measure(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        moments.append(_Moments.apply(inputs[0].float()))
        layers.append(layer)

    with ExitStack() as hooks:
        for layer in statistics_layers(network):
            hooks.enter_context(layer.register_forward_pre_hook(measure))
        output = forward()
    return output, torch.cat(moments, 1), layers


def moment_gaps(moments: Tensor, layers: list[nn.Module]) -> tuple[Tensor, Tensor]:
    """Two gaps for each layer, and their scales, both (layers, 2).

    The gaps are ‖mean − running mean‖ and ‖variance − running variance‖, with the biased variance.
    Their scales are ‖running deviation‖ and ‖running variance‖.
    """
    means, variances = (
        [layer.get_buffer(name) for layer in layers] for name in ("running_mean", "running_var")
    )
    (mean, square), variance = moments, torch.cat(variances)
    gaps = [mean - torch.cat(means), square - mean.square() - variance]
    channels = torch.stack([*gaps, variance.sqrt(), variance]).split([*map(len, means)], 1)
    norms = torch.stack([own.norm(dim=1) for own in channels])
    return norms[:, :2], norms[:, 2:].detach()


class _Moments(torch.autograd.Function):
    """Its gradient passes over the activations half as often as autograd's."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        axes = [0, *range(2, x.ndim)]
        return torch.stack([x.mean(axes), x.square().mean(axes)])

    @staticmethod
    def backward(ctx: Any, slopes: Tensor) -> Tensor:
        (x,) = ctx.saved_tensors
        mean, square = (slopes * (x.shape[1] / x.numel())).reshape(2, -1, *[1] * (x.ndim - 2))
        return (x * (2 * square)).add_(mean)


def statistics_layers(network: nn.Module) -> list[nn.Module]:
    kinds = nn.BatchNorm1d | nn.BatchNorm2d | nn.SyncBatchNorm
    return [m for m in network.modules() if isinstance(m, kinds) and m.track_running_stats]


def published_distance(gaps: Tensor, scales: Tensor) -> Tensor:
    """The sum of the gaps, with the first layer's ten times (Yin, Xing and Shen, NeurIPS 2023)."""
    return gaps.sum() + (FIRST_LAYER_WEIGHT - 1) * gaps[0].sum()


def relative_distance(gaps: Tensor, scales: Tensor) -> Tensor:
    """The first layer's gaps and the mean layer's, each as a share of its scale.

    The published sum grows with a teacher's depth, its width and the size of its weights. This does
    not, so one weight for it serves every teacher.
    """
    layers = (gaps / scales.clamp(min=1e-12)).sum(1)
    return (layers[0] + layers.mean()) / 2
