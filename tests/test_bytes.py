import re
from dataclasses import dataclass

import pytest
import torch
import torch.nn.functional as F
from helpers import BRIEF, METHODS, pick
from torch.utils.data import TensorDataset

import dctoolkit
from dctoolkit import OptionError, Result
from dctoolkit.codecs.control import byte_control
from dctoolkit.data.load import load_real
from dctoolkit.data.sources import open_source
from dctoolkit.data.split import Request
from dctoolkit_methods import etch

QUIET = {"augment": "none", "progress": False, "device": "cpu"}


def photographs(count, channels, side):
    shapes = F.interpolate(torch.rand(count, channels, 12, 12), side, mode="bicubic")
    return TensorDataset((shapes.clamp(0, 1) * 255).byte(), torch.arange(count) % 2)


def check(made, budget, path):
    """The file fills its budget, and holds the very images that were returned."""
    made.save(path)
    assert 0.95 * budget <= path.stat().st_size == made.file_size <= budget
    loaded = dctoolkit.load(path)
    assert torch.equal(loaded.images, made.images)
    assert torch.equal(loaded.labels, made.labels)
    assert loaded.metadata == made.metadata
    assert loaded.metadata.bytes == budget


@pytest.mark.parametrize("method", sorted(set(METHODS) - {"retouch"}))
def test_every_method_meets_a_budget(method, tmp_path):
    budget = 40_000 if method == "sre2l" else 4000
    options = QUIET | BRIEF.get(method, {})
    made = dctoolkit.compress("digits", method, bytes=budget, steps=2, **options)
    check(made, budget, tmp_path / "set")
    assert len(made) > 4000 / 64  # more than raw pixels allow


@pytest.mark.parametrize(("channels", "side"), [(3, 32), (1, 100), (3, 100), (4, 100)])
def test_any_shape_meets_a_budget(channels, side, tmp_path):
    made = dctoolkit.compress(
        photographs(60, channels, side), "dm", bytes="6kB", steps=1, size=side, **QUIET
    )
    check(made, 6000, tmp_path / "set")
    assert made.shape == (channels, side, side)


@pytest.mark.parametrize(
    ("look", "preset", "codec"),
    [("smooth", "fast", "dct"), ("sharp", "fast", "avif"), ("sharp", "memory", "dct")],
)
def test_small_images_get_the_codec_that_suits_them(look, preset, codec, tmp_path):
    images, labels = photographs(400, 1, 32).tensors
    if look == "sharp":
        images = F.pad(torch.where(images[..., 6:26, 6:26] > 128, 220, 0), (6,) * 4).byte()
    options = QUIET | BRIEF["etch"] | {"preset": preset, "steps": 2}
    made = dctoolkit.compress(TensorDataset(images, labels), bytes=12_000, **options)
    assert made.contents.coded.coding.codec == codec
    check(made, 12_000, tmp_path / "set")


def test_etch_takes_few_steps_through_avif(monkeypatch):
    monkeypatch.setattr(etch, "AVIF_STEPS", 2)
    options = QUIET | BRIEF["etch"] | {"bytes": 12_000, "time": "10m"}
    made = dctoolkit.compress(photographs(40, 1, 72), **options)
    assert (made.contents.coded.coding.codec, made.metadata.steps) == ("avif", 2 * 2)


def test_ipc_fixes_the_count_and_bytes_then_buy_quality(tmp_path):
    raw, errors = pick("digits", ipc=20), []
    for budget in (6000, 10_000):
        made = pick("digits", ipc=20, bytes=budget)
        check(made, budget, tmp_path / "set")
        errors.append((made.images.float() - raw.images).abs().mean())
    assert errors[1] < errors[0] / 2


@pytest.mark.parametrize("options", [{}, {"ipc": 30}])
def test_too_small_a_budget_is_refused_with_the_least_that_works(options, tmp_path):
    with pytest.raises(OptionError, match="the least that works is") as refusal:
        pick("digits", bytes=500, **options)
    least = int(re.search(r"[\d,]+$", str(refusal.value))[0].replace(",", ""))
    check(pick("digits", bytes=least, **options), least, tmp_path / "set")
    with pytest.raises(OptionError, match=f"{least:,}"):
        pick("digits", bytes=least - 1, **options)


def test_long_class_names_count(tmp_path):
    items = [(image, 'é"' * 50 + str(int(label))) for image, label in photographs(40, 3, 32)]
    check(pick(items, bytes=6000), 6000, tmp_path / "set")


def test_a_budget_that_holds_everything_loses_nothing():
    made, everything = pick("digits", bytes="1MB"), load_real(open_source("digits"), Request()).real
    assert len(made) == len(everything)
    assert made.images.sum() == everything.pixels[everything.rows].sum()


def test_packing_and_coding_exclude_each_other():
    with pytest.raises(OptionError, match="one or the other"):
        pick("digits", bytes=5000, factor=2)


def test_learned_labels_count(tmp_path):
    @dataclass(frozen=True, kw_only=True)
    class Soft:
        def condense(self, run):
            return Result(images=run.initial("real"), soft_labels=F.one_hot(run.labels) / 2 + 0.05)

    made = dctoolkit.compress("digits", Soft, bytes=8000, ipc=15, steps=1, **QUIET)
    check(made, 8000, tmp_path / "set")
    assert made.nbytes["labels"] == 150 * 10 * 2


def test_cached_labels_count(tmp_path):
    options = {"teacher_epochs": 1, "labels": "fp16", "label_epochs": 3, "steps": 1, "ipc": 10}
    made = dctoolkit.compress("digits", "sre2l", bytes=16_000, **options, **QUIET)
    check(made, 16_000, tmp_path / "set")
    assert made.nbytes["labels"] > 9000


def test_large_images_are_coded_under_ipc_too(tmp_path):
    data = photographs(8, 3, 128)
    raw, coded = (pick(data, ipc=4, size=128, preset=preset) for preset in ("paper", "fast"))
    assert raw.file_size > raw.images.nbytes >= 10 * coded.file_size
    assert (coded.images.float() - raw.images).abs().mean() < 2


def test_a_finished_set_can_be_brought_within_a_budget(tmp_path):
    packed = pick(photographs(40, 3, 32), ipc=3, factor=2)
    made = packed.within("5kB")
    check(made, 5000, tmp_path / "set")
    everything = torch.arange(24)
    assert (made.pixels(everything).float() - packed.pixels(everything)).abs().mean() < 10
    assert packed.within("1MB") is packed
    with pytest.raises(OptionError, match="the least that works"):
        packed.within(1000)


def test_an_edit_to_coded_images_is_saved(tmp_path):
    made = pick("digits", bytes=4000)
    made.images[0] = 7
    made.save(tmp_path / "set")
    assert torch.equal(dctoolkit.load(tmp_path / "set").images, made.images)


def test_the_control_is_real_images_of_every_class_after_a_codec():
    real = load_real(open_source(photographs(200, 3, 32)), Request()).real
    control = byte_control(real, 10_000)
    assert control.counts[0] == control.counts[1] > 10_000 / 3072
    distances = torch.cdist(*(d.take(torch.arange(len(d))).flatten(1) for d in (control, real)))
    assert distances.min() > 0.1
    assert torch.equal(real.labels[distances.argmin(1)], control.labels)
