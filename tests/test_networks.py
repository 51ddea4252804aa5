import pytest
import torch
from torch import nn

from dctoolkit import OptionError, build_network, embed, predict
from dctoolkit.networks import passes
from dctoolkit.networks.factory import ARCHITECTURES
from dctoolkit.utils import hardware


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


@pytest.mark.parametrize("norm", ["none", "batch", "layer", "layernorm", "instance", "group"])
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


@pytest.mark.parametrize(
    "error", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory (MPS allocated")]
)
@pytest.mark.parametrize("hook", ["register_forward_pre_hook", "register_full_backward_pre_hook"])
def test_short_memory_gives_smaller_chunks_and_the_same_gradient(monkeypatch, error, hook):
    monkeypatch.setattr(passes, "_most_pixels", {})
    network, images = linear((1, 4, 4), 2), torch.randn(40, 1, 4, 4, requires_grad=True)

    def gradient():
        return torch.autograd.grad(predict(network, images).square().sum(), images)

    def small_device(_, tensors):
        if len(tensors[0]) > room:
            raise error

    expected, room = gradient(), 6
    getattr(network, hook)(small_device)
    result = passes.within_memory(gradient, images.device)
    torch.testing.assert_close(result, expected, atol=0.02, rtol=0.02)
    room = 0
    with pytest.raises(OptionError, match="cpu is out of memory"):
        passes.within_memory(gradient, images.device)


def test_other_errors_are_not_taken_for_short_memory():
    with pytest.raises(RuntimeError, match="shapes"):
        predict(linear((1, 4, 4), 2), torch.randn(8, 1, 5, 5))


def test_a_redrawn_convnet_is_as_good_as_new():
    torch.manual_seed(0)
    new, other = (build_network("convnet:width=8,norm=none", (1, 8, 8), 2) for _ in range(2))
    torch.manual_seed(0)
    other.redraw()
    torch.testing.assert_close(other.blocks.state_dict(), new.blocks.state_dict())


@pytest.mark.parametrize("fast", [False, True])
def test_bfloat16_is_used_only_where_it_is_fast(monkeypatch, fast):
    monkeypatch.setattr(hardware, "has_fast_bfloat16", lambda device: fast)
    network, seen = linear((1, 4, 4), 2), []
    network.register_forward_hook(lambda _, inputs, output: seen.append(output.dtype))
    assert predict(network, torch.randn(2, 1, 4, 4)).dtype == torch.float32
    assert seen == [torch.bfloat16 if fast else torch.float32]


def test_layernorm_has_a_weight_for_each_value_and_layer_one_for_each_channel():
    each_value, each_channel = (
        build_network(f"convnet:width=8,norm={norm}", (1, 28, 28), 2).blocks[1].norm.weight
        for norm in ("layernorm", "layer")
    )
    assert (each_value.shape, each_channel.shape) == ((8, 16, 16), (8,))
