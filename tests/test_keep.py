"""The search for the smallest set that keeps a share of the accuracy."""

import math
import shlex

import pytest
import torch
from helpers import read

import dctoolkit
from dctoolkit import DataError, DCToolkitWarning, OptionError
from dctoolkit.evaluation import keep
from dctoolkit.evaluation.answers import Examiner
from dctoolkit.evaluation.size_search import Point, near_miss, next_size
from dctoolkit.sets.command import making_command

pytestmark = pytest.mark.usefixtures("short_verdicts")

BRIEF = {"steps": 5, "augment": "none", "device": "cpu"}


def test_the_share_and_its_standard_error():
    whole = torch.tensor([[True] * 80 + [False] * 20])
    ours = torch.tensor([[True] * 60 + [False] * 40])
    share, sure = keep.kept_share(ours, whole)
    # Of the 80 that the whole data gets right, 60 are kept: a binomial share.
    assert share == pytest.approx(0.75)
    assert share - sure == pytest.approx(math.sqrt(0.75 * 0.25 / 80), rel=0.01)
    assert keep.kept_share(whole, whole) == (1, 1)


@pytest.mark.parametrize("answer", [1, 2, 7, 40, 300])
@pytest.mark.parametrize("gain", [2, 10])
def test_a_few_trials_close_in_on_the_answer(answer, gain):
    def point(size, worth=1):
        share = 1 - 0.05 * (answer * gain / (size * worth)) ** 0.4
        return Point(size, share, share + 1e-9)

    random, tried = [point(4**power) for power in range(8)], [point(1, gain)]
    while size := next_size(tried, random, 0.95, 5000, last=False):
        tried.append(point(size, gain))
    assert len(tried) <= 6
    assert answer <= min(p.size for p in tried if p.sure >= 0.95) <= max(answer, 1.25 * answer)


def test_a_curve_that_is_flatter_than_random_images_is_not_crept_along():
    random = [Point(4**power, share, share) for power, share in enumerate((0.4, 0.7, 0.9, 0.99))]
    tried = [Point(1, 0.94, 0.93)]
    for _ in range(3):
        tried.append(Point(next_size(tried, random, 0.95, 5000, last=False), 0.95, 0.94))
    assert [point.size for point in tried] == [1, 2, 5, 17]


@pytest.mark.parametrize(
    ("kept", "again"),
    [
        ((0.92, 0.955, 0.94), 3),
        ((0.92, 0.94, 0.955), None),  # size still pays
        ((0.85, 0.90, 0.89), None),  # too far to be made up
        ((0.92, 0.97, 0.94), None),  # enough already
    ],
)
def test_a_near_miss_gets_more_time_once_growing_has_failed(kept, again):
    tried = [Point(size, share, share - 0.01) for size, share in zip((1, 3, 7), kept, strict=True)]
    assert near_miss(tried, 0.95) == again


def test_the_set_keeps_its_share_of_images_that_the_search_never_saw(cli, monkeypatch):
    seen, init = [], Examiner.__init__
    monkeypatch.setattr(Examiner, "__init__", lambda s, *a, **k: seen.extend(a) or init(s, *a, **k))
    result = cli("compress", "--method=dm", "--keep=85%", "--steps=5", "--augment=none")
    assert "Keeps " in result.stdout
    made = dctoolkit.load("digits-dm-keep85.safetensors")
    assert made.metadata.keep == 0.85 < made.metadata.kept
    assert made.metadata.ipc <= 10
    held_out, real = seen
    assert torch.equal(held_out.pixels, read("digits").pixels)  # the training split
    assert sorted([*held_out.rows.tolist(), *real.rows.tolist()]) == list(range(1347))
    assert dctoolkit.evaluate(made, control=False).accuracy.mean > 0.85 * 93


@pytest.fixture
def scripted(monkeypatch):
    """Accuracy that follows from the count of images, so that no network is trained."""

    def answers(count):
        return (torch.arange(1000) < 900 * (1 - 0.3 / count**0.5))[None]

    monkeypatch.setattr(Examiner, "of_whole", lambda *_, **__: (answers(math.inf), None))
    monkeypatch.setattr(Examiner, "of_random", lambda _, like, ipc: answers(ipc / 3))
    monkeypatch.setattr(Examiner, "of_set", lambda _, made: answers(len(made) / 10))


def test_a_share_out_of_reach_says_what_can_be_kept(scripted):
    with pytest.warns(
        DCToolkitWarning, match=r"sure to keep 100%; this one, ipc \d+, keeps at least 96%"
    ):
        dctoolkit.compress("digits", "random", keep=1, **BRIEF)


def test_a_stopped_search_goes_on_and_ends_like_an_unbroken_one(scripted, tmp_path, monkeypatch):
    calls, execute = [], keep.execute

    def counted(plan, *more):
        calls.append(plan.task.ipc)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return execute(plan, *more)

    unbroken = dctoolkit.compress("digits", "dm", keep=0.9, **BRIEF)
    monkeypatch.setattr(keep, "execute", counted)
    with pytest.raises(KeyboardInterrupt):
        dctoolkit.compress("digits", "dm", keep=0.9, output=tmp_path / "set", **BRIEF)
    resumed = dctoolkit.compress("digits", "dm", keep=0.9, output=tmp_path / "set", **BRIEF)
    assert calls[2] == calls[3]
    assert len(set(calls)) == len(calls) - 1
    assert torch.equal(resumed.images, unbroken.images)
    assert [path.name for path in tmp_path.iterdir()] == ["set"]


def test_a_larger_set_starts_from_the_smaller(scripted, monkeypatch):
    made, execute = [], keep.execute
    monkeypatch.setattr(keep, "execute", lambda *a: made.append(execute(*a)) or made[-1])
    dctoolkit.compress("digits", "random", keep=0.9, **BRIEF)
    first, second = made[:2]
    assert torch.equal(second.images[:: second.metadata.ipc], first.images)


@pytest.mark.parametrize("unit", ["images", "bytes"])
def test_the_recorded_command_repeats_the_search(scripted, cli, unit):
    made = dctoolkit.compress("digits", "dm", keep=0.9, minimise=unit, **BRIEF)
    cli(*shlex.split(making_command(made))[1:])
    again = dctoolkit.load("set.safetensors").metadata
    assert (again.keep, again.ipc, again.bytes) == (0.9, made.metadata.ipc, made.metadata.bytes)


def test_the_search_can_count_bytes(scripted, tmp_path):
    made = dctoolkit.compress("digits", "random", keep=0.93, minimise="bytes", **BRIEF)
    made.save(tmp_path / "set")
    assert made.metadata.kept > 0.93
    assert (tmp_path / "set").stat().st_size < made.images.nbytes + 2000


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"keep": 95}, "such as 95%"),
        ({"keep": "most"}, "such as 95%"),
        ({"keep": 0.9, "ipc": 3}, "neither ipc nor bytes"),
        ({"minimise": "bytes"}, "goes with keep"),
    ],
)
def test_a_bad_request_is_refused(options, cause):
    with pytest.raises(OptionError, match=cause):
        dctoolkit.compress("digits", **options)


def test_too_few_images_are_refused():
    with pytest.raises(DataError, match="too few to measure"):
        dctoolkit.compress([(torch.rand(1, 8, 8), n % 2) for n in range(20)], keep=0.9)
