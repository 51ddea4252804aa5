"""Every method that ships, through the public API."""

import re
from dataclasses import dataclass, replace

import pytest
import torch
from helpers import BRIEF, METHODS, read
from torch.utils.data import TensorDataset

import dctoolkit
from dctoolkit import Augmentation, DivergenceError, OptionError, Task
from dctoolkit.codecs.tiles import Tiles
from dctoolkit.data.holdout import cut
from dctoolkit.utils import hardware
from dctoolkit_methods import dm
from dctoolkit_methods.dm import DM
from dctoolkit_methods.dsa import DSA
from dctoolkit_methods.mosaic import Mosaic
from dctoolkit_methods.sre2l.recipes import stages_for


@pytest.fixture(scope="module")
def tiny():
    images = torch.rand(60, 3, 8, 12, generator=torch.Generator().manual_seed(0))
    return TensorDataset(images, torch.arange(60) % 3)


def brief(data, method, **options):
    defaults = {"ipc": 2, "steps": 3, "augment": "crop,flip,rotate", "device": "cpu"}
    return dctoolkit.compress(data, method, **(defaults | BRIEF.get(method, {}) | options))


def accuracy(made):
    return dctoolkit.evaluate(made, model="mlp", seeds=1, control=False).accuracy.mean


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("dc", {"steps": 40, "lr": 0.3}),
        ("dsa", {"steps": 40, "lr": 0.3}),
        ("dm", {"steps": 60, "lr": 0.3}),
        ("mosaic", {"steps": 60, "lr": 0.3, "expert_epochs": 3}),
        (
            "sre2l",
            {
                "ipc": 5,
                "steps": 100,
                "class_weight": 0,
                "teacher_epochs": 5,
            },
        ),
    ],
)
def test_each_method_learns_digits_from_noise(method, options):
    made = dctoolkit.compress("digits", method, init="noise", **({"ipc": 1} | options))
    assert accuracy(made.with_hard_labels()) > 45  # noise itself scores 10


@pytest.mark.parametrize("method", ["herding", "kcenter", "dm", "dsa", "dc", "mosaic"])
def test_each_method_beats_its_control_on_digits(method):
    made = dctoolkit.compress("digits", method, ipc=1, steps=20, **BRIEF.get(method, {}))
    assert dctoolkit.evaluate(made, model="mlp", seeds=2).difference.mean > 5


@pytest.mark.parametrize("method", METHODS)
def test_another_seed_gives_other_images(tiny, method):
    assert not torch.equal(brief(tiny, method, seed=1).images, brief(tiny, method, seed=2).images)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("options", [{"factor": 2, "ipc": 3}, {"preset": "paper", "steps": 2}])
def test_packing_and_the_paper_preset(tiny, method, options):
    made = brief(tiny, method, **options)
    assert made.images.shape == (3 * made.metadata.ipc, 3, 8, 12)
    tiles = made.metadata.ipc * made.metadata.factor**2
    assert [label for _, label in made] == [label for label in range(3) for _ in range(tiles)]


@pytest.mark.parametrize("method", ["dc", "dsa", "dm"])
@pytest.mark.parametrize("network", ["convnet:width=8,norm=batch", "lenet"])
def test_matching_moves_the_images_in_other_networks(tiny, method, network):
    start = brief(tiny, method, network=network, lr=1e-9)
    assert not torch.equal(brief(tiny, method, network=network).images, start.images)


@pytest.mark.parametrize("option", ["smoothing", "network_momentum"])
@pytest.mark.parametrize("value", [-0.1, 1])
def test_a_share_outside_its_range_is_refused(tiny, option, value):
    with pytest.raises(OptionError, match=f"{option} must be at least 0 and under 1"):
        brief(tiny, "dsa", **{option: value})


@pytest.mark.parametrize(("network", "smoothing"), [("convnet:width=8", 0.15), ("mlp", 0.0)])
def test_gradient_matching_smooths_by_default_only_in_the_convnet(tiny, network, smoothing):
    unset = brief(tiny, "dsa", network=network).images
    for value in (0.0, 0.15):
        given = brief(tiny, "dsa", network=network, smoothing=value).images
        assert torch.equal(given, unset) == (value == smoothing)


@pytest.mark.parametrize("ipc", [19, 20])
def test_dm_chooses_its_unset_options_by_ipc(ipc):
    data = TensorDataset(torch.rand(160, 1, 8, 8), torch.arange(160) % 2)
    few = {"network": "convnet:width=32", "lr": 0.05, "batches": "random"}
    many = {"network": "convnet:width=16,last=128", "lr": 0.03, "batches": "balanced"}
    chosen, other = (many, few) if ipc == 20 else (few, many)
    unset = brief(data, "dm", ipc=ipc, real_batch=4).images
    assert torch.equal(brief(data, "dm", ipc=ipc, real_batch=4, **chosen).images, unset)
    for name, value in other.items():
        given = brief(data, "dm", ipc=ipc, real_batch=4, **{name: value})
        assert not torch.equal(given.images, unset)


def test_batch_norm_couples_the_classes_in_dm():
    task = Task(shape=(1, 8, 8), ipc=2, real_counts=(9, 9))
    assert DM().resolve(task).split(task) == [[0, 1], [2, 3]]
    assert DM(network="convnet:norm=batch").split(task) == [[0, 1, 2, 3]]


@pytest.mark.parametrize(("method", "shared"), [("dsa", True), ("dm", True), ("dc", False)])
def test_real_and_synthetic_images_share_each_draw(method, shared):
    """A class of copies is matched perfectly by one more copy, unless the draws differ."""
    images = torch.rand(2, 1, 8, 8).repeat(4, 1, 1, 1)
    seen = []

    def record(_, inputs):
        if not torch._C._are_functorch_transforms_active():  # the derivative's own pass
            seen.append(inputs[0].detach())

    def network(shape, classes):
        made = dctoolkit.build_network("mlp", shape, classes)
        made.register_forward_pre_hook(record)
        return made

    brief(
        TensorDataset(images, torch.arange(8) % 2),
        method,
        ipc=1,
        network=network,
        augment="rotate",
        lr=1e-9,
    )
    for real, synthetic in zip(seen[::2], seen[1::2], strict=True):
        torch.testing.assert_close(real, synthetic.expand(4, -1, -1, -1), atol=1e-5, rtol=0)
    assert len({round(batch[0].sum().item(), 3) for batch in seen}) == (6 if shared else 2)


def test_dm_brings_the_mean_image_to_the_classes_mean():
    """With the pixels themselves as the embedding, the optimum is known."""

    def identity(shape, classes):
        return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(64, classes))

    options = {"network": identity, "real_batch": 999, "augment": "none", "init": "noise"}
    made = dctoolkit.compress("digits", "dm", ipc=2, steps=80, lr=0.3, **options)
    real = cut(read("digits"), 0).real
    for label in range(10):
        expected = real.pixels[real.labels == label].float().mean(0)
        assert (made.images[made.labels == label].float().mean(0) - expected).abs().max() < 5


def test_the_paper_presets_record_the_published_settings(tiny):
    options = brief(tiny, "dc", preset="paper", steps=1, real_batch=8).metadata.options
    published = {"network": "convnet", "init": "noise", "optimiser": "sgd", "lr": 0.1}
    training = {"network_lr": 0.01, "network_momentum": 0, "network_batch": 256, "outer_limit": 50}
    assert options == options | published | training | {"smoothing": 0, "real_batch": 8}
    rows = {32: (0.25, 0.01, 1000, 30), 64: (0.1, 1, 4000, 20), 224: (0.25, 0.01, 4000, 20)}
    for side, row in rows.items():
        stages = stages_for("published", (3, side, side), Augmentation())
        assert (stages.lr, stages.alpha, stages.steps, stages.temperature) == row


def test_parts_that_share_a_class_start_from_different_images():
    made = dctoolkit.compress("digits", "sre2l", ipc=30, steps=1, lr=1e-9, teacher_epochs=0.1)
    assert len(made.images.unique(dim=0)) == 300


def test_a_teachers_accuracy_is_checked_before_recovery(capsys):
    brief("digits", "sre2l", steps=1, teacher_epochs=4, augment="none")
    assert int(re.search(r"right on (\d+)%", capsys.readouterr().err)[1]) > 90
    blank = TensorDataset(torch.rand(1, 1, 8, 8).expand(40, -1, -1, -1), torch.arange(40) % 2)
    with pytest.warns(dctoolkit.DCToolkitWarning, match="little better than guessing"):
        brief(blank, "sre2l")


def test_a_teacher_without_batch_norm_is_refused(tiny):
    with pytest.raises(OptionError, match=r"no BatchNorm.*resnet18"):
        brief(tiny, "sre2l", teacher="convnet")


def test_divergence_stops_the_run_and_leaves_nothing_to_resume(tiny, tmp_path):
    with pytest.raises(DivergenceError, match="NaN"):
        brief(tiny, "dc", network="mlp", network_lr=1e30, checkpoint=tmp_path / "state")
    assert not any(tmp_path.iterdir())


def test_pixels_stay_in_range_during_the_loop(tiny):
    extremes = []

    @dataclass(frozen=True, kw_only=True)
    class Brighten:
        def condense(self, run):
            images = run.initial("real")
            for _ in run.steps(3, images=images):
                extremes.append(images.detach().clone())
                images.detach().add_(100)
            return images

    made = brief(tiny, Brighten)
    assert (made.images == 255).all()
    torch.testing.assert_close(extremes[1], made.normalise(torch.ones_like(extremes[1])))


@pytest.mark.parametrize("method", ["dm", "dsa", "sre2l", "mosaic"])
def test_methods_run_in_bfloat16(tiny, method, monkeypatch):
    monkeypatch.setattr(hardware, "has_fast_bfloat16", lambda device: True)
    losses = brief(tiny, method).metadata.losses
    assert len(losses) == 3
    assert min(losses) > 0


def test_mosaic_matches_tiles_at_their_own_size_only_when_time_is_short():
    def coarse(classes, seconds, **settings):
        task = Task(shape=(3, 32, 32), ipc=10, real_counts=(50,) * classes, seconds=seconds)
        return Mosaic().resolve(replace(task, **({"codec": Tiles(2)} | settings))).coarse

    assert coarse(1000, 120)
    assert not coarse(10, 120)
    assert not coarse(1000, None)
    assert not coarse(1000, 120, device="cuda")
    assert not coarse(1000, 1, codec=Tiles(1))


def test_a_coarse_mosaic_shows_its_networks_only_small_images(tiny):
    sizes = set()

    def network(shape, classes):
        made = dctoolkit.build_network("mlp", shape, classes)
        made.register_forward_pre_hook(lambda _, inputs: sizes.add(inputs[0].shape[2:]))
        return made

    options = {"factor": 2, "coarse": True, "network": network}
    made = brief(tiny, "mosaic", **options)
    assert sizes == {(4, 6)}
    assert made.images.shape == (6, 3, 8, 12)
    assert not made.images.equal(brief(tiny, "mosaic", lr=1e-9, **options).images)


def test_dm_matches_each_classes_mean_in_a_pretrained_network(monkeypatch):
    body = torch.nn.Sequential(
        torch.nn.BatchNorm2d(3),
        torch.nn.AdaptiveAvgPool2d(1),
        torch.nn.Flatten(),
        torch.nn.Linear(3, 2),
    )
    monkeypatch.setattr(dm, "load_backbone", lambda _: dctoolkit.load_backbone(body).at(8))
    colours = torch.tensor([[0.8, 0.3, 0.3], [0.2, 0.4, 0.7]])
    images = colours.repeat(10, 1)[:, :, None, None] + 0.2 * (torch.rand(20, 3, 8, 8) - 0.5)
    options = {"network": "timm/resnet18.a1_in1k", "init": "noise", "augment": "none", "lr": 0.2}
    made = brief(TensorDataset(images, torch.arange(20) % 2), "dm", ipc=1, steps=60, **options)
    torch.testing.assert_close(made.images.float().mean((2, 3)) / 255, colours, atol=0.03, rtol=0)


def test_gradient_matching_of_one_class_gives_way_to_dm():
    assert isinstance(DSA().resolve(Task(shape=(1, 8, 8), ipc=2, real_counts=(9,))), DM)
