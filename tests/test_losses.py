"""Each loss and selection rule against a small calculation done another way."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from dctoolkit_methods.gradient_matching import published_loops
from dctoolkit_methods.herding import Herding
from dctoolkit_methods.kcenter import KCenter
from dctoolkit_methods.losses.batch_norm_distance import (
    batch_norm_gaps,
    published_distance,
    relative_distance,
)
from dctoolkit_methods.losses.gradient_distance import gradient_distance
from dctoolkit_methods.losses.kernel_distance import kernel_distance
from dctoolkit_methods.losses.mean_distance import mean_distance, spread
from dctoolkit_methods.sre2l.coarse_to_fine import coarse_to_fine
from dctoolkit_methods.sre2l.multi_crop import curriculum, multi_crop


def test_gradient_distance_counts_each_output_unit():
    real = torch.tensor([[1.0, 0], [0, 2], [3, 3]])
    synthetic = torch.tensor([[5.0, 0], [1, 0], [-1, -1]])  # parallel, orthogonal, opposite
    assert gradient_distance([real], [synthetic]).item() == pytest.approx(0 + 1 + 2, abs=1e-5)


def test_gradient_distance_flattens_kernels_and_skips_vectors():
    shapes = [(4, 3, 3, 3), (4,), (2, 7)]
    real, synthetic = ([torch.randn(shape) for shape in shapes] for _ in range(2))
    expected = 0
    for layer in (0, 2):
        for a, b in zip(real[layer].numpy(), synthetic[layer].numpy(), strict=True):
            expected += 1 - np.vdot(a, b) / (math.sqrt(np.vdot(a, a) * np.vdot(b, b)) + 1e-6)
    assert gradient_distance(real, synthetic).item() == pytest.approx(expected, rel=1e-5)


def test_a_dead_unit_gives_a_finite_gradient():
    synthetic = torch.zeros(2, 3, requires_grad=True)
    gradient_distance([torch.ones(2, 3)], [synthetic]).backward()
    assert synthetic.grad.isfinite().all()


def test_mean_distance():
    real = torch.tensor([[0.0, 0], [2, 4], [4, 2]])  # mean (2, 2)
    synthetic = torch.tensor([[5.0, 5], [5, 7]])  # mean (5, 6)
    assert mean_distance(real, synthetic).item() == 3**2 + 4**2


def test_kernel_distance():
    real, synthetic = torch.randn(5, 3).double() + 1, torch.randn(2, 3).double()
    width = 2 * spread(real).item()
    variance = real.numpy().var(0).sum()
    assert variance < width / 2 < 1.05 * variance

    def mean_kernel(xs, ys):
        return np.mean([math.exp(-(math.dist(x, y) ** 2) / width) for x in xs for y in ys])

    expected = mean_kernel(real, real) + mean_kernel(synthetic, synthetic)
    expected -= 2 * mean_kernel(real, synthetic)
    assert kernel_distance(real, synthetic).item() == pytest.approx(expected)
    assert kernel_distance(torch.zeros(1, 3), torch.ones(2, 3)).isfinite()


def test_batch_norm_distance():
    network = nn.Sequential(nn.BatchNorm2d(2), nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3)).eval()
    for layer in (network[0], network[2]):
        layer.running_mean.normal_()
        layer.running_var.uniform_(0.5, 2)
    images = torch.randn(5, 2, 4, 4)

    def gap(layer, inputs):
        by_channel = inputs.detach().numpy().swapaxes(0, 1).reshape(layer.num_features, -1)
        means = np.linalg.norm(by_channel.mean(1) - layer.running_mean.numpy())
        return means + np.linalg.norm(by_channel.var(1, ddof=0) - layer.running_var.numpy())

    expected = 10 * gap(network[0], images) + gap(network[2], network[:2](images))
    logits, *gaps = batch_norm_gaps(network, lambda: network(images))
    assert published_distance(*gaps).item() == pytest.approx(expected, rel=1e-5)
    assert torch.equal(logits, network(images))
    assert not network[0]._forward_pre_hooks


@pytest.mark.parametrize(
    ("depth", "width", "scale"), [(1, 1, 1), (30, 1, 1), (3, 64, 1), (3, 4, 50)]
)
def test_the_relative_distance_ignores_depth_width_and_scale(depth, width, scale):
    """Every layer's input is half a deviation off in its mean, and has four times the variance."""
    layers = nn.ModuleList(nn.BatchNorm1d(width) for _ in range(depth)).eval()
    for layer in layers:
        layer.running_var.fill_(scale**2)
    inputs = scale * torch.tensor([[2.5], [-1.5]]).expand(2, width)
    _, *gaps = batch_norm_gaps(layers, lambda: [layer(inputs) for layer in layers])
    assert relative_distance(*gaps).item() == pytest.approx(0.5 + 3)


def test_coarse_to_fine_passes_shapes_at_once_and_texture_at_the_end():
    chequer = (torch.arange(64)[:, None] + torch.arange(64)).remainder(2).float()[None, None]
    torch.testing.assert_close(coarse_to_fine(chequer, 0), chequer * 0 + 0.5, atol=0.01, rtol=0)
    torch.testing.assert_close(coarse_to_fine(chequer, 1), chequer)


def test_only_the_crop_is_optimised_and_the_curriculum_narrows_it():
    def areas(smallest):
        for _ in range(100):
            images = torch.zeros(1, 1, 40, 40, requires_grad=True)
            multi_crop(images, smallest).sum().backward()
            yield (images.grad > 0).float().mean().item()

    assert min(areas(curriculum(1))) > 0.85
    last = list(areas(curriculum(0)))
    assert 0.07 < min(last) < 0.15
    assert np.mean(last) == pytest.approx(0.53, abs=0.07)


@pytest.mark.parametrize(
    ("ipc", "loops"),
    [(1, (1, 1)), (10, (10, 50)), (20, (20, 25)), (25, (25, 22)), (50, (50, 10)), (999, (50, 10))],
)
def test_published_loops(ipc, loops):
    assert published_loops(ipc) == loops


def test_herding_matches_a_search_over_all_candidates():
    features, expected = torch.randn(30, 5, dtype=torch.float64), []
    for _ in range(8):
        rest = [i for i in range(30) if i not in expected]
        gaps = [(features[[*expected, i]].mean(0) - features.mean(0)).norm() for i in rest]
        expected.append(rest[int(np.argmin(gaps))])
    assert Herding().select(features, 8) == expected


def test_kcenter_goes_from_the_middle_to_the_farthest():
    points = torch.tensor([[0.0], [1], [4], [5], [12]])
    assert KCenter().select(points, 3) == [2, 4, 0]


@pytest.mark.parametrize("rule", [Herding(), KCenter()])
def test_selection_takes_no_row_twice_even_among_copies(rule):
    assert sorted(rule.select(torch.ones(4, 2), 4)) == [0, 1, 2, 3]
