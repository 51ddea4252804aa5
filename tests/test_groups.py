"""Classes that share a batch, as they do on an accelerator."""

from collections import Counter
from contextlib import ExitStack

import pytest
import torch
from helpers import BRIEF, read
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import dctoolkit
from dctoolkit import Augmentation, Images, Task
from dctoolkit.compression.job import Job
from dctoolkit.data.holdout import cut
from dctoolkit.method.registry import load_method
from dctoolkit.runtime import steps
from dctoolkit_methods.dsa import DSA
from dctoolkit_methods.losses.kernel_distance import kernel_distance
from dctoolkit_methods.optimisers import SGD, Adam

SMALL = {"real_batch": 16, "augment": "none", "network": "convnet:width=16"}


class Count(TorchDispatchMode):
    """Of operations on the meta device, and of the values that reach it from the host."""

    def __init__(self):
        super().__init__()
        self.totals = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if any(getattr(x, "is_meta", False) for x in tree_leaves(result)):
            self.totals["operations"] += 1
            sent = [x for x in tree_leaves(args) if getattr(x, "is_cpu", False)]
            self.totals["sent"] += sum(x.numel() for x in sent)
        return result


def one_step(name, classes, options, monkeypatch):
    real = cut(read([(torch.rand(3, 8, 8), n % classes) for n in range(4 * classes)]), 0).real
    task = Task(shape=real.shape, ipc=2, real_counts=real.counts, device="cuda")
    method = load_method(name)(init="real", **options)
    method = method.resolve(task) if hasattr(method, "resolve") else method
    real = real.to(torch.device("meta"))
    job = Job(method=method, task=task, real=real, augmentation=Augmentation(chained=True), seed=0)
    monkeypatch.setattr(steps, "_record", lambda *_: None)  # it reads losses between steps
    monkeypatch.setattr(dctoolkit.Run, "train", lambda *_, **__: None)
    (part,) = job.parts
    run, count = job.run("part", part, job.prepare()[0], fixed_steps=2), Count()
    # The first step fills caches, so the second is counted.
    with ExitStack() as stack:
        run.loops.after_step = lambda _: run.loops.history.steps or stack.enter_context(count)
        method.condense(run)
    return count.totals


@pytest.mark.parametrize(
    ("name", "options"),
    [("dm", {}), ("mosaic", {}), ("dc", {"smoothing": 0.0}), ("dsa", {"outer": 3, "inner": 1})],
)
def test_a_steps_operations_do_not_grow_with_the_classes(name, options, monkeypatch):
    few, many = (one_step(name, classes, options, monkeypatch) for classes in (3, 60))
    assert few["operations"] == many["operations"] > 100
    assert many["sent"] == 0


def recognised(made):
    """The share of real digits whose most alike image in the set is of their class."""
    real = cut(read("digits"), 0).real
    images, pixels = (x.flatten(1).float() for x in (made.images, real.pixels[real.rows]))
    images = torch.nn.functional.normalize(images - images.mean(0), dim=1)
    return ((pixels - pixels.mean(0)) @ images.T).argmax(1).eq(real.labels).float().mean()


@pytest.mark.parametrize("method", ["dm", "mosaic", "dsa"])
def test_classes_that_share_a_batch_are_each_learned(method, monkeypatch):
    monkeypatch.setattr(Images, "batch_limit", 200)
    monkeypatch.setattr(load_method(method), "split", lambda _, task: task.whole())
    options = {"init": "noise", "lr": 0.3, "ipc": 1, "steps": 20, **SMALL}
    made = dctoolkit.compress("digits", method, **options, **BRIEF.get(method, {}))
    assert recognised(made) > 0.4


def test_the_kernel_distance_of_a_group_is_the_sum_of_its_classes():
    real, synthetic = torch.randn(5, 3, 4) * torch.tensor([[1], [9], [0.1]]), torch.randn(2, 3, 4)
    each = map(kernel_distance, real.unbind(1), synthetic.unbind(1))
    torch.testing.assert_close(kernel_distance(real, synthetic), sum(each))


def test_gradient_matching_splits_many_classes_on_a_cpu_only():
    def sizes(method, classes, device="cpu"):
        task = Task(shape=(1, 8, 8), ipc=2, real_counts=(9,) * classes, device=device)
        return [len(part) // 2 for part in method.split(task)]

    assert sizes(DSA(), 100) == [100]
    assert sizes(DSA(), 250) == [84, 83, 83]
    assert sizes(DSA(), 250, "cuda") == sizes(DSA(**DSA.presets["paper"]), 250) == [250]


def test_every_class_of_a_split_gradient_matching_is_learned():
    options = {"init": "noise", "lr": 0.3, "ipc": 1, "steps": 10, "network_classes": 5, **SMALL}
    made = dctoolkit.compress("digits", "dc", **options)
    assert recognised(made) > 0.4


@pytest.mark.parametrize(
    ("ours", "torchs", "setting"),
    [(SGD, torch.optim.SGD, {"momentum": 0.5}), (Adam, torch.optim.Adam, {"betas": (0.8, 0.99)})],
)
def test_the_optimisers_equal_torchs(ours, torchs, setting):
    ends, start = [], torch.randn(7)
    for kind in (ours, torchs):
        x, state = start.clone().requires_grad_(), None
        for _ in range(5):
            optimiser = kind([x], 0.1, **setting)
            if state:
                optimiser.load_state_dict(state)
            x.pow(4).sum().backward()
            optimiser.step()
            optimiser.zero_grad()
            state = optimiser.state_dict()
        ends.append(x)
    torch.testing.assert_close(*ends)
