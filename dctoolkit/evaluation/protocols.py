"""The evaluation protocols: which network learns from a set, how, and how many times."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from torch import nn

from dctoolkit.errors import OptionError
from dctoolkit.images.augment import PUBLISHED, Augmentation
from dctoolkit.networks.backbone import DEFAULT_BACKBONE, BackboneSpec
from dctoolkit.networks.factory import NetworkSpec
from dctoolkit.networks.zoo import is_pretrained
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.training.recipe import Recipe

Model = NetworkSpec | BackboneSpec

PROTOCOLS = ("quick", "probe", "finetune", "fixed", "paper", "paper-dc")
FOR_PRETRAINED = ("probe", "finetune")

_QUICK_BATCH = 25  # in so short a run, more steps teach more than larger ones
_QUICK_STEPS = 400  # for 100 images in 10 classes
_TINY, _TINY_SHARE = 16 * 16, 0.5  # images of so few pixels are learnt in this share of the steps


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """A protocol as it applies to one set."""

    model: str
    recipe: Recipe
    """With the epochs that make `steps` on this set."""
    steps: int
    """For the set and its controls alike."""
    seeds: int = 3
    controls: int = 3
    whole_epochs: int = 0
    """What training in full means for the whole data, where that is more than `steps`."""
    whole_steps: int = 0
    """The most steps that the whole data gets unless it is asked for in full."""
    full_batches: bool = False
    """Whether a batch runs on into the next epoch, so that each has exactly `recipe.batch`."""


def protocol_for(name: str, condensed: CondensedSet, count: int | None = None) -> Protocol:
    """Any protocol but `probe`, which trains no network. `count` stands in for the set's size."""
    count, student = count or len(condensed), condensed.student
    safe = condensed.metadata.augmentation.chain
    if name == "quick":
        return _quick(condensed, count)
    if name == "fixed":
        augmentation = Augmentation(safe(*PUBLISHED).families)
        recipe = Recipe(batch=50, lr=0.03, schedule="triangle", augmentation=augmentation)
        recipe = lasting(recipe, 5000, count)
        return Protocol(
            model="convnet", recipe=recipe, steps=5000, whole_steps=5000, full_batches=True
        )
    if name == "finetune":
        recipe = Recipe(batch=16, optimiser="adamw", lr=3e-3, weight_decay=0.05)
        recipe = replace(recipe, schedule="triangle", augmentation=safe("scale", "crop", "flip"))
        steps = max(60, 10 * recipe.batches(count))
        return Protocol(
            model=DEFAULT_BACKBONE,
            recipe=lasting(recipe, steps, count),
            steps=steps,
            whole_epochs=10,
            whole_steps=120,
        )
    recipe = {"paper": student, "paper-dc": Recipe(epochs=300, augmentation=Augmentation(()))}[name]
    return Protocol(
        model="convnet",
        recipe=recipe,
        steps=recipe.steps(count),
        whole_epochs=300,
        whole_steps=1000,
    )


def _quick(condensed: CondensedSet, count: int) -> Protocol:
    """The steps grow with the cube root of the images, and the square root of the classes."""
    classes, (_, height, width) = len(condensed.classes), condensed.shape
    least = _QUICK_STEPS * math.sqrt(max(1, classes / 10))
    tiny = height * width <= _TINY
    steps = round(least * (_TINY_SHARE if tiny else 1) * math.cbrt(max(1, count / 100)))
    recipe = replace(condensed.student, batch=_QUICK_BATCH, schedule="triangle", warmup=0)
    recipe = recipe if condensed.labeller.student else replace(recipe, lr=0.015)
    return Protocol(
        model=f"convnet:width={32 if classes <= 20 else 64}",
        recipe=lasting(recipe, steps, count),
        steps=steps,
        controls=20 if tiny else 5,
        whole_epochs=15,
        whole_steps=round(2.5 * least),
    )


def lasting(recipe: Recipe, steps: int, images: int) -> Recipe:
    """The recipe, for as many epochs of that many images as make `steps`."""
    epochs = steps / recipe.batches(images)
    return replace(recipe, epochs=epochs, warmup=recipe.warmup * epochs / recipe.epochs)


def has_weights(model: Model) -> bool:
    """Whether it is a pretrained network: a tagged name, `ARCHITECTURE=FILE` or a module."""
    if isinstance(model, str):
        return is_pretrained(model) or re.match(r"[\w./-]+=", model) is not None
    return isinstance(model, nn.Module)


def choose_protocol(name: str | None, models: Sequence[Model], backbone: str | None) -> str:
    """The one that is named; else what suits the named networks; else what the set was made for."""
    if name is not None:
        if name not in PROTOCOLS:
            raise OptionError(f"protocol must be one of {', '.join(PROTOCOLS)}, not {name!r}")
        return name
    pretrained = {has_weights(model) for model in models} or {backbone is not None}
    if len(pretrained) > 1:
        raise OptionError(
            "pretrained networks are probed and the others are trained from scratch; "
            "name one kind at a time, or one --protocol for all"
        )
    return "probe" if pretrained.pop() else "quick"


def default_model(name: str, condensed: CondensedSet) -> str:
    if name not in FOR_PRETRAINED:
        return protocol_for(name, condensed).model
    backbone = condensed.metadata.backbone or ""  # a file or a module cannot be opened by its name
    return backbone if re.fullmatch(r"(timm|torchvision)/[\w.-]+", backbone) else DEFAULT_BACKBONE
