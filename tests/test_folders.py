"""Image files as users really keep them."""

import os
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import pick, read
from PIL import ExifTags, Image

from dctoolkit import DataError, DCToolkitWarning, OptionError
from dctoolkit.data import cache
from dctoolkit.data.sources import open_source
from dctoolkit.data.split import Request


def decoded(tmp_path, image, name, size=None, **save):
    """The pixels of one file, as height × width × channels."""
    (tmp_path / name / "a").mkdir(parents=True)
    image.save(tmp_path / name / "a" / name, **save)
    return (
        read(tmp_path / name, size=size, min_classes=1)
        .pixels[0]
        .permute(1, 2, 0)
        .numpy()
        .astype(int)
    )


@pytest.mark.parametrize("held_out", ["test", "val", "Validation"])
def test_the_held_out_split_never_reaches_the_method(make_folder, held_out):
    train = make_folder("set/train", {"a": 3, "b": 3})
    make_folder(f"set/{held_out}", {"a": 2, "b": 2}, seed=1)
    made = pick(train.parent, ipc=3)
    assert made.classes == ("a", "b")
    assert sorted(made.images.flatten(1).tolist()) == sorted(read(train).pixels.flatten(1).tolist())
    assert open_source(train.parent).test(Request()).labels.tolist() == [0, 0, 1, 1]


def test_a_class_may_be_called_train(make_folder):
    assert read(make_folder("set", {"bus": 2, "train": 2})).classes == ("bus", "train")


def test_a_class_called_train_with_folders_inside_is_ambiguous(make_folder):
    with pytest.raises(DataError, match="may be the training split, or a class like 'bus'"):
        read(make_folder("set", {"bus": 1, "train/steam": 1, "train/diesel": 1}))


def test_a_held_out_split_is_never_taken_for_a_class(make_folder):
    make_folder("set/seen", {"a": 1, "b": 1})
    with pytest.raises(DataError, match="'test', which looks like a held-out split"):
        read(make_folder("set/test", {"a": 1, "b": 1}).parent)


def test_tiny_imagenets_layout(make_folder):
    root = make_folder("set/train", {"n01/images": 2, "n02/images": 2}).parent
    (root / "train/n01/n01_boxes.txt").write_text("0.png 1 2 3 4")
    make_folder("set/test", {"images": 2})  # unlabelled
    make_folder("set/val", {"images": 2})
    (root / "val/val_annotations.txt").write_text("0.png\tn02\t0\t0\r\n1.png\tn01\t0\t0\r\n")
    test = open_source(root).test(Request())
    assert read(root).classes == test.classes == ("n01", "n02")
    assert np.array_equal(test.pixels[0].permute(1, 2, 0), Image.open(root / "val/images/1.png"))


def test_litter_is_ignored_and_nested_images_are_found(make_folder):
    root = make_folder("set", {"a": 2, "b/2020/may": 2})
    clean = read(root)
    for name in (".DS_Store", "README.md", "a/Thumbs.db", "a/._0.png", "__MACOSX/a/._0.png"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"litter")
    for name in (".ipynb_checkpoints", "a/.ipynb_checkpoints"):
        shutil.copytree(root / "b", root / name)
    (root / "a/loop").symlink_to(root / "a")
    littered = read(root)
    assert (littered.classes, littered.labels.tolist()) == (("a", "b"), [0, 0, 1, 1])
    assert torch.equal(littered.pixels, clean.pixels)


def test_an_empty_class_is_named(make_folder):
    with pytest.raises(DataError, match="'ferret'"):
        read(make_folder("set", {"cat": 2, "ferret": 0}))


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        ("x.PNG", "RGB"),
        ("x.png", "P"),
        ("x.png", "RGBA"),
        ("x.webp", "RGB"),
        ("x.bmp", "RGB"),
        ("x.tiff", "CMYK"),
        ("x.tif", "RGB"),
    ],
)
def test_every_format_gives_the_plain_files_pixels(tmp_path, name, mode):
    pixels = np.random.default_rng(0).integers(0, 6, (8, 9, 3), dtype=np.uint8) * 51  # web palette
    image = Image.fromarray(pixels).convert(mode)
    assert np.array_equal(decoded(tmp_path, image, name, lossless=True), pixels)


@pytest.mark.parametrize(("name", "mode"), [("x.JPG", "RGB"), ("x.jpeg", "CMYK")])
def test_jpegs(tmp_path, name, mode):
    image = Image.new("RGB", (8, 8), (200, 40, 90)).convert(mode)
    assert abs(decoded(tmp_path, image, name) - (200, 40, 90)).max() <= 2


def test_transparency_is_laid_over_white(tmp_path):
    assert (
        decoded(tmp_path, Image.new("RGBA", (8, 8), (255, 0, 0, 51)), "x.png") == (255, 204, 204)
    ).all()
    assert (decoded(tmp_path, Image.new("P", (8, 8)), "y.png", transparency=0) == 255).all()


def test_grey_stays_one_channel_until_a_colour_image_joins(make_folder):
    root = make_folder("set", {"a": 0, "b": 0}).absolute()
    Image.new("L", (8, 8), 7).save(root / "a/0.png")
    Image.new("RGB", (8, 8), (9, 9, 9)).save(root / "b/0.png")
    assert read(root).pixels[:, :, 0, 0].tolist() == [[7], [9]]
    Image.new("RGB", (8, 8), (1, 2, 3)).save(root / "b/1.png")
    assert read(root).pixels[:, :, 0, 0].tolist() == [[7, 7, 7], [9, 9, 9], [1, 2, 3]]


@pytest.mark.parametrize("name", ["x.png", "x.tiff"])
def test_sixteen_bit_grey_is_scaled(tmp_path, name):
    levels = np.arange(64).reshape(8, 8) * 4
    image = Image.fromarray((levels * 257).astype(np.uint16))
    assert np.array_equal(decoded(tmp_path, image, name)[..., 0], levels)


@pytest.mark.parametrize("name", ["x.jpg", "x.png", "x.tiff"])
def test_a_phone_photo_is_upright(tmp_path, name):
    upright = np.zeros((32, 16), np.uint8)
    upright[:8] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    sideways = Image.fromarray(np.rot90(upright).copy()).convert("RGB")
    assert abs(decoded(tmp_path, sideways, name, exif=exif)[..., 0] - upright).max() <= 2


@pytest.mark.parametrize(
    ("size", "expected"), [(None, (48, 64)), ((20, 20), (20, 20)), ((30, 20), (30, 20))]
)
def test_a_large_photo_is_reduced_without_distortion(tmp_path, size, expected):
    photo = Image.new("L", (4000, 3000))
    photo.paste(255, (1400, 900, 2600, 2100))
    square = decoded(tmp_path, photo, "x.jpg", size)[..., 0] > 127
    assert square.shape == expected
    assert abs(square.any(0).sum() - square.any(1).sum()) <= 1
    assert square.any(1).sum() == pytest.approx(0.4 * expected[0], abs=1)


def test_mixed_sizes_take_the_usual_one(make_folder):
    root = make_folder("set", {"a": 3}, size=(12, 16))
    make_folder("set", {"b": 2}, size=(50, 9))
    assert read(root).pixels.shape == (5, 3, 12, 16)


def test_unreadable_files_stop_the_run_or_are_recorded(make_folder):
    root = make_folder("set", {"a": 3, "b": 3})
    (root / "a/0.png").write_bytes((root / "a/0.png").read_bytes()[:90])
    (root / "b/page.jpg").write_text("<html>")
    with pytest.raises(DataError, match=r"a/0.png: .*b/page.jpg: not an image.*--skip-unreadable"):
        pick(root, ipc=2)
    made = pick(root, ipc=2, skip_unreadable=True)
    assert made.metadata.source.skipped == ("a/0.png", "b/page.jpg")
    assert (made.images.flatten(1).amax(1) > 30).tolist() == [False, False, True, True]


def test_a_small_class_is_never_padded_with_copies(make_folder):
    with pytest.warns(DCToolkitWarning, match=r"rare \(2\)"):
        made = pick(make_folder("set", {"common": 200, "rare": 2}), ipc=5)
    assert made.labels.tolist() == [0] * 5 + [1] * 2
    assert len(made.images.unique(dim=0)) == 7


def test_a_folder_with_no_test_split_keeps_a_tenth_back(make_folder):
    root = make_folder("set", {"a": 50, "b": 60})
    assert pick(root).metadata.source.images == 45 + 54
    assert pick(root, holdout=0).metadata.source.images == 110
    assert len(pick(root, ipc=50)) == 100


def test_a_size_past_the_limit_is_refused_with_its_memory(make_folder):
    with pytest.raises(OptionError, match=r"limit of 1024 px.*4 colour images would need 1.2 GB"):
        pick(make_folder("set", {"a": 2, "b": 2}), size=10_000)


def test_files_are_decoded_once_and_again_when_they_change(make_folder, monkeypatch):
    root, calls, decode = make_folder("set", {"a": 2, "b": 2}), [], cache._decode
    monkeypatch.setattr(cache, "_decode", lambda *args: calls.append(1) or decode(*args))
    with ThreadPoolExecutor(3) as pool:
        first, *others = pool.map(read, [root] * 3)
    assert len(calls) == 1
    assert all(torch.equal(first.pixels, other.pixels) for other in others)

    before, status = first.pixels.clone(), (root / "a/0.png").stat()
    Image.new("RGB", (8, 8), (1, 2, 3)).save(root / "a/0.png")
    os.utime(root / "a/0.png", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert read(root).pixels[0, :, 0, 0].tolist() == [1, 2, 3]
    assert torch.equal(first.pixels, before), "a run in progress keeps its images"


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files")
def test_a_cache_larger_than_memory_can_be_mapped(tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.seek(10**12)
        file.write(b"\x07")
    assert cache._map(tmp_path / "sparse")[-1] == 7
    (tmp_path / "sparse").unlink()


def test_a_folder_of_nothing_readable(make_folder):
    root = make_folder("set", {"a": 1, "b": 1})
    for path in root.glob("*/*.png"):
        path.write_bytes(b"")
    with pytest.raises(DataError, match="no image of class 'a', 'b'"):
        pick(root, skip_unreadable=True)


def test_parallel_decoding_gives_the_same_pixels(make_folder, monkeypatch):
    alone = read(make_folder("one", {"a": 40, "b": 40}))
    monkeypatch.setattr(cache, "_PROCESS_FILES", 1)
    assert torch.equal(read(make_folder("two", {"a": 40, "b": 40})).pixels, alone.pixels)
