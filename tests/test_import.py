"""Sets that other code made."""

import numpy as np
import pytest
import torch
from helpers import pick

import dctoolkit
from dctoolkit import DataError

pytestmark = pytest.mark.usefixtures("short_verdicts")


@pytest.fixture(scope="module")
def ours():
    return pick("digits", ipc=2)


def imported(path, **options):
    return dctoolkit.import_set(path, "digits", augment="none", **options)


def test_the_authors_format_is_judged_as_our_own(ours, cli):
    order = torch.randperm(20)
    run = [ours.normalise(ours.images / 255)[order], ours.labels[order]]
    other = [torch.randn(20, 1, 8, 8), ours.labels]
    torch.save({"data": [other, run], "accs_all_exps": {"ConvNet": [np.float64(0.5)]}}, "res.pt")
    assert cli("import", "res.pt", "digits", "--index=1", "--augment=none").exit_code == 0
    made = dctoolkit.load("res.safetensors")
    assert sorted(made.images.flatten(1).tolist()) == sorted(ours.images.flatten(1).tolist())
    assert torch.equal(made.labels, ours.labels)
    theirs, own = (dctoolkit.evaluate(s, model="mlp", seeds=1) for s in (made, ours))
    assert theirs.control == own.control
    assert theirs.accuracy.mean == pytest.approx(own.accuracy.mean, abs=2)
    assert "exists" in cli("import", "res.pt", "digits").stderr


@pytest.mark.parametrize(
    "form", ["bytes", "floats", "channels last", "one-hot", "two files", "folder", "own mean"]
)
def test_each_form_gives_the_same_bytes(ours, tmp_path, form):
    path, images, labels, options = tmp_path / "set.pt", ours.images, ours.labels, {}
    saved = {
        "floats": {"images": images / 255, "labels": labels.float()},
        "channels last": (images.permute(0, 2, 3, 1), labels),
        "one-hot": (images, torch.eye(10)[labels]),
        "two files": images,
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
    theirs, own = (dctoolkit.evaluate(s, model="mlp", seeds=1) for s in (made, ours))
    assert theirs.control == own.control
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
