"""The evaluation protocols: which network is trained, how, and how many times."""

import math
from dataclasses import dataclass, replace

from dctoolkit.errors import OptionError
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.training.recipe import Recipe

_QUICK_BATCH = 25  # in so short a run, more steps teach more than larger ones
_QUICK_STEPS = 600  # for 100 images; it grows with the cube root of their number


@dataclass(frozen=True, kw_only=True)
class Protocol:
    model: str
    seeds: int
    recipe: Recipe


def protocol_for(name: str, condensed: CondensedSet) -> Protocol:
    """`paper` is the published one, which for a set with soft labels is its own student recipe."""
    if name == "paper":
        return Protocol(model="convnet", seeds=3, recipe=condensed.student)
    if name != "quick":
        raise OptionError(f"protocol must be 'quick' or 'paper', not {name!r}")
    recipe = (
        condensed.student if condensed.labeller.student else replace(condensed.student, lr=0.015)
    )
    recipe = replace(recipe, batch=_QUICK_BATCH, schedule="triangle")
    steps = _QUICK_STEPS * math.cbrt(max(1, len(condensed) / 100))
    recipe = replace(recipe, epochs=round(steps / recipe.batches(len(condensed)), 2))
    return Protocol(model="convnet:width=64", seeds=3, recipe=recipe)
