"""How well each proxy ranks the papers' ConvNets: `python -m benchmarks.search FASHION_MNIST`.

The ground truth is each network's test accuracy after training on the real images. With `--tuning`,
other networks are drawn, and the truth is taken on the validation images instead.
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
from benchmarks.harness import HERE, Results, run_python
from dctoolkit import CondensedSet, DivergenceError, Images, Recipe
from dctoolkit.data.split import Request
from dctoolkit.evaluation.references import find_references
from dctoolkit_nni import FAILED, ConvNetSpace, ProxyCheck, Trial
from dctoolkit_nni.check import draw
from dctoolkit_nni.proxy import REAL_RECIPE, proxy_recipe
from dctoolkit_nni.study import build

REPORTED, TUNING = 36, 10
WIDTHS = (32,)  # the wider ones take hours on a CPU
TRUTH = replace(REAL_RECIPE, epochs=1)
STEPS = 100
MAKING = ("--ipc=10", "--holdout=0.03")
FILE = HERE / "sets" / "search.safetensors"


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


def proxies(made: CondensedSet, data: Path, real: Images) -> dict[str, tuple[Any, Recipe]]:
    """Each sees the same number of images."""
    recipe = proxy_recipe(made, STEPS)
    settings = {"ipc": 10, "factor": made.metadata.factor, "holdout": made.metadata.source.holdout}
    augment = ",".join(made.metadata.augmentation.families)
    subset = dctoolkit.compress(data, "random", augment=augment, progress=False, **settings)
    share = STEPS * recipe.batch / len(real)
    return {
        "condensed": (made, recipe),
        "random subset": (subset, recipe),
        # The real recipe itself, cut off: its rate is still rising.
        "early stopping": (real, _Stopped(**vars(TRUTH) | {"epochs": share})),
        # A stronger rival: the proxy's whole short schedule, on real images that never repeat.
        "short real run": (real, replace(recipe, epochs=share, augmentation=TRUTH.augmentation)),
    }


class _Stopped(Recipe):
    def lr_at(self, fraction: float) -> float:
        return TRUTH.lr_at(fraction * self.epochs / TRUTH.epochs)


def condense(data: Path) -> dict[str, Any]:
    FILE.parent.mkdir(exist_ok=True)
    return run_python(
        ["-m", "dctoolkit", "compress", data, *MAKING, "--time=3m", "-o", FILE, "--force"]
    )


@click.command()
@click.argument("data", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--tuning", is_flag=True, help="Use the networks that are set aside for tuning.")
@click.option("--only", default="", help="A regular expression for the keys to measure.")
def main(data: Path, tuning: bool, only: str) -> None:
    results = Results("search")
    if not FILE.exists():
        results.forget(lambda key: key.startswith(("condensing", "condensed")))
    results.once("condensing", partial(condense, data))
    made = dctoolkit.load(FILE)
    found = dctoolkit.held_out(made, data)
    real, validation = found.real, found.test
    assert real
    test = find_references(made, None, data, False, Request()).test
    space = ConvNetSpace(made.shape, len(made.classes), widths=WIDTHS)
    samples = draw(space, REPORTED + TUNING, seed=0)
    samples = samples[REPORTED:] if tuning else samples[:REPORTED]
    results.once("truth's recipe", lambda: {"recipe": repr(TRUTH), "images": len(real)})

    arms = {"truth": (real, TRUTH, validation, *([] if tuning else [test]))}
    arms |= {name: (*arm, validation) for name, arm in proxies(made, data, real).items()}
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
                    replace(_trial(sample, row), real=_trial(sample, truth))
                    for sample, row, truth in zip(samples, own, truths, strict=True)
                )
            )
            print(f"{name}: {check}")
            if name == "condensed" and not tuning:
                check.plot(HERE.parent / "docs" / "search.png")


def _trial(sample: dict[str, Any], row: dict[str, Any]) -> Trial:
    return Trial(sample=sample, score=row["scores"][-1], seconds=row["seconds"])


if __name__ == "__main__":
    main()
