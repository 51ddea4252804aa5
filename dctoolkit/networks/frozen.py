"""A faster copy of a network whose weights will not change."""

import copy
from contextlib import suppress

import torch
from torch import nn

from dctoolkit.networks.architectures import has_batch_norm


def frozen(network: nn.Module) -> nn.Module:
    """The same function in eval mode, with each BatchNorm folded into its convolution."""
    from torch.fx.experimental.optimization import fuse

    network = copy.deepcopy(network).eval()
    if has_batch_norm(network):
        with suppress(Exception):  # tracing runs the network's own code, which may not allow it
            network = fuse(network, inplace=True)
    return network.requires_grad_(False).to(memory_format=torch.channels_last)
