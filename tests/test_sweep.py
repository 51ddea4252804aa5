import json
from pathlib import Path

import pytest
from test_report import Page, commands

import dctoolkit
from dctoolkit import OptionError, TimeBudgetError
from dctoolkit.evaluation import series

pytestmark = pytest.mark.usefixtures("short_verdicts")

FLAGS = ["--method=random", "--ipc=8", "--ipc=1", "--model=mlp", "--seeds=2", "--augment=none"]


def test_the_table_the_json_and_the_page_agree(cli):
    result = cli("sweep", "digits", *FLAGS, "--whole", "-o", "sets", "--report=page.html")
    table = result.stdout
    assert result.stderr.count("in 10 classes") == 1
    (command,) = commands("page.html")
    curve, page = json.loads(cli(*command, "--json").stdout), Page(Path("page.html").read_text())
    small, large = curve["points"]
    assert (small["ipc"], large["images"]) == (1, 80)
    assert small["kept"] < large["kept"] < 1
    for point in (small, large):
        alone = dctoolkit.evaluate(f"sets/ipc-{point['ipc']}.safetensors", model="mlp", seeds=2)
        assert json.loads(json.dumps(alone.to_dict())) == point["evaluation"]
        for figure in (str(alone.accuracy), str(alone.control), f"{alone.kept:.0%}"):
            assert figure in table
            assert figure in page.texts
    assert curve["verdict"].startswith(f"A set of 8 images a class keeps {large['kept']:.0%}")


def test_smaller_sets_share_part_of_the_largest_ones_time(monkeypatch, two_steps):
    times, make = {}, series.Series.make

    def timed(self, name, arguments, *more, **how):
        if name == "ipc-1" and arguments["time"] < 250:
            raise TimeBudgetError(arguments["time"], 250, 10)
        times[name] = arguments.get("time")
        return make(self, name, arguments, *more, **how)[0], 1000

    monkeypatch.setattr(series.Series, "make", timed)
    curve = dctoolkit.sweep("digits", "random", ipc=[1, 4, 9], model="mlp", seeds=1, augment="none")
    assert times == {"ipc-9": None, "ipc-4": 400, "ipc-1": 250}
    assert "less time" in curve.caveat()


def test_sizes_may_be_bytes(two_steps):
    curve = dctoolkit.sweep("digits", "random", bytes=["6kB", 3000], model="mlp", seeds=1)
    assert [row["Size"] for row in curve.rows()] == ["3 kB", "6 kB"]
    assert all(0.95 * p.size <= p.evaluation.file_bytes <= p.size for p in curve.points)


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [
        ({"ipc": [1], "bytes": [9000]}, "not both"),
        ({"ipc": [2, 0]}, "above 0"),
        ({"bytes": "300kB"}, "a list of sizes"),
    ],
)
def test_bad_sizes_are_refused(sizes, cause):
    with pytest.raises(OptionError, match=cause):
        dctoolkit.sweep("digits", **sizes)
