"""Sets that other code made."""

import numpy as np
import pytest
import torch
import torchvision
from data_helpers import PETS, noise, put, tree
from helpers import pick
from torch.utils.data import TensorDataset

import dctoolkit
from dctoolkit import DataError
from dctoolkit.data.split import Request
from dctoolkit.evaluation.references import find_references


@pytest.fixture(scope="module")
def ours():
    return pick("digits", ipc=2)


def imported(path, **options):
    return dctoolkit.import_set(path, "digits", augment="none", **options)


def assert_judged_alike(*sets):
    theirs, own = (find_references(s, None, None, False, Request()) for s in sets)
    for one, other in ((theirs.test, own.test), (theirs.real, own.real)):
        assert torch.equal(one.take(torch.arange(len(one))), other.take(torch.arange(len(other))))
        assert torch.equal(one.labels, other.labels)


def test_the_authors_format_is_judged_as_our_own(ours, cli):
    order = torch.randperm(20)
    run = [ours.normalise(ours.images / 255)[order], ours.labels[order]]
    other = [torch.randn(20, 1, 8, 8), ours.labels]
    torch.save({"data": [other, run], "accs_all_exps": {"ConvNet": [np.float64(0.5)]}}, "res.pt")
    assert cli("import", "res.pt", "digits", "--index=1", "--augment=none").exit_code == 0
    made = dctoolkit.load("res.safetensors")
    assert sorted(made.images.flatten(1).tolist()) == sorted(ours.images.flatten(1).tolist())
    assert torch.equal(made.labels, ours.labels)
    assert_judged_alike(made, ours)
    assert "exists" in cli("import", "res.pt", "digits").stderr


@pytest.mark.parametrize(
    "form",
    ["bytes", "floats", "channels last", "one-hot", "two files", "folder", "own mean", "rgb"],
)
def test_each_form_gives_the_same_bytes(ours, tmp_path, form):
    path, images, labels, options = tmp_path / "set.pt", ours.images, ours.labels, {}
    saved = {
        "floats": {"images": images / 255, "labels": labels.float()},
        "channels last": (images.permute(0, 2, 3, 1), labels),
        "one-hot": (images, torch.eye(10)[labels]),
        "two files": images,
        "rgb": (images.expand(-1, 3, -1, -1), labels),
        "own mean": ((images / 255 - 0.1) / 0.7, labels),
    }.get(form, (images, labels))
    torch.save(saved, path)
    if form == "two files":
        torch.save(labels, options.setdefault("labels", tmp_path / "labels.pt"))
    if form == "own mean":
        options = {"mean": [0.1], "std": [0.7]}
    if form == "folder":
        dctoolkit.export(ours, path := tmp_path / "folder")
    made = imported(path, **options)
    assert torch.equal(made.images, ours.images)
    assert torch.equal(made.labels, ours.labels)


def test_pixels_beyond_the_range_are_kept_and_test_images_are_not_stretched(ours, tmp_path):
    images = ours.normalise(ours.images / 255)
    images[0, 0, 0, :2] = torch.tensor([-6.0, 6.0])
    torch.save((images, ours.labels), tmp_path / "set.pt")
    imported(tmp_path / "set.pt").save(tmp_path / "set")
    made = dctoolkit.load(tmp_path / "set")
    torch.testing.assert_close(
        made.training_images.take(torch.arange(20)), images, atol=0.025, rtol=0
    )
    assert_judged_alike(made, ours)
    assert (made.pixels(torch.arange(1, 20)).int() - ours.images[1:]).abs().max() <= 3


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        (torch.zeros(10, 1, 8, 8), "--labels"),
        ((torch.zeros(10, 1, 8, 8), torch.arange(9)), "a label for each"),
        ((torch.zeros(10, 1, 8, 8), torch.rand(10, 10)), "neither probabilities nor logits"),
        ((torch.zeros(11, 1, 8, 8), torch.arange(11)), "class '10'"),
        ((torch.zeros(9, 1, 8, 8), torch.arange(9)), "no image of class '9'"),
        ((torch.rand(10, 3, 8, 8), torch.arange(10)), "3 channels"),
        ((torch.full((10, 1, 8, 8), torch.nan), torch.arange(10)), "NaN"),
        ((torch.full((10, 1, 8, 8), 200.0), torch.arange(10)), "run to 255"),
    ],
)
def test_what_cannot_be_imported_names_the_cause(tmp_path, saved, cause):
    torch.save(saved, tmp_path / "set.pt")
    with pytest.raises(DataError, match=cause):
        imported(tmp_path / "set.pt")


def test_no_code_is_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    torch.save({"data": Trap()}, tmp_path / "set.pt")
    with pytest.raises(DataError, match="run code"):
        imported(tmp_path / "set.pt")
    assert not (tmp_path / "sprung").exists()


def test_numbers_beside_folders_named_by_numbers_must_be_explained(tmp_path):
    root = tree(tmp_path / "data", *map(str, range(12)), count=1)
    images = torch.arange(12, dtype=torch.uint8)[:, None, None, None].expand(-1, 3, 8, 8)
    torch.save((images, torch.arange(12)), tmp_path / "set.pt")

    def shade_of_class_2(path, **options):
        made = dctoolkit.import_set(path, root, augment="none", **options)
        return made.images[made.classes.index("2")].max()

    for number, image in enumerate(images):
        put(tmp_path / f"padded/{number:05}/0.png", image.permute(1, 2, 0).numpy())
        put(tmp_path / f"named/{number}/0.png", image.permute(1, 2, 0).numpy())
    for path in (tmp_path / "set.pt", tmp_path / "padded"):
        with pytest.raises(DataError, match="--numbers names or --numbers positions"):
            shade_of_class_2(path)
        assert shade_of_class_2(path, numbers="names") == 2
        assert shade_of_class_2(path, numbers="positions") == 4
    assert shade_of_class_2(tmp_path / "named") == 2


def test_folders_named_00000_are_the_classes_in_order(tmp_path):
    tree(tmp_path / "set", "00000", "00001", count=1)
    made = dctoolkit.import_set(tmp_path / "set", tree(tmp_path / "data", *PETS), augment="none")
    assert made.classes == PETS
    assert np.array_equal(made.images[1].permute(1, 2, 0), noise(("00001", 0)))


@pytest.mark.parametrize("form", ["probabilities", "logits"])
def test_soft_labels_follow_their_images_and_classes(tmp_path, form):
    root = tree(tmp_path / "data", *map(str, range(11)), count=1)
    order = torch.randperm(11)
    logits = 5 * torch.eye(11)[order] + torch.rand(11, 11)
    images = order.byte()[:, None, None, None].expand(-1, 3, 8, 8)
    torch.save((images, logits if form == "logits" else logits.softmax(1)), tmp_path / "set.pt")
    dctoolkit.import_set(tmp_path / "set.pt", root, numbers="names", augment="none").save(
        tmp_path / "set"
    )
    made = dctoolkit.load(tmp_path / "set")
    names = list(map(int, made.classes))
    assert made.images[:, 0, 0, 0].tolist() == names
    wanted = logits.softmax(1)[order.argsort()][names][:, names]
    torch.testing.assert_close(made.labeller.probabilities.float(), wanted, atol=1e-3, rtol=0)


def photographs(size, mean):
    """Ten classes of images that are smooth, as photographs are."""
    coarse = torch.randn(200, 3, 1, 1) + torch.randn(200, 3, 4, 4)
    images = torch.nn.functional.interpolate(coarse, size, mode="bilinear")
    images = images + 0.8 * torch.randn(200, 3, size, size)
    images = 0.1 * (images - images.mean((0, 2, 3), True)) + torch.tensor(mean)[:, None, None]
    return images.clamp(0, 1), torch.arange(200) % 10


def test_the_dc_scripts_cifar_10_files_get_their_contrast_back(tmp_path):
    mean, std = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)
    images, labels = photographs(32, mean)
    run = [torchvision.transforms.functional.normalize(images[:10], mean, std), labels[:10]]
    torch.save({"data": [run], "accs_all_exps": {}}, tmp_path / "res.pt")
    torch.save(run, tmp_path / "other.pt")
    data = TensorDataset(images, labels)
    made = dctoolkit.import_set(tmp_path / "res.pt", data, augment="none")
    assert (made.images - 255 * images[:10]).abs().max() < 0.51
    with pytest.raises(DataError, match=r"--std 0.2023,0.1994,0.201 .*--values normalised"):
        dctoolkit.import_set(tmp_path / "other.pt", data, augment="none")


def test_a_whitened_set_is_recognised_and_can_be_undone(tmp_path):
    images, labels = photographs(20, (0.5, 0.5, 0.5))
    flat = images.flatten(1).double().numpy()
    _, singular, axes = np.linalg.svd(centred := flat - flat.mean(0), full_matrices=False)
    white = centred @ axes.T / np.sqrt(singular**2 / (len(flat) - 1) + 0.1) @ axes
    white = torch.tensor(white).view(images.shape)
    torch.save((white[:10], labels[:10]), tmp_path / "set.pt")
    data = TensorDataset(images, labels)
    with pytest.raises(DataError, match="--values whitened"):
        dctoolkit.import_set(tmp_path / "set.pt", data, augment="none")
    made = dctoolkit.import_set(tmp_path / "set.pt", data, augment="none", values="whitened")
    assert (made.images - 255 * images[:10]).abs().max() < 1
