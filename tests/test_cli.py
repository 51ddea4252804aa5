import json
import os
import shlex

import pytest
from helpers import METHODS, pick, python

import dctoolkit
from dctoolkit.utils.shell import command_line
from dctoolkit.utils.units import parse_bytes, parse_duration


def test_from_nothing_to_a_verdict(cli, tmp_path):
    made = cli("compress", "--method", "dm", "--ipc", 1, "--steps", 20, "--real-batch", 16)
    assert "embedded 'digits'" in made.stderr
    assert "1,347 images, 8×8 grey: 86.2 kB" in made.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["digits-dm-ipc1.safetensors"]

    info = json.loads(cli("info", "digits-dm-ipc1.safetensors", "--json").stdout)
    assert (info["images"], info["steps"], info["options"]["real_batch"]) == (10, 200, 16)
    assert "dm, preset fast" in cli("info", "digits-dm-ipc1.safetensors").stdout

    command = [*made.stdout.splitlines()[-1].split()[2:], "--model", "mlp", "--seeds", 2]
    (row,) = json.loads(cli(*command, "--json").stdout)["comparisons"]
    assert row["condensed"]["accuracy"]["mean"] > row["control"]["accuracy"]["mean"] > 30
    assert (
        f"On mlp the set scores {row['condensed']['accuracy']['mean']:.1f} ±"
        in cli(*command).stdout
    )

    cli("export", "digits-dm-ipc1.safetensors", "out")
    assert len(list(tmp_path.glob("out/*/*.png"))) == 10


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("compress missing", "'missing' does not exist"),
        ("compress notes.md", "not a folder"),
        ("compress .", "no class folders"),
        ("compress --method magic", "unknown method 'magic'"),
        ("compress --ipc 0", "ipc must be above 0"),
        ("compress --ipc many", "not a valid integer"),
        ("compress --ipc 1000000", "past the limit"),
        ("compress --time soon", "such as 90s"),
        ("compress --time 1m --steps 5", "not both"),
        ("compress --size big", "N or HxW"),
        ("compress --factor 3", "tiles of under 4 px"),
        ("compress --preset best", "preset must be"),
        ("compress --device tpu", "not available"),
        ("compress --holdout 1", "holdout must be"),
        ("compress --augment blur", "unknown augmentation"),
        ("compress --method dm --lr -1", "lr must be above 0"),
        ("compress --method dm --alpha 1", "No such option"),
        ("compress --method dm --network huge", "unknown network"),
        ("compress --method dc --network huge", "unknown network"),
        ("compress -o notes.md", "--force"),
        ("compress -o .", "is a folder"),
        ("compress -o nowhere/set.safetensors", "cannot write in"),
        ("evaluate notes.md", "not a dctoolkit file"),
        ("evaluate missing", "does not exist"),
        ("info notes.md", "not a dctoolkit file"),
        ("export notes.md out", "not a dctoolkit file"),
    ],
)
def test_bad_input_gets_one_line_and_touches_nothing(cli, tmp_path, command, cause):
    (tmp_path / "notes.md").write_text("mine")
    result = cli(*command.split())
    assert result.exit_code != 0
    assert not result.stdout
    notes = (
        "No data given",
        "digits: ",
        "Time budget",
        "Method: ",
        "Classes: ",
        "Test images: ",
        "Source images: ",
        "Augmenting",
    )
    (line,) = [line for line in result.stderr.splitlines() if not line.startswith(notes)]
    assert line.startswith("Error: ")
    assert cause in line
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_force_replaces_the_output(cli, tmp_path):
    (tmp_path / "set").write_text("old")
    cli("compress", "--method", "random", "-o", "set", "--force")
    assert len(dctoolkit.load(tmp_path / "set")) == 100


def test_methods_are_listed_and_their_options_are_flags(cli):
    assert {line.split()[0] for line in cli("methods").stdout.splitlines()} >= set(METHODS)
    assert "--teacher-epochs" in cli("compress", "--method", "sre2l", "--help").stdout
    assert "--teacher-epochs" not in cli("compress", "--help").stdout


@pytest.mark.parametrize("command", [[], ["compress"]])
def test_help_imports_no_torch(command):
    result = python("-X", "importtime", "-m", "dctoolkit", *command, "--help")
    assert "Usage: dctoolkit" in result.stdout
    assert "pluggy" in result.stderr
    assert "torch" not in result.stderr


def test_class_names_reach_the_terminal_as_text(cli, make_folder):
    names = {"[red]x": 2, "\x1b[2Jy": 2, ":smile:": 6}
    make_folder("set/test", names, seed=1)
    pick(make_folder("set/train", names).parent, ipc=2).save("set.st")
    for result in (
        cli("info", "set.st"),
        cli("evaluate", "set.st", "--model", "mlp", "--seeds", 1),
    ):
        assert "\x1b" not in result.output
        assert all(text in result.stdout for text in ("[red]x", r"\x1b[2Jy", ":smile:"))
    assert "balanced" in result.stdout


def test_the_cache_can_be_found_and_cleared(cli, make_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("DCTOOLKIT_CACHE", str(tmp_path / "cache"))
    pick(make_folder("set", {"a": 1, "b": 1}), ipc=1)
    assert str(tmp_path / "cache") in cli("cache").stdout
    assert list(tmp_path.glob("cache/decoded/*"))
    cli("cache", "--clear")
    assert not list(tmp_path.glob("cache/decoded/*"))


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("90s", 90), ("1.5m", 90), ("1h 30min", 5400)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "count"),
    [
        ("300kB", 300_000),
        ("307,200", 307_200),
        ("300 KiB", 307_200),
        ("1.1MB", 1_100_000),
        (99, 99),
    ],
)
def test_byte_counts(text, count):
    assert parse_bytes(text) == count


@pytest.mark.parametrize("text", ["1,5MB", "0", "-3kB", "lots", True])
def test_an_unclear_byte_count_is_refused(text):
    with pytest.raises(dctoolkit.OptionError, match="such as 300kB"):
        parse_bytes(text)


def test_a_legacy_code_page_prints_what_it_can(make_folder, tmp_path):
    data = make_folder("猫 data", {"кот": 2, "猫": 2})
    words = ["-m", "dctoolkit", "compress", data, "--method=random", "--ipc=1", "-o", "猫 set"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1251"}
    result = python(*words, cwd=tmp_path, env=environment, encoding="cp1251")
    assert result.returncode == 0, result.stderr
    assert "8x8 colour" in result.stdout
    assert "кот" in result.stderr
    assert 'dctoolkit evaluate "\\u732b set"' in result.stdout


@pytest.mark.parametrize(
    ("word", "sh", "cmd"),
    [
        ("--keep=95%", "--keep=95%", "--keep=95%"),
        ("my set & more", '"my set & more"', '"my set & more"'),
        ("it's", '"it\'s"', '"it\'s"'),
        ("$HOME", "'$HOME'", '"$HOME"'),
        ("%PATH%", "%PATH%", '""^%"PATH"^%""'),
        ("C:\\my sets\\", "'C:\\my sets\\'", '"C:\\my sets\\\\"'),
    ],
)
def test_a_suggested_command_keeps_text_as_text(word, sh, cmd):
    assert command_line([word], windows=False) == sh
    assert shlex.split(sh) == [word]
    assert command_line([word], windows=True) == cmd
