"""Avalanche's checkpoints: those that release 0.2 wrote, and those written from now on."""

# ruff: noqa: E402

import pickletools
import zipfile
from pathlib import Path

import pytest
import torch
from helpers import needs, python
from torch import nn

import dctoolkit

needs("avalanche")

import dill
from avalanche.checkpointing import maybe_load_checkpoint, save_checkpoint
from avalanche.training import Naive
from test_avalanche import BRIEF, Smoothed, accuracy, arguments, digits, replaying, stream

from dctoolkit_avalanche import CondensedBuffer, CondensedReplay

HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def by_reference(monkeypatch):
    monkeypatch.setitem(dill.settings, "byref", True)


def linear():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 10))


def buffer_of(strategy):
    (buffer,) = (p.storage_policy for p in strategy.plugins if hasattr(p, "storage_policy"))
    assert [p.rehearses for p in strategy.plugins if hasattr(p, "rehearses")] == [buffer]
    return buffer


def assert_same(ours, theirs):
    assert type(ours) is dctoolkit.CondensedSet
    assert ours.metadata == theirs.metadata
    assert ours.labeller.record() == theirs.labeller.record()
    torch.testing.assert_close(
        *((made.images, made.labels, made.labeller.tensors()) for made in (ours, theirs)),
        atol=0,
        rtol=0,
    )


def classes_of_ours(checkpoint):
    with zipfile.ZipFile(checkpoint) as archive:
        pickled = archive.read(next(n for n in archive.namelist() if n.endswith("data.pkl")))
    texts = (value for _, value, _ in pickletools.genops(pickled) if isinstance(value, str))
    return {text for text in texts if text.startswith("dctoolkit")}


# `packed` and `teacher` are CondensedReplay's. `replay` is a ReplayPlugin with a BN-ViT teacher
# and our ConvNet as the model, and `gdumb` a GDumbPlugin with the default method.
@pytest.mark.parametrize("name", ["packed", "teacher", "replay", "gdumb"])
def test_a_released_checkpoint_opens_whole_and_training_goes_on(name, tmp_path):
    path = HERE / f"avalanche-0.2-{name}.checkpoint"
    kind = CondensedReplay if name in ("packed", "teacher") else Naive
    strategy, done = maybe_load_checkpoint(kind(**arguments(linear())), path)
    buffer, pinned = buffer_of(strategy), dctoolkit.load(path.with_suffix(".safetensors"))
    assert (done, buffer.max_size) == (1, 12)
    assert_same(buffer.condensed, pinned)
    assert (buffer.condensed.teacher is not None) == (name in ("teacher", "replay"))
    served = [(image, int(label)) for image, label, _ in buffer.buffer.eval()]
    torch.testing.assert_close(served, list(pinned), atol=0, rtol=0)

    save_checkpoint(strategy, tmp_path / "again")
    strategy, _ = maybe_load_checkpoint(strategy, tmp_path / "again")
    strategy.train_epochs = 30 if name in ("teacher", "gdumb") else 8
    strategy.train(stream(data=digits(each=30))[done:])
    after = buffer_of(strategy).condensed
    assert after.labels.bincount().tolist() == [2] * 6
    assert (after.metadata.method, after.soft) == (pinned.metadata.method, pinned.soft)
    if name in ("packed", "gdumb"):  # the others' teachers had one epoch, and know nothing
        assert accuracy(strategy.model, digits()) > 0.5


@pytest.mark.parametrize(
    "options",
    [
        {"method": "dm", "factor": 2},
        {"method": "sre2l", "teacher_epochs": 1},
        {"method": Smoothed},
        {"max_bytes": 3000},
    ],
)
def test_a_new_checkpoint_names_only_the_two_public_classes(options, tmp_path):
    strategy = CondensedReplay(**arguments(linear()), mem_size=8, **BRIEF, **options)
    for trained in (False, True):
        if trained:
            strategy.train(stream()[0])
        save_checkpoint(strategy, tmp_path / "saved")
        assert classes_of_ours(tmp_path / "saved") == {
            "dctoolkit_avalanche CondensedBuffer",
            "dctoolkit_avalanche CondensedReplay",
        }
        loaded, _ = maybe_load_checkpoint(CondensedReplay(**arguments()), tmp_path / "saved")
        assert len(loaded.memory.buffer) == len(strategy.memory.buffer)
    assert_same(buffer_of(loaded).condensed, strategy.memory.condensed)


def test_a_stream_resumes_as_if_unbroken(tmp_path):
    experiences = list(stream("online", data=digits(2)))
    strategy = replaying(CondensedBuffer(30, "dm", **BRIEF))
    strategy.train(experiences[:5])
    save_checkpoint(strategy, tmp_path / "saved")
    resumed, done = maybe_load_checkpoint(Naive(**arguments()), tmp_path / "saved")
    for each in (strategy, resumed):
        each.train(experiences[done:])
    assert_same(buffer_of(resumed).condensed, buffer_of(strategy).condensed)


RESUMED = """
import sys, dill, torch
from avalanche.checkpointing import maybe_load_checkpoint, save_checkpoint
from avalanche.training.determinism.rng_manager import RNGManager
from test_avalanche import BRIEF, CondensedReplay, arguments, stream
dill.settings["byref"] = True
for retrain in (False, True):
    experiences = stream()
    RNGManager.set_random_seeds(0)
    options = {"method": "sre2l", "teacher_epochs": 1, "restart": True, "retrain": retrain}
    strategy = CondensedReplay(**arguments(), mem_size=12, **BRIEF, **options)
    strategy, done = maybe_load_checkpoint(strategy, f"{sys.argv[1]}/{retrain}.checkpoint")
    for experience in experiences[done:]:
        strategy.train(experience)
        if experience.current_experience == 0:
            save_checkpoint(strategy, f"{sys.argv[1]}/{retrain}.checkpoint")
    end = strategy.model.state_dict(), strategy.memory.condensed.images
    torch.save(end, f"{sys.argv[1]}/{retrain} from {done}")
"""


def test_a_run_resumed_in_a_new_process_ends_like_an_unbroken_one(tmp_path):
    for _ in range(2):
        result = python("-c", RESUMED, tmp_path, cwd=HERE)
        assert result.returncode == 0, result.stderr
    for retrain in (False, True):
        unbroken, resumed = (torch.load(tmp_path / f"{retrain} from {done}") for done in (0, 1))
        torch.testing.assert_close(resumed, unbroken, atol=0, rtol=0)
