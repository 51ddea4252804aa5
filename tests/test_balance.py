"""Medoids, and batches that each resemble their class."""

import math
from types import SimpleNamespace

import pytest
import torch
from helpers import read

from dctoolkit.data.holdout import cut
from dctoolkit.method import sampling
from dctoolkit.method.sampling import Sampler, balanced_groups, nearest_to_centres


@pytest.fixture(scope="module")
def real():
    return cut(read("digits"), 0).real


def dealt(real, size, seconds=math.inf):
    return Sampler(real).balanced(3, size, seconds)


def test_each_row_is_paired_with_its_opposite():
    features = torch.tensor([1.0, 2, 5, -2, -5, -1])[:, None] + 100
    assert balanced_groups(features, 2).tolist() == [[0, 5], [1, 3], [2, 4]]


@pytest.mark.parametrize("size", [1, 4, 7])
def test_batches_are_full_and_hold_different_images_of_the_class(real, size):
    rows = dealt(real, size)
    assert rows.shape == (real.counts[3] // size, size)
    assert len(rows.unique()) == rows.numel()
    assert (real.labels[rows] == 3).all()


def test_batch_means_stray_less_than_random_ones_in_pixels_too(real):
    size, pixels = 6, real.take(real.by_class[3]).flatten(1)
    means = torch.stack([real.take(batch).flatten(1).mean(0) for batch in dealt(real, size)])
    random_error = pixels.var(0).sum() / size * (1 - size / len(pixels))
    assert (means - pixels.mean(0)).square().sum(1).mean() < 0.6 * random_error


def test_too_few_images_or_no_time_give_no_batches(real):
    assert dealt(real, 64) is None
    assert dealt(real, 4, seconds=0) is None


def test_medoids_are_the_middles_of_clusters_and_all_different():
    torch.manual_seed(0)
    middles = torch.tensor([[0.0, 0], [50, 0], [0, 70]])
    ring = torch.tensor([[1.0, 0], [-1, 0], [0, 0], [0, 1], [0, -1]])
    points = (middles[:, None] + ring).flatten(0, 1)
    assert sorted(nearest_to_centres(points, 3).tolist()) == [2, 7, 12]
    assert len(nearest_to_centres(torch.ones(9, 2), 3).unique()) == 3


def test_medoids_and_balancing_embed_each_image_once(real, monkeypatch):
    seen, embed = [], sampling.embed
    monkeypatch.setattr(sampling, "embed", lambda net, x: seen.append(len(x)) or embed(net, x))
    sampler = Sampler(real)
    sampler.medoids(real.by_class[3][:50], 2, math.inf)
    assert len(sampler.balanced(3, 4, math.inf).unique()) > 100
    assert sum(seen) == real.counts[3]


@pytest.mark.parametrize("seconds", [0, math.inf])
def test_classes_that_share_a_batch_keep_their_own_images(real, seconds):
    batch = Sampler(real).batches([1, 4], 5, seconds)
    first, second = (batch((4, 1), SimpleNamespace(index=index)) for index in (0, 1))
    assert first.shape == (5, 2, *real.shape)
    assert not first.equal(second)
    for label, images in zip((4, 1), first.unbind(1), strict=True):
        matches = (images[:, None] == real.take(real.by_class[label])).flatten(2).all(2)
        assert matches.any(1).all()
        assert matches.any(0).sum() >= 5


def test_a_small_class_repeats_its_images_evenly_beside_a_large_one(real):
    few = real.subset(torch.cat([real.by_class[0][:3], real.by_class[1][:20]]))
    images = few.sampler([0, 1], 6)()
    assert images[:, 0].unique(dim=0, return_counts=True)[1].tolist() == [2, 2, 2]
    assert len(images[:, 1].unique(dim=0)) == 6
