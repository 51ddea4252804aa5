import math

import pytest
import torch
import torch.nn.functional as F
from torch.utils.data import TensorDataset

import dctoolkit
from dctoolkit import Augmentation
from dctoolkit.images import augment, resample
from dctoolkit.images.mixing import mix


def draws(*numbers):
    return torch.tensor([[*numbers, 0, 0, 0][:4]], dtype=torch.float32)


def warp(images, matrix):
    theta = torch.tensor([matrix], dtype=torch.float32).expand(len(images), 2, 3)
    grid = F.affine_grid(theta, images.shape, align_corners=False)
    return F.grid_sample(images, grid, align_corners=False)


@pytest.mark.parametrize("family", augment.FAMILIES)
def test_a_siamese_draw_treats_real_and_synthetic_images_alike(family):
    image, changed = torch.randn(1, 3, 16, 12), False
    for _ in range(8):
        transform = Augmentation((family,)).siamese()
        real, synthetic = transform(image.repeat(5, 1, 1, 1)), transform(image.repeat(2, 1, 1, 1))
        torch.testing.assert_close(torch.cat([real, synthetic]), real[:1].expand(7, -1, -1, -1))
        changed |= not torch.allclose(real[:1], image)
    assert changed


@pytest.mark.parametrize("family", augment.FAMILIES)
def test_in_training_each_image_has_its_own_draw(family):
    batch = Augmentation((family,))(torch.randn(1, 3, 16, 12).repeat(16, 1, 1, 1))
    assert not torch.allclose(batch, batch[:1])


@pytest.mark.parametrize("family", augment.FAMILIES)
def test_gradients_match_finite_differences(family):
    images = torch.randn(1, 2, 6, 5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(Augmentation((family,)).siamese(), images)


def test_colour():
    images = torch.randn(2, 3, 4, 4)
    expected = images + 0.2
    grey = expected.mean(1, keepdim=True)
    expected = (expected - grey) * 0.5 + grey
    level = expected.mean((1, 2, 3), keepdim=True)
    expected = (expected - level) * 1.4 + level
    torch.testing.assert_close(augment.colour(images, draws(0.7, 0.25, 0.9)), expected)


def test_crop_shifts_by_at_most_an_eighth_and_fills_with_zero():
    images = torch.randn(1, 1, 32, 16)
    expected = torch.zeros_like(images)
    expected[..., 4:, :-2] = images[..., :-4, 2:]
    torch.testing.assert_close(augment.crop(images, draws(0, 0.999)), expected)


def test_cutout_zeroes_half_of_each_side():
    expected = torch.ones(1, 1, 16, 8)
    expected[..., 4:12, :2] = 0  # centred on the middle of the left edge
    assert torch.equal(augment.cutout(torch.ones(1, 1, 16, 8), draws(0.5, 0)), expected)


def test_scale_and_rotation_agree_with_grid_sample():
    images = torch.randn(2, 3, 12, 12)
    close = {"atol": 1e-4, "rtol": 0}
    expected = warp(images, [[1 / 1.2, 0, 0], [0, 1.2, 0]])
    torch.testing.assert_close(augment.scale(images, draws(1, 0)), expected, **close)
    cos, sin = math.cos(math.radians(15)), math.sin(math.radians(15))
    expected = warp(images, [[cos, -sin, 0], [sin, cos, 0]])
    torch.testing.assert_close(augment.rotate(images, draws(1)), expected, **close)


def test_zoom_stays_inside_the_image():
    zoomed = augment.zoom(torch.ones(200, 1, 9, 14), torch.rand(200, 4))
    torch.testing.assert_close(zoomed, torch.ones_like(zoomed))


@pytest.mark.parametrize("kind", ["mixup", "cutmix"])
def test_mixing_reports_the_share_that_is_the_images_own(kind):
    ones = torch.ones(1, 1, 16, 16)
    mixed, own = mix(kind, ones, 0 * ones, torch.tensor([[0.3, 0.2, 0.6]]))
    assert own < 1
    assert mixed.mean().item() == pytest.approx(own.item())


def chosen_families(images, labels):
    data = TensorDataset(images.clamp(0, 1), labels)
    return set(dctoolkit.compress(data, "random", ipc=1).metadata.augmentation.families)


def test_digits_are_not_mirrored(small):
    assert set(small.metadata.augmentation.families) == set(augment.PUBLISHED) - {"flip"}


def test_classes_that_differ_in_brightness_keep_their_colour():
    labels = torch.arange(400) % 2
    images = torch.rand(400, 3, 8, 8) * 0.8 + 0.04 * labels[:, None, None, None]
    families = chosen_families(images, labels)
    assert "colour" not in families
    assert "flip" in families


def test_one_mirrored_pair_among_symmetric_classes_is_not_flipped():
    labels = torch.arange(600) % 6
    images = torch.rand(600, 1, 8, 8) * 0.3
    for row in range(4):
        images[labels == row, :, 2 * row] += 0.7
    images[labels == 4, :, :, 0] += 0.7
    images[labels == 5, :, :, 7] += 0.7
    assert chosen_families(images[labels < 4], labels[labels < 4]) == set(augment.PUBLISHED)
    assert chosen_families(images, labels) == set(augment.PUBLISHED) - {"flip"}


@pytest.mark.parametrize("chained", [False, True])
def test_classes_that_share_a_batch_each_have_their_own_siamese_draw(chained):
    torch.manual_seed(0)
    image = torch.randn(3, 12, 8)
    transform = Augmentation(chained=chained).siamese_by_class(40, image.device)
    real, synthetic = (
        transform(image.repeat(3, 40, 1, 1, 1)),
        transform(image.repeat(2, 40, 1, 1, 1)),
    )
    torch.testing.assert_close(torch.cat([real, synthetic]), real[:1].expand(5, -1, -1, -1, -1))
    assert len(real[0].unique(dim=0)) > 25
    mirrored = sum(result.equal(image.flip(2)) for result in real[0])
    assert mirrored == 0 if chained else 0 < mirrored < 10  # one in twelve, and nothing else


@pytest.mark.parametrize("size", [(5, 4), (12, 3), (25, 31)])
def test_resizing_by_matrices_equals_torchs_own(size):
    images = torch.randn(2, 3, 12, 9, requires_grad=True)
    expected = F.interpolate(images, size, mode="bilinear", antialias=True)
    torch.testing.assert_close(resample._resize_by_matrices(images, size), expected)
    torch.testing.assert_close(resample.resize(images, size), expected)
    larger = (size[0] + 12, size[1] + 9)
    torch.testing.assert_close(*(resample.enlarge(x, larger) for x in (images, images.detach())))
