"""The time budget, on a clock that the tests wind by hand, and checkpoints."""

import time
from dataclasses import dataclass

import pytest
import torch
from helpers import pick

import dctoolkit
from dctoolkit import DCToolkitWarning, OptionError
from dctoolkit.runtime.checkpoint import Checkpoint, claimed, clear


@pytest.fixture
def clock(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


def slow_method(clock, log, stop_at=None):
    """Each step takes a second."""

    @dataclass(frozen=True, kw_only=True)
    class Slow:
        def split(self, task):
            return task.by_class()

        def prepare(self, run):
            self.loop(run, "prepare")

        def condense(self, run):
            self.loop(run, run.labels[0].item())
            return run.initial("real")

        def loop(self, run, name):
            for step in run.steps(500):
                if clock[0] == stop_at:
                    raise KeyboardInterrupt
                clock[0] += 1
                log.setdefault(name, []).append(step.fraction)

    return Slow


def test_every_part_gets_its_share_and_its_whole_schedule(clock):
    log = {}
    dctoolkit.compress("digits", slow_method(clock, log), time=402.5, augment="none")
    assert clock[0] == 1400
    assert log.pop("prepare") == pytest.approx([n / 200 for n in range(200)])
    assert log == {label: pytest.approx([n / 20 for n in range(20)]) for label in range(10)}


def test_a_loop_ends_at_its_own_count_if_time_is_plenty(clock):
    made = dctoolkit.compress("digits", slow_method(clock, {}), time="9h", augment="none")
    assert made.metadata.steps == 5000


def test_the_default_budget_is_stated_and_kept(clock, capsys):
    dctoolkit.compress("digits", slow_method(clock, {}), augment="none")
    assert "Time budget: up to 30 s" in capsys.readouterr().err
    assert 1027 <= clock[0] <= 1030


def test_a_budget_spent_on_starting_is_reported(clock):
    with pytest.warns(DCToolkitWarning, match="not optimised"):
        made = dctoolkit.compress("digits", "dm", time=5, started=clock[0] - 6)
    assert made.metadata.steps == 0


@pytest.mark.parametrize("stop_at", [1100, 1333])
def test_a_resumed_run_has_the_rest_of_the_budget(clock, tmp_path, stop_at):
    options = {"time": 402.5, "augment": "none", "checkpoint": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        dctoolkit.compress("digits", slow_method(clock, {}, stop_at), **options)
    made = dctoolkit.compress("digits", slow_method(clock, {}), **options)
    assert 1400 <= clock[0] <= 1420
    assert made.metadata.steps == pytest.approx(200, abs=3)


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
