"""The HTML report and the notebook's grid."""

import json
import os
import re
import shlex
import shutil
import subprocess
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import missing, pick, read
from torch.utils.data import TensorDataset

import dctoolkit
from dctoolkit import OptionError
from dctoolkit.data.holdout import cut
from dctoolkit.evaluation.neighbours import find_neighbours
from dctoolkit.utils.units import format_bytes

pytestmark = pytest.mark.usefixtures("short_verdicts")

HOSTILE = [
    "<script>document.body.remove()</script>",
    '"><img src=missing.png onerror="document.body.remove()">',
    "{{ 7 * 7 }} &amp; </style>",
]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.addresses, self.texts = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data.replace("\xa0", " "))


def commands(path):
    blocks = re.findall("<pre>(.*?)</pre>", Path(path).read_text())
    return [shlex.split("".join(Page(block).texts))[1:] for block in blocks]


def shades(names, seed):
    random = np.random.default_rng(seed)
    return [
        (random.integers(50, size=(8, 8), dtype="u1") + 90 * n, name)
        for n, name in enumerate(names)
    ]


@pytest.fixture(scope="module")
def hostile(tmp_path_factory):
    made, page = pick(shades(HOSTILE, 0), ipc=1), tmp_path_factory.mktemp("report") / "page.html"
    dctoolkit.evaluate(made, shades(HOSTILE, 1), model="mlp", seeds=2, report=page)
    return made, page


def assert_inert(text, images):
    page = Page(text)
    assert set(HOSTILE) <= set(page.texts)
    assert ("script" in page.tags, page.tags.count("img")) == (False, images)
    assert all(address.startswith("data:") for address in page.addresses)


def test_class_names_stay_text_in_the_page_and_the_notebook(hostile):
    made, page = hostile
    assert_inert(page.read_text(), images=6)
    assert_inert(made._repr_html_(), images=3)


def test_chromium_renders_it_with_no_request(hostile, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or missing("Chromium")
    quiet = ["background-networking", "component-update", "sync", "quic", "gpu"]
    flags = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet)]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    flags += [f"--user-data-dir={tmp_path}", "--host-resolver-rules=MAP * ~NOTFOUND"]

    def render(page):
        """The document, and what the page's own policy stopped it from requesting."""
        command = [browser, *flags, "--enable-logging=stderr", "--dump-dom", page.as_uri()]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
        return result.stdout, [line for line in result.stderr.splitlines() if ":CONSOLE" in line]

    document, refused = render(hostile[1])
    assert_inert(document, images=6)
    assert not refused
    spoilt = tmp_path / "spoilt.html"  # shows that a request would have been noticed
    spoilt.write_text(hostile[1].read_text().replace("<footer>", "<img src=other.png><footer>"))
    assert "other.png" in render(spoilt)[1][0]


def test_the_page_holds_the_figures_and_commands_that_give_them(cli):
    cli("compress", "--method=dm", "--ipc=1", "--steps=3", "--lr=0.2", "--seed=4", "-o", "first")
    figures = cli(
        "evaluate", "first", "--model=mlp", "--seeds=2", "--json", "--report=page.html"
    ).stdout
    texts, row = Page(Path("page.html").read_text()).texts, json.loads(figures)["comparisons"][0]
    for arm in ("condensed", "control"):
        assert "{mean:.1f} ± {margin:.1f}".format(**row[arm]["accuracy"]) in texts
    size = format_bytes(Path("first").stat().st_size)
    assert {f"{row['condensed']['per_class']['7']:.0f}%", "640 B", size} <= set(texts)
    assert f" right (control: {row['control']['per_class']['7']:.0f}%)" in texts
    making, judging = commands("page.html")
    cli(*making)
    assert cli(*judging, "--json").stdout == figures


def test_a_comparison_has_every_method_and_its_command(cli, two_steps):
    methods = ["--method=sre2l", "--method=dm lr=0.2"]
    flags = ["--ipc=1", "--steps=2", "--model=mlp", "--seeds=2", "--json"]
    first = json.loads(cli("compare", "digits", *methods, *flags, "--report=page.html").stdout)
    page = Page(Path("page.html").read_text())
    assert first["verdict"] in page.texts
    assert (page.tags.count("img"), page.tags.count("polyline")) == (40, 2)
    (command,) = commands("page.html")
    assert json.loads(cli(*command, "--json").stdout)["verdict"] == first["verdict"]


def test_1000_classes_stay_readable(tmp_path, two_steps):
    train, test = (TensorDataset(torch.rand(1000, 1, 4, 4), torch.arange(1000)) for _ in range(2))
    dctoolkit.evaluate(pick(train, ipc=1), test, model="mlp", seeds=1, report=tmp_path / "page")
    shown, _, folded = (tmp_path / "page").read_text().partition("<details>")
    assert [Page(part).tags.count("img") for part in (shown, folded)] == [40, 1960]


def test_it_replaces_only_an_earlier_report(small, hostile, tmp_path, two_steps):
    (tmp_path / "mine").write_text("<html>mine</html>")
    with pytest.raises(OptionError, match="not a dctoolkit report"):
        dctoolkit.evaluate(small, report=tmp_path / "mine")
    shutil.copy(hostile[1], tmp_path / "mine")
    dctoolkit.evaluate(small, model="mlp", seeds=1, report=tmp_path / "mine")
    assert "digits" in (tmp_path / "mine").read_text()


def test_near_copies_are_found_through_a_change_of_contrast_and_some_noise(tmp_path, two_steps):
    train, test = (TensorDataset(torch.rand(40, 1, 8, 8), torch.arange(40) % 2) for _ in range(2))
    made, real = pick(train, ipc=3), cut(read(train), 0).real
    images = (made.images / 2 + 20 * torch.rand(made.images.shape)).byte()
    images[4:] = torch.randint(256, images[4:].shape)
    changed = replace(made, images=images)
    found = find_neighbours(changed.training_images, real)
    assert found.near_copies.tolist() == [True] * 4 + [False] * 2
    assert torch.equal(real.pixels[found.nearest[:4]], made.images[:4])
    dctoolkit.evaluate(changed, test, model="mlp", seeds=1, report=tmp_path / "page")
    texts = Page((tmp_path / "page").read_text()).texts
    assert "4 of the set's 6 images are near copies of real ones." in texts
