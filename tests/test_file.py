import errno
import pickle
from contextlib import suppress
from pathlib import Path

import pytest
import safetensors.torch
import torch
from helpers import pick, rewritten
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader, TensorDataset

import dctoolkit
from dctoolkit import FileFormatError, Tiles


@pytest.fixture(scope="module")
def saved(taught, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "set.safetensors"
    taught.save(path)
    return path


def test_a_set_comes_back_whole(taught, saved, tmp_path):
    loaded, images = dctoolkit.load(saved), torch.randn(4, 1, 8, 8)
    assert loaded.metadata == taught.metadata
    assert torch.equal(loaded.images, taught.images)
    assert torch.equal(loaded.teacher.label(images), taught.teacher.label(images))
    assert loaded.teacher.student == taught.teacher.student
    loaded.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == saved.read_bytes()
    assert 0 < saved.stat().st_size - sum(loaded.nbytes.values()) < 5000


def test_a_version_1_file_still_opens():
    """The file was written once, and must never be written again."""
    stored = dctoolkit.load(Path(__file__).with_name("format-1.safetensors"))
    assert stored.classes == ("dark", "light")
    assert (stored.shape, stored.metadata.factor) == ((1, 8, 8), 2)
    assert [label for _, label in stored] == ["dark"] * 4 + ["light"] * 4
    assert stored.images.sum().item() == 16505
    images = stored.normalise(torch.stack([stored[0][0], stored[7][0]]))
    assert stored.teacher.label(images)[:, 0].tolist() == pytest.approx([0.724, 0.297], abs=0.01)


def test_version_2_files_still_open():
    """These too were written once. The second pins every augmentation family's arithmetic."""
    fitted = dctoolkit.load(Path(__file__).with_name("format-2-teacher.safetensors"))
    logits = fitted.teacher.logits(fitted.normalise(torch.stack([fitted[0][0], fitted[7][0]])))
    assert logits.flatten().tolist() == pytest.approx([0.1, 0.186, 0.074, 0.366], abs=0.01)
    crops = dctoolkit.load(Path(__file__).with_name("format-2-labels.safetensors")).crops()
    sums = [(crops[i][0].flatten() @ torch.linspace(0, 1, 64)).item() for i in (0, 5, 11)]
    assert sums == pytest.approx([5.38, -10.4, 8.91], abs=0.01)
    assert crops[11][1].tolist() == pytest.approx([0.1, 0.1, 0.22, 0.1, 0.381, 0.1], abs=0.001)


def test_a_loaded_set_feeds_a_stock_loader(saved):
    loaded = dctoolkit.load(saved)
    ((images, labels),) = DataLoader(loaded, batch_size=20, num_workers=1)
    assert torch.equal(images, loaded.images / 255)
    assert labels.tolist() == [digit for digit in range(10) for _ in range(2)]


def test_neither_a_file_nor_a_pickle_carries_the_source(make_folder, tmp_path):
    pick(make_folder("secret-client/set", {"a": 1, "b": 1}), ipc=1).save(tmp_path / "set")
    assert b"secret-client" not in (tmp_path / "set").read_bytes()
    made = pick(TensorDataset(torch.rand(200, 3, 16, 16), torch.arange(200) % 2), ipc=1)
    assert len(pickle.dumps(made)) < 10_000


def test_a_full_disk_leaves_the_old_file(small, tmp_path, monkeypatch):
    (tmp_path / "set").write_text("mine")

    def fill(path, data):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill)
    with pytest.raises(OSError, match="No space"):
        small.save(tmp_path / "set")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@pytest.mark.parametrize("place", [slice(-40, None), slice(-1, None), b'seed\\":'])
def test_a_changed_byte_is_refused_by_the_checksum(small, tmp_path, place):
    small.save(tmp_path / "set")
    data = bytearray((tmp_path / "set").read_bytes())
    if isinstance(place, bytes):
        place = slice(data.index(place) + len(place), data.index(place) + len(place) + 1)
    data[place] = bytes(byte ^ 1 for byte in data[place])
    (tmp_path / "set").write_bytes(data)
    with pytest.raises(FileFormatError, match="checksum"):
        dctoolkit.load(tmp_path / "set")


def test_a_record_that_lacks_a_newer_field_takes_its_default(taught, saved, tmp_path):
    older = rewritten(saved, tmp_path / "old", lambda h, t: h["teacher"]["student"].pop("warmup"))
    assert dctoolkit.load(older).teacher.student == taught.teacher.student


def test_foreign_and_cut_off_files(saved, tmp_path):
    foreign = safetensors.torch.save({"weight": torch.zeros(2)})
    for data in (b"", b"text", pickle.dumps([1]), foreign, saved.read_bytes()[:-1]):
        (tmp_path / "bad").write_bytes(data)
        with pytest.raises(FileFormatError, match=r"not a dctoolkit file|not one that dctoolkit"):
            dctoolkit.load(tmp_path / "bad")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda h, t: h.update(format_version=4), "version 4.*upgrade"),
        (lambda h, t: h.update(factor=10**9), "factor"),
        (lambda h, t: h.update(classes=["a"], label_values=None), "label has no class"),
        (lambda h, t: h["normalisation"].update(std=[0]), "std > 0"),
        (lambda h, t: h["source"].update(fingerprint="../../x"), "fingerprint"),
        (lambda h, t: h["teacher"].update(architecture="builtins:print"), "teacher must be"),
        (
            lambda h, t: h["teacher"].update(
                architecture="convnet:width=4096,depth=16,pooling=none"
            ),
            "do not fit",
        ),
        (lambda h, t: t.update(images=t["images"].float()), "uint8"),
        (lambda h, t: t.update(labels=t["labels"][1:].clone()), "one int64 label"),
    ],
)
def test_a_damaged_file_names_the_cause(saved, tmp_path, change, cause):
    with pytest.raises(FileFormatError, match=cause):
        dctoolkit.load(rewritten(saved, tmp_path / "bad", change))


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=4,
)


@settings(max_examples=300)
@given(data=st.data())
def test_any_metadata_gives_a_working_set_or_a_clear_error(saved, data):
    def change(node, _):
        while True:
            key = data.draw(
                st.sampled_from(sorted(node) if isinstance(node, dict) else range(len(node)))
            )
            if not (isinstance(node[key], dict | list) and node[key] and data.draw(st.booleans())):
                node[key] = data.draw(JSON)
                return
            node = node[key]

    with suppress(FileFormatError):
        loaded = dctoolkit.load(rewritten(saved, saved.with_name("fuzzed"), change))
        assert loaded[len(loaded) - 1][0].shape == (1, 8, 8)


@given(st.integers(1, 4), st.integers(4, 13), st.integers(4, 13), st.integers(1, 3))
def test_unpacking_undoes_packing(factor, height, width, count):
    tiles = torch.rand(count * factor**2, 2, height // factor, width // factor)
    images = Tiles(factor).write(tiles, (height, width))["images"]
    assert images.shape == (count, 2, height, width)
    assert torch.equal(Tiles(factor).read({"images": images}), tiles)


def test_tiles_lie_row_by_row_and_are_enlarged_on_load():
    levels = torch.arange(8, dtype=torch.uint8)[:, None, None, None].expand(8, 1, 8, 8) * 30
    made = pick(TensorDataset(levels, torch.arange(8) // 4), ipc=1, factor=2)
    corners = made.images[:, 0, ::4, ::4].flatten()
    assert sorted(corners.tolist()) == list(range(0, 240, 30))
    for (image, label), level in zip(made, corners, strict=True):
        torch.testing.assert_close(image, (level / 255).expand(1, 8, 8))
        assert label == level // 120
