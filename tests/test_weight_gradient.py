"""The matched gradient, and its smoothed derivative, against small calculations."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from dctoolkit import build_network
from dctoolkit.utils import hardware
from dctoolkit_methods.losses.gradient_distance import gradient_distance
from dctoolkit_methods.weight_gradient import weight_gradient


@pytest.fixture(autouse=True)
def float32(monkeypatch):
    monkeypatch.setattr(hardware, "has_fast_bfloat16", lambda device: False)


def derivative(network, images, real, smoothing):
    images = images.clone().requires_grad_()
    gradients = weight_gradient(network, real, 1), weight_gradient(network, images, 1, smoothing)
    return torch.autograd.grad(gradient_distance(*gradients), images)[0]


@pytest.mark.parametrize("smoothing", [0, 0.2])
def test_a_linear_layers_gradient_is_its_error_times_its_input(smoothing):
    network, images = nn.Sequential(nn.Flatten(), nn.Linear(4, 3)), torch.randn(5, 1, 2, 2)
    error = network(images).softmax(1) - F.one_hot(torch.tensor(2), 3)
    (gradient,) = weight_gradient(network, images.requires_grad_(), 2, smoothing)
    torch.testing.assert_close(gradient, error.T @ images.flatten(1) / 5)


@pytest.mark.parametrize("chunk", [2, 100])
def test_a_little_smoothing_gives_the_exact_derivative_in_a_smooth_network(chunk):
    network = build_network("convnet:width=4,activation=sigmoid", (1, 8, 8), 3)
    network.cpu_chunk = chunk
    before = [weight.clone() for weight in network.parameters()]
    images, real = torch.randn(2, 5, 1, 8, 8)
    exact, smoothed = (derivative(network, images, real, amount) for amount in (0, 0.003))
    assert (smoothed - exact).norm() < 0.02 * exact.norm()
    assert all(map(torch.equal, network.parameters(), before))


def test_smoothing_sees_a_relu_that_is_about_to_switch():
    """The first unit is on by a hair, and a nudge to the second pixel would turn it off."""
    hidden, last = nn.Linear(2, 2, bias=False), nn.Linear(2, 2, bias=False).requires_grad_(False)
    hidden.weight.data, last.weight.data = torch.tensor([[1.0, -1], [0, 0]]), torch.eye(2)
    network = nn.Sequential(nn.Flatten(), hidden, nn.ReLU(), last)

    def slope(smoothing):
        image = torch.tensor([[[[1.001, 1]]]], requires_grad=True)
        (gradient,) = weight_gradient(network, image, 1, smoothing)
        return torch.autograd.grad(gradient[0, 0], image)[0][0, 0, 0, 1].item()

    assert slope(0) == pytest.approx(-0.25, abs=0.01)  # the softmax's slope alone
    h = 0.1 * 2**0.5
    assert slope(0.1) == pytest.approx(-torch.tensor(h).sigmoid().item() / (2 * h), abs=0.01)


def test_a_unit_that_only_the_real_images_wake_does_not_swamp_the_derivative():
    network = nn.Sequential(nn.Flatten(), nn.Linear(4, 6), nn.ReLU(), nn.Linear(6, 3))
    network[1].weight.data[0], network[1].bias.data[:] = -10, 3
    images, real = torch.rand(3, 1, 2, 2) + 0.5, -torch.rand(3, 1, 2, 2)
    exact, smoothed = (derivative(network, images, real, amount) for amount in (0, 0.001))
    assert (smoothed - exact).norm() < 0.05 * exact.norm()
