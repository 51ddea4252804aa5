"""Third-party methods, installed the way pip would leave them."""

import re
import sys
from dataclasses import dataclass

import pytest
from helpers import METHODS

import dctoolkit
from dctoolkit import OptionError, PluginError, Task
from dctoolkit.method import registry

PLUGIN = """
from dataclasses import dataclass
from typing import Annotated
import dctoolkit

@dataclass(frozen=True, kw_only=True)
class Flat:
    '''One shade.'''
    level: Annotated[float, "How bright."] = 0.0
    invert: bool = False

    def condense(self, run):
        return run.initial("noise") * 0 + (-self.level if self.invert else self.level)

@dctoolkit.hookimpl
def dctoolkit_methods():
    return {"flat": Flat, "dm": Flat}
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(package, source, name="flat"):
        site = tmp_path / package
        (info := site / f"{package}-1.0.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[dctoolkit]\n{name} = {package}\n")
        (site / f"{package}.py").write_text(source)
        monkeypatch.syspath_prepend(site)
        sys.modules.pop(package, None)

    return install


def test_a_plugin_works_by_name_with_its_options_as_flags(install, cli):
    install("acme", PLUGIN)
    assert "How bright." in cli("compress", "--method", "flat", "--help").stdout
    for flag, shade in (("--no-invert", 255), ("--invert", 0)):
        cli("compress", "--level", 9, "--method=flat", flag, "-o", shade)
        assert (dctoolkit.load(str(shade)).images == shade).all()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def broken(:", "SyntaxError"),
        ("import no_such_dependency", "no_such_dependency"),
        ("raise SystemExit(3)", "SystemExit"),
        (PLUGIN.replace("dctoolkit_methods", "dctoolkit_method"), "unknown hook"),
        (PLUGIN.replace("methods()", "methods(extra)"), "extra"),
        (PLUGIN.replace('"flat"', '"other"'), "returns that name"),
        (PLUGIN.replace("invert", "seed"), "'seed' clashes"),
        (PLUGIN.replace("def condense", "def run"), "condense method"),
    ],
)
def test_a_broken_plugin_is_named_and_the_others_work(install, cli, source, cause):
    install("acme", source)
    with pytest.raises(PluginError, match=f"(?s)from acme is broken: .*{cause}"):
        dctoolkit.compress("digits", "flat")
    rows = {line.split()[0]: line.split()[1:3] for line in cli("methods").stdout.splitlines()}
    assert (rows["flat"], rows["dm"]) == (["acme", "broken"], ["dctoolkit", "ready"])
    assert cli("compress", "--method", "random", "--augment", "none").exit_code == 0


def test_a_plugin_is_loaded_for_the_list_only_when_its_files_have_changed(install, cli, tmp_path):
    install("acme", PLUGIN)
    assert "One shade." in cli("methods").stdout
    del sys.modules["acme"]
    assert "One shade." in cli("methods").stdout
    assert "acme" not in sys.modules
    for source, shown in ((PLUGIN.replace("One shade", "Grey"), "Grey."), ("1 / 0", "broken")):
        (tmp_path / "acme/acme.py").write_text(source)
        sys.modules.pop("acme", None)
        assert shown in cli("methods").stdout


def test_our_methods_are_described_as_their_classes_are(cli):
    listed = " ".join(cli("methods").stdout.split())
    for name in METHODS:
        about = registry.load_method(name).__doc__.partition("\n")[0]
        assert re.search(rf"{name} dctoolkit (ready|default) {re.escape(about)}", listed)


def test_a_duplicate_name_is_reported_and_cannot_replace_ours(install):
    install("acme", PLUGIN)
    install("rival", PLUGIN)
    install("usurper", PLUGIN, name="dm")
    with pytest.raises(PluginError, match="acme and rival"):
        dctoolkit.compress("digits", "flat")
    assert "real_batch" in dctoolkit.compress("digits", "dm", ipc=1, steps=1).metadata.options


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"colour": 1}, "no option 'colour'"),
        ({"lr": "big"}, "type float"),
        ({"init": "x"}, "one of"),
    ],
)
def test_options_are_checked(options, cause):
    with pytest.raises(OptionError, match=cause):
        dctoolkit.compress("digits", "dm", **options)


def test_breaking_the_contract_is_reported():
    @dataclass(frozen=True, kw_only=True)
    class Short:
        def condense(self, run):
            return run.initial("real")[1:]

    class Overlapping(Short):
        def split(self, task):
            return task.whole() * 2

    with pytest.raises(PluginError, match=r"must return floats of \(100, 1, 8, 8\)"):
        dctoolkit.compress("digits", Short, steps=1, augment="none")
    with pytest.raises(PluginError, match="exactly one part"):
        dctoolkit.compress("digits", Overlapping, augment="none")


def test_mixed_parts_spread_over_the_classes():
    task = Task(shape=(1, 8, 8), ipc=2, real_counts=(5, 1, 5))
    assert task.labels == (0, 0, 1, 2, 2)
    assert task.mixed(3) == [[0, 2], [1, 3, 4]]


@pytest.mark.parametrize("library", ["avalanche", "nni"])
def test_an_adapter_without_its_extra_gives_the_install_command(library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"dctoolkit_{library}", raising=False)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{library}\]"'):
        __import__(f"dctoolkit_{library}")


def test_nni_on_a_python_that_it_cannot_run_on_says_so(monkeypatch):
    monkeypatch.setattr(sys, "version_info", (3, 14, 0))
    monkeypatch.delitem(sys.modules, "dctoolkit_nni", raising=False)
    with pytest.raises(ImportError, match=r"Python 3\.13 or earlier"):
        __import__("dctoolkit_nni")
