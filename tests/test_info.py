"""`info`, `methods` and `cache` answer without torch, and `info` says what `load` finds."""

import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import pytest
import torch
from helpers import pick, python, rewritten

import dctoolkit
from dctoolkit.labels.learned import LearnedLabels

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def files(small, taught, tmp_path_factory):
    folder, even = tmp_path_factory.mktemp("sets"), torch.full((20, 10), 0.1)
    for name, made in {
        "hard": small,
        "teacher": taught,
        "stored": dctoolkit.relabel(taught, 2),
        "top": dctoolkit.relabel(taught, 2, top_k=2),
        "learned": replace(small, labeller=LearnedLabels(probabilities=even)),
        "coded": pick("digits", ipc=10).within(4000),
    }.items():
        made.save(folder / name)
    shutil.copy(HERE / "avalanche-0.2-packed.safetensors", folder / "format 2")

    def to_format_1(header, _):
        header["format_version"] = 1
        for key in ("real_normalisation", "time", "fixed_steps"):
            del header[key]

    rewritten(folder / "format 2", folder / "format 1", to_format_1)
    return folder


@pytest.mark.parametrize(
    "name", ["hard", "teacher", "stored", "top", "learned", "coded", "format 1", "format 2"]
)
def test_info_agrees_with_the_loaded_set(files, name, cli):
    made, told = (
        dctoolkit.load(files / name),
        json.loads(cli("info", files / name, "--json").stdout),
    )
    found = asdict(made.metadata) | {
        "images": len(made.images),
        "training_images": len(made),
        "shape": made.shape,
        "counts": made.labels.bincount().tolist(),
        "nbytes": made.nbytes,
        "teacher": made.teacher and made.teacher.architecture,
        "labels": made.labeller.describe(),
    }
    found = json.loads(json.dumps(found))
    assert told.pop("source").items() <= found.pop("source").items()
    assert bool(told.pop("coding")) == (name == "coded")
    assert told == found
    row = (
        f"Coding        {coded.coding.codec} at 8×8" if (coded := made.contents.coded) else "Coding"
    )
    assert (row in cli("info", files / name).stdout) == (name == "coded")


def test_a_released_files_rows_are_as_they_were(files, cli):
    assert cli("info", files / "format 2").stdout.splitlines()[:7] == [
        "Images        12, 8×8 grey, 6 per class",
        "Packing       2×2 tiles, 48 training images",
        "Classes       2: '0', '1'",
        "Labels        hard",
        "Bytes         864 B (images 768 B, labels 96 B)",
        "Augmentation  crop",
        "Method        dm, preset fast, seed 0, 4 steps",
    ]


def test_the_backbone_and_the_chosen_files_are_shown_as_text(small, cli):
    about = {"backbone": "timm/resnet18.a1_in1k", "chosen": ("cat/1.png", "dog/\x1b[2J.png")}
    replace(small, metadata=replace(small.metadata, **about)).save("set")
    shown = cli("info", "set").stdout
    assert "Backbone      timm/resnet18.a1_in1k\n" in shown
    assert "Chosen        2 files: 'cat/1.png', 'dog/\\x1b[2J.png'\n" in shown


@pytest.mark.parametrize(
    "change",
    [
        lambda header, _: header.pop("source"),
        lambda header, _: header.update(factor="two"),
        lambda header, _: header.update(classes=["only"]),
        lambda _, tensors: tensors.pop("images"),
        lambda _, tensors: tensors.pop("labels"),
        None,
    ],
)
def test_a_damaged_file_is_one_line(files, change, cli):
    if change:
        rewritten(files / "hard", Path("set"), change)
    else:
        Path("set").write_bytes((files / "teacher").read_bytes()[:-64] + b"\1" * 64)
    result = cli("info", "set")
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (1, "", 1)


def test_none_of_them_imports_torch(files):
    program = """
import sys
from dctoolkit.cli import main
for words in (["methods"], ["cache"], *(["info", name] for name in sys.argv[1:])):
    main(words, standalone_mode=False)
print([name for name in ("torch", "PIL", "scipy", "numba") if name in sys.modules])
"""
    result = python("-c", program, *files.iterdir())
    assert result.stdout.endswith("\n[]\n"), result.stderr
