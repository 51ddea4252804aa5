"""Trajectory matching, a plugin with learned labels and a learned rate, works everywhere."""

import runpy
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from helpers import needs
from installing import pip_installed
from torch.utils.data import DataLoader, TensorDataset

import dctoolkit
from dctoolkit.evaluation import protocols

PACKAGE = Path(__file__).parents[1] / "examples" / "dctoolkit-mtt"
BRIEF = {"network": "mlp", "experts": 2, "augment": "none", "ipc": 1}


@pytest.fixture(scope="module", autouse=True)
def installed(tmp_path_factory):
    with pip_installed(PACKAGE, tmp_path_factory.mktemp("site")):
        yield


@pytest.fixture(scope="module")
def file(installed, tmp_path_factory):
    path = tmp_path_factory.mktemp("mtt") / "set"
    dctoolkit.compress("digits", "mtt", **BRIEF, steps=80, holdout=0.2, output=path)
    return path


def test_it_beats_its_control_and_the_images_that_it_started_from(file, monkeypatch):
    monkeypatch.setattr(protocols, "_QUICK_STEPS", 300)
    start = dctoolkit.compress("digits", "mtt", **BRIEF, steps=1, lr=1e-9, holdout=0.2)
    before = dctoolkit.evaluate(start.with_hard_labels(), model="mlp", seeds=1, control=False)
    after = dctoolkit.evaluate(file, model="mlp", seeds=1)
    assert after.accuracy.mean > max(after.control.mean + 10, before.accuracy.mean + 5)


def test_its_labels_and_its_rate_are_learned_and_reach_a_training_loop(file):
    made = dctoolkit.load(file)
    assert abs(made.student.lr - 0.01) > 0.001
    ((images, targets),) = DataLoader(made.crops(1), 10)
    assert torch.equal(targets.argmax(1), made.labels)
    assert (targets - (5.0 * F.one_hot(made.labels)).softmax(1)).abs().max() > 0.05
    torch.testing.assert_close(images, made.normalise(made.images / 255))


def test_the_avalanche_buffer_keeps_old_classes():
    needs("avalanche")
    from test_avalanche import CondensedBuffer, accuracy, digits, replaying, stream

    options = {"network": "mlp", "experts": 1, "steps": 5, "augment": "none"}
    buffer = CondensedBuffer(30, "mtt", **options)
    strategy = replaying(buffer)
    strategy.train(stream())
    assert (buffer.condensed.metadata.method, buffer.condensed.soft) == ("mtt", True)
    images, labels = digits().tensors
    old = TensorDataset(images[labels < 4], labels[labels < 4])  # the last experience has none
    assert accuracy(strategy.model, old) > 0.75


def test_the_nni_proxy(file):
    needs("nni")
    from test_nni import SHORT, Gates, search

    best, worst = search(Gates("shut", "open"), file, recipe=SHORT)
    assert (best.sample, worst.sample) == ({"gate": "open"}, {"gate": "shut"})


@pytest.mark.parametrize("name", ["shapes", "range", "seeding", "resume", "time_budget", "workers"])
def test_its_own_conformance_checks(name, tmp_path):
    from test_conformance import run

    run(runpy.run_path(str(PACKAGE / "test_mtt.py"))["TestMTT"](), name, tmp_path)
