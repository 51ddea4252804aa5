"""Architecture search, in the real NNI. No test may open a socket."""

import json
import os
import shutil
import time
from dataclasses import replace

import pytest
import scipy.stats
import torch
from helpers import needs, pick
from torch import nn

import dctoolkit
from dctoolkit import DataError, DCToolkitError, OptionError, Recipe
from dctoolkit.labels.learned import LearnedLabels

needs("nni")

import nni
import nni.nas.evaluator.pytorch as pl
from nni.nas import strategy as strategies
from nni.nas.experiment import NasExperiment
from nni.nas.hub.pytorch import NasBench201
from nni.nas.nn.pytorch import LayerChoice, ModelSpace

from dctoolkit_nni import (
    FAILED,
    ConvNetSpace,
    ProxyCheck,
    Trial,
    check_proxy,
    in_process,
    one_shot_loaders,
    proxy_evaluator,
    search,
)
from dctoolkit_nni.proxy import Proxy

pytestmark = pytest.mark.usefixtures("no_sockets")

SHORT = Recipe(epochs=10, batch=25, optimiser="adamw", lr=0.01)
REAL = replace(SHORT, epochs=0.5)


class Scale(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, x):
        return x * self.factor


class Gates(ModelSpace):
    """Only `open` lets the image through."""

    def __init__(self, *names):
        super().__init__()
        gates = {
            "shut": Scale(0),
            "nan": Scale(torch.nan),
            "crash": nn.Linear(3, 3),
            "open": Scale(1),
        }
        self.gate = LayerChoice({name: gates[name] for name in names or gates}, label="gate")
        self.head = nn.Linear(64, 10)

    def forward(self, x):
        return self.head(self.gate(x.flatten(1)))


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, options = (
        tmp_path_factory.mktemp("sets"),
        {"ipc": 3, "steps": 2, "holdout": 0.2, "augment": "none"},
    )
    soft = dctoolkit.compress("digits", "sre2l", teacher="smallnet", teacher_epochs=4, **options)
    sets = {"plain": soft.with_hard_labels(), "soft": soft, "stored": dctoolkit.relabel(soft, 5)}
    sets["packed"] = dctoolkit.compress("digits", "dm", factor=2, **options)
    sets["coded"] = sets["plain"].within(2900)
    smoothed = 0.8 * torch.eye(10)[soft.labels] + 0.02
    sets["learned"] = replace(soft, labeller=LearnedLabels(probabilities=smoothed))
    for name, made in sets.items():
        made.save(folder / name)
    return folder


def small_space():
    return ConvNetSpace((1, 8, 8), 10, depths=(1, 2, 4), widths=(4, 8))


@pytest.mark.parametrize("kind", ["plain", "packed", "soft", "stored", "coded", "learned"])
def test_the_evaluator_drops_into_a_users_experiment(files, kind):
    evaluator = proxy_evaluator(
        files / kind, recipe=replace(SHORT, augmentation=dctoolkit.Augmentation(()))
    )
    evaluator = nni.load(nni.dump(evaluator))  # refuses anything large
    experiment = NasExperiment(Gates(), evaluator, strategies.GridSearch(), in_process())
    experiment.run()
    models = experiment.export_top_models(4)
    experiment.stop()
    assert [model.sample["gate"] for model in models[:2]] == ["open", "shut"]
    assert models[0].metric > 40
    assert [model.metric for model in models[2:]] == [FAILED, FAILED]


def test_a_candidates_score_does_not_depend_on_what_ran_before(files):
    expected = search(Gates("open"), files / "plain", recipe=SHORT, seed=3)[0].score
    for earlier in range(3):
        torch.manual_seed(earlier)
        evaluator = nni.load(nni.dump(proxy_evaluator(files / "plain", recipe=SHORT, seed=3)))
        order = strategies.GridSearch(seed=earlier)
        experiment = NasExperiment(Gates("shut", "open"), evaluator, order, in_process())
        experiment.run()
        assert experiment.export_top_models(1)[0].metric == expected
        experiment.stop()


def test_failures_rank_last_and_the_winner_is_rebuilt(files):
    trials = search(Gates(), files / "plain", strategy="grid", recipe=SHORT)
    assert [trial.sample["gate"] for trial in trials[:2]] == ["open", "shut"]
    assert sorted(trial.error.split(":")[0] for trial in trials[2:]) == [
        "DivergenceError",
        "RuntimeError",
    ]
    assert trials.winner().gate.factor == 1
    with pytest.raises(DCToolkitError, match="every candidate failed"):
        search(Gates("nan", "crash"), files / "plain", recipe=SHORT)


@pytest.mark.parametrize("strategy", ["grid", "random", "evolution"])
def test_a_stopped_search_resumes(files, strategy, monkeypatch):
    options = {"strategy": strategy, "trials": 7, "recipe": replace(SHORT, epochs=2)}
    score, calls = Proxy.score, []

    def counted(*arguments):
        calls.append(1)
        if len(calls) == stop_at:
            raise KeyboardInterrupt
        return score(*arguments)

    monkeypatch.setattr(Proxy, "score", counted)
    stop_at = None
    unbroken = search(small_space(), files / "plain", **options)
    total, stop_at = len(calls), len(calls) + 3
    with pytest.raises(KeyboardInterrupt):
        search(small_space(), files / "plain", **options)
    resumed = search(small_space(), files / "plain", **options)
    assert [(t.sample, t.score) for t in resumed] == [(t.sample, t.score) for t in unbroken]
    assert (len(resumed), len(calls)) == (7, 2 * total + 1)
    assert [t.score for t in resumed] == sorted((t.score for t in resumed), reverse=True)


def test_a_named_log_is_kept_and_never_mixed(files, tmp_path):
    log, options = tmp_path / "log", {"strategy": "grid", "recipe": SHORT}
    first = search(Gates(), files / "plain", log=log, **options)
    log.write_text(log.read_text() + '{"training": "cut o')
    assert search(Gates(), files / "plain", log=log, **options) == first
    assert len([json.loads(line) for line in log.read_text().splitlines()]) == 5
    for space, name, cause in (
        (Gates(), "packed", "data"),
        (Gates("open", "shut"), "plain", "space"),
    ):
        with pytest.raises(OptionError, match=f"another {cause}"):
            search(space, files / name, log=log, **options)
    log.write_text("my notes")
    with pytest.raises(OptionError, match="not a trial log"):
        search(Gates(), files / "plain", log=log, **options)
    assert log.read_text() == "my notes"


def test_the_top_few_are_chosen_among_on_real_data(files):
    trials = search(
        small_space(), files / "plain", trials=6, retrain=3, recipe=SHORT, real_recipe=REAL
    )
    top, rest = trials[:3], trials[3:]
    assert [t.real.score for t in top] == sorted((t.real.score for t in top), reverse=True)
    assert min(t.score for t in top) >= max(t.score for t in rest)
    assert all(t.real is None for t in rest)


def test_nnis_own_nas_bench_201(make_folder, tmp_path):
    pick(make_folder("set", {"a": 10, "b": 10}), ipc=4, holdout=0.3).save(tmp_path / "file")
    space = NasBench201(stem_out_channels=4, num_modules_per_stack=1, num_labels=2)
    trials = search(space, tmp_path / "file", trials=3, recipe=replace(SHORT, epochs=30))
    assert (len(trials), len(trials[0].sample), trials[0].score) == (3, 6, 100)
    assert trials.winner()(torch.zeros(2, 3, 8, 8)).shape == (2, 2)


@pytest.mark.parametrize("kind", ["packed", "soft", "stored", "learned"])
def test_darts(files, kind, tmp_path):
    training, validation = one_shot_loaders(files / kind, batch=32)
    evaluator = pl.Classification(
        train_dataloaders=training,
        val_dataloaders=validation,
        num_classes=10,
        learning_rate=0.01,
        max_epochs=4,
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
    )
    space = Gates("shut", "open")
    experiment = NasExperiment(space, evaluator, strategies.DARTS(), in_process(model_format="raw"))
    experiment.run()
    assert experiment.export_top_models(formatter="dict") == [{"gate": "open"}]
    experiment.stop()


def test_the_papers_space_has_720_networks():
    space = ConvNetSpace((3, 32, 32), 10)
    assert len(list(nni.mutable.MutableDict(space.simplify()).grid())) == 720
    sample = {"depth": 2, "width": 64, "norm": "batch", "activation": "sigmoid", "pooling": "max"}
    from dctoolkit_nni.study import build

    block = build(space, sample).network.blocks[-1]
    assert [type(layer).__name__ for layer in block.children()] == [
        "Conv2d",
        "BatchNorm2d",
        "Sigmoid",
        "MaxPool2d",
    ]
    assert block.conv.weight.shape == (64, 64, 3, 3)


def test_validation_is_neither_condensed_nor_the_test_set(make_folder, tmp_path):
    test = make_folder("set/test", {"a": 3, "b": 3}, seed=1)
    root = make_folder("set/train", {"a": 10, "b": 10}).parent
    pick(root, ipc=2).save(tmp_path / "whole")
    pick(root, ipc=2, holdout=0.2).save(tmp_path / "cut")
    assert len(Proxy.open(tmp_path / "cut", None).validation) == 4
    assert len(Proxy.open(tmp_path / "cut", root).validation) == 4  # not its six test images
    other = make_folder("other", {"a": 4, "b": 4}, seed=2)
    assert len(Proxy.open(tmp_path / "whole", other).validation) == 8
    shutil.copytree(root / "train", tmp_path / "most")
    (tmp_path / "most/a/0.png").unlink()
    for data, cause in (
        (None, "held out"),
        (root, "held out"),
        (test, "are test images"),
        (tmp_path / "most", "were condensed"),
    ):
        with pytest.raises(DataError, match=cause):
            proxy_evaluator(tmp_path / "whole", data)


def test_the_checks_figures():
    proxy, real = [1, 2, 3, 4, 6, 5], [10, 30, 20, 60, 40, 50]
    check = ProxyCheck(
        tuple(
            Trial(sample={}, score=a, seconds=1, real=Trial(sample={}, score=b, seconds=30))
            for a, b in zip(proxy, real, strict=True)
        )
    )
    assert check.spearman == pytest.approx(1 - 6 * (0 + 1 + 1 + 4 + 4 + 0) / (6 * 35))
    assert (check.regret(), check.regret(2), check.regret(3), check.seconds) == (
        20,
        10,
        0,
        (6, 180),
    )


def test_the_interval_covers_the_true_correlation():
    true = 6 / torch.pi * torch.tensor(0.8 / 2).asin().item()  # Spearman's, of normals at 0.8
    draws = scipy.stats.multivariate_normal(cov=[[1, 0.8], [0.8, 1]], seed=0).rvs((300, 20))
    covered = 0
    for rows in draws:
        trials = [
            Trial(sample={}, score=a, seconds=0, real=Trial(sample={}, score=b, seconds=0))
            for a, b in rows
        ]
        low, high = ProxyCheck(tuple(trials)).interval
        covered += low <= true <= high
    assert 0.92 <= covered / 300 <= 0.99


class Window(nn.Module):
    def __init__(self, pixels):
        super().__init__()
        central = [28, 36, 27, 35, 20, 43, 21, 42, 26, 37, 19, 44, 29, 34, 18, 45]
        self.kept = (central + [n for n in range(64) if n not in central])[:pixels]
        self.head = nn.Linear(pixels, 10)

    def forward(self, x):
        return self.head(x.flatten(1)[:, self.kept])


class Windows(ModelSpace):
    """The more pixels that a candidate sees, the better it is. One cannot be trained at all."""

    def __init__(self):
        super().__init__()
        windows = {str(pixels): Window(pixels) for pixels in (1, 2, 3, 5, 8, 12, 20, 64)}
        self.window = LayerChoice(windows | {"crash": nn.Linear(3, 3)}, label="pixels")

    def forward(self, x):
        return self.window(x)


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    pick("digits", ipc=10, holdout=0.2).save(path := tmp_path_factory.mktemp("honest") / "set")
    return path


QUICK = replace(SHORT, epochs=9, lr=0.05)
CHECKED = {"candidates": 9, "recipe": QUICK, "real_recipe": replace(QUICK, epochs=2)}


def test_a_good_proxy_is_found_to_rank_well(honest, tmp_path):
    check = check_proxy(Windows(), honest, **CHECKED)
    assert len(check.trials) == len(check.early_stopping.trials) == 8
    assert check.spearman > 0.9  # of the 40,320 orders of eight, one in 440 does that
    assert check.regret(2) == 0
    check.plot(tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_misleading_proxy_is_found_out_and_early_stopping_is_trusted(honest, tmp_path):
    made = dctoolkit.load(honest)
    replace(made, labels=made.labels.roll(10)).save(tmp_path / "wrong")
    check = check_proxy(Windows(), tmp_path / "wrong", **CHECKED)
    assert check.spearman < 0 < 0.9 < check.early_stopping.spearman
    assert str(check).endswith("Trust proxy='early stopping'.")
    assert ProxyCheck(check.trials, ProxyCheck(check.trials)).trusted is None
    trials = search(Windows(), tmp_path / "wrong", proxy=check.trusted, recipe=QUICK)
    assert trials[0].sample["pixels"] in ("20", "64")


def test_early_stopping_sees_as_many_images_as_the_proxy(honest, monkeypatch):
    seen, forward = [], Window.forward
    monkeypatch.setattr(
        Window,
        "forward",
        lambda self, x: (seen.append(len(x) * self.training), forward(self, x))[1],
    )
    totals = []
    for proxy in ("condensed", "early stopping"):
        seen.clear()
        search(Windows(), honest, proxy=proxy, recipe=replace(QUICK, batch=256))
        totals.append(sum(seen))
    assert totals[0] == 8 * 900 == pytest.approx(totals[1], rel=0.03)


def test_halving_finds_the_best_for_a_third_of_the_training(honest, monkeypatch):
    fit, epochs = dctoolkit.fit, []
    monkeypatch.setattr(
        dctoolkit, "fit", lambda *args, **more: (epochs.append(args[2].epochs), fit(*args, **more))
    )
    trials = search(
        Windows(), honest, strategy="grid", halving=True, recipe=replace(QUICK, epochs=27)
    )
    assert sum(epochs) == pytest.approx(9 * 27 / 3)
    assert [round(1 / trial.share) for trial in trials] == [1, 3, 3] + [9] * 6
    assert trials[0].sample["pixels"] in ("20", "64")
    assert trials[-1].error


@pytest.mark.parametrize("strategy", ["random", "evolution"])
def test_two_workers_share_the_trials_and_find_the_same(files, strategy, tmp_path, monkeypatch):
    score, options = Proxy.score, {"strategy": strategy, "trials": 9, "recipe": SHORT}
    alone = search(small_space(), files / "plain", **options)

    def signed(*arguments):
        (tmp_path / f"{os.getpid()}.worker").touch()
        for _ in range(500):  # so that one cannot take them all
            time.sleep(0.01 * (len(list(tmp_path.glob("*.worker"))) < 2))
        return score(*arguments)

    monkeypatch.setattr(Proxy, "score", signed)
    shared = search(small_space(), files / "plain", workers=2, log=tmp_path / "log", **options)
    assert [(t.sample, t.score) for t in shared] == [(t.sample, t.score) for t in alone]
    assert len(list(tmp_path.glob("*.worker"))) >= 2
    monkeypatch.setattr(Proxy, "score", None)  # both workers' trials are in the log
    assert search(small_space(), files / "plain", log=tmp_path / "log", **options) == shared
