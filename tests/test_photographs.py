"""`retouch`, and selection in a backbone."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import missing
from PIL import Image
from sklearn.datasets import load_sample_images
from sklearn.kernel_ridge import KernelRidge
from torch.utils.data import TensorDataset

import dctoolkit
from dctoolkit_methods import retouch
from dctoolkit_methods.losses.probe_loss import probe_loss
from dctoolkit_methods.retouch import problem, pyramid

STAND_IN = "dctoolkit.networks.classic:smallnet"
QUIET = {"augment": "none", "progress": False}


@pytest.fixture(scope="module")
def backbone():
    return dctoolkit.load_backbone(STAND_IN).at(32)


def patterns(classes, each, side=16):
    """Each class is one coarse pattern under noise."""
    stream = torch.Generator().manual_seed(0)
    labels = torch.arange(classes).repeat_interleave(each)
    coarse = torch.rand(classes, 3, 2, 2, generator=stream)[labels]
    coarse += 0.2 * torch.randn(coarse.shape, generator=stream)
    return TensorDataset(F.interpolate(coarse, side).clamp(0, 1), labels)


def test_the_probe_loss_is_a_ridge_regressions_cross_entropy():
    random = np.random.default_rng(0)
    features, real = random.normal(1, 1, (6, 9)), random.normal(1, 1, (20, 9))
    labels, real_labels = np.arange(6) % 3, np.arange(20) % 3

    def directions(rows):
        centred = rows - features.mean(0)
        return centred / np.linalg.norm(centred, axis=1, keepdims=True)

    fit = KernelRidge(0.5).fit(directions(features), np.eye(3)[labels] - 1 / 3)
    length = np.linalg.norm(fit.predict(np.eye(9))) / np.sqrt(3)
    logits = 7 * fit.predict(directions(real)) / length
    expected = np.mean(np.log(np.exp(logits).sum(1)) - logits[np.arange(20), real_labels])
    tensors = map(torch.from_numpy, (features, np.eye(3)[labels], real, real_labels))
    assert float(probe_loss(*tensors, 0.5, 7)) == pytest.approx(expected)


@pytest.mark.parametrize("size", [(4, 6), (17, 16), (224, 224)])
def test_a_pyramid_starts_blank_and_its_first_value_moves_a_region(size):
    images = torch.rand(2, 3, *size)
    change = pyramid.blank(images)
    assert torch.equal(pyramid.applied(images, change), images)
    change[0, 0, 0] = 1
    moved = (pyramid.applied(images, change) != images).any(1)
    assert moved[0].float().mean() > 1 / 200
    assert not moved[1].any()


@pytest.mark.parametrize(
    ("size", "options", "method", "shape"),
    [
        ((300, 400), {}, "retouch", (3, 224, 224)),
        ((130, 100), {}, "retouch", (3, 100, 100)),
        ((300, 400), {"size": 32}, "mosaic", (3, 32, 32)),
        ((64, 64), {}, "mosaic", (3, 64, 64)),
    ],
)
def test_the_default_follows_the_images(
    size, options, method, shape, make_folder, monkeypatch, backbone, two_steps
):
    monkeypatch.setattr(retouch, "load_backbone", lambda _: backbone)
    folder = make_folder("photos", {"cat": 4, "dog": 4}, size)
    made = dctoolkit.compress(folder, ipc=1, steps=1, **options, **QUIET)
    assert (made.metadata.method, made.shape) == (method, shape)
    assert made.metadata.backbone == (STAND_IN if method == "retouch" else None)


def test_retouching_teaches_a_probe_more_than_the_herded_start(backbone):
    data = patterns(6, 30)
    options = {"backbone": backbone, "ipc": 1, **QUIET}
    made = dctoolkit.compress(data, "retouch", steps=40, **options)
    start = dctoolkit.compress(data, "herding", **options)
    real, labels = backbone(data.tensors[0]), data.tensors[1]
    after, before = (
        probe_loss(backbone(s.images), torch.eye(6), real, labels, 1, 16) for s in (made, start)
    )
    assert after < 0.9 * before


def test_a_memorys_images_move_towards_their_classes_mean_features(backbone):
    data = patterns(2, 30)
    options = {"backbone": backbone, "ipc": 2, **QUIET}
    made = dctoolkit.compress(data, "retouch", preset="memory", steps=30, **options)
    start = dctoolkit.compress(data, "herding", **options)
    wanted = backbone(data.tensors[0]).view(2, 30, -1).mean(1)
    after, before = (
        (backbone(s.images).view(2, 2, -1).mean(1) - wanted).norm(dim=1) for s in (made, start)
    )
    assert (after < 0.8 * before).all()


def test_among_many_classes_each_part_has_a_small_problem_and_every_image_moves(
    backbone, monkeypatch
):
    monkeypatch.setattr(retouch, "LARGEST_PART", 7)
    monkeypatch.setattr(problem, "MOST_ROWS", 16)
    problems = []

    def recorded(*arguments):
        problems.append(problem.problem_of(*arguments))
        return problems[-1]

    monkeypatch.setattr(retouch, "problem_of", recorded)
    data, options = patterns(20, 5), {"backbone": backbone, "ipc": 2, **QUIET}
    made = dctoolkit.compress(data, "retouch", steps=2, lr=0.02, **options)
    start = dctoolkit.compress(data, "herding", **options)
    assert {(len(p.features), len(p.real)) for p in problems} == {(16, 40)}
    assert len(torch.cat([p.starts for p in problems]).unique()) == 40
    change = (made.images.float() - start.images).abs().mean((1, 2, 3))
    assert 0 < change.min() <= change.max() < 40


@pytest.mark.parametrize("method", ["herding", "kcenter"])
def test_selection_in_a_backbone_names_the_files_that_it_chose(method, backbone, make_folder):
    folder = make_folder("photos", {"cat": 9, "dog": 9}, (16, 16))
    made = dctoolkit.compress(folder, method, backbone=backbone, ipc=2, **QUIET)
    files = sorted(folder.glob("*/*"))
    pixels = torch.from_numpy(np.stack([Image.open(file) for file in files])).permute(0, 3, 1, 2)
    names = [file.relative_to(folder).as_posix() for file in files]
    assert torch.equal(made.images, pixels[[names.index(name) for name in made.metadata.chosen]])
    directions = F.normalize(backbone(pixels) - backbone(pixels).mean(0))[:9]
    central = (directions - directions.mean(0)).norm(dim=1).argmin()
    assert made.metadata.chosen[0] == names[central]


def test_the_real_resnet_18_learns_more_from_retouched_photographs_than_from_random_ones():
    """The one test that downloads. Classes are quarters of scikit-learn's two sample pictures."""
    try:
        backbone = dctoolkit.load_backbone().at(64)
    except dctoolkit.OptionError as error:
        missing(f"pretrained weights ({error})")
    pictures = torch.from_numpy(np.stack(load_sample_images().images)).permute(0, 3, 1, 2)
    quarters = [q for picture in pictures for half in picture.chunk(2, 1) for q in half.chunk(2, 2)]
    stream = torch.Generator().manual_seed(0)

    def crops(each):
        corners = (torch.rand(8, each, 2, generator=stream) * torch.tensor([148, 255])).long()
        images = [
            quarter[:, top : top + 64, left : left + 64]
            for quarter, own in zip(quarters, corners, strict=True)
            for top, left in own
        ]
        return TensorDataset(torch.stack(images), torch.arange(8).repeat_interleave(each))

    train, test = crops(30), crops(20)
    made = dctoolkit.compress(train, "retouch", backbone=backbone, ipc=1, steps=30, **QUIET)
    result = dctoolkit.evaluate(made, test, model=backbone, whole=False, progress=False)
    assert made.metadata.backbone == "timm/resnet18.a1_in1k"
    assert result.protocol == "probe"
    assert result.difference.mean > 10
