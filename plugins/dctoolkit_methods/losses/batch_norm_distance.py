"""The statistics loss of SRe2L's recovery."""

from collections.abc import Callable
from contextlib import ExitStack

import torch
from torch import Tensor, nn

FIRST_LAYER_WEIGHT = 10.0


def batch_norm_gaps(
    network: nn.Module, forward: Callable[[], Tensor]
) -> tuple[Tensor, Tensor, Tensor]:
    """What `forward` returns; then, for each BatchNorm layer that it ran, gaps and their scales.

    The two gaps are ‖mean − running mean‖ and ‖variance − running variance‖ at the layer's input,
    with the biased variance. Their scales are ‖running deviation‖ and ‖running variance‖.
    """
    gaps: list[Tensor] = []
    scales: list[Tensor] = []

    def measure(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        x = inputs[0].float()
        axes = [0, *range(2, x.ndim)]
        mean = x.mean(axes, keepdim=True)
        variance = (x - mean).square().mean(axes)
        stored_mean, stored = layer.get_buffer("running_mean"), layer.get_buffer("running_var")
        gaps.append(torch.stack([mean.flatten() - stored_mean, variance - stored]).norm(dim=1))
        scales.append(torch.stack([stored.sqrt(), stored]).norm(dim=1))

    with ExitStack() as hooks:
        for layer in statistics_layers(network):
            hooks.enter_context(layer.register_forward_pre_hook(measure))
        output = forward()
    return output, torch.stack(gaps), torch.stack(scales)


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
