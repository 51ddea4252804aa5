"""Every command and Python block in the manual runs, with each loop cut to two steps."""

import re
import shlex
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from helpers import needs, pick, read
from test_example_plugin import installed  # noqa: F401 (a fixture: the tutorial's `pip install`)
from torch.utils.data import DataLoader, TensorDataset

import dctoolkit

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"(?:<!-- ([^\n]*) -->\n)?```(\w+)\n(.*?)```", re.DOTALL)


@pytest.fixture
def names(make_folder, tmp_path):
    """The files and variables that the pages take for granted."""
    make_folder("photos/test", {"cat": 4, "dog": 4}, seed=1)
    photos = make_folder("photos/train", {"cat": 100, "dog": 100}).parent
    train, test = (read(photos / split) for split in ("train", "test"))
    train_dataset, test_dataset = (TensorDataset(s.pixels / 255, s.labels) for s in (train, test))
    torch.save({"data": [[train.pixels[[0, -1]] / 255, torch.arange(2)]]}, tmp_path / "res_DM.pt")
    network = dctoolkit.build_network("mlp", (3, 8, 8), 2)
    return {
        "photos": photos,
        "dctoolkit": dctoolkit,
        "F": F,
        "DataLoader": DataLoader,
        "train_dataset": train_dataset,
        "test_dataset": test_dataset,
        "small": pick(train_dataset, ipc=1),
        "network": network,
        "optimiser": torch.optim.SGD(network.parameters(), 0.01),
    }


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_page_runs(page, names, cli, two_steps):
    if page.stem in ("avalanche", "nni"):
        needs(page.stem)
    if page.stem == "avalanche":
        from avalanche.benchmarks import nc_benchmark

        names["benchmark"] = nc_benchmark(names["train_dataset"], names["test_dataset"], 2, False)
    if page.stem == "evaluation":
        pick(names["photos"], ipc=1).save("small.safetensors")

    for remark, language, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if remark.startswith("from: "):
            assert text.rstrip() in (ROOT / remark.removeprefix("from: ")).read_text()
        elif remark.startswith("not tested: "):
            continue
        elif language == "python":
            exec(text, names)
        else:
            for command in re.split(r"\n|&&", text.replace("\\\n", "").strip()):
                program, *words = shlex.split(command, comments=True)
                assert program in ("dctoolkit", "pip", "pytest")  # CI itself runs the last two
                if program == "dctoolkit":
                    result = cli(*words)
                    assert result.exit_code == 0, f"{command}: {result.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_its_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!https:)([^)]+)\)", page.read_text(encoding="utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_reference_has_every_exported_name():
    first_cells = re.findall(r"(?m)^\| (`.*?) \|", (ROOT / "docs/reference.md").read_text("utf-8"))
    assert sorted(re.findall(r"`(\w+)`", " ".join(first_cells))) == sorted(dctoolkit.__all__)
