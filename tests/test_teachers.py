"""SRe2L's teachers: trained and cached, from files, from Python, and by name."""

import copy
import re
from dataclasses import replace
from functools import partial

import pytest
import safetensors.torch
import timm
import torch
from helpers import read
from torch import nn
from torchvision import models

import dctoolkit
from dctoolkit import DataError, OptionError, Recipe, Task
from dctoolkit.data.holdout import cut
from dctoolkit.networks.bn_vit import TokenNorm
from dctoolkit.runtime.trained import Entry
from dctoolkit_methods.sre2l import SRe2L
from dctoolkit_methods.sre2l.class_names import imagenet_names, match, read_names

pytestmark = pytest.mark.usefixtures("short_verdicts")

WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


def recover(data, **options):
    brief = {"ipc": 1, "steps": 2, "augment": "crop", "device": "cpu", "init": "real"}
    return dctoolkit.compress(data, "sre2l", **brief | options)


def digits(*labels, name=int):
    split = read("digits")
    pairs = zip(split.pixels / 255, split.labels.tolist(), strict=True)
    return [(image, name(label)) for image, label in pairs if label in (labels or range(10))]


@pytest.fixture(scope="module")
def expert():
    """Trained on digits that are scaled from −1 to 1, which is not how dctoolkit scales them."""
    real = cut(read("digits"), 0).real
    real = replace(real, space=replace(real.space, mean=(0.5,), std=(0.5,)))
    torch.manual_seed(0)
    network = dctoolkit.build_network("smallnet", real.shape, 10)
    recipe = Recipe(epochs=4, batch=64, optimiser="adamw", lr=0.005, schedule="triangle")
    dctoolkit.fit(network, real, recipe, device="cpu")
    return network


@pytest.fixture
def weights(expert, tmp_path):
    torch.save(expert.state_dict(), tmp_path / "expert.pt")
    return {"teacher": tmp_path / "expert.pt", "teacher_architecture": "smallnet"}


def assert_labels_as(expert, made, outputs):
    images = torch.stack([image for image, _ in made])
    ours = made.teacher.logits(made.normalise(images))
    torch.testing.assert_close(ours, expert(images * 2 - 1)[:, outputs], atol=0.05, rtol=0.01)


def test_a_weights_file_is_matched_by_name_and_travels(expert, weights, tmp_path, capsys):
    data = digits(7, 2, 5, name=lambda label: WORDS[label].upper())
    recover(data, **weights, teacher_classes=WORDS).save(tmp_path / "set")
    assert int(re.search(r"right on (\d+)%", capsys.readouterr().err)[1]) > 90
    weights["teacher"].unlink()
    assert str(tmp_path).encode() not in (tmp_path / "set").read_bytes()
    assert_labels_as(expert, dctoolkit.load(tmp_path / "set"), [5, 7, 2])  # FIVE, SEVEN, TWO


@pytest.mark.parametrize("form", ["safetensors", "wrapped"])
def test_weights_as_training_scripts_save_them(expert, tmp_path, form):
    state, path = (
        {k: v.contiguous() for k, v in expert.state_dict().items()},
        tmp_path / f"w.{form}",
    )
    if form == "wrapped":
        torch.save({"epoch": 3, "model": {f"module.{k}": v for k, v in state.items()}}, path)
    else:
        safetensors.torch.save_file(state, path)
    made = recover(digits(3, 8), teacher=str(path), teacher_architecture="smallnet")
    assert_labels_as(expert, made, [3, 8])


def test_a_stated_normalisation_wins(expert, weights):
    made = recover(digits(0, 1), **weights, teacher_mean="0.4", teacher_std=[0.5])
    black = made.teacher.network.inputs(made.normalise(torch.zeros(1, 1, 8, 8)))
    torch.testing.assert_close(black, torch.full_like(black, -0.8))


def test_a_module_is_left_alone_and_its_labels_are_stored(expert, tmp_path):
    before = copy.deepcopy(expert.state_dict())
    made = recover(digits(1, 4), teacher=expert, label_epochs=3)
    torch.testing.assert_close(expert.state_dict(), before, atol=0, rtol=0)
    assert all(weight.requires_grad for weight in expert.parameters())
    assert (made.teacher, made.labeller.logits.shape) == (None, (3, 2, 2))
    assert_labels_as(
        expert, recover(digits(1, 4), teacher=expert, teacher_architecture="smallnet"), [1, 4]
    )
    with pytest.raises(OptionError, match="cannot be rebuilt as a 'resnet18'"):
        recover(digits(1, 4), teacher=expert, teacher_architecture="resnet18")


def test_a_teacher_in_another_class_order_is_refused(weights):
    swapped = digits(name=lambda label: {3: 8, 8: 3}.get(label, label))
    with pytest.raises(OptionError, match=r"calls '[38]' '[38]'.*--teacher-classes"):
        recover(swapped, **weights)
    with pytest.raises(OptionError, match=r"right on \d%"):
        recover(digits(name=WORDS.__getitem__), **weights, teacher_classes=WORDS[::-1])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"teacher_architecture": None}, "--teacher-architecture"),
        ({"teacher_architecture": "resnet18"}, "does not fit 'resnet18'"),
        ({"teacher_architecture": "os:system"}, "teacher must be"),
        ({"teacher": "absent.pt"}, "absent.pt is not a file"),
        ({"teacher_classes": "a,b"}, "10 outputs, but 2 names"),
        ({"teacher_classes": WORDS}, "no class '0'"),
        ({"teacher_mean": "0.5"}, "one number each"),
        ({"teacher": "smallnet"}, "already trained"),
        ({"classes": "0,1", "teacher_mean": "0", "teacher_std": "1", "teacher_size": 8}, "no data"),
        ({"teacher": nn.Sequential(nn.Flatten(), nn.Linear(64, 10))}, "no BatchNorm.*bnvit"),
    ],
)
def test_a_teacher_that_cannot_be_used_names_the_cause(weights, options, cause):
    with pytest.raises(OptionError, match=cause):
        recover(digits(0, 1), **weights | options)


def test_a_weights_file_runs_no_code(weights, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    torch.save(Trap(), weights["teacher"])
    with pytest.raises(OptionError, match="not plain weights"):
        recover(digits(0, 1), **weights)
    assert not (tmp_path / "sprung").exists()


def test_a_run_does_not_resume_under_changed_weights(expert, weights, tmp_path):
    recover(digits(0, 1), **weights, checkpoint=tmp_path / "state")
    torch.save({k: v + 1 for k, v in expert.state_dict().items()}, weights["teacher"])
    with pytest.raises(OptionError, match="teacher's digest was"):
        recover(digits(0, 1), **weights, checkpoint=tmp_path / "state")


def test_with_no_data_the_teacher_alone_makes_a_set_that_teaches(cli, weights, tmp_path):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in weights.items()]
    flags += [
        "--teacher-mean=.5",
        "--teacher-std=.5",
        "--teacher-size=8",
        "--classes=0,1,2,3,4,5,6,7,8,9",
    ]
    result = cli("compress", "--method=sre2l", *flags, "--ipc=5", "--steps=100")
    assert "Before    no data" in result.stdout
    (tmp_path / "no-data-sre2l-ipc5.safetensors").rename("set")
    with pytest.raises(DataError, match="no source of its own"):
        dctoolkit.evaluate("set")
    verdict = dctoolkit.evaluate("set", "digits", model="mlp", seeds=1)
    assert min(verdict.accuracy.mean, verdict.control.mean) > 50


def test_imagenet_classes_by_id_or_any_name(tmp_path):
    names = imagenet_names()
    assert match(["n01443537", "King_Penguin", "lighthouse", "pizza, pizza pie"], names) == (
        1,
        145,
        437,
        963,
    )
    with pytest.raises(OptionError, match="'n02012849' or 'n03126707'"):
        match(["crane"], names)
    with pytest.raises(OptionError, match="one class"):
        match(["beacon", "lighthouse"], names)
    (tmp_path / "names").write_bytes("\ufeffcat, tabby\r\n\r\ndog \r\n".encode())
    assert read_names(tmp_path / "names") == ("cat, tabby", "dog")


@pytest.mark.parametrize("library", ["timm", "torchvision"])
def test_a_published_teacher_by_name(library, monkeypatch, tmp_path, no_sockets):
    """The libraries' own entry points are used, with random weights in place of the download."""
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained=0, **k: create(name, **k))
    monkeypatch.setattr("dctoolkit.networks.pretrained._cached", lambda model: {})
    monkeypatch.setattr(
        models.ResNet18_Weights, "get_state_dict", lambda *_, **__: models.resnet18().state_dict()
    )
    name = {"timm": "timm/resnet18.a1_in1k", "torchvision": "torchvision/resnet18"}[library]
    made = recover(None, teacher=name, classes=["teapot", "n01443537"], size=32, teacher_size=48)
    made.save(tmp_path / "set")
    monkeypatch.undo()
    teacher, images = dctoolkit.load(tmp_path / "set").teacher, torch.randn(2, 3, 32, 32)
    assert (teacher.architecture, teacher.network.fitting.outputs) == (
        f"{library}/resnet18",
        (849, 1),
    )
    assert torch.equal(teacher.logits(images), made.teacher.logits(images))
    assert made.metadata.normalisation.mean == (0.485, 0.456, 0.406)
    assert teacher.network.inputs(images).shape == (2, 3, 48, 48)


def test_a_teacher_that_load_could_not_rebuild_stores_its_labels(tmp_path):
    """Torchvision cannot build a RegNet without memory, which is how `load` checks a file."""
    network = models.regnet_y_400mf(num_classes=3)
    options = {"teacher_mean": "0.5", "teacher_std": "0.5", "teacher_size": 32, "classes": "0,2"}
    with pytest.raises(OptionError, match="cannot be rebuilt"):
        recover(None, teacher=network, teacher_architecture="torchvision/regnet_y_400mf", **options)
    recover(None, teacher=network, label_epochs=1, **options).save(tmp_path / "set")
    assert dctoolkit.load(tmp_path / "set").labeller.logits.shape == (1, 2, 2)


def test_a_bn_vit_goes_through_squeeze_recover_and_relabel(tmp_path):
    options = {"teacher": "bnvit:depth=1,width=32", "teacher_epochs": 12, "augment": "none"}
    made = recover("digits", **options, ipc=3, steps=30, init="noise", class_weight=0)
    assert made.metadata.losses[-1] < made.metadata.losses[0] / 2
    made.save(tmp_path / "set")
    crops = dctoolkit.relabel(dctoolkit.load(tmp_path / "set"), 1)
    guesses = made.teacher.logits(made.normalise(made.images / 255)).argmax(1)
    assert (guesses == made.labels).float().mean() > 0.6
    assert dctoolkit.evaluate(made, model="mlp", seeds=1, control=False).accuracy.mean > 30
    assert crops.labeller.logits.shape == (1, 30, 10)


def test_a_layer_norm_vit_is_converted():
    vit = timm.create_model("test_vit", img_size=32)
    vit.blocks[0].norm1.weight.data.fill_(3)
    converted = dctoolkit.to_bn_vit(vit)
    assert not any(isinstance(module, nn.LayerNorm) for module in converted.modules())
    assert sum(isinstance(m, TokenNorm) for m in converted.modules()) == 3 * len(vit.blocks) + 1
    assert isinstance(vit.blocks[0].norm1, nn.LayerNorm)
    tokens = torch.randn(4, 5, vit.embed_dim)
    standard = (tokens - tokens.mean((0, 1))) / tokens.std((0, 1), correction=0)
    torch.testing.assert_close(converted.blocks[0].norm1(tokens), 3 * standard, atol=1e-3, rtol=0)


def test_a_published_vit_is_converted_and_squeezed(undownloaded, tmp_path):
    made = recover(digits(0, 1)[:8], teacher="bnvit/test_vit.r160_in1k", teacher_epochs=1)
    made.save(tmp_path / "set")
    images = torch.randn(2, 1, 8, 8)
    assert torch.equal(
        dctoolkit.load(tmp_path / "set").teacher.label(images), made.teacher.label(images)
    )


@pytest.mark.parametrize("depth", [50, 101])
def test_deep_resnets_squeeze_with_the_small_stem(depth):
    made = recover(digits(0, 1)[:8], teacher=f"resnet{depth}", teacher_epochs=1)
    network = made.teacher.network
    assert (network.conv1.kernel_size, len(network.layer3)) == ((3, 3), {50: 6, 101: 23}[depth])


def test_a_trained_teacher_is_cached_by_data_and_recipe(capsys):
    def cached(data, **options):
        made = recover(data, **{"teacher_epochs": 1} | options)
        return made, "from the cache" in capsys.readouterr().err

    (first, cold), (again, warm) = cached(digits(0, 1)), cached(digits(0, 1))
    assert (cold, warm) == (False, True)
    assert torch.equal(first.images, again.images)
    torch.testing.assert_close(first.teacher.weights(), again.teacher.weights(), atol=0, rtol=0)
    assert cached(digits(0, 1), ipc=2, lr=0.3)[1]
    for change in ({"teacher_epochs": 2}, {"seed": 1}, {"holdout": 0.1}, {"restart": True}):
        assert not cached(digits(0, 1), **change)[1]
    assert not cached(digits(0, 1)[1:])[1]


def test_a_teacher_that_had_less_time_is_not_reused(tmp_path):
    entry = Entry(tmp_path / "entry", reuse=True)
    entry.save({"kept": 1}, seconds=60, whole=False)
    assert [bool(entry.load(seconds)) for seconds in (30, 61, 120)] == [True, True, False]
    entry.save({"kept": 1}, seconds=60, whole=True)
    assert [bool(entry.load(seconds)) for seconds in (120, float("inf"))] == [True, False]
    entry.path.write_bytes(b"damaged")
    assert entry.load(1) is None


@pytest.mark.parametrize(("side", "most"), [(32, 100), (224, 20)])
def test_a_batch_does_not_grow_with_ipc_or_classes(side, most):
    task = Task(shape=(3, side, side), ipc=50, real_counts=(99,) * 200)
    assert max(map(len, SRe2L().resolve(task).split(task))) == most


def test_the_file_records_the_settings_that_were_used(weights):
    made = recover(digits(0, 1), teacher_epochs=1, lr=0.02)
    used = {"batch": 100, "lr": 0.02, "alpha": 10, "temperature": 4, "teacher_epochs": 1}
    assert made.metadata.options == made.metadata.options | used
    known = {"teacher_mean": "0.5", "teacher_std": "0.5", "teacher_size": 8}
    options = recover(None, **weights, **known, classes="0,1").metadata.options
    assert options == options | {"init": "noise", "class_weight": 0, "lr": 0.5}


def test_classes_that_the_teacher_lacks_get_a_new_head(expert, weights, tmp_path):
    data = digits(name=lambda label: ("even", "odd")[label % 2])
    made = recover(data, **weights, output=tmp_path / "set")
    assert made.metadata.options["new_head"] is True
    teacher = dctoolkit.load(tmp_path / "set").teacher
    guesses = teacher.logits(made.normalise(torch.stack([image for image, _ in data]))).argmax(1)
    right = [made.classes[guess] == name for guess, (_, name) in zip(guesses, data, strict=True)]
    assert sum(right) / len(right) > 0.85
    torch.testing.assert_close(teacher.network.body[0].weight, expert[0].weight.half().float())
    with pytest.raises(OptionError, match="--teacher-classes"):
        recover(data, **weights, new_head=False)


def test_with_a_new_head_the_teacher_stores_the_datas_statistics(expert, weights):
    data = digits(0, 1)[:40]
    made = recover(data, **weights, new_head=True, teacher_mean="0.5", teacher_std="0.5")
    body, images = made.teacher.network.body, torch.stack([image for image, _ in data]) * 2 - 1
    variance, mean = torch.var_mean(expert[:5](images), (0, 2, 3), correction=0)
    close = partial(torch.testing.assert_close, atol=0.01, rtol=0.01)
    close((body[5].running_mean, body[5].running_var), (mean, variance))
    close(body[:-1](images), expert[:-1](images))  # its features are still the same


@pytest.fixture
def undownloaded(monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained=0, **k: create(name, **k))
    monkeypatch.setattr("dctoolkit.networks.pretrained._cached", lambda model: {})


@pytest.mark.parametrize(
    ("names", "new_head"),
    [(("teapot", "pizza"), False), (("teapot", "cat"), True), ("01", True), ("58", False)],
)
def test_a_published_teacher_keeps_its_head_for_classes_that_it_knows(
    names, new_head, undownloaded
):
    task = Task(shape=(3, 40, 48), ipc=1, real_counts=(9, 9), names=tuple(names))
    method = SRe2L(teacher="timm/test_resnet.r160_in1k").resolve(task)
    assert (method.new_head, method.teacher_size) == (new_head, 96 if new_head else 160)


def test_a_rehearsal_leaves_a_downloaded_teacher_free_to_learn(undownloaded, monkeypatch):
    monkeypatch.setattr(SRe2L, "condense", lambda _, run: run.initial("real"))
    learning = []
    monkeypatch.setattr(
        dctoolkit.Run,
        "train",
        lambda _, network, *__, **___: (
            learning.append(next(network.parameters()).requires_grad) or 1
        ),
    )
    recover(digits(0, 1)[:8], teacher="bnvit/test_vit.r160_in1k", time=600, steps=None)
    assert learning == [True, True]


def test_the_default_teacher_leaves_the_file_smaller_than_the_data(tmp_path):
    for data in (digits(), digits(0, 1)):
        recover(data, ipc=10, teacher_epochs=1).save(tmp_path / "set")
        assert (tmp_path / "set").stat().st_size < 0.75 * 64 * len(data)
    cifar = Task(shape=(3, 32, 32), ipc=10, real_counts=(5000,) * 10)
    assert SRe2L().resolve(cifar).teacher == "smallnet"
    assert SRe2L().resolve(replace(cifar, source_bytes=10**6)).teacher == "smallnet:width=96"


@pytest.mark.parametrize("options", [{}, {"labels": "fp16", "label_epochs": 2}])
def test_a_budget_in_bytes_counts_the_teacher_or_its_labels(options, tmp_path):
    recover("digits", ipc=None, bytes=20_000, teacher_epochs=1, output=tmp_path / "set", **options)
    assert 19_000 <= (tmp_path / "set").stat().st_size <= 20_000
    with pytest.raises(OptionError, match="soft labels"):
        recover("digits", ipc=None, bytes=20_000, teacher="smallnet")
