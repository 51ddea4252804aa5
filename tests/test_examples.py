import re
import runpy
from pathlib import Path

import pytest
from helpers import needs

NEEDS = {"continual_learning": "avalanche", "architecture_search": "nni"}
EXAMPLES = sorted(Path(__file__).parents[1].glob("examples/*.py"))


@pytest.mark.parametrize("script", EXAMPLES, ids=lambda path: path.name)
def test_each_example_makes_a_useful_set(script, capsys):
    if library := NEEDS.get(script.stem):
        needs(library)
    runpy.run_path(str(script), run_name="__main__")
    assert float(re.search(r"the set scores ([\d.]+)", capsys.readouterr().out)[1]) > 70
