"""The example plugin, installed by pip, works everywhere by its name alone."""

import json
import runpy
from pathlib import Path

import pytest
from helpers import needs
from installing import pip_installed

import dctoolkit

pytestmark = pytest.mark.usefixtures("short_verdicts")

PACKAGE = Path(__file__).parents[1] / "examples" / "dctoolkit-rded"


@pytest.fixture(scope="module", autouse=True)
def installed(tmp_path_factory):
    with pip_installed(PACKAGE, tmp_path_factory.mktemp("site")):
        yield


def test_compress_and_its_flags(cli):
    assert "Crops along each side" in cli("compress", "--method", "rded", "--help").stdout
    assert "dctoolkit-rded" in cli("methods").stdout
    cli("compress", "--method=rded", "--grid=2", "--teacher-epochs=1", "--ipc=2", "-o", "set")
    assert dctoolkit.load("set").metadata.options["grid"] == 2


def test_compare(cli):
    methods = ["--method", "rded teacher_epochs=3", "--method", "random"]
    ranking = json.loads(
        cli("compare", "digits", *methods, "--model=mlp", "--seeds=1", "--json").stdout
    )
    assert [row["accuracy"]["mean"] > 50 for row in ranking["ranking"]] == [True, True]


def test_the_avalanche_buffer():
    needs("avalanche")
    from test_avalanche import CondensedBuffer, replaying, stream

    buffer = CondensedBuffer(12, "rded", teacher_epochs=1, augment="none")
    replaying(buffer).train(stream())
    assert (buffer.condensed.metadata.method, len(buffer.buffer)) == ("rded", 12)


def test_the_nni_proxy(tmp_path):
    needs("nni")
    from test_nni import SHORT, Gates, search

    dctoolkit.compress("digits", "rded", teacher_epochs=3, holdout=0.2, augment="none").save(
        tmp_path / "set"
    )
    assert search(Gates("shut", "open"), tmp_path / "set", recipe=SHORT)[0].sample == {
        "gate": "open"
    }


def test_its_own_conformance_checks(tmp_path):
    from test_conformance import run

    suite = runpy.run_path(str(PACKAGE / "test_rded.py"))["TestRDED"]()
    for name in [name.removeprefix("test_") for name in dir(suite) if name.startswith("test_")]:
        (tmp_path / name).mkdir()
        run(suite, name, tmp_path / name)
