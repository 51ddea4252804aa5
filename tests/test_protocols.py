"""Each protocol's recipe, the whole data's score, and how trainings are shared, kept and timed."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import pick, read
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from torch import nn
from torch.utils.data import TensorDataset

import dctoolkit
from dctoolkit import OptionError
from dctoolkit.data.sources import open_source
from dctoolkit.data.split import Request
from dctoolkit.evaluation import probe, samples
from dctoolkit.evaluation.protocols import choose_protocol, default_model, protocol_for
from dctoolkit.evaluation.training import Training
from dctoolkit.training import trainer

pytestmark = pytest.mark.usefixtures("short_verdicts")

TAGGED = "timm/resnet50.a1_in1k"


@pytest.fixture
def backbone():
    layers = nn.Conv2d(3, 8, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(3), nn.Flatten()
    return dctoolkit.load_backbone(nn.Sequential(*layers)).at(8)


@pytest.fixture
def trainings(monkeypatch):
    """The images and recipe of each training on which a score rests."""
    seen, train = [], trainer.train
    monkeypatch.setattr(Training, "_seconds_per_image", (1e-3, 0.0))
    monkeypatch.setattr(trainer, "train", lambda *args: (seen.append(args[1:3]), train(*args)))
    return seen


def steps_of(trainings):
    return [recipe.steps(len(data)) for data, recipe in trainings]


def test_a_set_is_judged_in_the_way_that_it_was_made_for(small):
    assert choose_protocol(None, [], None) == choose_protocol(None, ["mlp"], TAGGED) == "quick"
    assert choose_protocol(None, [], TAGGED) == choose_protocol(None, [TAGGED], None) == "probe"
    assert choose_protocol(None, ["convnet:width=8", "timm/resnet18"], None) == "quick"
    assert choose_protocol(None, ["resnet18=weights.pt"], None) == "probe"
    with pytest.raises(OptionError, match="one kind at a time"):
        choose_protocol(None, ["mlp", TAGGED], None)
    for recorded, opened in ((TAGGED, TAGGED), ("resnet18=x.pt", dctoolkit.DEFAULT_BACKBONE)):
        made = replace(small, metadata=replace(small.metadata, backbone=recorded))
        assert default_model("probe", made) == opened


def test_the_probe_equals_scikit_learn_on_centred_unit_features(small, backbone):
    train, test = read("digits"), open_source("digits").test(Request())

    def accuracy(images, labels):
        known, unknown = (backbone(x).numpy() for x in (images, test.pixels))
        known, unknown = (normalize(x - known.mean(0)) for x in (known, unknown))
        classifier = LogisticRegression(C=10, max_iter=1000).fit(known, labels)
        return pytest.approx(100 * classifier.score(unknown, test.labels), abs=0.3)

    result = dctoolkit.evaluate(small, model=backbone)
    assert result.accuracy.values == (accuracy(small.images, small.labels),)
    assert result.whole.score.accuracy.mean == accuracy(train.pixels, train.labels)
    assert (result.whole.instead, len(set(result.control.values)) > 10) == (None, True)
    assert result.kept == result.accuracy.mean / result.whole.score.accuracy.mean


def test_a_probe_says_what_stood_in_for_the_whole_set(small, backbone, monkeypatch):
    monkeypatch.setattr(probe, "_POOL", 140)
    monkeypatch.setattr(probe, "_SPARE_SECONDS", 0)
    short = dctoolkit.evaluate(small, model=backbone)
    assert short.whole.instead == "a probe on 140 of its 1,347 images"
    assert len(short.control.values) == 7  # so that no two share an image
    full = dctoolkit.evaluate(small, model=backbone, whole=True)
    assert (full.whole.instead, full.control) == (None, short.control)
    assert dctoolkit.evaluate(small, model=backbone) == full


def test_real_images_reach_a_backbone_with_detail_that_the_set_lacks(
    tmp_path, backbone, trainings, two_steps
):
    """The classes are fine stripes, which are all one grey at the set's size."""
    stripes, random = 200 * (np.indices((16, 16)) % 2), np.random.default_rng(0)
    for split, label, number in np.ndindex(2, 2, 6):
        folder = tmp_path / "data" / ("train", "test")[split] / str(label)
        folder.mkdir(parents=True, exist_ok=True)
        pixels = stripes[label] + random.integers(40, size=(16, 16))
        Image.fromarray(pixels.astype("u1")).save(folder / f"{number}.png")
    made = pick(tmp_path / "data", ipc=2, size=4)
    judged = {"model": backbone.at(16), "seeds": 1, "whole": False}
    result = dctoolkit.evaluate(made, **judged)
    assert result.control.mean == 100
    assert result.accuracy.mean < 90
    dctoolkit.evaluate(made, protocol="finetune", **judged)
    assert [data.size for data, _ in trainings] == [(4, 4), (16, 16)]
    assert steps_of(trainings) == [60, 60]


def test_fixed_gives_every_set_the_same_training(two_steps, trainings):
    for ipc in (1, 6):
        dctoolkit.evaluate(pick("digits", ipc=ipc), protocol="fixed", model="mlp", seeds=1)
    assert set(steps_of(trainings)) == {5000}
    for data, recipe in trainings:
        assert len(data) / recipe.batches(len(data)) == 50
        assert [recipe.lr_at(0.15), recipe.lr_at(1)] == pytest.approx([0.03, 0])
        assert (recipe.weight_decay, len(recipe.augmentation.families)) == (5e-4, 4)


def test_dc_is_scored_by_300_plain_epochs(small):
    plan = protocol_for("paper-dc", small)
    assert (plan.steps, plan.recipe.augmentation.families, plan.model) == (300, (), "convnet")


def test_paper_tests_on_the_centre_of_large_images(make_folder, two_steps, monkeypatch):
    make_folder("set/test", {"a": 1, "b": 1}, (256, 256), seed=1)
    root = make_folder("set/train", {"a": 1, "b": 1}, (256, 256)).parent
    tested = []
    monkeypatch.setattr(trainer, "predictions", lambda _, x: tested.append(x) or x.labels)

    def linear(shape, classes):
        return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, classes))

    dctoolkit.evaluate(pick(root, ipc=1, size=224), protocol="paper", model=linear, seeds=1)
    assert torch.equal(
        tested[-1].pixels, read(root / "test", size=(256, 256)).pixels[..., 16:240, 16:240]
    )


def test_quick_grows_with_the_classes(monkeypatch):
    monkeypatch.undo()  # of `short_verdicts`
    made = pick(TensorDataset(torch.rand(1000, 1, 20, 20), torch.arange(1000)), ipc=1)
    assert protocol_for("quick", made, count=10_000).recipe.epochs > 40


def test_the_control_of_a_budget_in_bytes_is_coded_in_them(trainings, monkeypatch):
    made, budgets, control = pick("digits", bytes=4000), [], samples.byte_control
    monkeypatch.setattr(
        samples,
        "byte_control",
        lambda real, n, **kind: budgets.append(n) or control(real, n, **kind),
    )
    result = dctoolkit.evaluate(made, model="mlp", seeds=2, whole=False)
    assert budgets == [4000, 4000]
    assert len(set(steps_of(trainings))) == 1
    assert all(data.pixels.nbytes > 4000 for data, _ in trainings[2:])
    assert "coded into the same bytes" in str(result)


def test_scores_do_not_depend_on_the_workers(small):
    def mlp(shape, classes):  # a function's scores are never cached
        return dctoolkit.build_network("mlp", shape, classes)

    one, three = (dctoolkit.evaluate(small, model=mlp, seeds=2, workers=n) for n in (1, 3))
    assert one == three


def test_finished_trainings_survive_an_interruption(small, trainings, monkeypatch):
    predictions = trainer.predictions

    def interrupted(*args):
        if len(trainings) == 3:
            raise KeyboardInterrupt
        return predictions(*args)

    monkeypatch.setattr(trainer, "predictions", interrupted)
    with pytest.raises(KeyboardInterrupt):
        dctoolkit.evaluate(small, model="mlp", seeds=2)
    dctoolkit.evaluate(small, model="mlp", seeds=2)
    assert len(trainings) == 5 + 1
    dctoolkit.evaluate(replace(small, images=small.images.flip(2)), model="mlp", seeds=2)
    assert len(trainings) == 6 + 2  # it has the same sum, and so the same controls


def test_the_whole_set_is_trained_once_and_says_if_it_was_cut_short(small, trainings, two_steps):
    result = dctoolkit.evaluate(small, model="mlp", seeds=1)
    assert result.whole.instead == "4.63 epochs of 15 on its 1,347 images"
    assert result.fewer_images == 1347 / 20
    assert result.fewer_bytes == 1347 * 64 / small.file_size
    assert dctoolkit.evaluate(small, model="mlp", seeds=1, whole=True).whole.instead is None
    other = pick("digits", ipc=3, augment=",".join(small.metadata.augmentation.families))
    assert dctoolkit.evaluate(other, model="mlp", seeds=1).whole.instead is None
    assert steps_of([t for t in trainings if len(t[0]) == 1347]) == [250, 15 * 54]


@pytest.mark.parametrize(
    ("time", "whole", "controls", "steps"),
    [
        (3500, True, 20, 50),
        (2700, False, 20, 50),
        (1100, False, 8, 50),
        (500, False, 3, 50),
        (240, False, 3, 24),
    ],
)
def test_time_costs_the_whole_set_then_networks_then_steps(
    small, monkeypatch, two_steps, time, whole, controls, steps
):
    monkeypatch.setattr(Training, "_seconds_per_image", (0.1, 0.0))  # 100 s for 50 steps of 20
    result = dctoolkit.evaluate(small, model="mlp", time=time)
    found = bool(result.whole), len(result.control.values), result.comparisons[0].steps
    assert found == (whole, controls, steps)
    with pytest.raises(OptionError, match="the fixed protocol needs at least"):
        dctoolkit.evaluate(small, model="mlp", time=time, protocol="fixed")


def test_a_probe_out_of_time_gives_no_score(small, backbone):
    with pytest.raises(OptionError, match="the time ran out"):
        dctoolkit.evaluate(small, model=backbone, time=1e-6)
