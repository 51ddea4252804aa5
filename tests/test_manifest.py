from contextlib import suppress

import pytest
import torch
from helpers import read
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dctoolkit import DataError
from dctoolkit.data.sources import open_source
from dctoolkit.data.split import Request

CLEAN = "path,label\ncat/0.png,cat\ndög/0.png,dög\ncat/1.png,cat\n"


@pytest.fixture
def root(make_folder):
    return make_folder("set", {"cat": 2, "dög": 1})


def write(root, text):
    (root / "list.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return root / "list.csv"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("path,label", "File Name,LABEL"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\n\n,\n"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.partition("\n")[2],
        CLEAN.encode("cp1252"),
        CLEAN.encode("utf-16"),
        "My pets\n\n" + CLEAN,
        CLEAN + "./cat/1.png,cat",
        'id,label,path\n1,"cat","cat/0.png"\n2,dög,dög/0.png\n3,cat,cat/1.png',
    ],
)
def test_a_manifest_reads_like_the_folder(root, text):
    listed, folder = read(write(root, text)), read(root)
    assert (listed.classes, listed.labels.tolist()) == (("cat", "dög"), [0, 0, 1])
    assert torch.equal(listed.pixels, folder.pixels)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace(",dög", ",собака").replace("ö", "o").encode("cp1251"), "not UTF-8"),
        (CLEAN + "cat/0.png,dög", "line 2 and list.csv line 5 disagree"),
        (CLEAN + "cat/7.png", "line 5 has no label"),
        (CLEAN + "cat/7.png,cat,tabby", "line 5 has more cells"),
        (CLEAN + "cat/7.png,cat", "cat/7.png: No such file"),
        (CLEAN + "cat/\0.png,cat", "null byte"),
        ("path,label\n", "lists no training images"),
    ],
)
def test_an_ambiguous_manifest_names_the_cause(root, text, cause):
    with pytest.raises(DataError, match=cause):
        read(write(root, text))


def test_test_rows_are_held_out(root):
    text = "path,label,split\ncat/0.png,cat,train\ndög/0.png,dög,Train\ncat/1.png,cat,test"
    everything, source = read(root).pixels, open_source(write(root, text))
    assert torch.equal(source.train(Request()).pixels, everything[[0, 2]])
    assert torch.equal(source.test(Request(min_classes=1)).pixels, everything[[1]])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from([*',;\t"\n\r\0 /\\', "cat", "cat/0.png", "..", "label"])))
def test_any_rows_give_images_or_a_clear_error(root, pieces):
    with suppress(DataError):
        split = read(write(root, CLEAN + "".join(pieces)))
        assert len(split.pixels) == len(split.labels) >= 3
