"""Batches that each resemble their class."""

import math

import pytest
import torch
from helpers import read

from dctoolkit import build_network
from dctoolkit.data.holdout import cut
from dctoolkit.method.sampling import balanced_batches, balanced_groups


@pytest.fixture(scope="module")
def real():
    return cut(read("digits"), 0).real


def dealt(real, size, seconds=math.inf):
    return balanced_batches(
        real, 3, size, build_network("convnet:width=32", real.shape, 10), seconds
    )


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
