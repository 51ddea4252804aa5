"""SRe2L against random images with the same teacher: `python -m benchmarks.sre2l DATA`.

`--only 224` runs a pretrained teacher at full size, and `--only "new head"` gives it classes that
it does not know; both need a download.
"""

import re
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import click
import timm
import torch
from torchvision.utils import save_image

import dctoolkit
from benchmarks.harness import HERE, Results, run_compress
from dctoolkit_methods.sre2l.class_names import imagenet_names, match

SETS = ("tiny-imagenet-10", "cifar10", "fashion-mnist")
PHOTOGRAPHS = ("clothing", "trashnet")
PRETRAINED = "--teacher=timm/resnet18.a1_in1k"
CLASSES = (
    "goldfish,king penguin,golden retriever,monarch,beacon,lifeboat,school bus,teapot,orange,pizza"
)


def compress(
    name: str, cache: str, *flags: object
) -> tuple[dctoolkit.CondensedSet, dict[str, Any]]:
    file = HERE / "sets" / f"sre2l_{name}.safetensors"
    cost = run_compress(cache, file, "--method=sre2l", *flags)
    made = dctoolkit.load(file)
    return made, cost | {"steps": made.metadata.steps, "bytes": made.nbytes}


def against_random(data: Path) -> dict[str, Any]:
    """The run from noise finds the first run's teacher in the cache, and recovers for as long."""
    with tempfile.TemporaryDirectory() as cache:
        made, cost = compress(data.name, cache, data, "--time=5m")
        noise, _ = compress(
            f"{data.name}_noise", cache, data, "--time=2m", "--init=noise", "--class-weight=0"
        )
    assert made.teacher
    assert noise.teacher
    torch.testing.assert_close(made.teacher.weights(), noise.teacher.weights())
    row = dctoolkit.evaluate(made, train=data).comparisons[0]
    from_noise = dctoolkit.evaluate(noise, train=data, control=False).comparisons[0]
    assert row.control
    assert row.hard
    scores = {"accuracy": row.condensed, "control": row.control, "hard": row.hard.condensed}
    scores |= {"from noise": from_noise.condensed}
    return cost | {key: [round(x, 2) for x in s.accuracy.values] for key, s in scores.items()}


def with_new_head(data: Path) -> dict[str, Any]:
    """A student from scratch, whose control has the same teacher; and a probe of the images."""
    with tempfile.TemporaryDirectory() as cache:
        flags = (PRETRAINED, "--size=64", "--time=5m")
        made, cost = compress(f"{data.name}_new_head", cache, data, *flags)
    assert made.metadata.options["new_head"]
    for protocol in ("quick", "probe"):
        row = dctoolkit.evaluate(made, train=data, protocol=protocol, whole=False).comparisons[0]
        assert row.control
        scores = {protocol: row.condensed, f"{protocol} control": row.control}
        cost |= {key: [round(x, 2) for x in s.accuracy.values] for key, s in scores.items()}
    return cost


@torch.no_grad()
def at_full_size(name: str, *flags: object) -> dict[str, Any]:
    """Also count the images whose class another pretrained network puts in its top five."""
    with tempfile.TemporaryDirectory() as cache:
        made, cost = compress(name, cache, PRETRAINED, "--size=224", *flags)
    other = timm.create_model("resnet50.a1_in1k", pretrained=True).eval()
    mean, std = (torch.tensor(other.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    images = made.images / 255
    save_image(images, HERE / "sets" / f"sre2l_{name}.jpg", nrow=5)
    wanted = torch.tensor(match(made.classes, imagenet_names()))[made.labels]
    top = other((images - mean) / std).topk(5).indices
    return cost | {"images": len(images), "in top five": int((top == wanted[:, None]).sum())}


@click.command()
@click.argument("data", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--only", default="", help="A regular expression for the keys to measure.")
def main(data: Path, only: str) -> None:
    plan = {name: partial(against_random, data / name) for name in SETS} | {
        "224 px, with data": partial(at_full_size, "224", data / SETS[0], "--ipc=2", "--time=5m"),
        "224 px, no data": partial(
            at_full_size,
            "no_data",
            f"--classes={CLASSES}",
            "--ipc=1",
            "--steps=300",
            "--curriculum",
        ),
    }
    plan |= {f"new head, {name}": partial(with_new_head, data / name) for name in PHOTOGRAPHS}
    results = Results("sre2l")
    for key, measure in plan.items():
        if re.search(only, key):
            results.once(key, measure)


if __name__ == "__main__":
    main()
