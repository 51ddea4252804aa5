"""How well each proxy ranks the papers' ConvNets: `python -m benchmarks.search FASHION_MNIST`.

The ground truth is each network's test accuracy after training on the real images. With `--tuning`,
other networks are drawn, and the truth is taken on the validation images instead. For CIFAR-10 at a
thirtieth of the cost: `CIFAR10 --name cifar10 --networks 24 --truth-epochs 3 --steps 150`.
"""

import re
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click
import torch

import dctoolkit
from benchmarks.harness import HERE, Results, compress_cold
from dctoolkit import CondensedSet, DivergenceError, Images, Recipe
from dctoolkit.data.split import Request
from dctoolkit.evaluation.references import find_references
from dctoolkit_nni import FAILED, ConvNetSpace, ProxyCheck, Trial
from dctoolkit_nni.check import draw
from dctoolkit_nni.proxy import REAL_RECIPE, proxy_recipe, stopped_early
from dctoolkit_nni.study import build

TUNING = 10
WIDTHS = (32,)  # the wider ones take hours on a CPU


def trial(
    space: Any, sample: dict[str, Any], data: CondensedSet | Images, recipe: Recipe, *scored: Images
) -> dict[str, Any]:
    """The cost is the processor time to build, train, and score on the first of `scored`."""
    began = time.process_time()
    torch.manual_seed(0)
    network = build(space, sample)
    try:
        dctoolkit.fit(network, data, recipe)
    except DivergenceError:
        return {"scores": [FAILED] * len(scored), "seconds": time.process_time() - began}
    scores = [dctoolkit.accuracy(network, scored[0])]
    seconds = round(time.process_time() - began, 2)
    scores += [dctoolkit.accuracy(network, images) for images in scored[1:]]
    return {"scores": [round(score, 2) for score in scores], "seconds": seconds}


def proxies(
    made: CondensedSet, data: Path, real: Images, truth: Recipe, steps: int
) -> dict[str, tuple[Any, Recipe]]:
    """Each sees the same number of images."""
    recipe = proxy_recipe(made, steps)
    settings = {"ipc": 10, "factor": made.metadata.factor, "holdout": made.metadata.source.holdout}
    augment = ",".join(made.metadata.augmentation.families)
    subset = dctoolkit.compress(data, "random", augment=augment, progress=False, **settings)
    share = steps * recipe.batch / len(real)

    class Stopped(Recipe):
        def lr_at(self, fraction: float) -> float:
            return truth.lr_at(fraction * self.epochs / truth.epochs)

    return {
        "condensed": (made, recipe),
        "random subset": (subset, recipe),
        # The real recipe itself, cut off: its rate is still rising.
        "early stopping": (real, Stopped(**vars(truth) | {"epochs": share})),
        # A stronger rival, and the one that `search` offers: the proxy's whole short schedule.
        "short real run": (real, stopped_early(recipe, len(made), len(real), truth)),
    }


def condense(data: Path, file: Path) -> dict[str, Any]:
    return compress_cold(data, file, "--ipc=10", "--holdout=0.03", "--time=3m")


@click.command()
@click.argument("data", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--tuning", is_flag=True, help="Use the networks that are set aside for tuning.")
@click.option("--only", default="", help="A regular expression for the keys to measure.")
@click.option("--name", default="", help="Keeps this setting's results apart from the others'.")
@click.option("--networks", default=36, show_default=True)
@click.option("--truth-epochs", default=1, show_default=True)
@click.option("--steps", default=100, show_default=True, help="Of each proxy.")
def main(
    data: Path, tuning: bool, only: str, name: str, networks: int, truth_epochs: int, steps: int
) -> None:
    stem, truth = f"search-{name}".rstrip("-"), replace(REAL_RECIPE, epochs=truth_epochs)
    results, file = Results(stem), HERE / "sets" / f"{stem}.safetensors"
    if not file.exists():
        results.forget(lambda key: key.startswith(("condensing", "condensed")))
    results.once("condensing", partial(condense, data, file))
    made = dctoolkit.load(file)
    found = dctoolkit.held_out(made, data)
    real, validation = found.real, found.validation
    assert real
    test = find_references(made, None, data, False, Request()).test
    space = ConvNetSpace(made.shape, len(made.classes), widths=WIDTHS)
    samples = draw(space, networks + TUNING, seed=0)
    samples = samples[networks:] if tuning else samples[:networks]
    results.once("truth's recipe", lambda: {"recipe": repr(truth), "images": len(real)})

    arms = {"truth": (real, truth, validation, *([] if tuning else [test]))}
    arms |= {
        name: (*arm, validation) for name, arm in proxies(made, data, real, truth, steps).items()
    }
    rows: dict[str, list[Any]] = {name: [] for name in arms}
    for name, arm in arms.items():
        for sample in samples:
            key = f"{name} | {' '.join(map(str, sample.values()))}"
            if re.search(only, key):
                results.once(key, partial(trial, space, sample, *arm))
            rows[name].append(results.rows.get(key))

    truths = rows.pop("truth")
    for name, own in rows.items():
        if all(own) and all(truths):
            check = ProxyCheck(
                tuple(
                    replace(_trial(sample, row), real=_trial(sample, true))
                    for sample, row, true in zip(samples, own, truths, strict=True)
                )
            )
            print(f"{name}: {check}")
            if name == "condensed" and not tuning:
                check.plot(HERE.parent / "docs" / f"{stem}.png")


def _trial(sample: dict[str, Any], row: dict[str, Any]) -> Trial:
    return Trial(sample=sample, score=row["scores"][-1], seconds=row["seconds"])


if __name__ == "__main__":
    main()
