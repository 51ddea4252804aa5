import atexit
import os
import random
import shutil
import socket
import tempfile

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from hypothesis import settings
from PIL import Image

import dctoolkit
from dctoolkit.cli import main
from dctoolkit.compression import budget
from dctoolkit.evaluation import protocols
from dctoolkit.runtime.steps import Loops
from dctoolkit.utils.storage import cache_folder

# Avalanche and NNI write in the home folder, from the moment that they are imported.
os.environ["HOME"] = tempfile.mkdtemp()
atexit.register(shutil.rmtree, os.environ["HOME"], ignore_errors=True)

# One worker unless a test asks for more: what a test patches or records lives in this process.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DCTOOLKIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def nothing_trained_earlier():
    for kind in ("teachers", "scores"):
        shutil.rmtree(cache_folder() / kind, ignore_errors=True)


@pytest.fixture
def two_steps(monkeypatch):
    """Cut every loop short, so that commands which take minutes run at their smallest."""
    monkeypatch.setattr(budget, "rehearse", lambda *_: budget.Cost())  # no test rests on the clock
    call = Loops.__call__
    monkeypatch.setattr(
        Loops, "__call__", lambda self, count, *more, **state: call(self, 2, *more, **state)
    )


@pytest.fixture
def no_sockets(monkeypatch):
    """Record every attempt to listen or connect, since a library may swallow the error."""
    attempts = []

    def refuse(_, address):
        attempts.append(address)
        raise OSError("no socket may be opened here")

    for name in ("bind", "connect", "connect_ex"):
        monkeypatch.setattr(socket.socket, name, refuse)
    yield
    assert not attempts


@pytest.fixture(autouse=True)
def seeded():
    """Avalanche and NNI also draw from Python's and NumPy's global streams."""
    for seed in (torch.manual_seed, np.random.seed, random.seed):
        seed(0)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run a command in an empty folder. An exception that would be a traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")
    return lambda *args: CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)


@pytest.fixture(scope="session")
def small(private_cache):
    return dctoolkit.compress("digits", "dm", ipc=2, steps=2, device="cpu")


@pytest.fixture(scope="session")
def taught(private_cache):
    return dctoolkit.compress("digits", "sre2l", ipc=2, steps=2, teacher_epochs=1, device="cpu")


@pytest.fixture
def make_folder(tmp_path):
    """Write class folders of noise. Every pixel of class number n lies in 40n to 40n + 30."""

    def make(name, counts, size=(8, 8), seed=0):
        noise = np.random.default_rng(seed)
        for number, (label, count) in enumerate(counts.items()):
            folder = tmp_path / name / label
            folder.mkdir(parents=True)
            for index in range(count):
                pixels = noise.integers(0, 31, (*size, 3)) + 40 * (number % 6)
                Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{index}.png")
        return tmp_path / name

    return make


@pytest.fixture
def short_verdicts(monkeypatch):
    """A sixth of the quick protocol, which is enough for an MLP on the digits."""
    monkeypatch.setattr(protocols, "_QUICK_STEPS", 100)
