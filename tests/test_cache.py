"""`cache --clear` deletes what dctoolkit wrote, and nothing else."""

import json
import sys

import pytest
import torch
from data_helpers import PETS, load, put, tree

from dctoolkit.utils.storage import cache_entry, cache_folder

HASH = "0123456789abcdef" * 4
THEIRS = [
    "notes.txt",
    "downloads/thesis.pdf",
    "downloads/cifar-100-python.tar.gz",
    "downloads/dctoolkit-0.2.0.tar.gz",
    "downloads/MNIST/raw/mine.txt",
    "teachers/smith.docx",
    f"teachers/{HASH[::-1]}",
    f"decoded/{HASH[1:33]}.json",
    "features/mine.npy",
]


@pytest.fixture
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("DCTOOLKIT_CACHE", str(tmp_path / "home"))
    for name in THEIRS:
        put(tmp_path / "home" / name, "mine")
    return tmp_path / "home"


def left(root):
    files = [path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()]
    return sorted(name for name in files if not name.startswith("origins"))


def test_only_our_entries_are_counted_and_deleted(root, tmp_path, cli):
    load(tree(tmp_path / "set", *PETS))
    put(cache_entry("features", "key", suffix=".npy"), bytes(2000))
    put(cache_entry("downloads", "MNIST") / "raw/images", bytes(30))
    listed = cli("cache").stdout
    assert f"{root / 'features'}: 2 kB\n" in listed
    assert f"{root / 'downloads'}: 30 B\n" in listed
    cli("cache", "--clear")
    assert left(root) == sorted(THEIRS)


def test_what_release_0_2_wrote_is_deleted_too(root, cli):
    put(root / f"decoded/{HASH[:32]}.bytes", bytes(9))
    put(root / f"decoded/{HASH[:32]}.json", json.dumps({"bytes": 9}))
    put(root / f"decoded/{HASH[:32]}.lock", "")
    torch.save({"loop": {}, "seconds": 1.0, "whole": True}, (root / "teachers" / HASH).open("wb"))
    put(root / "downloads/MNIST/raw/train-images-idx3-ubyte.gz", "fetched")
    put(root / "origins" / HASH, "mnist")
    cli("cache", "--clear")
    assert left(root) == sorted(THEIRS)


@pytest.mark.parametrize("variable", ["TORCH_HOME", "XDG_CACHE_HOME", "UNRELATED"])
def test_the_default_place_is_torchs_without_torch(tmp_path, monkeypatch, variable):
    for name in ("DCTOOLKIT_CACHE", "TORCH_HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv(variable, str(tmp_path))
    with_torch = cache_folder()
    monkeypatch.delitem(sys.modules, "torch.hub")
    assert cache_folder() == with_torch
