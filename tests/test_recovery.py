"""SRe2L's loss, against one plain pass over the whole batch; and the paper's settings."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from helpers import read

import dctoolkit
from dctoolkit import Augmentation, OptionError, Task
from dctoolkit.compression.job import Job
from dctoolkit.data.holdout import cut
from dctoolkit.networks import passes
from dctoolkit_methods.sre2l import SRe2L, objective
from dctoolkit_methods.sre2l.recipes import stages_for


def job_for(method, device="cpu"):
    real = cut(read([(torch.rand(3, 8, 8), n % 3) for n in range(15)]), 0).real
    task = Task(shape=real.shape, ipc=4, real_counts=real.counts, names=("0", "1", "2"))
    task = replace(task, device=device)
    return Job(
        method=method.resolve(task), task=task, real=real, augmentation=Augmentation(()), seed=0
    )


@pytest.mark.parametrize(("device", "fits"), [("cpu", 12), ("cuda", 12), ("cuda", 3)])
def test_shards_and_lack_of_memory_leave_the_gradient_as_it_is(device, fits, monkeypatch):
    """A CPU cuts the batch in two. An accelerator takes it whole, unless it runs out of memory."""
    monkeypatch.setattr(passes, "_most_pixels", {})
    job = job_for(SRe2L(), device)
    run, stages = job.run("part", job.parts[0]), stages_for("published", (3, 8, 8), Augmentation())
    teacher = run.network("smallnet:width=8").eval().requires_grad_(False)
    for layer in (teacher[2], teacher[5]):
        layer.running_mean.normal_()
    images = run.initial("noise")
    expected = F.cross_entropy(teacher(images), run.labels)
    for position, weight in ((2, 10), (5, 1)):
        x, layer = teacher[:position](images), teacher[position]
        mean, variance = x.mean((0, 2, 3)), x.var((0, 2, 3), correction=0)
        gaps = (mean - layer.running_mean).norm() + (variance - layer.running_var).norm()
        expected = expected + 0.01 * weight * gaps

    def run_out(_, inputs):
        if len(inputs[0]) > fits:
            raise RuntimeError("MPS backend out of memory")

    teacher[5].register_forward_pre_hook(run_out)
    recovery = objective.Objective(run, teacher, stages, class_weight=0)
    assert len(recovery.shards) == (2 if device == "cpu" else 1)
    loss, gradient = recovery(next(run.steps(1)), images, lambda x: x)
    torch.testing.assert_close(loss, expected)
    torch.testing.assert_close(
        gradient, *torch.autograd.grad(expected, images), atol=1e-7, rtol=1e-3
    )


def test_the_class_term_holds_each_class_to_its_own_mean(monkeypatch):
    monkeypatch.setattr(objective, "embed", lambda _, images: images.flatten(1))
    job = job_for(SRe2L())
    run, images = job.run("part", job.parts[0]), torch.randn(5, 3, 8, 8)
    found = objective.class_distances(run, [0, 2], images, torch.tensor([0, 0, 0, 2, 2]))
    for label, own, distance in zip((0, 2), images.split(3), found, strict=True):
        real = run.real.sample(label, 5)
        scale = real.var(0, correction=0).sum() + 0.01 * real.square().sum() / 5
        torch.testing.assert_close(distance, (real.mean(0) - own.mean(0)).square().sum() / scale)


@pytest.mark.parametrize(("device", "contiguous"), [("cpu", False), ("mps", True)])
def test_no_outside_teacher_is_channels_last_on_mps(device, contiguous):
    network = dctoolkit.build_network("smallnet:width=8", (3, 8, 8), 3)
    method = SRe2L(teacher=network, teacher_architecture="smallnet:width=8")
    teacher, _ = replace(job_for(method, device), deadline=1e-9).prepare()  # no time for its check
    assert teacher.network.body[4].weight.is_contiguous() == contiguous


def test_the_published_recipes_follow_the_authors_code():
    cifar, tiny, full = (stages_for("published", (3, n, n), Augmentation()) for n in (32, 64, 224))
    assert (cifar.shifts, tiny.shifts, full.shifts) == ((0, 4), (-4, 4), (0, 32))
    images = torch.randn(2, 3, 32, 32)
    assert all(torch.equal(cifar.view(images), images) for _ in range(10))
    assert (tiny.squeeze.warmup, tiny.student.warmup, full.student.batch) == (5, 5, 1024)


@pytest.mark.parametrize(
    ("shape", "weights"), [((1, 28, 28), 61_706), ((3, 32, 32), 62_006), ((3, 17, 16), 17_846)]
)
def test_lenet_without_padding_has_the_papers_weights(shape, weights):
    network = dctoolkit.build_network("lenet:padding=none", shape, 10)
    assert sum(weight.numel() for weight in network.parameters()) == weights
    assert network(torch.zeros(2, *shape)).shape == (2, 10)
    with pytest.raises(OptionError, match="16 px"):
        dctoolkit.build_network("lenet:padding=none", (1, 8, 8), 10)


def test_a_shared_batch_gives_the_same_images_with_a_worker_to_spare():
    options = {"ipc": 2, "steps": 3, "teacher_epochs": 0.2, "init": "real", "augment": "rotate"}
    one, three = (dctoolkit.compress("digits", "sre2l", workers=n, **options) for n in (1, 3))
    assert torch.equal(one.images, three.images)
    assert one.metadata.losses == three.metadata.losses
