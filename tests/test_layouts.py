"""Splits and classes, in folders as people name and nest them."""

import unicodedata

import pytest
from data_helpers import PETS, encoded, held, load, noise, put, tree

from dctoolkit import DataError
from dctoolkit.data import cache


@pytest.mark.parametrize(
    ("train", "test", "others"),
    [
        ("training_set/{}", "test_set/{}", ["single_prediction"]),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}", ["seg_pred/seg_pred"]),
        ("Train Data/{}", "Test Data/{}", []),
        ("train2017/{}", "val2017/{}", []),
        ("TrainingImages/{}", "validationset/{}", []),
        ("download/pets/TRAIN/{}", "download/pets/dev/{}", []),
        ("1. pets-train/{}", "2. final_exam_test/{}", []),
        ("cifartrain/{}", "cifartest/{}", []),
        ("tr/{}", "te/{}", []),
        ("entrenamiento/{}", "prueba/{}", []),
        ("train/images/{}", "hold-out/images/{}", []),
        ("{}/train", "{}/test", ["cat/val", "dog/val"]),
        ("{0}/{0}_training/may", "{0}/{0}_testing", []),
        ("{}", "{}/Test", []),
        ("train/{}", "val/{}", ["test/unknown"]),
        ("train/{}", "val/{}", ["test"]),
        ("train/{}", "test/{}", ["val/cat", "val/dog", "extra/cat"]),
    ],
)
def test_splits_are_found_under_any_name_and_at_any_depth(tmp_path, train, test, others):
    tree(tmp_path, *map(train.format, PETS), count=3)
    data = load(tree(tmp_path, *map(test.format, PETS), *others))
    assert data.classes == held(data).classes == PETS
    assert data.names(data.real) == [f"{train.format(p)}/{i}.png" for p in PETS for i in range(3)]
    assert held(data).keys == [f"{test.format(p)}/{i}.png" for p in PETS for i in range(2)]
    assert any(f"over: {2 * len(others)} images" in line for line in data.summary()) == bool(others)


@pytest.mark.parametrize(
    "folders",
    [
        ["bullet_train", "test_tube"],
        ["bullet_train/images", "test_tube/images", "zebra/images"],
        ["invalid", "valid"],
        ["control", "test"],
        ["with_mask", "without_mask"],
        ["A", "a"],
        ["cat/2020", "cat/2021", "cat/2022", "dog/2020", "dog/2021", "dog/2022"],
        ["land/bus", "land/train", "sea/boat"],
    ],
)
def test_classes_that_sound_like_something_else(tmp_path, folders):
    data = load(tree(tmp_path, *folders))
    assert data.classes == tuple(sorted({folder.partition("/")[0] for folder in folders}))
    assert (len(data.real), data.source.test) == (2 * len(folders), None)


def test_wrappers_are_passed_through(tmp_path):
    data = load(tree(tmp_path, "train/train/cat", "train/train/dog"))
    assert (data.classes, len(data.real)) == (PETS, 4)


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        (["cat/images", "cat/masks", "dog/images", "dog/masks"], "'cat/images/'.*'cat/masks/'"),
        (["cat", "cat/GT", "dog"], "'cat/'.*'cat/GT/'"),
        (["images/cat", "images/dog", "masks/cat", "masks/dog"], "'images/'.*'masks/'"),
        (["Cat", "cat", "dog"], "'Cat' and 'cat'"),
        (["sea lion", "sea_lion"], "'sea lion' and 'sea_lion'"),
        (["01", "1", "2"], "'01' and '1'"),
        (["fold1/cat", "fold1/dog", "fold2/cat", "fold2/dog"], "look like splits"),
        (["train1/cat", "train1/dog", "train2/cat", "test/cat"], "several training splits"),
        (["seg_train/cat", "seg_train/dog", "seg_pred"], "may be the training split"),
        ([f"{v}/train/{pet}" for v in ("raw", "clean") for pet in PETS], "a whole data set"),
        (["cat", "dog", "test"], "looks like a held-out split"),
        (["train_images", "test_images"], "no class folders and no label table"),
        (["cat/train", "cat/test", "dog/test"], "'dog' .* only held-out images"),
    ],
)
def test_an_ambiguous_layout_is_refused_with_its_cause(tmp_path, folders, cause):
    with pytest.raises(DataError, match=cause):
        load(tree(tmp_path, *folders))


def test_a_picture_beside_the_data_does_not_make_the_data_a_class(tmp_path):
    put(tree(tmp_path, "pets/cat", "pets/dog", count=6) / "docs/banner.png")
    with pytest.raises(DataError, match=r"pets/ .* may be the data set"):
        load(tmp_path)


def test_folders_can_be_taken_as_they_are(tmp_path):
    assert load(tree(tmp_path, "cat", "dog", "test"), split_column="none").classes == (
        *PETS,
        "test",
    )


def test_a_mask_beside_its_image_is_refused(tmp_path):
    put(tree(tmp_path, *PETS) / "dog/1_mask.png")
    with pytest.raises(DataError, match=r"'dog/1.png', and masks, such as 'dog/1_mask.png'"):
        load(tmp_path)


def test_names_that_look_the_same_are_one_class(tmp_path):
    spellings = [unicodedata.normalize(form, "café") for form in ("NFC", "NFD")]
    data = load(tree(tmp_path, *spellings, "tea"))
    assert (data.classes, data.real.counts) == (("café", "tea"), (4, 2))


@pytest.mark.parametrize("target", ["set/train", "set", ".", "set/train/dog"])
def test_a_link_from_a_class_to_the_others_is_refused(tmp_path, target):
    root = tree(tmp_path / "set", "train/cat", "train/dog")
    (root / "train/cat/more").symlink_to(tmp_path / target)
    with pytest.raises(DataError, match="cat/more is a link"):
        load(root)


def test_classes_may_be_links_to_elsewhere(tmp_path):
    tree(tmp_path / "store", *PETS)
    (tmp_path / "set").mkdir()
    for pet in PETS:
        (tmp_path / "set" / pet).symlink_to(tmp_path / "store" / pet)
    assert load(tmp_path / "set").real.counts == (2, 2)


def test_whatever_pillow_reads_is_read_and_the_rest_is_counted(tmp_path):
    tree(tmp_path, *PETS)
    put(tmp_path / "cat/scan.tga", encoded(noise(1), "TGA"))
    put(tmp_path / "cat/old.pcx", encoded(noise(2), "PCX"))
    put(tmp_path / "dog/download", encoded(noise(3), "JPEG"))
    put(tmp_path / "dog/drawing.eps", encoded(noise(4), "EPS"))
    put(tmp_path / "dog/scan.dcm", bytes(200))
    data = load(tmp_path)
    assert data.real.counts == (4, 3)
    assert "Passed over: 2 other files ('.eps', '.dcm')." in data.summary()


def test_one_class_is_refused_before_anything_is_decoded(tmp_path, monkeypatch):
    monkeypatch.delattr(cache, "_decode")
    with pytest.raises(DataError, match="only one class, 'cat'"):
        load(tree(tmp_path, "cat"))


def test_the_summary_shows_a_misread_at_a_glance(tmp_path):
    folders = [f"{split}/{pet}" for split in ("train", "val") for pet in PETS]
    root = tree(tmp_path / "pets", *folders, make=lambda key: noise(key, shape=(96, 128, 3)))
    size = sum(path.stat().st_size for path in root.glob("train/*/*"))
    assert load(root).summary() == [
        "pets: 4 images, 48×64 colour, in 2 classes of 2.",
        "Classes: 'cat', 'dog'.",
        "Test images: val/.",
        f"Source images: 96×128 px, read at 48×64; {size / 1000:.0f} kB on disk.",
    ]
