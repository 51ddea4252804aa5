import json
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

import dctoolkit
from dctoolkit import DataError, DCToolkitWarning, OptionError

pytestmark = pytest.mark.usefixtures("short_verdicts")

BRIEF = {"ipc": 1, "steps": 2, "model": "mlp", "seeds": 2}


@dataclass(frozen=True, kw_only=True)
class Noise:
    def condense(self, run):
        return run.initial("noise")


class Broken(Noise):
    def condense(self, run):
        raise KeyError("oops")


def test_the_ranking_is_what_compress_and_evaluate_give():
    with pytest.warns(DCToolkitWarning, match="Broken failed"):
        ranking = dctoolkit.compare("digits", [Noise, Broken, "dm lr=0.2"], **BRIEF)
    best, worst = ranking.contestants
    assert (best.method, worst.method) == ("dm lr=0.2", "Noise")
    assert ranking.failures == {"Broken": "KeyError: 'oops'"}
    alone = dctoolkit.compress("digits", "dm", ipc=1, steps=2, lr=0.2)
    assert torch.equal(best.condensed.images, alone.images)
    assert best.accuracy == dctoolkit.evaluate(alone, model="mlp", seeds=2, control=False).accuracy
    assert worst.evaluation.control == best.evaluation.control


def test_a_teachers_bytes_do_not_buy_a_rank(cli, two_steps):
    methods = ["--method=sre2l", "--method=random", "--method=random factor=2"]
    command = ["compare", "digits", *methods, "--ipc=1", "--model=mlp", "--seeds=2"]
    rows = [
        line.split("│") for line in cli(*command, "-o", "sets").stdout.splitlines() if "│" in line
    ]
    assert [row[0].strip() for row in rows[:3]] == list("123")
    assert [cell.strip() for cell in rows[3][:2]] == ["", "sre2l, soft labels"]
    assert dctoolkit.load("sets/random factor=2.safetensors").metadata.factor == 2

    ranking = json.loads(cli(*command, "-o", "sets", "--json").stdout)["ranking"]
    taught = next(row for row in ranking if row["method"] == "sre2l")
    assert (
        taught["accuracy"]
        == taught["evaluation"]["comparisons"][0]["hard"]["condensed"]["accuracy"]
    )
    assert len(list(Path("sets").glob("*.safetensors"))) == 3


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ("nothing", "unknown method"),
        ("dm lr=big", "dm's lr"),
        ("dm ipc=9", "same for every"),
        ("dm x=1", "no option"),
    ],
)
def test_a_bad_method_is_found_before_any_runs(method, cause):
    with pytest.raises(OptionError, match=cause):
        dctoolkit.compare("digits", [Broken, method])


def test_missing_test_data_is_found_before_any_method_runs(make_folder):
    with pytest.raises(DataError, match="were held out"):
        dctoolkit.compare(make_folder("set", {"a": 2, "b": 2}), [Broken], ipc=1)


def test_a_stopped_comparison_goes_on_and_loses_no_set(tmp_path, two_steps):
    runs = []

    class Counted(Noise):
        def condense(self, run):
            runs.append(type(self).__name__)
            if runs == ["Counted", "Stopped"]:
                raise KeyboardInterrupt
            return run.initial("real")

    methods, folder = [Counted, type("Stopped", (Counted,), {})], tmp_path / "sets"
    with pytest.raises(KeyboardInterrupt):
        dctoolkit.compare("digits", methods, output=folder, **BRIEF)
    assert len(dctoolkit.compare("digits", methods, output=folder, **BRIEF).contestants) == 2
    assert runs == ["Counted", "Stopped", "Stopped"]
    with pytest.raises(OptionError, match="made with another seed"):
        dctoolkit.compare("digits", methods, output=folder, seed=1, **BRIEF)
    with pytest.raises(OptionError, match="not an empty folder"):
        dctoolkit.compare("digits", methods, output=tmp_path, **BRIEF)


def test_in_a_budget_of_bytes_soft_labels_count(two_steps):
    class Soft(Noise):
        def condense(self, run):
            images = run.initial("real")
            return dctoolkit.Result(images=images, soft_labels=torch.full((len(images), 10), 0.1))

    ranking = dctoolkit.compare("digits", [Soft, "random"], bytes="5kB", **BRIEF)
    soft = next(row for row in ranking.contestants if row.method == "Soft")
    assert soft.within_budget == soft.evaluation.comparisons
    assert soft.evaluation.comparisons[0].hard
    assert all(row.file_bytes <= 5000 for row in ranking.contestants)
    assert "in 5,000 bytes" in str(ranking)


def test_all_methods_get_the_largest_size_that_one_asks_for(two_steps):
    class Large(Noise):
        def choose_size(self, native):
            return 12, 12

    ranking = dctoolkit.compare("digits", ["random", Large], augment="none", **BRIEF)
    assert {row.condensed.shape for row in ranking.contestants} == {(1, 12, 12)}
