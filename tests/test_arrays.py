"""IDX and .npz files, torch data sets, and the sets known by name."""

import gzip
import struct
from contextlib import suppress

import numpy as np
import pytest
import scipy.io
import torch
import torchvision
from helpers import pick, read
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import Subset, TensorDataset

import dctoolkit
from dctoolkit import DataError, OptionError
from dctoolkit.data import arrays
from dctoolkit.data.readers.idx import parse_idx
from dctoolkit.data.sources import open_source
from dctoolkit.data.split import Request

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 3, 8, 10), dtype=np.uint8)
LABELS = np.array([0, 1, 0, 1, 2, 2], np.uint8)


def write_idx(folder, suffix=""):
    folder.mkdir(parents=True, exist_ok=True)
    for prefix, channel in (("train", 0), ("t10k", 1)):
        for name, array in (("images-idx3", PIXELS[:, channel]), ("labels-idx1", LABELS)):
            data = (
                struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
            )
            path = folder / f"{prefix}-{name}-ubyte{suffix}"
            path.write_bytes(gzip.compress(data) if suffix else data)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx_files(tmp_path, suffix):
    write_idx(tmp_path, suffix)
    source = open_source(tmp_path)
    assert np.array_equal(source.train(Request()).pixels, PIXELS[:, :1])
    assert np.array_equal(source.test(Request()).pixels, PIXELS[:, 1:2])
    images = tmp_path / f"train-images-idx3-ubyte{suffix}"
    assert read(images).labels.tolist() == LABELS.tolist()
    images.write_bytes(images.read_bytes()[:-20])
    with pytest.raises(DataError, match="not a whole IDX file"):
        read(tmp_path)


@given(
    st.sampled_from([8, 11, 13, 99]),
    st.lists(st.sampled_from([0, 1, 2, 2**32 - 1]), max_size=4),
    st.binary(max_size=8),
)
def test_no_idx_header_makes_more_than_the_file_holds(tmp_path_factory, kind, shape, body):
    path = tmp_path_factory.getbasetemp() / "fuzzed"
    path.write_bytes(struct.pack(f">HBB{len(shape)}I", 0, kind, len(shape), *shape) + body)
    with suppress(DataError):
        assert parse_idx(path).nbytes == len(body)


@pytest.mark.parametrize(
    "images",
    [
        PIXELS,
        PIXELS.transpose(0, 2, 3, 1),
        PIXELS / 255,
        PIXELS.astype(int),
        PIXELS.astype("u2") * 257,
    ],
)
@pytest.mark.parametrize("keys", [("images", "labels"), ("X_train", "y_train")])
def test_npz_files(tmp_path, images, keys):
    np.savez(tmp_path / "set.npz", **{keys[0]: images, keys[1]: LABELS[:, None]})
    split = read(tmp_path / "set.npz")
    assert np.array_equal(split.pixels, PIXELS)
    assert split.labels.tolist() == LABELS.tolist()


def test_an_npz_is_never_unpickled(tmp_path):
    np.savez(tmp_path / "set.npz", images=PIXELS, labels=LABELS.astype(object))
    with pytest.raises(DataError, match="plain arrays"):
        read(tmp_path / "set.npz")


@pytest.mark.parametrize(
    "form",
    [
        lambda x: Image.fromarray(x.transpose(1, 2, 0)),
        torch.from_numpy,
        lambda x: torch.from_numpy(x) / 255,
        lambda x: x.transpose(1, 2, 0),
    ],
)
@pytest.mark.parametrize("in_memory", [True, False])
def test_any_form_of_image_gives_the_same_bytes(form, in_memory, monkeypatch):
    monkeypatch.setattr(arrays, "_IN_MEMORY_BYTES", 2**29 if in_memory else 0)
    items = [(form(x), torch.tensor(y), "extra") for x, y in zip(PIXELS, LABELS, strict=True)]
    assert np.array_equal(read(items).pixels, PIXELS)


@given(
    st.lists(st.integers().filter(lambda n: not -10_000 < n < 0), min_size=2, max_size=6)
    | st.lists(st.text("abé/.犬", min_size=1).map("x{}y".format), min_size=2, max_size=6)
)
def test_labels_come_back_as_they_went_in(tmp_path_factory, labels):
    items = [(torch.full((1, 4, 4), n, dtype=torch.uint8), label) for n, label in enumerate(labels)]
    if len(set(labels)) < 2:
        with pytest.raises(DataError, match="only one class"):
            pick(items)
        return
    path = tmp_path_factory.getbasetemp() / "labels.safetensors"
    pick(items, ipc=1).save(path)
    loaded = list(dctoolkit.load(path))
    assert {label for _, label in loaded} == set(labels)
    assert all(labels[round(255 * image.max().item())] == label for image, label in loaded)


def test_tensors_keep_their_size_and_raw_photos_are_reduced():
    assert read([(torch.rand(3, 96, 80), n) for n in range(2)]).pixels.shape == (2, 3, 96, 80)
    assert read([(Image.new("L", (96, 128)), n) for n in range(2)]).pixels.shape == (2, 1, 64, 48)


def test_a_subset_keeps_its_class_names_and_numbers(make_folder):
    folder = torchvision.datasets.ImageFolder(make_folder("set", {"a": 1, "b": 1, "c": 1}))
    made = pick(Subset(folder, [0, 2]), ipc=1)
    assert made.classes == ("a", "c")
    assert [label for _, label in made] == [0, 2]


def test_normalised_floats_stay_in_their_own_space():
    images = (torch.from_numpy(PIXELS) / 255 - 0.4) / torch.tensor([0.1, 0.2, 0.3])[:, None, None]
    data = TensorDataset(images, torch.arange(6))
    returned = torch.stack([image for image, _ in pick(data, ipc=1)])
    torch.testing.assert_close(returned, images, atol=10 / 255 / 2, rtol=0)
    optimised = torch.stack([image for image, _ in dctoolkit.compress(data, "dm", ipc=1, steps=2)])
    assert images.min() - 1e-5 <= optimised.min() < -3
    assert 5 < optimised.max() <= images.max() + 1e-5


@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_a_pixel_that_is_not_a_number_names_its_sample(value):
    images = torch.rand(6, 1, 8, 8)
    images[4, 0, 2, 2] = value
    with pytest.raises(DataError, match="sample 4 has NaN"):
        pick(TensorDataset(images, torch.arange(6)))


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        ([], "empty"),
        (iter([]), "map-style"),
        ([torch.zeros(1, 4, 4)], r"must be \(image, label\)"),
        ([(torch.zeros(1, 4, 4), 0.5)], "label of sample 0"),
        ([(torch.zeros(1, 4, 4), 0), (torch.zeros(1, 4, 4), "a")], "mix numbers and text"),
        ([(torch.zeros(1, 4, 4), 0), (torch.zeros(3, 4, 4), 1)], "sample 1 has 3 channels"),
        ([(torch.zeros(16), 0)], "an image must be"),
    ],
)
def test_a_malformed_data_set_names_the_cause(items, cause):
    with pytest.raises(DataError, match=cause):
        pick(items)


def test_a_thousand_classes():
    data = TensorDataset(torch.rand(2000, 1, 4, 4), torch.arange(2000) % 1000)
    made = dctoolkit.compress(data, "dm", ipc=1, steps=1, network="mlp")
    assert made.labels.tolist() == list(range(1000))


def test_too_many_classes_are_refused_with_their_memory():
    data = [(np.zeros((4, 4), np.uint8), label) for label in range(25_001)]
    with pytest.raises(OptionError, match=r"class count 25,001 .* 4 MB"):
        pick(data)


def test_torchvisions_sets_are_read_from_the_download_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DCTOOLKIT_CACHE", str(tmp_path))
    write_idx(tmp_path / "downloads/FashionMNIST/raw")
    source = open_source("FashionMNIST")
    assert source.train(Request()).classes == ("T-shirt/top", "Trouser", "Pullover")
    assert np.array_equal(source.test(Request()).pixels, PIXELS[:, 1:2])

    monkeypatch.setattr(torchvision.datasets.SVHN, "download", lambda self: None)
    monkeypatch.setattr(torchvision.datasets.SVHN, "_check_integrity", lambda self: True)
    contents = {"X": PIXELS.transpose(2, 3, 1, 0), "y": LABELS[:, None]}
    scipy.io.savemat(tmp_path / "downloads/train_32x32.mat", contents)
    assert np.array_equal(read("svhn").pixels, PIXELS)


def test_a_failed_download_is_one_line(monkeypatch):
    def offline(self):
        raise OSError("no route")

    monkeypatch.setattr(torchvision.datasets.CIFAR10, "download", offline)
    with pytest.raises(DataError, match="cannot download CIFAR10: no route"):
        read("cifar-10")
