"""How well each proxy ranks the papers' ConvNets: `python -m benchmarks.search DATA`.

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

import dctoolkit
from benchmarks.harness import HERE, Results, compress_cold, device_name
from dctoolkit import CondensedSet, DivergenceError, Images, Recipe
from dctoolkit.data.split import Request
from dctoolkit.evaluation.references import find_references
from dctoolkit_nni import FAILED, ConvNetSpace, ProxyCheck, Trial
from dctoolkit_nni.check import draw
from dctoolkit_nni.proxy import REAL_RECIPE, proxy_recipe, seeded, stopped_early
from dctoolkit_nni.study import build

NETWORKS, TUNING = 36, 18
SET = ("--bytes=307200", "--holdout=0.03", "--time=3m")


def trial(
    space: Any,
    sample: dict[str, Any],
    device: str,
    data: CondensedSet | Images,
    recipe: Recipe,
    *scored: Images,
) -> dict[str, Any]:
    """The cost is that of training, and of scoring on the first of `scored`.

    It is given as processor time, and as images trained on, of which one scored counts a third.
    """
    began = time.process_time()
    with seeded(0):
        network = build(space, sample)
    try:
        dctoolkit.fit(network, data, recipe, device=device)
    except DivergenceError:
        return {"scores": [FAILED] * len(scored), "seconds": time.process_time() - began}
    scores = [dctoolkit.accuracy(network, scored[0])]
    seconds = round(time.process_time() - began, 2)
    scores += [dctoolkit.accuracy(network, images) for images in scored[1:]]
    return {
        "scores": [round(score, 2) for score in scores],
        "seconds": seconds,
        "images": round(recipe.epochs * len(data) + len(scored[0]) / 3),
        "trained on": device_name(device),
    }


def proxies(
    made: CondensedSet, real: Images, truth: Recipe, steps: int
) -> dict[str, tuple[Any, Recipe]]:
    """Each sees the same number of images."""
    recipe = proxy_recipe(made, steps)

    class Stopped(Recipe):
        def lr_at(self, fraction: float) -> float:
            return truth.lr_at(fraction * self.epochs / truth.epochs)

    return {
        "condensed": (made, recipe),
        # The one that `search` offers: the proxy's whole short schedule, on real images.
        "early stopping": (real, stopped_early(recipe, len(made), len(real), truth)),
        # The real recipe itself, cut off: its rate is still rising.
        "cut off": (real, Stopped(**vars(truth) | {"epochs": steps * recipe.batch / len(real)})),
    }


@click.command()
@click.argument("data", type=click.Path(exists=True, resolve_path=True, path_type=Path))
@click.option("--tuning", is_flag=True, help="Use the networks that are set aside for tuning.")
@click.option("--only", default="", help="A regular expression for the keys to measure.")
@click.option("--width", "widths", multiple=True, default=(32, 64, 128, 256), show_default=True)
@click.option("--networks", default=NETWORKS, type=click.IntRange(4, NETWORKS), show_default=True)
@click.option("--truth-epochs", default=REAL_RECIPE.epochs, show_default=True)
@click.option("--steps", default=300, show_default=True, help="Of each proxy.")
@click.option("--device", default="cpu", show_default=True, help="Where the networks train.")
def main(
    data: Path,
    tuning: bool,
    only: str,
    widths: tuple[int, ...],
    networks: int,
    truth_epochs: int,
    steps: int,
    device: str,
) -> None:
    results, file = Results("search"), HERE / "sets" / "search.safetensors"
    if not file.exists():
        results.forget(lambda key: key.startswith(("condensing", "condensed")))
    results.once("condensing", partial(compress_cold, data, file, *SET))
    made, truth = dctoolkit.load(file), replace(REAL_RECIPE, epochs=truth_epochs)
    found = dctoolkit.held_out(made, train=data)
    real, validation = found.real, found.validation
    assert real
    test = find_references(made, None, data, False, Request()).test
    space = ConvNetSpace(made.shape, len(made.classes), widths=widths)
    samples = draw(space, NETWORKS + TUNING, seed=0)
    samples = samples[NETWORKS:] if tuning else samples[:networks]
    results.once("truth's recipe", lambda: {"recipe": repr(truth), "images": len(real)})

    arms = {"truth": (real, truth, validation, *([] if tuning else [test]))}
    arms |= {name: (*arm, validation) for name, arm in proxies(made, real, truth, steps).items()}
    rows: dict[str, list[Any]] = {name: [] for name in arms}
    for name, arm in arms.items():
        for number, sample in enumerate(samples, NETWORKS * tuning):
            key = f"{name} | {number}: {' '.join(map(str, sample.values()))}"
            if re.search(only, key):
                results.once(key, partial(trial, space, sample, device, *arm))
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
                check.plot(HERE.parent / "docs" / "search.png")


def _trial(sample: dict[str, Any], row: dict[str, Any]) -> Trial:
    return Trial(sample=sample, score=row["scores"][-1], seconds=row["seconds"])


if __name__ == "__main__":
    main()
