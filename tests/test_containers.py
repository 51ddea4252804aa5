"""Archives, shards, Parquet, NumPy files and Hugging Face data sets hold what a folder does."""

import io
import json
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
import torch
from data_helpers import PETS, encoded, held, load, noise, put
from helpers import needs
from PIL import Image

from dctoolkit import DataError
from dctoolkit.data import cache
from dctoolkit.data.load import load_real
from dctoolkit.data.sources import open_source
from dctoolkit.data.split import Request
from dctoolkit.utils import limits

# (split, class number, file name, bytes), in no useful order.
SAMPLES = [
    (split, i % 2, f"{split}{i}.png", encoded(noise((split, i), shape=(10, 12, 3))))
    for split, count in (("train", 12), ("test", 4))
    for i in reversed(range(count))
]
FILES = {f"{split}/{PETS[n]}/{name}": data for split, n, name, data in SAMPLES}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("packed") / "pets"
    for name, data in FILES.items():
        put(root / name, data)
    return root


def assert_same(data, folder, classes=PETS):
    plain = load(folder)
    assert (data.classes, data.fingerprint) == (classes, plain.fingerprint)
    assert data.disk_bytes == plain.disk_bytes
    assert torch.equal(held(data).pixels, held(plain).pixels)
    assert torch.equal(held(data).labels, held(plain).labels)


def write_tar(path, files, mode="w"):
    path.parent.mkdir(exist_ok=True)
    with tarfile.open(path, mode) as archive:
        for name, data in files.items():
            header = tarfile.TarInfo(name)
            header.size = len(data)
            archive.addfile(header, io.BytesIO(data))
    return path


def write_zip(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_of_the_folder(folder, tmp_path, kind):
    assert_same(load(shutil.make_archive(tmp_path / "set", kind, folder.parent, "pets")), folder)


def test_long_and_accented_names_in_a_tar(tmp_path):
    files = {
        f"{name}/{'x' * 120 * i}.{i}.png".replace("/.", "/"): encoded(noise(i))
        for name in ("thé", "dog")
        for i in range(2)
    }
    assert sorted(load(write_tar(tmp_path / "set.tar", files)).split.keys) == sorted(files)


def test_an_archive_with_a_table_and_litter(folder, tmp_path):
    files = {f"set\\images\\{name}": data for _, _, name, data in SAMPLES}
    files["set/labels.csv"] = "\n".join(f"{name[:-4]},{PETS[n]},{s}" for s, n, name, _ in SAMPLES)
    files["__MACOSX/set/._labels.csv"] = "litter"
    assert_same(load(write_zip(tmp_path / "set.zip", files)), folder)


def test_an_archive_for_each_split(folder, tmp_path):
    for split in ("train", "test"):
        shutil.make_archive(tmp_path / split, "zip", folder, split)
    assert_same(load(tmp_path), folder)


@pytest.mark.parametrize("pattern", ["", "pets-*.tar"])
@pytest.mark.parametrize("kind", ["cls", "json"])
def test_webdataset_shards(folder, tmp_path, pattern, kind):
    for start in range(0, 16, 4):
        files = {}
        for _, n, name, data in SAMPLES[start : start + 4]:
            label = n if kind == "cls" else json.dumps({"label": n, "width": 12})
            files |= {name: data, name.replace("png", kind): str(label).encode()}
        write_tar(tmp_path / f"pets-{SAMPLES[start][0]}-{start // 4:03}.tar", files)
    assert_same(load(tmp_path / pattern), folder, ("0", "1"))
    assert len(load(tmp_path / "pets-train-{000..001}.tar").real) == 8


def test_shards_may_hold_class_folders_and_repeat_their_names(tmp_path):
    for shard in range(2):
        files = {f"{pet}/0.png": encoded(noise((pet, shard))) for pet in PETS}
        write_tar(tmp_path / f"photos-00{shard}.tar", files)
    data = load(tmp_path)
    assert (data.classes, len(data.real.pixels.unique(dim=0))) == (PETS, 4)


def test_no_member_can_reach_outside_its_archive(folder, tmp_path):
    outside = put(tmp_path / "outside.png")
    path = write_tar(tmp_path / "in/set.tar", FILES | {"train/cat/../../../made.png": b"x"})
    assert_same(load(path), folder)
    with tarfile.open(path, "a") as archive:
        for name, target in (("out.png", str(outside)), ("again.png", "train0.png")):
            header = tarfile.TarInfo(f"train/cat/{name}")
            header.type, header.linkname = tarfile.SYMTYPE, target
            archive.addfile(header)
    data = load(path, skip_unreadable=True)
    assert (data.record.skipped, len(data.real)) == (("train/cat/out.png",), 13)
    assert {path.name for path in tmp_path.rglob("*")} == {"in", "set.tar", "outside.png"}


@pytest.mark.parametrize("write", [write_tar, write_zip])
@pytest.mark.parametrize(
    ("limit", "value"), [("MAX_MEMBERS", 15), ("MAX_UNPACKED_BYTES", 999), ("MAX_MEMBER_BYTES", 99)]
)
def test_an_archive_past_a_limit_is_refused(tmp_path, monkeypatch, write, limit, value):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(DataError, match=f"past the limit of {value}"):
        load(write(tmp_path / f"set.{write.__name__[-3:]}", FILES))


@pytest.mark.parametrize(("name", "length"), [("a.tar", 8192), ("a.tar", 8800), ("a.tgz", 3000)])
def test_a_broken_download_is_refused(tmp_path, name, length):
    path = write_tar(tmp_path / name, FILES, "w:gz" if name.endswith("gz") else "w")
    with pytest.raises(DataError, match="not a whole archive"):
        load(put(path, path.read_bytes()[:length]))


def test_an_archive_is_decoded_once_and_again_when_it_changes(tmp_path, monkeypatch):
    calls, decode = [], cache._decode
    monkeypatch.setattr(cache, "_decode", lambda *args: calls.append(1) or decode(*args))
    path = write_zip(tmp_path / "set.zip", FILES)
    assert load(path).fingerprint == (before := load(path).fingerprint)
    write_zip(path, FILES | {"train/cat/train0.png": encoded(noise(0))})
    assert (load(path).fingerprint != before, len(calls)) == (True, 2)


@pytest.fixture(scope="module")
def hub():
    needs("datasets")
    import datasets

    features = datasets.Features(img=datasets.Image(), kind=datasets.ClassLabel(names=list(PETS)))

    def split(wanted):
        own = [sample for sample in SAMPLES if sample[0] == wanted]
        images = [{"bytes": data, "path": name} for _, _, name, data in own]
        return datasets.Dataset.from_dict({"img": images, "kind": [s[1] for s in own]}, features)

    return datasets.DatasetDict(train=split("train"), validation=split("test"))


def test_a_hugging_face_dataset_dict(hub, folder):
    assert_same(load(hub), folder)
    assert load(hub).label_values == (0, 1)
    unlabelled = hub["validation"].map(lambda _: {"kind": -1})
    assert_same(load({**hub, "test": unlabelled}), folder)
    assert load(hub["train"].select([0, 1, 3])).split.keys == [f"train{i}.png" for i in (10, 8, 11)]


def test_a_hugging_face_transform_is_applied(hub):
    def halve(batch):
        return batch | {"img": [np.asarray(image) // 2 for image in batch["img"]]}

    plain, halved = (
        load(hub["train"].with_format("torch")),
        load(hub["train"].with_transform(halve)),
    )
    assert plain.classes == halved.classes == PETS
    assert torch.equal(halved.real.pixels, plain.real.pixels // 2)


def test_a_hugging_face_repository_of_parquet(hub, folder, tmp_path):
    for name, split in hub.items():
        for shard in range(2):
            path = put(tmp_path / f"data/{name}-0000{shard}-of-00002.parquet", b"")
            split.shard(2, shard).to_parquet(path, batch_size=2)
    put(tmp_path / "banner.png")
    assert_same(load(tmp_path), folder)


@pytest.mark.parametrize("holds", ["bytes", "names"])
def test_plain_parquet(folder, tmp_path, holds):
    needs("pyarrow")
    import pyarrow.parquet

    rows = [
        {"x": data if holds == "bytes" else name, "breed": PETS[n], "part": split}
        for split, n, name, data in sorted(SAMPLES)
    ]
    path = tmp_path / "pets.parquet"
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path, row_group_size=5)
    assert_same(load(path, image_folder=str(folder) if holds == "names" else None), folder)
    with pytest.raises(DataError, match="not a whole Parquet file"):
        load(put(path, path.read_bytes()[:-9]))


@pytest.mark.parametrize("split", [False, True])
def test_any_data_set_of_dicts(folder, split):
    items = [
        {"pixels": Image.open(io.BytesIO(data)), "animal": PETS[n], "id": name, "set": own}
        for own, n, name, data in sorted(SAMPLES)
        if split or own == "train"
    ]
    data = load(items)
    assert (data.classes, data.fingerprint) == (PETS, load(folder).fingerprint)
    assert (data.source.test and len(held(data).labels)) == (4 if split else None)


def test_a_caller_can_accept_one_class():
    source = open_source([(noise(i), 7) for i in range(3)])
    assert load_real(source, Request(min_classes=1)).label_values == (7,)


IMAGES, LABELS = noise(0, shape=(8, 3, 6, 6)), np.arange(8) % 2


@pytest.mark.parametrize("packed", [True, False])
@pytest.mark.parametrize(
    "arrays",
    [
        {
            "x_train": IMAGES[:6],
            "y_train": LABELS[:6],
            "x_valid": IMAGES[6:],
            "y_valid": LABELS[6:],
        },
        {"trainX": IMAGES[:6], "trainY": LABELS[:6], "testX": IMAGES[6:], "testY": LABELS[6:]},
        {"scans": IMAGES, "grade": np.eye(2)[LABELS], "is_test": np.arange(8) > 5},
        {"arr_0": IMAGES, "arr_1": LABELS, "arr_2": np.array(["train"] * 6 + ["val"] * 2)},
    ],
)
def test_arrays_are_told_apart_by_what_they_hold(tmp_path, arrays, packed):
    if packed:
        np.savez(tmp_path / "set.npz", **arrays)
    for name, array in {} if packed else arrays.items():
        np.save(tmp_path / f"{name}.npy", array)
    for path in (
        [tmp_path / "set.npz"] if packed else [tmp_path, tmp_path / f"{next(iter(arrays))}.npy"]
    ):
        data = load(path)
        assert np.array_equal(data.real.pixels, IMAGES[:6])
        assert np.array_equal(data.real.labels, LABELS[:6])
        assert np.array_equal(held(data).pixels, IMAGES[6:])


@pytest.mark.parametrize("packed", [True, False])
def test_each_split_may_have_its_own_array_files(tmp_path, packed):
    for split, rows in (("train", slice(6)), ("test", slice(6, 8))):
        if packed:
            np.savez(tmp_path / split, x=IMAGES[rows], y=LABELS[rows])
            continue
        (tmp_path / split).mkdir()
        np.save(tmp_path / split / "x.npy", IMAGES[rows])
        np.save(tmp_path / split / "y.npy", LABELS[rows])
    data = load(tmp_path)
    assert np.array_equal(torch.cat([data.real.pixels, held(data).pixels]), IMAGES)


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([0, 1, 0, 1, 0, -1, 0, 1], "sample 5 has no label"),
        ([0, 1, 0, np.nan, 0, 1, 0, 1], "sample 3 has no label"),
        (np.ones((8, 2)), "sample 0 .* must have one label"),
        ([0, 1], "no labels as many"),
    ],
)
def test_arrays_without_one_label_each_are_refused(tmp_path, labels, cause):
    np.savez(tmp_path / "set.npz", images=IMAGES, labels=labels)
    with pytest.raises(DataError, match=cause):
        load(tmp_path / "set.npz")
