"""The workers of one machine, and what can be checked of torchrun's without GPUs."""

import multiprocessing
import os
import signal
import time
from dataclasses import dataclass
from types import SimpleNamespace

import psutil
import pytest
import torch
import torch.distributed as dist
from helpers import BRIEF, METHODS

import dctoolkit
from dctoolkit import DCToolkitError, DivergenceError, OptionError
from dctoolkit.runtime import local, torchrun
from dctoolkit.utils.hardware import CPU


@pytest.fixture(autouse=True)
def plenty_of_memory(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**10))


@pytest.mark.parametrize("method", METHODS)
def test_the_images_do_not_depend_on_the_number_of_workers(method, no_sockets):
    options = {"ipc": 3, "steps": 3, "augment": "crop,rotate", "restart": True, "device": "cpu"}
    alone, together = (
        dctoolkit.compress("digits", method, workers=count, **options | BRIEF.get(method, {}))
        for count in (1, 3)
    )
    assert torch.equal(alone.images, together.images)
    torch.testing.assert_close(
        alone.labeller.tensors(), together.labeller.tensors(), atol=0, rtol=0
    )


def test_workers_that_cannot_be_forked_make_the_same_images(monkeypatch):
    options = {"ipc": 1, "steps": 2, "augment": "crop", "device": "cpu", **BRIEF["mosaic"]}
    alone = dctoolkit.compress("digits", "mosaic", workers=1, **options)
    monkeypatch.setattr(local, "_context", lambda: local.get_context("loky"))
    assert torch.equal(
        dctoolkit.compress("digits", "mosaic", workers=2, **options).images, alone.images
    )


def test_the_collectives():
    def work(workers):
        first = torch.tensor([workers.rank + 1.0, 10])
        total = workers.sum_(first.clone())
        workers.broadcast_(first)
        return workers.gather(
            (os.getpid(), first.tolist(), total.tolist(), workers.broadcast(workers.rank, 2))
        )

    results = local.run_on_workers(3, work, CPU)
    assert len({pid for pid, *_ in results}) == 3
    assert [rest for _, *rest in results] == [[[1, 10], [6, 30], 2]] * 3


@dataclass(frozen=True, kw_only=True)
class FailsOnClassOne:
    how: str = "raises"

    def split(self, task):
        return task.by_class()

    def condense(self, run):
        if 1 in run.classes and self.how == "killed":
            os.kill(os.getpid(), signal.SIGKILL)
        if 1 in run.classes:
            raise DivergenceError("class one diverged")
        for _ in run.steps(10**6):  # rank 0 must hear of it long before this ends
            time.sleep(0.01)
        return run.initial("real")


@pytest.mark.parametrize(("how", "cause"), [("raises", "one diverged"), ("killed", "--workers")])
def test_another_workers_failure_stops_the_run(how, cause):
    before = set(multiprocessing.active_children())
    with pytest.raises(DCToolkitError, match=cause):
        dctoolkit.compress(
            "digits",
            FailsOnClassOne,
            how=how,
            workers=2,
            preset="paper",
            augment="none",
            device="cpu",
        )
    assert set(multiprocessing.active_children()) <= before


def test_cores_and_memory_bound_the_number(monkeypatch):
    monkeypatch.setattr(torch, "get_num_threads", lambda: 12)
    monkeypatch.setattr(local.joblib, "cpu_count", lambda: 24)
    assert local.count_workers(None, CPU, (32, 32)) == 12
    assert local.count_workers(3, CPU, (32, 32)) == 3
    assert (
        local.count_workers(None, CPU, (224, 224)) == local.count_workers(99, CPU, (224, 224)) == 5
    )
    assert local.count_workers(4, torch.device("cuda"), (32, 32)) == 1
    with pytest.raises(OptionError, match="workers must be above 0"):
        local.count_workers(0, CPU, (32, 32))


@pytest.fixture
def two_gpus(monkeypatch):
    """Records the devices that are touched."""
    touched = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    monkeypatch.setattr(torchrun, "choose_device", lambda name: touched.append(name) or name)
    monkeypatch.setenv("LOCAL_RANK", "1")
    return touched


@pytest.mark.parametrize("name", [None, "cuda"])
def test_a_worker_touches_only_its_own_gpu(two_gpus, name):
    assert torchrun.own_device(name) == "cuda:1"
    assert two_gpus == ["cuda:1"]


def test_more_workers_than_gpus_is_refused_by_each(two_gpus, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    with pytest.raises(OptionError, match="3 workers need a GPU each, and this machine has 2"):
        torchrun.own_device(None)
    assert not two_gpus


def test_a_callers_group_is_not_used_and_no_group_is_destroyed_after_an_error(monkeypatch):
    destroyed = []
    answers = {"is_initialized": True, "get_rank": 1, "get_world_size": 2}
    for name, answer in answers.items():
        monkeypatch.setattr(dist, name, lambda answer=answer: answer)
    monkeypatch.setattr(dist, "new_group", lambda backend, timeout: backend)
    monkeypatch.setattr(dist, "destroy_process_group", destroyed.append)
    with pytest.raises(KeyError), torchrun.joined(torch.device("cuda")):
        raise KeyError
    assert not destroyed
    with torchrun.joined(torch.device("cuda")) as workers:
        assert workers.group == "cpu:gloo,cuda:nccl"
    assert destroyed == [workers.group]
