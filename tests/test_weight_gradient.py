"""The matched gradient, and its smoothed derivative, against small calculations."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from dctoolkit import build_network
from dctoolkit.utils import hardware
from dctoolkit_methods import weight_gradient as module
from dctoolkit_methods.losses.gradient_distance import gradient_distance


@pytest.fixture(autouse=True)
def float32(monkeypatch):
    monkeypatch.setattr(hardware, "has_fast_bfloat16", lambda device: False)


def weight_gradient(network, images, label, smoothing=0):
    return module.weight_gradient(network, images[:, None], torch.tensor([label]), smoothing)


def derivative(network, images, real, smoothing, label=1):
    images = images.clone().requires_grad_()
    gradients = (
        weight_gradient(network, real, label),
        weight_gradient(network, images, label, smoothing),
    )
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


@pytest.mark.parametrize("smoothing", [0, 0.15])
@pytest.mark.parametrize("spec", ["convnet:width=16", "convnet:width=4,norm=batch", "lenet"])
def test_classes_in_one_batch_get_what_each_would_alone(spec, smoothing):
    torch.manual_seed(0)
    network, labels = build_network(spec, (1, 8, 8), 4).eval(), torch.tensor([2, 0, 3])
    images, real = torch.randn(4, 3, 1, 8, 8, requires_grad=True), torch.randn(6, 3, 1, 8, 8)
    distance = gradient_distance(
        module.weight_gradient(network, real, labels),
        module.weight_gradient(network, images, labels, smoothing),
    )
    (together,) = torch.autograd.grad(distance, images)
    for column, label in enumerate(labels.tolist()):
        alone = derivative(network, images[:, column].detach(), real[:, column], smoothing, label)
        assert (together[:, column] - alone).norm() < 0.01 * alone.norm()


def test_max_pooling_can_be_sent_to_the_form_that_mps_differentiates_twice(monkeypatch):
    images, calls = torch.randn(2, 1, 7, 7), []
    indexed = F.max_pool2d_with_indices
    spy = lambda *args, **kwargs: calls.append(1) or indexed(*args, **kwargs)  # noqa: E731
    monkeypatch.setattr(F, "max_pool2d_with_indices", spy)
    layer = nn.MaxPool2d(3, 2, padding=1, ceil_mode=True)
    with module.IndexedPooling():
        pooled = layer(images), F.max_pool2d(images, 2)
    assert len(calls) == 2
    torch.testing.assert_close(pooled, (layer(images), F.max_pool2d(images, 2)))


def test_exact_derivatives_are_taken_without_tf32():
    network, convolutions, seen = build_network("mlp", (1, 4, 4), 2), torch.backends.cudnn.conv, []
    network.register_forward_hook(lambda *_: seen.append(convolutions.fp32_precision))
    derivative(network, *torch.randn(2, 3, 1, 4, 4), 0)
    assert seen[-1] == "ieee" != seen[0] == convolutions.fp32_precision


class Attention(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.rows, self.head = nn.Linear(8, 8), nn.Linear(64, classes)

    def forward(self, x):
        return self.head(F.scaled_dot_product_attention(self.rows(x), x, x).flatten(1))


@pytest.mark.parametrize(
    "spec",
    [
        "convnet:width=16",
        "convnet:width=4,norm=batch,pooling=max",
        "convnet:width=4,norm=layernorm,activation=sigmoid",
        Attention,
    ],
)
def test_the_exact_derivative_equals_a_second_backward_pass(spec):
    torch.manual_seed(0)
    network, (images, real) = build_network(spec, (1, 8, 8), 3).eval(), torch.randn(2, 4, 1, 8, 8)
    weights = [weight for weight in network.parameters() if weight.ndim > 1]

    @sdpa_kernel(SDPBackend.MATH)
    def plain(x):
        loss = F.cross_entropy(network(x), torch.ones(4, dtype=torch.long))
        return torch.autograd.grad(loss, weights, create_graph=True)

    ours = derivative(network, images, real, 0)
    (expected,) = torch.autograd.grad(
        gradient_distance(plain(real), plain(images.requires_grad_())), images
    )
    assert (ours - expected).norm() < 1e-3 * expected.norm()
