"""The accelerator path. Only the first test needs no accelerator."""

import pytest
import torch
from helpers import BRIEF, METHODS, read

import dctoolkit
from dctoolkit import Augmentation, Task, Teacher
from dctoolkit.compression.job import Job
from dctoolkit.data.holdout import cut
from dctoolkit.method.registry import load_method
from dctoolkit.runtime import steps
from dctoolkit.training import trainer

ACCELERATORS = [
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA")),
    pytest.param("mps", marks=pytest.mark.skipif(not torch.mps.is_available(), reason="no MPS")),
]


@pytest.mark.parametrize("name", ["dc", "dsa", "dm", "sre2l", "mosaic"])
def test_no_step_reads_a_value_back_or_mixes_devices(name, monkeypatch):
    """Meta tensors have no values, so whatever would make the host wait for a GPU fails on them."""
    monkeypatch.setattr(steps, "_record", lambda *_: None)  # these three run between steps
    monkeypatch.setattr(trainer, "correct_by_class", lambda _, data: torch.tensor(len(data)))
    monkeypatch.setattr(Teacher, "weights", lambda self: self.network.state_dict())
    real = cut(read([(torch.rand(3, 8, 8), n % 2) for n in range(8)]), 0).real
    method = load_method(name)(init="real", **BRIEF.get(name, {}))
    task = Task(shape=real.shape, ipc=2, real_counts=real.counts, device="cuda")
    job = Job(
        method=getattr(method, "resolve", lambda _: method)(task),
        task=task,
        real=real.to(torch.device("meta")),
        augmentation=Augmentation(chained=True),
        seed=0,
    )
    run = job.run("part", job.parts[0], job.prepare()[0], fixed_steps=4)
    assert job.method.condense(run).device.type == "meta"
    assert run.loops.history.steps == 4


@pytest.mark.parametrize("device", ACCELERATORS)
@pytest.mark.parametrize("method", METHODS)
def test_each_method_runs_on_an_accelerator(method, device):
    made = dctoolkit.compress("digits", method, steps=20, device=device, **BRIEF.get(method, {}))
    assert made.images.device.type == "cpu"
    assert dctoolkit.evaluate(made, seeds=1, device=device).accuracy.mean > 50


@pytest.mark.parametrize("device", ACCELERATORS)
def test_a_budget_in_bytes_holds_on_an_accelerator(device):
    made = dctoolkit.compress("digits", bytes=8000, steps=20, device=device, **BRIEF["etch"])
    assert 0.95 * 8000 <= made.file_size <= 8000
    assert dctoolkit.evaluate(made, seeds=1, device=device).accuracy.mean > 80
