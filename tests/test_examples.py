import re
import runpy
import sys
from pathlib import Path

import pytest
from helpers import needs

import dctoolkit

NEEDS = {"continual_learning": "avalanche", "architecture_search": "nni"}
EXAMPLES = sorted(Path(__file__).parents[1].glob("examples/*.py"))


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda path: path.name)
def test_each_example_makes_a_useful_set(script, capsys, tmp_path, monkeypatch):
    if library := NEEDS.get(script.stem):
        needs(library)
    if script.stem == "train_on_an_export":
        dctoolkit.export(dctoolkit.compress("digits", "dm", ipc=5, steps=10), tmp_path)
        monkeypatch.setattr(sys, "argv", [script, tmp_path])
        for name in [name for name in sys.modules if name.startswith("dctoolkit")]:
            monkeypatch.setitem(sys.modules, name, None)  # importing it is now an error
    runpy.run_path(str(script), run_name="__main__")
    assert float(re.search(r"the set scores ([\d.]+)", capsys.readouterr().out)[1]) > 70
