"""The fused CPU kernels, against the stock layers in float64."""

import copy

import pytest
import torch
from torch import nn
from torch.func import functional_call, grad, vmap

from dctoolkit import build_network
from dctoolkit.networks.kernels import block


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def pair(spec, shape):
    """A network with scales of both signs, and its copy in stock float64 layers."""
    network = build_network(f"convnet:{spec}", shape, 4)
    for one in network.blocks:
        nn.init.normal_(one.norm.weight)
        nn.init.normal_(one.norm.bias)
    return network, copy.deepcopy(network).double()


def assert_close(fused, stock, share=1e-4):
    for ours, theirs in zip(fused, stock, strict=True):
        assert ours.shape == theirs.shape
        assert (ours - theirs).norm() <= share * theirs.norm()


def first_derivatives(network, images):
    images = images.to(network.classifier.weight.dtype).detach().requires_grad_()
    logits = network(images)
    wanted = [images, *(weight for weight in network.parameters() if weight.requires_grad)]
    return logits, *torch.autograd.grad(logits.square().sum(), wanted)


@pytest.mark.parametrize(
    ("spec", "shape", "count"),
    [
        ("width=32", (3, 32, 32), 5),
        ("width=16", (1, 28, 28), 1),
        ("width=16,last=128,depth=3", (3, 17, 22), 7),
        ("width=64", (4, 9, 7), 3),
        ("width=16,depth=1", (16, 2, 3), 19),
        ("width=16,depth=1", (19, 5, 70), 2),
        ("width=8,last=32,depth=3", (2, 16, 16), 2),
    ],
)
@pytest.mark.parametrize("frozen", [False, True])
def test_outputs_and_gradients_equal_the_stock_layers(spec, shape, count, frozen):
    networks = [network.requires_grad_(not frozen) for network in pair(spec, shape)]
    for _ in range(2):  # the second pass finds the first's scratch memory
        images = torch.randn(count, *shape)
        assert_close(*(first_derivatives(network, images) for network in networks))
    with torch.no_grad():
        assert_close([networks[0](images)], [networks[1](images.double())])


def test_the_kernels_are_what_runs_unless_turned_off(monkeypatch):
    calls, forward = [], block._forward
    monkeypatch.setattr(block, "_forward", lambda *a, **k: calls.append(1) or forward(*a, **k))
    network = build_network("convnet:width=16,depth=2", (3, 8, 8), 2)
    network(torch.randn(1, 3, 8, 8))
    network.fused = False
    network(torch.randn(1, 3, 8, 8))
    assert len(calls) == 2


def test_second_derivatives_are_exact():
    images = torch.randn(3, 3, 12, 8)

    def second(network):
        x = images.to(network.classifier.weight.dtype).detach().requires_grad_()
        weights = dict(network.named_parameters())
        for _ in range(2):  # unrolled training, in which later weights depend on the images
            loss = functional_call(network, weights, x).square().sum()
            steps = torch.autograd.grad(loss, list(weights.values()), create_graph=True)
            weights = {k: w - 1e-3 * g for (k, w), g in zip(weights.items(), steps, strict=True)}
        return torch.autograd.grad(sum(g.square().sum() for g in steps), x)

    assert_close(*map(second, pair("width=16", (3, 12, 8))), share=1e-3)


@pytest.mark.filterwarnings("ignore:.*torch.jit.trace")
def test_transforms_and_tracing_see_stock_layers():
    (network, stock), images = pair("width=16", (3, 8, 8)), torch.randn(4, 3, 8, 8)
    each = vmap(grad(lambda image: network(image[None]).square().sum()))(images)
    assert_close([each], first_derivatives(stock, images)[1:2])
    with torch.no_grad():
        traced = torch.jit.trace(network, torch.randn(4, 3, 8, 8))
        assert_close([traced(images)], [stock(images.double())])


def test_a_bright_flat_image_keeps_its_precision_and_nan_is_not_hidden():
    network, stock = pair("width=16", (3, 16, 16))
    images = 30 + torch.randn(2, 3, 16, 16)
    assert_close([network(images)], [stock(images.double())], share=1e-3)
    images[0, 0, 0, 0] = torch.nan
    assert network(images).isnan().all(1).tolist() == [True, False]


def test_autocast_and_the_layout_of_the_inputs_change_nothing():
    network, images = pair("width=16", (3, 8, 8))[0], torch.randn(2, 3, 8, 8)
    expected = network.embed(images)
    network.to(memory_format=torch.channels_last)
    with torch.autocast("cpu", torch.bfloat16):
        assert network.embed(images.to(memory_format=torch.channels_last)).equal(expected)
