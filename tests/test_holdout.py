"""No set is scored on an image that its method saw."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from data_helpers import PETS, encoded, load, noise, put, tree
from helpers import pick

import dctoolkit
from dctoolkit import DataError
from dctoolkit.data.holdout import divide
from dctoolkit.data.record import SourceRecord
from dctoolkit.data.split import Request
from dctoolkit.evaluation.references import find_references


def contents(images):
    return {images.pixels[row].numpy().tobytes() for row in images.rows}


def references(made, test=None, train=None):
    return find_references(made, test, train, False, Request())


def test_copies_stay_on_one_side(tmp_path):
    for pet in PETS:
        for index in range(60):  # five of each, and the last three in both classes
            put(tmp_path / pet / f"{index}.png", noise((pet * (index % 12 < 9), index % 12)))
    data = load(tmp_path)
    assert len(contents(data.validation)) == 2
    assert not contents(data.real) & contents(data.validation)
    kept, held = divide(data.real, 0.3)
    assert len(kept) + len(held) == len(data.real)
    assert contents(held) and not contents(kept) & contents(held)  # noqa: PT018


def test_a_class_of_copies_keeps_an_image():
    data = load(
        [(noise(index), label) for label in (0, 1) for index in range(4 - 3 * label)], holdout=0.9
    )
    assert all(data.real.counts)
    assert not contents(data.real) & contents(data.validation)


def test_test_images_found_in_the_source_are_left_out_and_counted(tmp_path):
    tree(tmp_path, "train/cat", "train/dog", "test/cat", "test/dog", count=3)
    put(tmp_path / "test/cat/0.png", encoded(noise(("train/cat", 1)), "BMP"))
    shutil.copy(tmp_path / "train/cat/2.png", tmp_path / "test/dog/1.png")
    made = pick(tmp_path, ipc=1)
    for found in (references(made), references(made, tmp_path / "test")):
        assert (found.left_out, found.test.rows.tolist()) == (2, [1, 2, 3, 5])
        assert found.test_at((16, 16)).take(torch.arange(4)).shape == (4, 3, 16, 16)
    with pytest.raises(DataError, match="what this set was made from"):
        references(made, [(noise(("train/dog", 0)), "dog")])


def test_held_out_images_are_listed_by_name(tmp_path, cli):
    root = tree(tmp_path / "pets", *PETS, count=10)
    made = pick(root, ipc=8, holdout=0.2)
    names = dctoolkit.held_out_names(made)
    unseen = {noise((name[:3], int(name[4]))).transpose(2, 0, 1).tobytes() for name in names}
    assert unseen == contents(dctoolkit.held_out(made).validation)
    assert len(unseen - {image.numpy().tobytes() for image in made.images}) == 4
    made.save("small")
    assert cli("held-out", "small", "--train", root.rename("moved")).stdout.split() == names


def test_a_source_is_found_again_with_the_options_that_read_it(tmp_path):
    tree(tmp_path / "far", "away", count=8)
    rows = [f"{i},{PETS[i % 2]},s{i % 3}" for i in range(8)]
    path = put(tmp_path / "tables/meta.csv", "\n".join(["id,dx,site", *rows]))
    made = pick(path, ipc=1, holdout=0.25, label_column="dx", image_folder=str(tmp_path / "far"))
    assert (len(references(made).real), len(references(made).test)) == (6, 2)


def everything_that_changed(root):
    """Copies, a format that was passed over, 12 bits, a long image, and two spellings."""
    for label in ("Cat", "cat"):
        for index in range(8):
            put(root / label / f"{index}.png", noise((label, index % 4)))
    put(root / "cat/scan.tga", encoded(noise(0), "TGA"))
    put(root / "cat/deep.png", noise(0, 4096, (8, 8), "u2"))
    put(root / "cat/long.png", np.repeat(np.array([[0, 90, 200]], "u1"), 8, 0).repeat(8, 1))
    rows = [f"{p.parent.name}/{p.name},{p.parent.name},{p.stem}" for p in root.glob("*/*.png")]
    rows = [row.rsplit(",", 1)[0] + (",test" if row[-1] == "0" else ",train") for row in rows]
    put(root / "list.csv", "\n".join(["path,label,subset", *rows]))


# What release 0.2 recorded for that folder at a holdout of 0.25, and which rows it held out.
FINGERPRINT = "d19854f94473a65a48b6cc2a4c5b11582a7f91184d7555e80338087fa077349d"
HELD_ROWS = [3, 4, 8, 12]


@pytest.mark.parametrize("name", ["", "list.csv"])
def test_a_set_from_release_0_2_gets_the_holdout_that_it_was_made_with(tmp_path, monkeypatch, name):
    everything_that_changed(root := tmp_path / "set")
    if len(list(root.iterdir())) < 3:
        pytest.skip("needs a file system that tells case apart")
    monkeypatch.setenv("DCTOOLKIT_CACHE", str(tmp_path / "cache"))
    put(tmp_path / "cache/origins" / FINGERPRINT, str(root / name))
    record = SourceRecord(
        name="set",
        built_in=False,
        fingerprint=FINGERPRINT,
        images=14,
        has_test=False,
        holdout=0.25,
        named_classes=True,
        skipped=(),
    )
    made = pick([(noise(label), label) for label in ("a", "b")], ipc=1)
    made.metadata, made.origin = replace(made.metadata, classes=("Cat", "cat"), source=record), None
    names = sorted(f"{path.parent.name}/{path.name}" for path in root.glob("*/*.png"))
    assert dctoolkit.held_out_names(made) == [names[row] for row in HELD_ROWS]
    found = references(made, train=root / name)
    assert len(found.test) + found.left_out == len(HELD_ROWS)
    assert found.left_out and not contents(found.test) & contents(found.real)  # noqa: PT018
