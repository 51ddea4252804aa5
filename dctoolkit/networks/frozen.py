"""A faster copy of a network whose weights will not change."""

import copy
from contextlib import suppress

from torch import nn

from dctoolkit.networks.architectures import fast_layout, has_batch_norm


def frozen(network: nn.Module) -> nn.Module:
    """The same function in eval mode, with BatchNorm folded in and Winograd's convolutions."""
    from torch.fx.experimental.optimization import fuse

    from dctoolkit.networks.frozen_convolution import FrozenConvolution  # Numba is slow to import

    network = copy.deepcopy(network).eval()
    if has_batch_norm(network):
        with suppress(Exception):  # tracing runs the network's own code, which may not allow it
            network = fuse(network, inplace=True)
    for name, module in list(network.named_modules()):
        if name and FrozenConvolution.suits(module):
            network.set_submodule(name, FrozenConvolution(module))
    return network.requires_grad_(False).to(memory_format=fast_layout())
