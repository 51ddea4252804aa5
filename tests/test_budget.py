"""The time budget, on a clock that the tests wind by hand."""

import time
from dataclasses import dataclass

import pytest
import torch
from torch.utils.data import TensorDataset

import dctoolkit
from dctoolkit import TimeBudgetError


@pytest.fixture
def clock(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


def slow_method(clock, log, *, stop_at=None, step=1.0, after=0.0, prepares=True, whole=False):
    """A step takes `step` seconds for each class, and `after` more pass once a part's loop ends."""

    @dataclass(frozen=True, kw_only=True)
    class Slow:
        def split(self, task):
            return task.whole() if whole else task.by_class()

        def condense(self, run):
            self.loop(run, run.labels[0].item(), len(run.classes))
            clock[0] += after
            return run.initial("real")

        def loop(self, run, name, classes=1):
            for turn in run.steps(500):
                if stop_at and clock[0] >= stop_at:
                    raise KeyboardInterrupt
                clock[0] += step * classes
                if run.loops.name != "rehearsal":
                    log.setdefault(name, []).append(turn.fraction)

    if prepares:
        Slow.prepare = lambda self, run: self.loop(run, "prepare")
    return Slow


def classes(count):
    return TensorDataset(torch.rand(2 * count, 1, 32, 32), torch.arange(2 * count) % count)


def test_every_part_gets_its_share_and_its_whole_schedule(clock):
    log = {}
    dctoolkit.compress("digits", slow_method(clock, log), time=404.5, augment="none")
    assert clock[0] == 1402
    # Two seconds go on the rehearsal, and preparing takes half of what the parts can spare.
    assert log.pop("prepare") == pytest.approx([n / 185 for n in range(185)])
    assert sorted(map(len, log.values())) == [21] * 5 + [22] * 5
    for fractions in log.values():
        assert fractions[0] == 0
        assert fractions[-1] > 0.9


def test_a_loop_ends_at_its_own_count_if_time_is_plenty(clock):
    made = dctoolkit.compress("digits", slow_method(clock, {}), time="9h", augment="none")
    assert made.metadata.steps == 5000


def test_the_default_budget_is_stated_and_kept(clock, capsys):
    dctoolkit.compress("digits", slow_method(clock, {}, step=0.1), augment="none")
    assert "Time budget: up to 30 s" in capsys.readouterr().err
    assert 1027 <= clock[0] <= 1030


def test_the_last_of_many_classes_gets_as_many_steps_as_the_first(clock):
    log, data = {}, classes(300)
    method = slow_method(clock, log, step=0.02, after=0.1, prepares=False)
    dctoolkit.compress(data, method, ipc=1, time=60, augment="none")
    assert clock[0] <= 1060
    assert len(log) == 300
    assert min(map(len, log.values())) >= 4


def test_a_stall_does_not_cost_one_of_many_classes_its_steps(clock):
    log = {}

    class Stalled(slow_method(clock, log, step=0.01, prepares=False)):
        def condense(self, run):
            clock[0] += 0.5 * (run.labels[0].item() == 100)
            return super().condense(run)

    dctoolkit.compress(classes(200), Stalled, ipc=1, time=60, augment="none")
    assert clock[0] <= 1060
    assert len(log[100]) >= 0.85 * len(log[99]) > 20
    assert log[100][-1] > 0.9


def test_brief_parts_with_several_loops_keep_the_time(clock):
    @dataclass(frozen=True, kw_only=True)
    class Twice(slow_method(clock, {}, prepares=False)):
        def condense(self, run):
            for share in (0.3, 1):
                for _ in run.steps(500, share=share):
                    clock[0] += 0.01
            steps.append(run.loops.history.steps)
            return run.initial("real")

    steps = []
    dctoolkit.compress(classes(200), Twice, ipc=1, time=60, augment="none")
    assert clock[0] <= 1060
    assert min(steps[-200:]) >= 0.85 * max(steps) > 20


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("prepares", [False, True])
def test_too_little_time_is_refused_early_with_a_time_that_works(clock, whole, prepares):
    log, data = {}, classes(400)
    method = slow_method(clock, log, step=0.03, whole=whole, prepares=prepares)
    with pytest.raises(TimeBudgetError, match=r"30 s is too short .* 400 classes.*--time") as error:
        dctoolkit.compress(data, method, ipc=1, time=30, augment="none")
    assert not log
    assert clock[0] < 1005
    began, suggested = clock[0], str(error.value).partition("--time ")[2].partition(",")[0]
    dctoolkit.compress(data, method, ipc=1, time=suggested, augment="none")
    assert clock[0] - began <= 1.1 * dctoolkit.parse_duration(suggested) <= 170
    assert len(log) == (1 if whole else 400) + prepares
    assert min(map(len, log.values())) >= 3


def test_the_default_budget_grows_to_what_is_needed(clock):
    log = {}
    dctoolkit.compress("digits", slow_method(clock, log, step=60), augment="none")
    assert min(len(log[label]) for label in range(10)) >= 3


def test_a_budget_spent_on_starting_is_refused_unless_nothing_is_optimised(clock):
    late = {"time": 5, "started": clock[0] - 6, "augment": "none"}
    with pytest.raises(TimeBudgetError):
        dctoolkit.compress("digits", slow_method(clock, {}, step=0.001), **late)
    assert len(dctoolkit.compress("digits", "random", **late)) == 100


@pytest.mark.parametrize("stop_at", [1100, 1333])
def test_a_resumed_run_has_the_rest_of_the_budget(clock, tmp_path, stop_at):
    options = {"time": 404.5, "augment": "none", "checkpoint": tmp_path}
    with pytest.raises(KeyboardInterrupt):
        dctoolkit.compress("digits", slow_method(clock, {}, stop_at=stop_at), **options)
    made = dctoolkit.compress("digits", slow_method(clock, {}), **options)
    assert 1400 <= clock[0] <= 1425
    assert made.metadata.steps == pytest.approx(215, abs=6)
