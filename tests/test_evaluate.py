import copy
import shutil
from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
import torch
import torch.nn.functional as F
from helpers import pick, read
from torch import nn
from torch.utils.data import TensorDataset

import dctoolkit
from dctoolkit import Augmentation, DataError, DCToolkitWarning, Recipe
from dctoolkit.data.holdout import cut
from dctoolkit.evaluation import samples
from dctoolkit.evaluation.estimates import Estimate
from dctoolkit.evaluation.protocols import protocol_for
from dctoolkit.evaluation.results import Comparison, Score
from dctoolkit.labels.hard import HardLabels
from dctoolkit.runtime.steps import Loops
from dctoolkit.training.trainer import train

pytestmark = pytest.mark.usefixtures("short_verdicts")


def evaluate(*args, **options):
    return dctoolkit.evaluate(*args, **({"model": "mlp", "seeds": 1} | options))


def test_the_interval_is_students():
    values = (50.0, 53.5, 48.0, 51.0)
    estimate = Estimate(values)
    low, high = scipy.stats.ttest_1samp(values, 0).confidence_interval()
    assert estimate.mean - estimate.margin == pytest.approx(low)
    assert estimate.mean + estimate.margin == pytest.approx(high)


def comparison(ours, controls, images=1000):
    scores = [
        Score(accuracy=Estimate(v), balanced=Estimate(v), per_class={}) for v in (ours, controls)
    ]
    return Comparison(model="m", condensed=scores[0], control=scores[1], test_images=images)


@pytest.mark.parametrize(
    ("ours", "controls", "images", "verdict"),
    [
        ((60, 61), (49, 50, 51, 50), 1000, "better"),
        ((40, 41), (49, 50, 51, 50), 1000, "worse"),
        ((58, 58), (45, 50, 55, 50), 1000, "unclear"),  # steady, but within one subset's luck
        ((45, 75), (49, 50, 51, 50), 1000, "unclear"),
        ((55, 55), (50, 50, 50), 20, "unclear"),  # one test image
        ((90,), (10,), 1000, "unclear"),
    ],
)
def test_the_verdict_rests_on_a_prediction_interval(ours, controls, images, verdict):
    assert comparison(ours, controls, images).verdict == verdict


def test_the_interval_is_that_of_one_more_control():
    controls = (50.0, 53.5, 48.0, 51.0, 46.0)
    gap = comparison((57.0,), controls).difference
    low, high = scipy.stats.ttest_ind([57.0], controls).confidence_interval()
    assert (gap.mean - gap.margin, gap.mean + gap.margin) == pytest.approx((low, high))


@pytest.mark.parametrize("luck", [0.5, 1, 4])
def test_equal_sets_are_told_apart_at_most_one_time_in_twenty(luck):
    random = np.random.default_rng(0)
    ours = 50 + luck * random.normal(size=(2000, 1)) + random.normal(size=(2000, 2))
    controls = 50 + luck * random.normal(size=(2000, 5)) + random.normal(size=(2000, 5))
    pairs = zip(map(tuple, ours.tolist()), map(tuple, controls.tolist()), strict=True)
    assert 20 < sum(comparison(*pair).verdict != "unclear" for pair in pairs) < 120


def test_one_seed_says_that_it_gives_no_verdict(small, tmp_path):
    assert "one seed gives no verdict" in str(evaluate(small, report=tmp_path / "page"))
    page = (tmp_path / "page").read_text()
    assert "One seed gives no verdict." in page
    assert "cannot be told" not in page


def test_the_paper_protocol_is_the_published_one(small):
    plan = protocol_for("paper", small)
    recipe = plan.recipe
    assert (plan.model, recipe.optimiser, recipe.weight_decay) == ("convnet", "sgd", 5e-4)
    assert (recipe.steps(100), recipe.steps(500)) == (1000, 2000)
    assert [recipe.lr_at(0.499), recipe.lr_at(0.5)] == pytest.approx([0.01, 0.001])


@pytest.mark.parametrize("soft", [False, True])
def test_the_trainer_equals_a_plain_loop(taught, soft):
    data, teacher = taught.training_images, taught.teacher if soft else None
    ours = dctoolkit.build_network("convnet:width=8", data.shape, 10)
    plain = copy.deepcopy(ours)
    ours.cpu_chunk = 6
    train(
        ours,
        data,
        Recipe(epochs=4, augmentation=Augmentation(())),
        teacher or HardLabels(),
        Loops(seed=0),
    )

    images = taught.normalise(taught.images / 255)
    optimiser = torch.optim.SGD(plain.parameters(), 0.01, momentum=0.9, weight_decay=5e-4)
    for lr in (0.01, 0.01, 0.001, 0.001):
        optimiser.param_groups[0]["lr"] = lr
        optimiser.zero_grad()
        if soft:
            heat = teacher.temperature
            targets = (teacher.network(images) / heat).softmax(1)
            (F.cross_entropy(plain(images) / heat, targets) * heat**2).backward()
        else:
            F.cross_entropy(plain(images), taught.labels).backward()
        optimiser.step()
    torch.testing.assert_close(ours.state_dict(), plain.state_dict(), atol=1e-3, rtol=0)


def test_a_teacher_labels_each_crop_that_the_student_sees(taught):
    teacher, student, seen = (
        copy.deepcopy(taught.teacher),
        nn.Sequential(nn.Flatten(), nn.Linear(64, 10)),
        {},
    )
    for name, network in (("teacher", teacher.network), ("student", student)):
        network.register_forward_pre_hook(
            lambda _, x, name=name: seen.setdefault(name, []).append(x[0])
        )
    recipe = replace(teacher.student, epochs=3)
    train(
        student, taught.training_images, recipe.with_default(Augmentation()), teacher, Loops(seed=0)
    )
    assert len({batch.sum().item() for batch in seen["student"]}) == 3
    assert torch.equal(torch.cat(seen["teacher"]), torch.cat(seen["student"]))


def controls_of(made, real, count):
    source, counts = samples.source_of(made, real), made.training_images.counts
    return [samples.subset(source, counts, samples.draw_for(made), n).load() for n in range(count)]


@pytest.mark.parametrize("factor", [1, 2])
def test_a_control_is_as_many_real_images_as_the_set_trains_on_and_never_packed(factor):
    made, real = pick("digits", ipc=2, factor=factor), cut(read("digits"), 0).real
    controls = controls_of(made, real, 8)
    assert {control.counts for control in controls} == {(2 * factor**2,) * 10}
    assert all(control.pixels is real.pixels for control in controls)
    assert len(torch.cat([control.rows for control in controls]).unique()) == 8 * len(made)


def test_each_set_has_controls_of_its_own():
    real, seen = cut(read("digits"), 0).real, []
    sets = [pick("digits", ipc=1, seed=seed) for seed in range(3)]
    for made in (*sets, replace(sets[0], images=255 - sets[0].images)):
        seen += [made.images, *(c.pixels[c.rows] for c in controls_of(made, real, 3))]
    assert len(torch.stack(seen).unique(dim=0)) == 16


def test_a_set_equal_to_its_control_differs_by_exactly_nothing(monkeypatch):
    monkeypatch.setattr(samples, "draw_for", lambda _: 0)
    made = pick("digits", ipc=1, augment="crop,colour")
    (control,) = controls_of(made, cut(read("digits"), 0).real, 1)
    result = evaluate(replace(made, images=control.pixels[control.rows]))
    assert result.accuracy.mean > 30
    assert result.difference.mean == 0


def test_test_classes_are_matched_by_name(make_folder):
    made = pick(make_folder("train", {"1": 4, "2": 4, "10": 4}), ipc=4)
    test = make_folder("test", {"1": 1, "2": 6, "10": 2}, seed=1)
    shutil.rmtree(test / "1")
    result = evaluate(made, test)
    assert result.test_counts == {"1": 0, "10": 2, "2": 6}
    assert result.comparisons[0].condensed.per_class == {"10": 100, "2": 100}

    shutil.copytree(test / "2", test / "1")  # six images that will all be called "2"
    score = evaluate(made, test).comparisons[0].condensed
    assert (score.accuracy.mean, score.balanced.mean) == pytest.approx((800 / 14, 200 / 3))

    (test / "1").rename(test / "zebra")
    with pytest.raises(DataError, match="class 'zebra'"):
        evaluate(made, test)


def test_bare_numbers_are_labels_unless_they_could_be_names_too(make_folder):
    def bare(folder):
        split = read(folder)
        return TensorDataset(split.pixels, split.labels)

    made = pick(make_folder("pets", {"cat": 2, "dog": 2}), ipc=2)
    assert evaluate(made, bare(make_folder("more", {"a": 1, "b": 1}))).accuracy.mean == 100

    counts = {str(number): 1 for number in range(11)}
    made = pick(make_folder("numbers", counts), ipc=1)
    with pytest.raises(DataError, match="names or their positions"):
        evaluate(made, bare(make_folder("others", counts, seed=1)))


def test_validation_images_are_neither_condensed_nor_in_the_control(make_folder):
    root = make_folder("set", {"a": 10, "b": 10})
    made, data = pick(root, ipc=7, holdout=0.3), cut(read(root), 0.3)
    held = data.validation.pixels[data.validation.rows].flatten(1).tolist()
    assert len(held) == 6
    (control,) = controls_of(made, data.real, 1)
    for images in (made.images, control.pixels[control.rows]):
        assert not any(image in held for image in images.flatten(1).tolist())
    assert evaluate(made).test_counts == {"a": 3, "b": 3}


def test_a_set_is_not_tested_on_its_own_source(make_folder):
    root = make_folder("set", {"a": 2, "b": 2})
    with pytest.raises(DataError, match="what this set was made from"):
        evaluate(pick(root, ipc=1), root)
    with pytest.raises(DataError, match=r"no images of 'set' were held out"):
        evaluate(pick(root, ipc=1))


def test_a_source_that_has_moved_can_be_named(make_folder, tmp_path):
    make_folder("set/test", {"a": 2, "b": 2}, seed=1)
    made = pick(make_folder("set/train", {"a": 2, "b": 2}).parent, ipc=1)
    moved = (tmp_path / "set").rename(tmp_path / "moved")
    with pytest.raises(DataError, match="cannot find 'set'"):
        evaluate(made)
    with pytest.warns(DCToolkitWarning, match="no control"):
        assert evaluate(made, moved / "test").verdict == "no control"
    with pytest.raises(DataError, match="not the data"):
        evaluate(made, train=moved / "test")
    assert evaluate(made, train=moved).control.mean == evaluate(made, moved).control.mean == 100


def test_normalised_test_data_is_not_normalised_twice():
    labels = torch.arange(40) % 2
    train, test = ((torch.rand(40, 1, 4, 4) + labels[:, None, None, None]) / 2 for _ in range(2))
    made = pick(TensorDataset(train * 8 - 4, labels))
    result = evaluate(made, TensorDataset(test * 8 - 4, labels))
    assert result.accuracy.mean == result.control.mean == 100
    with pytest.raises(DataError, match="same transform"):
        evaluate(made, TensorDataset(test, labels))
    with pytest.raises(DataError, match="same transform"):
        evaluate(pick(TensorDataset(train, labels)), TensorDataset(test * 8 - 4, labels))
