"""Exports, read back by the libraries that they are for; and crops at a large size."""

import json
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import pick, read
from PIL import Image
from torchvision import transforms as T
from torchvision.datasets import ImageFolder

import dctoolkit
from dctoolkit import Augmentation, OptionError, Recipe
from dctoolkit.labels.learned import LearnedLabels
from dctoolkit.sets import crops, writers


@pytest.fixture(scope="module")
def learned():
    """Twelve classes, whose folders sort in another order; values from −3 to 5; packed."""
    random = torch.Generator().manual_seed(0)
    items = [(8 * torch.rand(3, 8, 10, generator=random) - 3, n % 12) for n in range(48)]
    made = pick(items, ipc=1, factor=2, augment="crop,flip")
    soft = torch.rand(48, 12, generator=random).softmax(1)
    student = Recipe(epochs=7, lr=0.0123)
    return replace(made, labeller=LearnedLabels(probabilities=soft, student=student))


def from_folders(path):
    data = ImageFolder(path, T.ToTensor())
    card = json.loads((path / "card.json").read_text())
    assert data.classes == card["folders"]
    images = torch.stack([image for image, _ in data])
    return images, data.targets, np.load(path / "soft_labels.npy"), card


def from_parquet(path):
    import datasets
    import pyarrow.parquet

    where = {"path": str(path)} if path.is_dir() else {"path": "parquet", "data_files": str(path)}
    data = datasets.load_dataset(**where, cache_dir=str(path.parent / "hub"))["train"]
    file = path / "train.parquet" if path.is_dir() else path
    card = json.loads(pyarrow.parquet.read_schema(file).metadata[b"card"])
    assert data.features["label"].names == card["classes"]
    images = torch.stack([T.ToTensor()(image) for image in data["image"]])
    return images, list(data["label"]), list(data["soft_label"]), card


def from_npz(path):
    data = np.load(path / "train.npz" if path.is_dir() else path)
    card = json.loads(str(data["card"]))
    assert data["classes"].tolist() == card["classes"]
    assert np.allclose([data["mean"], data["std"]], [card["mean"], card["std"]])
    images = torch.stack([T.ToTensor()(image) for image in data["images"]])
    return images, data["labels"], data["soft_labels"], card


@pytest.mark.parametrize(
    ("name", "format", "reader"),
    [
        ("out", None, from_folders),
        ("out", "parquet", from_parquet),
        ("out.parquet", None, from_parquet),
        ("out", "npz", from_npz),
        ("out.npz", None, from_npz),
    ],
)
def test_an_export_and_its_card_give_what_a_student_trains_on(
    learned, name, format, reader, tmp_path, monkeypatch
):
    monkeypatch.setattr(writers, "_CHUNK_VALUES", 800)
    monkeypatch.setattr("datasets.config.HF_HUB_OFFLINE", True)
    dctoolkit.export(learned, path := tmp_path / name, format=format)
    images, labels, soft, card = reader(path)
    order = [learned.classes.index(name) for name in card["classes"]]
    rows = torch.cat([learned.training_images.by_class[number] for number in order])
    assert [card["source_labels"][label] for label in labels] == [learned[row][1] for row in rows]
    inputs = T.Normalize(card["mean"], card["std"])(images)
    torch.testing.assert_close(inputs, learned.training_images.take(rows), atol=0.01, rtol=0)
    assert np.allclose(soft, learned.labeller.probabilities[rows][:, order], atol=1e-3)
    assert (card["recipe"]["lr"], card["augmentation"]["families"]) == (0.0123, ["crop", "flip"])
    text = (path / "README.md" if path.is_dir() else Path(f"{path}.md")).read_text("utf-8")
    for fact in ("7 epochs", "0.0123", f"{card['std'][2]:.5g}", "Mirror left", card["command"]):
        assert fact in text


def test_the_cards_command_makes_the_set_again(small, cli, tmp_path):
    small.save("small.safetensors")
    assert "20 images in 10 classes" in cli("export", "small.safetensors", "out").stdout
    command = json.loads(Path("out/card.json").read_text())["command"]
    assert cli(*shlex.split(command)[1:]).exit_code == 0, command
    assert torch.equal(dctoolkit.load("set.safetensors").images, small.images)


def test_a_teachers_labels_stay_behind_with_their_recipe(taught, cli):
    taught.save("set")
    assert "stay in the file" in cli("export", "set", "out.npz").stderr
    data = np.load("out.npz")
    assert "soft_labels" not in data
    assert json.loads(str(data["card"]))["recipe"]["mixing"] == "none"


@pytest.mark.parametrize("name", ["out", "out.npz"])
def test_dctoolkit_reads_its_own_export_and_never_replaces_it(small, name, tmp_path):
    dctoolkit.export(small, tmp_path / name)
    assert torch.equal(read(tmp_path / name).pixels, small.images)
    with pytest.raises(OptionError, match="exists"):
        dctoolkit.export(small, tmp_path / name)


def test_only_npz_holds_other_channels(tmp_path):
    made = pick([(torch.rand(5, 8, 8), n % 2) for n in range(4)], ipc=2)
    with pytest.raises(OptionError, match=r"5 channels; export to \.npz"):
        dctoolkit.export(made, tmp_path / "out")
    dctoolkit.export(made, tmp_path / "out.npz")
    assert np.array_equal(np.load(tmp_path / "out.npz")["images"], made.images.permute(0, 2, 3, 1))


def files_in(folder):
    return {p.relative_to(folder): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


@pytest.mark.parametrize(("step", "calls"), [("write_bytes", 30), ("replace", 5)])
def test_a_stopped_export_goes_on(learned, step, calls, tmp_path, monkeypatch):
    dctoolkit.export(learned, tmp_path / "whole")
    original, done = getattr(Path, step), []

    def stopping(path, value):
        done.append(path)
        if len(done) == calls:
            if step == "write_bytes":
                original(path, value[:20])  # half a file
            raise KeyboardInterrupt
        return original(path, value)

    monkeypatch.setattr(Path, step, stopping)
    with pytest.raises(KeyboardInterrupt):
        dctoolkit.export(learned, tmp_path / "out")
    dctoolkit.export(learned, tmp_path / "out")
    assert files_in(tmp_path / "out") == files_in(tmp_path / "whole")
    assert len(done) < 48 + 15  # not all over again


def test_what_another_sets_export_left_is_dropped_and_a_users_file_is_not(small, tmp_path):
    (left := tmp_path / "out" / f".dctoolkit-{'a' * 32}.tmp" / "0").mkdir(parents=True)
    (left / "00007.png").touch()
    (notes := tmp_path / "out" / "README.md").write_text("mine")
    with pytest.raises(OptionError, match="not an empty folder"):
        dctoolkit.export(small, tmp_path / "out")
    notes.rename(tmp_path / "out.npz.md")
    with pytest.raises(OptionError, match=r"out\.npz\.md exists"):
        dctoolkit.export(small, tmp_path / "out.npz")
    dctoolkit.export(small, tmp_path / "out")
    assert ImageFolder(tmp_path / "out").targets == small.targets


def test_class_names_stay_text(tmp_path):
    folders = {"..": "%2E%2E", "../up": "%2E.%2Fup", "<b>": "%3Cb%3E", "=1+1": "=1+1"}
    folders |= {"CAT": "CAT", "a\\b": "a%5Cb", "nul": "%6Eul", "é 1": "é 1", "x\n# y": "x%0A# y"}
    items = [(np.full((4, 4), 25 * n, np.uint8), name) for n, name in enumerate(folders)]
    made = pick(items, ipc=1)
    dctoolkit.export(made, tmp_path / "out")
    found = {p.parent: Image.open(p).getpixel((0, 0)) for p in tmp_path.rglob("*.png")}
    assert found == {tmp_path / "out" / name: 25 * n for n, name in enumerate(folders.values())}
    lines = (tmp_path / "out/README.md").read_text("utf-8").splitlines()
    assert [line[:4] for line in lines if "<b>" in line or "# y" in line] == ["    "] * 2


def test_names_that_would_share_a_folder_or_take_the_cards_are_numbered():
    from dctoolkit.sets.export import folder_names

    assert folder_names(["CAT", "cat", "readme.md", ""]) == ["CAT", "cat~1", "readme.md~2", "~3"]


def test_the_crops_of_a_long_run_need_no_table(small):
    recipe = Recipe(augmentation=Augmentation(("flip",)), mixing="mixup")
    made = replace(small, labeller=replace(small.labeller, student=recipe))
    run = replace(made.crops(1), epochs=10**6, table=crops.draw_crops(10**6, 20, recipe, 0))
    assert isinstance(run.table, crops.PooledCrops)
    items = list(range(3, len(run), len(run) // 200))  # one image, in 200 epochs
    images, targets = map(torch.stack, zip(*run.__getitems__(items), strict=True))
    torch.testing.assert_close(run[items[7]], (images[7], targets[7]))
    assert len(images.unique(dim=0)) > 180
    assert (targets[:, 1] > 0).all()
    assert targets[:, 1].mean().item() == pytest.approx(0.55, abs=0.06)
    # Mirroring and mixing leave the rows' means a mixture of the two classes' own.
    means = made.training_images.take(torch.arange(20)).mean(3).flatten(1)
    partners = run.table.view(run.data, torch.tensor(items) // 20, torch.full((200,), 3))
    expected = means[partners.partners].lerp(means[3], partners.own)
    torch.testing.assert_close(images.mean(3).flatten(1), expected, atol=1e-4, rtol=0)
