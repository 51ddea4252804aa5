"""Pretrained networks as backbones, and the cache of real images' features."""

import socket

import huggingface_hub
import pytest
import safetensors.torch
import timm
import torch
import torch.nn.functional as F
from torch import nn

import dctoolkit
from dctoolkit import IMAGENET, Images, OptionError, load_backbone
from dctoolkit.images.normalisation import ValueSpace
from dctoolkit.method import features
from dctoolkit.method.features import real_features
from dctoolkit.networks.frozen_convolution import FrozenConvolution

SPACE = ValueSpace(low=(-1.0,) * 3, high=(3.0,) * 3, mean=(0.5, 1.0, 1.5), std=(0.5, 1.0, 2.0))


@torch.random.fork_rng([])
def classifier():
    """With statistics in its BatchNorm, a convolution that Winograd takes, and a head."""
    torch.manual_seed(0)
    network = nn.Sequential(
        *(nn.Conv2d(3, 32, 4, 4), nn.ReLU()),
        *(nn.Conv2d(32, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, 7)),
    )
    network(torch.randn(4, 3, 16, 16))
    return network.eval()


def standardised(pixels):
    mean, std = torch.tensor(IMAGENET)[:, :, None, None]
    return (pixels / 255 - mean) / std


def random_pixels(*shape):
    return torch.randint(256, shape, generator=torch.Generator().manual_seed(0), dtype=torch.uint8)


def test_a_backbone_gives_what_its_networks_head_reads():
    network, pixels = classifier(), random_pixels(3, 3, 20, 30)
    backbone = load_backbone(network).at(20)
    expected = network[:-1](standardised(pixels[..., 5:25]))
    assert (backbone.width, network[-1].out_features) == (32, 7)
    torch.testing.assert_close(backbone(pixels), expected)
    torch.testing.assert_close(backbone.reading(SPACE)(SPACE.normalise(pixels)), expected)
    torch.testing.assert_close(backbone(pixels[:, :1]), backbone(pixels[:, [0, 0, 0]]))
    assert backbone(random_pixels(2, 5, 9, 7)).shape == (2, 32)


def test_a_classifier_starts_as_the_backbone_and_trains_apart_from_it():
    backbone = load_backbone(classifier()).at(16).reading(SPACE)
    images, network = torch.randn(4, 3, 16, 16), backbone.classifier(5)
    before = backbone(images)
    torch.testing.assert_close(network.eval()(images), network.head(before))
    network.train()(images).square().sum().backward()
    assert all(weight.grad.any() for weight in network.parameters())
    torch.optim.SGD(network.parameters(), 1).step()
    assert torch.equal(backbone(images), before)


@pytest.mark.parametrize("shape", [(1, 1, 1), (11, 7, 7), (2, 30, 21)])
def test_a_frozen_convolution_and_its_gradient_match_torchs(shape):
    torch.manual_seed(0)
    stock = nn.Conv2d(32, 48, 3, padding=1).requires_grad_(False)
    x = torch.randn(shape[0], 32, *shape[1:], requires_grad=True)
    ours, theirs = FrozenConvolution(stock)(x), stock(x)
    assert type(ours.grad_fn) is not type(theirs.grad_fn)
    gradients = [torch.autograd.grad(y.relu_().square().sum(), x) for y in (ours, theirs)]
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=0)


def test_a_vit_comes_from_a_file_with_no_head_and_takes_another_side(tmp_path):
    vit = timm.create_model("test_vit", num_classes=0).eval()
    safetensors.torch.save_file(vit.state_dict(), tmp_path / "vit.safetensors")
    backbone = load_backbone(f"timm/test_vit.r160_in1k={tmp_path / 'vit.safetensors'}")
    pixels = random_pixels(2, 3, 160, 160)
    torch.testing.assert_close(backbone(pixels), vit(pixels / 127.5 - 1))
    assert backbone.name == "timm/test_vit.r160_in1k=vit.safetensors"
    assert backbone.at(32).side == 32
    assert backbone.at(32)(pixels).shape == backbone(pixels).shape
    assert backbone.digest != load_backbone(timm.create_model("test_vit")).digest


def test_a_tag_means_pretrained_and_cached_weights_need_no_hub(monkeypatch, tmp_path, no_sockets):
    published = timm.create_model("test_resnet")
    safetensors.torch.save_file(published.state_dict(), path := tmp_path / "model.safetensors")
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: str(path))
    for name, same in (("timm/test_resnet.r160_in1k", True), ("timm/test_resnet", False)):
        network = dctoolkit.build_network(name, (3, 8, 8), 4)
        assert torch.equal(next(network.parameters()), next(published.parameters())) == same
        assert network(torch.randn(2, 3, 8, 8)).shape == (2, 4)


def test_with_no_connection_one_line_says_what_to_do(monkeypatch):
    def unreachable(*_, **__):
        raise socket.gaierror("no network")

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(socket, "getaddrinfo", unreachable)
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("it waits to try again"))
    with pytest.raises(OptionError, match=r"^cannot get .* connect once, .* mosaic$"):
        load_backbone("timm/test_resnet.r160_in1k")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("weights.pt", "architecture too"),
        ("resnet18=none.pt", "not a file"),
        ("timm/x.y", "timm/x"),
    ],
)
def test_a_backbone_that_cannot_be_opened_names_the_cause(name, cause, no_sockets):
    with pytest.raises(OptionError, match=cause):
        load_backbone(name)


@pytest.fixture
def images(monkeypatch, tmp_path):
    monkeypatch.setenv("DCTOOLKIT_CACHE", str(tmp_path))
    labels = torch.tensor([0] * 40 + [1] * 10 + [2] * 3)
    pixels, rows = random_pixels(60, 3, 16, 16), torch.arange(7, 60)
    return Images(
        pixels=pixels, rows=rows, labels=labels, num_classes=3, space=SPACE, size=(16, 16)
    )


def test_features_are_computed_again_only_for_what_has_changed(images, monkeypatch, tmp_path):
    backbone, embedded = load_backbone(classifier()).at(16), []
    monkeypatch.setattr(features, "embed", lambda b, x: embedded.append(len(x)) or b(x))

    def cost(backbone):
        embedded.clear()
        found = real_features(backbone, images)
        torch.testing.assert_close(found.values, backbone(images.pixels[images.rows]))
        return sum(embedded)

    assert (cost(backbone), cost(backbone), cost(backbone.at(8))) == (53, 0, 53)
    images.pixels[-1, 0, 0, 0] ^= 1
    assert cost(backbone) == 16
    for path in tmp_path.glob("features/*/*"):
        path.write_bytes(path.read_bytes()[:-8])
    assert cost(backbone) == 53
    other = classifier()
    other[0].bias.data += 1
    assert cost(load_backbone(other).at(16)) == 53


def test_features_that_stop_early_are_balanced(images):
    backbone = load_backbone(classifier()).at(16)
    assert real_features(backbone, images, seconds=0).labels.bincount().tolist() == [7, 6, 3]
    found = real_features(backbone, images, most=5)
    assert found.labels.bincount().tolist() == [5, 5, 3]
    own = F.normalize(found.values - found.values.mean(0))[found.labels == 1]
    torch.testing.assert_close(found.class_means[1], own.mean(0))
