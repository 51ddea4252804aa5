"""The replay memory, in the real Avalanche."""

import gc
import random
import weakref
from dataclasses import dataclass

import helpers
import numpy as np
import pytest
import torch
from helpers import needs, read
from torch import nn
from torch.utils.data import TensorDataset

import dctoolkit
from dctoolkit import DCToolkitWarning, OptionError, Quantiser
from dctoolkit.codecs import dct

needs("avalanche")

from avalanche.benchmarks import class_incremental_benchmark, nc_benchmark, ni_benchmark
from avalanche.benchmarks.utils import as_classification_dataset
from avalanche.models import MTSimpleMLP
from avalanche.training import Naive
from avalanche.training.plugins import EvaluationPlugin, GDumbPlugin, ReplayPlugin

from dctoolkit_avalanche import CondensedBuffer, CondensedReplay
from dctoolkit_avalanche.condenser import Condenser

BRIEF = {"steps": 2, "augment": "crop"}


@dataclass(frozen=True, kw_only=True)
class Smoothed:
    """Learned labels: real images, with a fifth of each label spread over all the classes."""

    def condense(self, run):
        classes = run.task.num_classes
        labels = 0.8 * nn.functional.one_hot(run.labels, classes) + 0.2 / classes
        return dctoolkit.Result(images=run.initial("real"), soft_labels=labels)


def digits(classes=6, each=60, scale=4):
    """From −2 to 2, as if normalised."""
    split = read("digits")
    rows = torch.cat([(split.labels == label).nonzero()[:each, 0] for label in range(classes)])
    data = TensorDataset((split.pixels[rows] / 255 - 0.5) * scale, split.labels[rows])
    data.targets = split.labels[rows].tolist()
    return data


def stream(kind="nc", experiences=3, data=None, **options):
    data = data or digits()
    if kind == "incremental":
        sets = {"train": as_classification_dataset(data)}
        return class_incremental_benchmark(sets, num_experiences=experiences, seed=0).train_stream
    if kind == "online":  # ten images at a time, of two classes after another
        order = torch.randperm(len(data), generator=torch.Generator().manual_seed(0))
        order = order[(data.tensors[1][order] // 2).argsort(stable=True)]
        tens = [rows.tolist() for rows in order.split(10)]
        return ni_benchmark(data, data, len(tens), fixed_exp_assignment=tens).train_stream
    options = {"task_labels": False, "shuffle": False} | options
    return nc_benchmark(data, data, experiences, **options).train_stream


def arguments(model=None, **more):
    model = model or dctoolkit.build_network("mlp", (1, 8, 8), 10)
    return {
        "model": model,
        "optimizer": torch.optim.Adam(model.parameters(), 0.003),
        "criterion": nn.CrossEntropyLoss(),
        "train_mb_size": 12,
        "evaluator": EvaluationPlugin(loggers=[]),
    } | more


def replaying(buffer, **more):
    return Naive(
        **arguments(**more), plugins=[ReplayPlugin(buffer.max_size, storage_policy=buffer)]
    )


def accuracy(model, data):
    images, labels = data.tensors
    return (model(images).argmax(1) == labels).float().mean().item()


@pytest.mark.parametrize("kind", ["nc", "incremental"])
@pytest.mark.parametrize("retrain", [False, True])
@pytest.mark.parametrize("options", [{"method": "dm"}, {"method": "sre2l", "teacher_epochs": 4}])
def test_old_classes_are_remembered(kind, retrain, options, recwarn):
    epochs = 40 if retrain else 3
    strategy = CondensedReplay(
        **arguments(train_epochs=epochs), mem_size=18, retrain=retrain, **BRIEF, **options
    )
    for experience, each in zip(stream(kind), (9, 4, 3), strict=True):
        strategy.train(experience)
        assert set(strategy.memory.condensed.labels.bincount().tolist()) == {each}
    assert accuracy(strategy.model, digits()) > 0.5  # with no memory, a third
    assert not [w for w in recwarn if "pre_adapt" in str(w.message)]


@pytest.mark.parametrize("gdumb", [False, True])
def test_a_packed_buffer_drops_into_avalanches_own_plugins(gdumb):
    buffer = CondensedBuffer(6, "mosaic", factor=2, expert_epochs=1, **BRIEF)
    plugin = GDumbPlugin(6) if gdumb else ReplayPlugin(6, storage_policy=buffer)
    plugin.storage_policy = buffer
    Naive(**arguments(), plugins=[plugin]).train(stream())
    assert (len(buffer.condensed.images), len(buffer.buffer)) == (6, 24)
    assert buffer.condensed.metadata.options["herd"]  # from its `memory` preset
    assert sorted(buffer.buffer.targets) == sorted([*range(6)] * 4)


@pytest.mark.parametrize(
    "options", [{"method": "random"}, {"method": "sre2l", "teacher_epochs": 2}]
)
def test_tasks_that_reuse_labels_are_kept_apart(options, tmp_path):
    strategy = CondensedReplay(**arguments(MTSimpleMLP(64, 32)), mem_size=12, **BRIEF, **options)
    strategy.train(stream(task_labels=True, class_ids_from_zero_in_each_exp=True))
    items = [(int(y), t) for _, y, t in strategy.memory.buffer]
    assert items == [(y, t) for t in range(3) for y in (0, 0, 1, 1)]
    strategy.memory.save(tmp_path / "set")
    assert dctoolkit.load(tmp_path / "set").classes[3] == "task 1 class 1"


def test_images_are_normalised_once_and_replayed_with_augmentation():
    data, buffer = digits(scale=1), CondensedBuffer(8, "random", augment="rotate")
    transforms = {"train_transform": lambda x: x * 0, "eval_transform": lambda x: x * 6}
    replaying(buffer).train(stream(data=data, **transforms)[0])
    real = data.tensors[0] * 6
    for index, (image, *_) in enumerate(buffer.buffer.eval()):
        assert (real - image).abs().flatten(1).amax(1).min() < 0.02
        augmented = buffer.buffer[index][0]
        assert not torch.equal(augmented, buffer.buffer[index][0])
        assert torch.cosine_similarity(augmented.flatten(), image.flatten(), 0) > 0.7


@pytest.mark.parametrize("factor", [1, 2])
def test_new_images_are_coarsened_as_a_packed_memory_is(factor):
    strategy, seen = replaying(CondensedBuffer(8, "random", factor=factor, augment="none")), []
    first, second, _ = stream()
    strategy.train(first)
    strategy.model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][:12]))
    strategy.train(second, shuffle=False)
    real = torch.stack([second.dataset[index][0] for index in range(12)])
    expected = nn.functional.interpolate(nn.functional.avg_pool2d(real, factor), 8, mode="bilinear")
    torch.testing.assert_close(seen[0], expected)


def test_a_class_that_comes_back_is_merged():
    """Each class is dark at first and light later, and the memory must hold both."""
    labels = torch.arange(80) % 2
    images = torch.rand(80, 1, 8, 8) / 10 + (torch.arange(80) >= 40)[:, None, None, None]
    data, buffer = TensorDataset(images, labels), CondensedBuffer(8, "kcenter", augment="none")
    halves = [list(range(40)), list(range(40, 80))]
    replaying(buffer).train(ni_benchmark(data, data, 2, fixed_exp_assignment=halves).train_stream)
    assert len(buffer.buffer) == 8
    kinds = {(int(y), round(x.mean().item())) for x, y, _ in buffer.buffer.eval()}
    assert kinds == {(0, 0), (0, 1), (1, 0), (1, 1)}


def test_a_fixed_number_for_each_class_leaves_old_ones_alone():
    buffer, experiences = CondensedBuffer(9, "dm", per_class=2, **BRIEF), stream()
    strategy = replaying(buffer)
    strategy.train(experiences[0])
    first = buffer.condensed.images
    strategy.train(experiences[1])
    assert torch.equal(buffer.condensed.images[:4], first)
    with pytest.raises(OptionError, match="too small for 6 classes of 2; max_size must be 12"):
        strategy.train(experiences[2])
    assert len(buffer.buffer) == 8


@pytest.mark.parametrize("method", ["dm", "dc", "mosaic", "sre2l", Smoothed])
def test_one_class_at_a_time_and_resizing(method, monkeypatch):
    compress, classes = dctoolkit.compress, set()

    def spy(items, *arguments, **options):
        classes.update(label for _, label in items)
        return compress(items, *arguments, **options)

    monkeypatch.setattr(dctoolkit, "compress", spy)
    buffer = CondensedBuffer(9, method, **BRIEF, **helpers.BRIEF.get(method, {}))
    replaying(buffer).train(stream(data=digits(3)))
    assert classes == {0, 1, 2}  # none is invented
    assert list(buffer.buffer.targets) == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    buffer.resize(None, 4)
    assert (buffer.max_size, list(buffer.buffer.targets)) == (4, [0, 1, 2])


def test_a_replay_that_would_never_happen_is_refused():
    strategy = replaying(CondensedBuffer(8, "random", augment="none"))
    with pytest.raises(OptionError, match="8 images never fill a batch of 12"):
        strategy.train(stream(), drop_last=True)
    retraining = CondensedReplay(**arguments(), mem_size=8, method="random", retrain=True, **BRIEF)
    with pytest.raises(OptionError, match="never fill a batch"):
        retraining.train(stream("incremental"), drop_last=True)


def test_a_memory_that_is_only_partly_seen_is_reported():
    buffer = CondensedBuffer(40, "random", augment="none")
    plugin = ReplayPlugin(40, batch_size_mem=2, storage_policy=buffer)
    with pytest.warns(DCToolkitWarning, match="20 of 40 images"):
        Naive(**arguments(), plugins=[plugin]).train(stream()[:2])


def test_bad_options_are_found_before_any_training():
    for options, cause in (({"colour": 1}, "no option"), ({"ipc": 3}, "sets ipc itself")):
        with pytest.raises(OptionError, match=cause):
            CondensedBuffer(10, "dm", **options)


def test_nothing_is_disturbed_foreseen_or_kept():
    seen = []

    @dataclass(frozen=True, kw_only=True)
    class Careless:
        def condense(self, run):
            random.random(), np.random.rand()
            seen.append(set(run.task.names))
            return run.initial("real")

    data, buffer = digits(), CondensedBuffer(12, Careless, steps=1, augment="none")
    strategy, past = replaying(buffer), weakref.ref(data.tensors[0])
    weights = {name: weight.clone() for name, weight in strategy.model.state_dict().items()}
    experiences = list(stream(data=data))

    def state():
        return random.getstate(), np.random.get_state()[2], torch.get_rng_state().tolist()

    before = state()
    for experience in experiences[:2]:
        buffer.post_adapt(strategy, experience)
    assert state() == before
    assert seen == [{"0", "1"}, {"2", "3"}, {"0", "1"}]
    torch.testing.assert_close(strategy.model.state_dict(), weights, atol=0, rtol=0)
    del data, experience, experiences
    gc.collect()
    assert past() is None


def test_soft_labels_reach_the_loss():
    buffer = CondensedBuffer(8, "sre2l", teacher_epochs=5, steps=1, augment="none")
    strategy = replaying(buffer)
    strategy.train(stream(fixed_class_order=[5, 2, 0, 1, 3, 4])[0])
    strategy.loss = torch.zeros(1)
    strategy.plugins[-1].before_backward(strategy)
    images = torch.stack([image for image, _ in buffer.condensed])
    expected = buffer.condensed.teacher.loss(
        strategy.model(images)[:, [2, 5]], buffer.condensed.normalise(images)
    )
    assert strategy.loss.item() == pytest.approx(expected.item(), rel=1e-3)
    assert expected > 0.01


def test_learned_labels_cover_the_whole_memory_and_reach_the_loss():
    buffer = CondensedBuffer(8, Smoothed, augment="none")
    strategy = replaying(buffer)
    strategy.train(stream(fixed_class_order=[5, 2, 0, 1, 3, 4])[:2])
    for size in (8, 4):
        buffer.resize(strategy, size)
        strategy.loss = torch.zeros(())
        strategy.plugins[-1].before_backward(strategy)
        images = torch.stack([image for image, _ in buffer.condensed])
        targets = (0.8 * torch.eye(4) + 0.05).repeat_interleave(size // 4, 0)
        predicted = strategy.model(images)[:, [2, 5, 0, 1]].log_softmax(1)
        expected = (targets * (targets.log() - predicted)).sum(1).mean()
        assert strategy.loss.item() == pytest.approx(expected.item(), rel=1e-2)


def test_a_time_that_is_too_short_is_overrun_and_reported_once(monkeypatch):
    compress = dctoolkit.compress

    def slow(*arguments, time, **options):
        if time < 30:
            raise dctoolkit.TimeBudgetError(time, 30, 2)
        return compress(*arguments, steps=1, **options)

    monkeypatch.setattr(dctoolkit, "compress", slow)
    buffer = CondensedBuffer(12, "dm", time="5s", augment="none")
    with pytest.warns(DCToolkitWarning, match="5 s is too short") as warned:
        replaying(buffer).train(stream())
    assert [w.category for w in warned].count(DCToolkitWarning) == 1
    assert buffer.condensed.labels.bincount().tolist() == [2] * 6


def test_images_are_simply_kept_while_they_fit():
    data, buffer = digits(4, each=10), CondensedBuffer(40, "dm", factor=2, **BRIEF)
    replaying(buffer).train(stream(experiences=2, data=data))
    kept = torch.stack([image for image, *_ in buffer.buffer.eval()])
    torch.testing.assert_close(kept, data.tensors[0], atol=1e-5, rtol=0)
    assert buffer.condenser.runs == 0


def test_a_class_with_fewer_images_than_its_share_keeps_them():
    data = digits(2)
    images, labels = (tensor[:63] for tensor in data.tensors)  # three of the second class
    buffer = CondensedBuffer(10, "dm", **BRIEF)
    replaying(buffer).train(stream(experiences=1, data=TensorDataset(images, labels)))
    assert buffer.condensed.labels.tolist() == [0] * 5 + [1] * 3
    torch.testing.assert_close(buffer.condensed[-1][0], images[-1], atol=1e-5, rtol=0)


@pytest.mark.parametrize("factor", [1, 2])
def test_an_online_stream_condenses_only_when_classes_arrive(factor):
    buffer = CondensedBuffer(24, "dm", factor=factor, steps=2)
    strategy = replaying(buffer, train_epochs=4)
    for experience in stream("online"):  # a warning would be an error
        strategy.train(experience)
        assert len(buffer.condensed.images) <= 24
    assert buffer.condensed.labels.bincount().tolist() == [4] * 6
    assert 2 <= buffer.condenser.runs <= 5  # of 36 experiences
    assert accuracy(strategy.model, digits()) > 0.6  # with no memory, a third


def test_a_stream_is_sampled_evenly_from_start_to_end():
    """Each image's brightness is its place in the stream."""
    images = torch.linspace(0, 1, 600)[:, None, None, None].repeat(1, 1, 8, 8)
    data, buffer = TensorDataset(images, torch.arange(600) % 2), CondensedBuffer(120, "random")
    parts = [rows.tolist() for rows in torch.arange(600).split(30)]
    for experience in ni_benchmark(data, data, 20, fixed_exp_assignment=parts).train_stream:
        buffer.post_adapt(None, experience)
    thirds = torch.stack([image.mean() for image, _ in buffer.condensed]).histc(3, 0, 1)
    assert ((thirds - 40).abs() <= 12).all(), thirds


@pytest.mark.parametrize("options", [{"method": "herding"}, {"retrain": True, "expert_epochs": 1}])
def test_a_memory_in_bytes_fills_its_budget_and_shrinks_with_no_loss(options, tmp_path):
    retrain = "retrain" in options
    options = options | {"max_bytes": "4kB", "steps": 1, "augment": "none"}
    strategy = CondensedReplay(**arguments(train_epochs=6 if retrain else 2), **options)
    history = []
    for experience in stream(data=digits(each=130)):
        strategy.train(experience)
        strategy.memory.save(tmp_path / "set")
        assert 3800 < (tmp_path / "set").stat().st_size <= 4000
        history.append(dctoolkit.load(tmp_path / "set"))
    first, _, last = (made.images[made.labels == 0] for made in history)
    assert history[-1].labels.bincount().tolist() == [len(last)] * 6
    assert len(first) > 2 * len(last)
    assert torch.equal(last, first[: len(last)])
    assert len(history[-1]) > 4000 // 64  # more than raw images would fit, header or none
    assert accuracy(strategy.model, digits()) > 0.8


def test_a_memory_in_bytes_decodes_only_the_images_that_are_replayed(monkeypatch):
    buffer = CondensedBuffer(method="random", max_bytes="4kB", augment="none")
    strategy, (first, second, _) = replaying(buffer), stream()
    strategy.train(first)
    stored, sizes, decode = [image for image, _ in buffer.condensed], [], dct.dequantised
    monkeypatch.setattr(dct, "dequantised", lambda x, step: sizes.append(len(x)) or decode(x, step))
    monkeypatch.setattr(buffer, "post_adapt", lambda *_: None)
    strategy.train(second)
    assert max(sizes) <= strategy.train_mb_size < len(stored)
    torch.testing.assert_close([image for image, *_ in buffer.buffer.eval()], stored)


def test_only_the_images_that_will_last_are_etched_and_they_are_not_rounded_again(monkeypatch):
    made, condense = [], Condenser.condense
    monkeypatch.setattr(
        Condenser, "condense", lambda *a, **k: made.append(condense(*a, **k)) or made[-1]
    )
    images = nn.functional.interpolate(torch.randn(1200, 3, 8, 8), 32, mode="bicubic")
    data = TensorDataset(images.mul(0.2).add(0.5).clamp(0, 1), torch.arange(1200) % 2)
    buffer = CondensedBuffer(max_bytes="100kB", steps=2, expert_epochs=0.1, augment="none")
    buffer.post_adapt(None, stream(experiences=1, data=data)[0])
    (etched,), held = made, buffer.condensed
    assert etched.metadata.method == "etch"
    assert len(held) == pytest.approx(5 * len(etched), rel=0.15)  # two classes, of ten to come
    ours = Quantiser(held.metadata.normalisation, held.contents.coded.coding.step)
    theirs = Quantiser(etched.metadata.normalisation, etched.contents.coded.coding.step)
    assert theirs.step == pytest.approx(ours.step, rel=0.1)
    first = ours.read(held)[: etched.metadata.ipc]
    assert torch.equal(first.sign(), theirs.read(etched)[: len(first)].sign())


def test_new_images_get_the_artefacts_of_a_coded_memory():
    """The second experience's images are the first's again, under other labels."""
    images, labels = digits(2, each=12).tensors
    data = TensorDataset(images.repeat(2, 1, 1, 1), torch.cat([labels, labels + 2]))
    buffer, seen = CondensedBuffer(max_bytes=3000), []
    strategy, (first, second) = replaying(buffer), stream(experiences=2, data=data)
    strategy.train(first)
    stored = torch.stack([image for image, _ in buffer.condensed])
    strategy.model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][:12]))
    strategy.train(second, shuffle=False)
    assert torch.cdist(seen[0].flatten(1), stored.flatten(1)).amin(1).max() < 0.02
    assert torch.cdist(images.flatten(1), stored.flatten(1)).amin(1).min() > 0.2


def test_a_memory_in_bytes_takes_a_stream_whose_values_grow():
    images, labels = digits(4, each=30).tensors
    images = images * torch.where(labels < 2, 1, 3)[:, None, None, None]
    buffer = CondensedBuffer(40, max_bytes=3000)
    for experience in stream("online", data=TensorDataset(images, labels)):
        buffer.post_adapt(None, experience)
        assert buffer.condensed.file_size <= 3000
    assert buffer.condensed.labels.bincount().tolist() == [10] * 4
    for image, label in buffer.condensed:
        distances = (images - image).square().mean((1, 2, 3))
        assert labels[distances.argmin()] == label
        assert distances.min() < 0.15 * images[labels == label].var()


def test_too_few_bytes_are_refused_with_enough():
    buffer = CondensedBuffer(max_bytes=500)
    with pytest.raises(OptionError, match=r"too few for 2 classes; max_bytes must be 1,\d+"):
        replaying(buffer).train(stream())


def test_the_strategys_own_network_sees_its_own_values():
    from dctoolkit_avalanche.pretrained import as_backbone

    data, model = digits(2), dctoolkit.build_network("convnet:width=8,norm=batch", (1, 8, 8), 10)
    buffer = CondensedBuffer(4, "herding", backbone="model", **BRIEF)
    replaying(buffer, model=model).train(stream(experiences=1, data=data))
    made, features = buffer.condensed, model.eval().embed(data.tensors[0][:60]).detach()
    backbone = as_backbone(model, made).reading(made.metadata.normalisation)
    torch.testing.assert_close(
        backbone(made.normalise(data.tensors[0][:60])), features, atol=1e-3, rtol=1e-3
    )
    nearest = (features - features.mean(0)).norm(dim=1).argmin()
    torch.testing.assert_close(made[0][0], data.tensors[0][nearest], atol=1e-5, rtol=0)
    assert made.metadata.backbone is None  # nobody could load it by that name
    assert all(weight.requires_grad for weight in model.parameters())


@pytest.mark.parametrize(("batches", "method"), [(0, "mosaic"), (5000, "retouch")])
def test_the_default_method_follows_the_model_and_needs_no_download(batches, method, no_sockets):
    layers = nn.Conv2d(3, 8, 8, 8), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(1)
    model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(8, 2))
    model[1].num_batches_tracked += batches
    data = TensorDataset(torch.rand(8, 3, 128, 128), torch.arange(8) % 2)
    buffer = CondensedBuffer(2, steps=1, augment="none", factor=1)
    replaying(buffer, model=model).train(stream(experiences=1, data=data))
    assert (buffer.condensed.metadata.method, buffer.condensed.shape) == (method, (3, 128, 128))


def test_the_memory_is_an_ordinary_file(tmp_path):
    buffer = CondensedBuffer(12, "dm", **BRIEF)
    replaying(buffer).train(stream(fixed_class_order=[5, 2, 0, 1, 3, 4]))
    buffer.save(tmp_path / "set")
    loaded = dctoolkit.load(tmp_path / "set")
    assert [label for _, label in loaded] == [2, 2, 5, 5, 0, 0, 1, 1, 3, 3, 4, 4]
    result = dctoolkit.evaluate(loaded, digits(each=99), train=digits(), model="mlp", seeds=1)
    assert min(result.accuracy.mean, result.control.mean) > 70


def test_the_benchmark_takes_ten_steps(two_steps, tmp_path, monkeypatch):
    from benchmarks import continual, harness

    monkeypatch.setattr(harness, "HERE", tmp_path)
    flags = [
        "--steps=10",
        "--memory=20",
        "--per-class=2",
        "--orders=1",
        "--retrain-steps=20",
        "--model=mlp",
    ]
    flags += ["--epochs=1", "--memories=default,herding,class-balanced"]
    continual.main(["digits", *flags], standalone_mode=False)
    rows = harness.Results("continual").rows.values()
    assert [(len(row["replay"]), row["retrain"] > 40) for row in rows] == [(10, True)] * 3
