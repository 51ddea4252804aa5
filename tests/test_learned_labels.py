"""What a method needs to learn labels and follow experts, against sums done by hand."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import torch
from helpers import rewritten
from torch import nn
from torch.utils.data import DataLoader

import dctoolkit
from dctoolkit import Augmentation, FileFormatError, PluginError, Recipe, Result, Snapshots
from dctoolkit.images.mixing import mix
from dctoolkit.labels.base import View
from dctoolkit.labels.learned import LearnedLabels
from dctoolkit.runtime.steps import Loops

PLAIN = Recipe(lr=0.0123, augmentation=Augmentation(()))


@dataclass(frozen=True, kw_only=True)
class Hedging:
    """Each image is three quarters its own class, and one quarter the next."""

    total: float = 1.0

    def split(self, task):
        return task.mixed(7)

    def condense(self, run):
        own = torch.eye(run.task.num_classes)[run.labels]
        soft = self.total * (0.75 * own + 0.25 * own.roll(1, 1))
        return Result(images=run.initial("real"), soft_labels=soft, student=PLAIN)


def hedged(**options):
    return dctoolkit.compress("digits", Hedging, ipc=2, steps=1, augment="none", **options)


@pytest.mark.parametrize("factor", [1, 2])
def test_learned_labels_stay_with_their_images_through_parts_and_a_file(factor, tmp_path):
    made = hedged(factor=factor, output=tmp_path / "set")
    loaded = dctoolkit.load(tmp_path / "set")
    assert (loaded.student, loaded.soft) == (PLAIN, True)
    assert torch.equal(loaded.images, made.images)
    ((_, targets),) = DataLoader(loaded.crops(1), 100)
    for (_, label), row in zip(loaded, targets.tolist(), strict=True):
        assert row == [{label: 0.75, (label + 1) % 10: 0.25}.get(n, 0) for n in range(10)]
    assert not loaded.labeller.for_control().soft


def test_labels_that_are_not_probabilities_are_refused(tmp_path):
    with pytest.raises(PluginError, match="summing to 1"):
        hedged(total=2)
    hedged().save(tmp_path / "set")
    name = "learned.probabilities"
    for change in (lambda _, t: t[name].neg_(), lambda _, t: t.update({name: t[name][1:].clone()})):
        with pytest.raises(FileFormatError, match="learned labels"):
            dctoolkit.load(rewritten(tmp_path / "set", tmp_path / "bad", change))


def test_learned_labels_mix_as_their_images_did_and_give_the_kl_divergence(small):
    labels = LearnedLabels(probabilities=torch.tensor([[0.5, 0.5], [0.125, 0.875]]))
    view = View(torch.empty(2), torch.tensor([1, 0]), torch.tensor([[0.6], [1.0]]))
    targets = labels.targets(small.training_images, torch.zeros(2), torch.arange(2), view)
    expected = np.array([[0.35, 0.65], [0.125, 0.875]])
    np.testing.assert_allclose(targets, expected, rtol=1e-6)
    guess = np.array([[0.2, 0.8], [0.9, 0.1]])
    loss = labels.loss(torch.tensor(guess).log().float() + 3, targets)
    assert loss.item() == pytest.approx((expected * np.log(expected / guess)).sum() / 2, rel=1e-5)


@pytest.mark.parametrize(
    ("steps", "count", "expected"),
    [
        (12, 4, [0, 3, 6, 9, 12]),
        (7, 2, [0, 4, 7]),
        (2, 4, [0, 1, 1, 2, 2]),
        (110, 22, range(0, 111, 5)),
    ],
)
def test_snapshots_lie_at_even_stages(steps, count, expected):
    """The weights count the steps."""
    network = nn.Linear(3, 2).requires_grad_(False)
    nn.utils.vector_to_parameters(torch.zeros(8), network.parameters())
    path = Snapshots(network, count)
    for _ in path.during(Loops(seed=0)(steps)):
        network.weight += 1
        network.bias -= 1
    assert [path[n]["weight"].tolist() for n in range(len(path))] == [
        [[n] * 3] * 2 for n in expected
    ]
    assert path[-1]["bias"].tolist() == [-steps] * 2


def test_the_rate_warms_up_along_a_line():
    plain = Recipe(epochs=50, lr=0.2, schedule="cosine")
    warm = replace(plain, warmup=5)
    shares = [warm.lr_at(epoch / 50) / plain.lr_at(epoch / 50) for epoch in (0, 2.5, 5, 30)]
    assert shares == pytest.approx([0.01, 0.505, 1, 1])
    with pytest.raises(ValueError, match="warmup"):
        Recipe(warmup=-1)


def test_mixup_and_cutmix():
    images, others = torch.ones(2, 3, 4, 8), torch.full((2, 3, 4, 8), 5.0)
    draws = torch.tensor([[0.75, 0.5, 0.5], [0.75, 0.0, 1.0]])
    mixed, own = mix("mixup", images, others, draws)
    assert (mixed.unique().tolist(), own.tolist()) == ([2], [[0.75], [0.75]])
    mixed, own = mix("cutmix", images, others, draws)
    expected = images.clone()
    expected[0, :, 1:3, 2:6] = expected[1, :, :1, 6:] = 5  # the second box is cut off by a corner
    assert torch.equal(mixed, expected)
    assert own.tolist() == [[1 - 8 / 32], [1 - 2 / 32]]
