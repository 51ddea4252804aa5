"""Labels that travel: from the teacher in the file, or computed ahead."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from helpers import pick, rewritten
from torch.utils.data import DataLoader, TensorDataset

import dctoolkit
from dctoolkit import Augmentation, FileFormatError, OptionError, Recipe, Teacher

pytestmark = pytest.mark.usefixtures("short_verdicts")


def with_student(made, **changes):
    return replace(
        made, labeller=replace(made.teacher, student=replace(made.teacher.student, **changes))
    )


@pytest.fixture(scope="module")
def stored(taught):
    return dctoolkit.relabel(taught, 3)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"mixing": "mixup", "augmentation": Augmentation(("zoom", "flip"), chained=True)},
        {"mixing": "none", "augmentation": Augmentation(())},
    ],
)
@pytest.mark.parametrize(("batch", "workers"), [(1, 0), (7, 2)])
def test_stored_labels_equal_the_live_teachers_in_any_order(
    taught, tmp_path, changes, batch, workers
):
    live = with_student(taught, **changes)
    dctoolkit.relabel(live, 3).save(tmp_path / "set")
    loaded = dctoolkit.load(tmp_path / "set")
    assert loaded.teacher is None
    order = torch.randperm(60).tolist()
    loader = DataLoader(loaded.crops(), batch, sampler=order, num_workers=workers)
    crops, targets = map(torch.cat, zip(*loader, strict=True))
    torch.testing.assert_close(targets, live.teacher.label(crops), atol=2e-3, rtol=0)
    ((in_order, live_targets),) = DataLoader(live.crops(3), 60, num_workers=workers // 2)
    torch.testing.assert_close(crops, in_order[order])
    torch.testing.assert_close(targets, live_targets[order], atol=2e-3, rtol=0)


@pytest.mark.parametrize("mixing", ["mixup", "cutmix"])
def test_mixing_follows_its_stored_numbers(taught, mixing):
    made = with_student(taught, mixing=mixing, augmentation=Augmentation(()))
    crops, images = made.crops(1), made.normalise(made.images / 255)
    for index in range(20):
        weight, down, across = ((crops.table.draws[0, index, :3] + 0.5) / 256).tolist()
        own, other = images[index], images[crops.table.partners[0, index]]
        expected = weight * own + (1 - weight) * other if mixing == "mixup" else own.clone()
        for y, x in ((y, x) for y in range(8) for x in range(8) if mixing == "cutmix"):
            if (
                max(abs((y + 0.5) / 8 - down), abs((x + 0.5) / 8 - across))
                < (1 - weight) ** 0.5 / 2
            ):
                expected[:, y, x] = other[:, y, x]
        torch.testing.assert_close(crops[index][0], expected)


def test_top_k_is_a_twentieth_of_the_logits_at_1000_classes(tmp_path):
    made = pick(TensorDataset(torch.rand(1000, 1, 4, 4), torch.arange(1000)), ipc=1)
    network = dctoolkit.build_network("mlp", made.shape, 1000)
    network[-1].weight.data *= 100
    student = Recipe(augmentation=Augmentation(("zoom", "flip"), chained=True), mixing="cutmix")
    made = replace(
        made, labeller=Teacher(network=network, architecture="mlp", temperature=4, student=student)
    )
    dctoolkit.relabel(made, 2, top_k=10).save(tmp_path / "top")
    top = dctoolkit.load(tmp_path / "top")
    assert top.nbytes["labels"] <= 2 * 1000 * 1000 * 2 / 20  # epochs × images × classes × float16
    crops, targets = next(iter(DataLoader(top.crops(), 50, shuffle=True)))
    likeliest, classes = made.teacher.label(crops).topk(10)
    torch.testing.assert_close(targets.gather(1, classes), likeliest, atol=0, rtol=0.02)
    torch.testing.assert_close(targets.amin(1), (1 - likeliest.sum(1)) / 990, atol=0, rtol=0.02)


def test_hard_labels_take_the_same_loop(small):
    crops = small.crops(2)
    ((_, targets),) = DataLoader(crops, 40)
    logits = torch.randn(40, 10)
    expected = F.cross_entropy(logits, small.labels.repeat(2))
    torch.testing.assert_close(crops.loss(logits, targets), expected)
    assert len(list(crops)) == 40


def test_stored_crops_repeat(stored):
    crops = stored.crops(7)
    assert len(crops) == 140
    assert torch.equal(crops[65][0], crops[5][0])
    assert not torch.equal(crops[25][0], crops[5][0])


def test_every_byte_is_counted(cli, tmp_path):
    flags = ["--method=sre2l", "--ipc=2", "--steps=2", "--teacher-epochs=3", "--augment=crop"]
    summary = cli("compress", *flags, "--labels=fp16", "--label-epochs=50", "-o", "set").stdout
    made = dctoolkit.load("set")
    assert made.nbytes == {"images": 1280, "labels": 160 + 50 * 20 * (12 + 20), "teacher": 0}
    assert 0 < Path("set").stat().st_size - sum(made.nbytes.values()) < 5000
    verdict = cli("evaluate", "set", "--model=mlp", "--seeds=1").stdout
    for text in (summary, cli("info", "set").stdout, verdict):
        assert "33.4 kB (images 1.28 kB, labels 32.2 kB)" in text
    assert "no teacher to label a control" in verdict


def test_the_verdict_shows_the_hard_label_score(taught, stored):
    plain = dctoolkit.evaluate(taught.with_hard_labels(), model="mlp", seeds=1).comparisons[0]
    live, ahead = (
        dctoolkit.evaluate(s, model="mlp", seeds=1).comparisons[0] for s in (taught, stored)
    )
    assert live.hard.condensed == plain.condensed != live.condensed
    assert f"With hard labels alone it scores {plain.condensed.accuracy}%" in str(live)
    # Soft labels are never set against a control that has only hard ones.
    assert (ahead.control, ahead.hard.condensed) == (None, plain.condensed)
    assert ahead.hard.control


def test_stored_labels_teach_what_the_teacher_knows():
    """The images' own classes are shuffled, so only the stored labels can teach."""
    made = dctoolkit.compress("digits", "sre2l", steps=1, teacher_epochs=5, augment="none")
    made = replace(made, images=made.images[torch.randperm(len(made))])
    scores = [
        dctoolkit.evaluate(s, model="mlp", seeds=1, control=False).accuracy.mean
        for s in (dctoolkit.relabel(made, 25), made.with_hard_labels())
    ]
    assert scores[0] > 70 > 30 > scores[1]


def test_too_many_labels_are_refused_at_once(taught):
    with pytest.raises(OptionError, match="labels would need"):
        dctoolkit.relabel(taught, 10**9)
    with pytest.raises(OptionError, match="no teacher"):
        dctoolkit.relabel(taught.with_hard_labels(), 1)


@pytest.mark.parametrize(
    "change",
    [
        lambda h, t: t.pop("stored.draws"),
        lambda h, t: t["stored.partners"].fill_(20),
        lambda h, t: t.update({"stored.logits": t["stored.logits"][..., 1:].clone()}),
        lambda h, t: h["stored_labels"]["student"].update(augmentation=None),
    ],
)
def test_damaged_labels_are_refused(stored, tmp_path, change):
    stored.save(tmp_path / "set")
    with pytest.raises(FileFormatError, match="stored labels"):
        dctoolkit.load(rewritten(tmp_path / "set", tmp_path / "bad", change))


@pytest.mark.parametrize(
    "name", ["timm/hf-hub:x/y", "timm/resnet18.a1_in1k", "timm/nothing", "x/y"]
)
def test_a_file_cannot_name_a_download(taught, tmp_path, name, no_sockets):
    taught.save(tmp_path / "set")
    bad = rewritten(
        tmp_path / "set", tmp_path / "bad", lambda h, t: h["teacher"].update(architecture=name)
    )
    with pytest.raises(FileFormatError, match=r"teacher must be|no architecture"):
        dctoolkit.load(bad)
