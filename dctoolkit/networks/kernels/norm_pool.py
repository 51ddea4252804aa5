"""Instance norm, ReLU and 2×2 average pooling, with one backward pass written for all three.

On a CPU, torch's own backward passes for them take a third of a narrow ConvNet's training step.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_EPSILON = 1e-5


def norm_relu_pool(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    """For (height, width, planes) activations of even sides, with a scale and shift per plane."""
    return _NormReluPool.apply(x, scale, shift)


class _NormReluPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        y, mean, inverse = torch.native_batch_norm(
            x[None].permute(0, 3, 1, 2), scale, shift, None, None, True, 0.0, _EPSILON
        )
        ctx.save_for_backward(x, y.relu_()[0].permute(1, 2, 0), scale, mean, inverse)
        return F.avg_pool2d(y, 2)[0].permute(1, 2, 0)

    @staticmethod
    def backward(ctx: Any, pooled: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        x, y, scale, mean, inverse = ctx.saved_tensors
        height, width, planes = x.shape
        x = x.reshape(-1, planes)
        if torch.is_grad_enabled():  # a second derivative must see that these depend on x
            mean = x.mean(0)
            inverse = ((x - mean).square().mean(0) + _EPSILON).rsqrt()

        windows = y.reshape(height // 2, 2, width // 2, 2, planes)
        # One axis at a time: a second derivative sums over both at once far more slowly.
        spread = (pooled.contiguous() / 4)[:, :, None].expand(-1, -1, 2, -1)
        spread = spread[:, None].expand_as(windows)
        dy = torch.ops.aten.threshold_backward(spread, windows, 0).reshape(-1, planes)
        d_shift = dy.sum(0)
        d_scale = ((dy * x).sum(0) - mean * d_shift) * inverse

        # The norm takes out of dy its mean, and its projection on the normalised input.
        gain = scale * inverse
        slope = gain * inverse * d_scale / -len(x)
        offset = gain * d_shift / -len(x) - slope * mean
        dx = torch.addcmul(offset, x, slope).addcmul_(dy, gain)
        return dx.view(height, width, planes), d_scale, d_shift
