"""Checkpoints, and the life of a run's output."""

from dataclasses import dataclass

import pytest
import torch
from helpers import BRIEF, METHODS, pick

import dctoolkit
from dctoolkit import OptionError
from dctoolkit.runtime.checkpoint import Checkpoint, claimed, clear


def interrupted(monkeypatch, saves, *args, **options):
    """Compress with a checkpoint at every step, stopping right after save number `saves`."""
    save, count = Checkpoint.save, iter(range(1, 10**6))

    def save_and_stop(self):
        save(self)
        if next(count) == saves:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("dctoolkit.runtime.steps._TICK_SECONDS", 0)
        patch.setattr(Checkpoint, "is_due", lambda self: True)
        patch.setattr(Checkpoint, "save", save_and_stop)
        with pytest.raises(KeyboardInterrupt):
            dctoolkit.compress(*args, **options)


def test_a_resumed_run_deals_the_same_balanced_batches(tmp_path, monkeypatch):
    options = {"ipc": 1, "steps": 3, "augment": "none", "real_batch": 4, "batches": "balanced"}
    interrupted(monkeypatch, 2, "digits", "dm", checkpoint=tmp_path, **options)
    resumed = dctoolkit.compress("digits", "dm", checkpoint=tmp_path, **options)
    assert torch.equal(resumed.images, dctoolkit.compress("digits", "dm", **options).images)


def test_two_runs_are_never_mixed(tmp_path, monkeypatch):
    options = {"ipc": 1, "steps": 2, "augment": "none", "checkpoint": tmp_path}
    interrupted(monkeypatch, 4, "digits", "dm", lr=0.05, **options)
    with pytest.raises(OptionError, match=r"seed was 0, now 3; lr was 0.05, now 0.5"):
        dctoolkit.compress("digits", "dm", lr=0.5, seed=3, **options)
    with pytest.raises(OptionError, match="the data has changed"):
        dctoolkit.compress([(torch.rand(1, 8, 8), n) for n in range(2)], "dm", **options)
    restarted = dctoolkit.compress("digits", "dm", seed=3, restart=True, **options)
    fresh = dctoolkit.compress("digits", "dm", seed=3, **options | {"checkpoint": None})
    assert torch.equal(restarted.images, fresh.images)


def test_a_folder_in_use_is_refused_and_discarding_spares_other_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    first = Checkpoint(tmp_path)
    with claimed(tmp_path), first.opened({}):
        first.hold("part0", {})
        first.save()
        with pytest.raises(OptionError, match="another run is using"):
            pick("digits", checkpoint=tmp_path)
    with claimed(tmp_path):
        clear(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_second_run_for_one_output_is_refused_while_the_first_still_reads(tmp_path):
    class Meddling(list):
        def __getitem__(self, index):
            with pytest.raises(OptionError, match="another run is using"):
                pick("digits", output=tmp_path / "set")
            return super().__getitem__(index)

    pick(Meddling((torch.rand(1, 8, 8), n) for n in range(2)), ipc=1, output=tmp_path / "set")
    assert len(dctoolkit.load(tmp_path / "set")) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["set"]
    with pytest.raises(OptionError, match="--force"):
        pick("digits", output=tmp_path / "set")


def test_the_augmentation_is_not_tested_again_on_resuming(tmp_path, monkeypatch):
    options = {"ipc": 1, "steps": 2, "checkpoint": tmp_path}
    interrupted(monkeypatch, 1, "digits", "dm", **options)
    monkeypatch.setattr("dctoolkit.compression.execute.suitable_augmentation", None)
    assert (
        "flip" not in dctoolkit.compress("digits", "dm", **options).metadata.augmentation.families
    )


@pytest.mark.parametrize("method", METHODS)
def test_the_file_records_the_settings_that_were_used(method):
    brief = {"ipc": 2, "steps": 1, "augment": "crop", "restart": True, "device": "cpu"}
    made = dctoolkit.compress("digits", method, **brief, **BRIEF.get(method, {}))
    options = made.metadata.options
    assert None not in [options[name] for name in ("lr", "network", "alpha") if name in options]
    again = dctoolkit.compress("digits", method, **brief, **options)
    assert torch.equal(again.images, made.images)


def test_resolve_may_choose_another_method():
    @dataclass(frozen=True, kw_only=True)
    class Chooser:
        def resolve(self, task):
            return dctoolkit.check_options("dm", real_batch=task.num_classes)

        def condense(self, run):
            raise AssertionError

    metadata = dctoolkit.compress("digits", Chooser, ipc=1, steps=1, augment="none").metadata
    assert (metadata.method, metadata.options["real_batch"], metadata.options["lr"]) == (
        "dm",
        10,
        0.05,
    )
