import pytest
import torch
import torch.nn.functional as F
from torch import nn

from dctoolkit import OptionError, build_network, embed, predict
from dctoolkit.networks import passes
from dctoolkit.networks.factory import ARCHITECTURES
from dctoolkit.networks.kernels import winograd
from dctoolkit.utils import hardware


@pytest.mark.parametrize("size", [(4, 4), (16, 8), (7, 10), (1, 3)])
def test_winograd_is_a_convolution(size):
    images, weight = torch.randn(3, 5, *size).double(), torch.randn(6, 5, 3, 3).double()
    result = winograd.convolve(images.permute(2, 3, 0, 1), weight).permute(2, 3, 0, 1)
    torch.testing.assert_close(result, F.conv2d(images, weight, padding=1))


@pytest.mark.parametrize(
    "spec",
    [
        "convnet:width=8",
        "convnet:width=64",
        "convnet:width=16,last=64",
        "convnet:width=32,pooling=max,activation=sigmoid",
    ],
)
@pytest.mark.parametrize("shape", [(3, 16, 12), (1, 28, 28)])
def test_the_cpu_layout_equals_stock_layers_to_the_second_derivative(spec, shape):
    network = build_network(spec, shape, 4).double()
    for block in network.blocks:
        nn.init.normal_(block.norm.weight)
        nn.init.normal_(block.norm.bias)
    images = torch.randn(3, *shape, dtype=torch.float64, requires_grad=True)

    def derivatives():
        logits = network(images)
        first = torch.autograd.grad(logits.square().sum(), network.parameters(), create_graph=True)
        return logits, first, torch.autograd.grad(sum(g.square().sum() for g in first), images)

    assert network.interleave
    fast = derivatives()
    network.interleave = False
    torch.testing.assert_close(fast, derivatives(), rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("shape", [(3, 16, 12), (3, 10, 14)])
def test_the_cpu_layout_gives_the_stock_gradient_in_training(shape):
    network = build_network("convnet:width=32", shape, 4).double()
    for block in network.blocks:
        nn.init.normal_(block.norm.weight)
        nn.init.normal_(block.norm.bias)
    images = torch.randn(3, *shape, dtype=torch.float64, requires_grad=True)

    def gradient():
        return torch.autograd.grad(network(images).square().sum(), [images, *network.parameters()])

    fast = gradient()
    network.interleave = False
    torch.testing.assert_close(fast, gradient(), rtol=1e-6, atol=1e-6)


def test_bfloat16_keeps_the_direction_of_the_gradient():
    network, images = build_network("convnet:width=32", (3, 16, 16), 4), torch.randn(8, 3, 16, 16)

    def gradient(rounded):
        with torch.autocast("cpu", torch.bfloat16, enabled=rounded):
            loss = network(images).float().logsumexp(1).sum()
        return torch.cat([g.flatten() for g in torch.autograd.grad(loss, network.parameters())])

    rounded, precise = gradient(True), gradient(False)
    assert not rounded.equal(precise)
    assert torch.cosine_similarity(rounded, precise, 0) > 0.98


def test_float32_rounding_stays_small_in_the_published_network():
    network, images = build_network("convnet", (3, 32, 32), 10), torch.randn(4, 3, 32, 32)
    fast = network.embed(images)
    network.double().interleave = False
    assert (fast - network.embed(images.double())).abs().max() < 1e-4


@pytest.mark.parametrize(
    ("shape", "values"), [((1, 28, 28), 2048), ((3, 32, 32), 2048), ((3, 64, 64), 2048)]
)
def test_the_default_convnet_has_the_published_embedding(shape, values):
    assert embed(build_network("convnet", shape, 10), torch.randn(2, *shape)).shape == (2, values)


@pytest.mark.parametrize("name", ARCHITECTURES)
@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 28, 37)])
def test_every_architecture_sees_its_input_at_any_size(name, shape):
    logits = build_network(name, shape, 7)(torch.randn(2, *shape))
    assert logits.shape == (2, 7)
    assert (logits[0] - logits[1]).abs().max() > 1e-5


@pytest.mark.parametrize("norm", ["none", "batch", "layer", "instance", "group"])
@pytest.mark.parametrize("pooling", ["none", "max", "avg"])
def test_the_convnet_space(norm, pooling):
    spec = f"convnet:depth=3,width=8,norm={norm},pooling={pooling},activation=leakyrelu"
    features = embed(build_network(spec, (3, 16, 16), 2), torch.randn(2, 3, 16, 16))
    assert features.shape == (2, 8 * (256 if pooling == "none" else 4))


@pytest.mark.parametrize(
    ("settings", "widths"),
    [
        ("width=16,last=128", [16, 48, 128]),
        ("width=16,last=128,depth=4", [16, 32, 64, 128]),
        ("width=16,last=128,depth=1", [128]),
        ("width=9,last=1", [9, 3, 1]),
        ("width=7", [7, 7, 7]),
    ],
)
def test_a_convnets_widths_run_from_the_first_to_the_last(settings, widths):
    network = build_network(f"convnet:{settings}", (3, 32, 32), 2)
    assert [block.conv.out_channels for block in network.blocks] == widths
    assert network(torch.randn(2, 3, 32, 32)).shape == (2, 2)


def linear(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(shape[0] * shape[1] * shape[2], classes))


@pytest.mark.parametrize("spec", [linear, f"{__name__}:linear"])
def test_a_users_network_is_embedded_at_its_last_linear_layer(spec):
    images = torch.randn(3, 1, 4, 4)
    assert torch.equal(embed(build_network(spec, (1, 4, 4), 2), images), images.flatten(1))


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("resnet", "unknown network"),
        ("convnet:size=3", "no setting 'size'"),
        ("convnet:norm=odd", "norm must be"),
        ("convnet:width=0", "width must be"),
        ("convnet:last=0", "last must be"),
        ("convnet:depth=6", "away to nothing"),
        ("no_such_module:build", "cannot import"),
        (nn.Linear(2, 2), "not a network"),
    ],
)
def test_bad_networks_are_named(spec, cause):
    with pytest.raises(OptionError, match=cause):
        build_network(spec, (1, 8, 8), 2)


def test_short_memory_gives_smaller_chunks_and_the_same_gradient(monkeypatch):
    monkeypatch.setattr(passes, "_halvings", passes.Counter())
    network, images = linear((1, 4, 4), 2), torch.randn(40, 1, 4, 4, requires_grad=True)
    expected = torch.autograd.grad(predict(network, images).square().sum(), images)

    def small_device(_, inputs):
        if len(inputs[0]) > 6:
            raise torch.OutOfMemoryError

    network.register_forward_pre_hook(small_device)
    result = torch.autograd.grad(predict(network, images).square().sum(), images)
    torch.testing.assert_close(result, expected, atol=0.02, rtol=0.02)


@pytest.mark.parametrize("fast", [False, True])
def test_bfloat16_is_used_only_where_it_is_fast(monkeypatch, fast):
    monkeypatch.setattr(hardware, "has_fast_bfloat16", lambda device: fast)
    network, seen = linear((1, 4, 4), 2), []
    network.register_forward_hook(lambda _, inputs, output: seen.append(output.dtype))
    assert predict(network, torch.randn(2, 1, 4, 4)).dtype == torch.float32
    assert seen == [torch.bfloat16 if fast else torch.float32]
