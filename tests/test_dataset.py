"""A set as a torchvision data set."""

import pickle

import numpy as np
import pytest
import timm.data
import torch
from helpers import pick
from torch.utils.data import DataLoader
from torchvision import transforms as T
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import dctoolkit

NORMALISE = T.Normalize([0.4] * 3, [0.2] * 3)


@pytest.fixture
def photos(make_folder):
    return pick(make_folder("set", {"cat": 8, "dog": 8}, size=(16, 16)), ipc=2, factor=2)


@pytest.mark.parametrize(
    "pipeline",
    [
        T.ToTensor(),
        T.PILToTensor(),
        T.Compose([T.Resize(24), T.RandomCrop(20), T.RandAugment(), T.ToTensor(), NORMALISE]),
        v2.Compose([v2.RandAugment(), v2.ToImage(), v2.ToDtype(torch.float32, scale=True)]),
        timm.data.create_transform(24),
        lambda picture: [T.ToTensor()(picture.rotate(angle)) for angle in (0, 90)],
    ],
)
def test_a_stock_pipeline_gives_what_it_gives_on_image_files(photos, pipeline, tmp_path):
    dctoolkit.export(photos, tmp_path / "out")
    folder, photos.transform = ImageFolder(tmp_path / "out", pipeline), pipeline
    assert (photos.targets, photos.class_to_idx) == (folder.targets, folder.class_to_idx)
    batches = []
    for data in (photos, folder):
        torch.manual_seed(1)
        batches.append(next(iter(DataLoader(data, batch_size=16))))
    torch.testing.assert_close(*batches, atol=0, rtol=0)


@pytest.mark.parametrize(
    "pipeline",
    [
        NORMALISE,
        T.Resize(24),
        T.Compose([T.RandomHorizontalFlip(1), NORMALISE]),
        T.Compose([T.ToPILImage(), T.Resize(9), T.ToTensor()]),
        lambda image: 2 * image - 1,
    ],
)
def test_a_pipeline_for_tensors_gets_the_plain_item(photos, pipeline):
    plain = photos[-1][0]
    photos.transform = pipeline
    assert torch.equal(photos[-1][0], pipeline(plain))
    photos.transform = None
    assert torch.equal(photos[-1][0], plain)


def test_a_pipelines_own_fault_is_raised(photos):
    photos.transform = T.Compose([T.ToTensor(), T.Normalize([0, 0], [1, 1])])
    with pytest.raises(RuntimeError, match="must match the size"):
        photos[0]


def test_a_source_that_was_normalised_is_not_normalised_twice():
    pixels = torch.randint(256, (4, 3, 16, 16)) / 255
    pixels[:, :, 0, :2] = torch.tensor([0.0, 1.0])
    made = pick([(NORMALISE(image), n % 2) for n, image in enumerate(pixels)], ipc=2)
    plain = made[0][0]
    made.transform = T.Compose([T.ToTensor(), NORMALISE])
    torch.testing.assert_close(made[0][0], plain)


@pytest.mark.parametrize("channels", [2, 4, 6])
def test_channels_that_pil_cannot_hold_pass_through_as_tensors(channels):
    made = pick([(torch.rand(channels, 12, 12), n % 2) for n in range(4)], ipc=2)
    plain = made[0][0]
    made.transform = T.Compose([T.Resize(16), T.ToTensor(), T.Lambda(torch.neg)])
    assert torch.equal(made[0][0], -T.Resize(16)(plain))


@pytest.mark.parametrize(
    ("labels", "class_to_idx"), [((3, 7), {"3": 3, "7": 7}), (("a", "b"), {"a": 0, "b": 1})]
)
def test_targets_are_the_items_labels(labels, class_to_idx):
    made = pick([(np.full((8, 8), 9 * n, np.uint8), labels[n % 2]) for n in range(4)], ipc=2)
    assert made.targets == [label for _, label in made] == sorted(labels * 2)
    assert made.class_to_idx == class_to_idx
    made.target_transform = labels.index
    assert ([label for _, label in made], made.targets) == ([0, 0, 1, 1], sorted(labels * 2))


def test_transforms_reach_workers_and_leave_the_rest_alone(photos, tmp_path):
    crop = photos.crops(1)[0][0]
    photos.save(tmp_path / "file")
    loaded = dctoolkit.load(tmp_path / "file", transform=T.Compose([T.Resize(4), T.ToTensor()]))
    for copy in (loaded, pickle.loads(pickle.dumps(loaded)), loaded.with_hard_labels()):
        assert copy[0][0].shape == (3, 4, 4)
    assert torch.equal(loaded.crops(1)[0][0], crop)
