"""The statistics loss of SRe2L's recovery."""

from contextlib import ExitStack

import torch
from torch import Tensor, nn

FIRST_LAYER_WEIGHT = 10.0


def batch_norm_distance(network: nn.Module, images: Tensor) -> tuple[Tensor, Tensor]:
    """The logits, and how far the batch's statistics lie from those that the network stored.

    At each BatchNorm layer's input: ‖mean − running mean‖ + ‖variance − running variance‖, with
    unsquared norms and the biased variance (Yin, Xing and Shen, NeurIPS 2023).
    """
    gaps: list[Tensor] = []

    def measure(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        x = inputs[0].float()
        axes = [0, *range(2, x.ndim)]
        # Two plain means: `var` is several times slower on channels-last activations.
        mean = x.mean(axes, keepdim=True)
        variance = (x - mean).square().mean(axes)
        gaps.append(
            (mean.flatten() - layer.get_buffer("running_mean")).norm()
            + (variance - layer.get_buffer("running_var")).norm()
        )

    with ExitStack() as hooks:
        for layer in network.modules():
            if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
                hooks.enter_context(layer.register_forward_pre_hook(measure))
        logits = network(images)
    return logits, torch.stack(gaps).sum() + (FIRST_LAYER_WEIGHT - 1) * gaps[0]
