"""The data card of an export: all that is needed to train on it without dctoolkit."""

import json
from collections.abc import Sequence
from typing import Any

from dctoolkit.images.augment import FAMILIES
from dctoolkit.sets.command import making_command
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.utils.progress import printable
from dctoolkit.utils.records import to_json
from dctoolkit.utils.units import format_shape

_LISTED = 20  # classes
_SCHEDULES = {
    "halfway": "which drops to a tenth halfway",
    "cosine": "which falls along a cosine",
    "triangle": "which rises for 15% of the run and then falls to 0",
}


def card_of(condensed: CondensedSet, order: Sequence[int]) -> dict[str, Any]:
    """Plain values. `order` is the set's number for each of the export's classes."""
    metadata, space = condensed.metadata, condensed.metadata.real_space
    channels = list(zip(space.low, space.high, space.mean, space.std, strict=True))
    # A recipe for a teacher's labels does not suit the hard ones that are exported in their place.
    exported = condensed if condensed.labeller.per_image else condensed.with_hard_labels()
    recipe = dict(vars((exported if condensed.soft else condensed).student))
    card = {
        "images": len(condensed),
        "shape": condensed.shape,
        "classes": [condensed.classes[number] for number in order],
        "source_labels": metadata.label_values and [metadata.label_values[n] for n in order],
        "mean": [(mean - low) / (high - low) for low, high, mean, _ in channels],
        "std": [std / (high - low) for low, high, _, std in channels],
        "source_range": {"low": space.low, "high": space.high},
        "augmentation": recipe.pop("augmentation"),
        "recipe": recipe,
        "soft_labels": exported.soft,
        "labels_left_behind": condensed.soft and not exported.soft,
        "backbone": metadata.backbone,
        "method": metadata.method,
        "source": metadata.source.name,
        "command": making_command(condensed),
        "versions": metadata.versions,
    }
    return json.loads(to_json(**card))


def markdown(card: dict[str, Any], layout: str) -> str:
    """A user's text stands only in indented blocks, where Markdown reads none of it."""
    classes, recipe, augmentation = card["classes"], card["recipe"], card["augmentation"]
    listed = [f"{number:>3}  {name}" for number, name in enumerate(classes[:_LISTED])]
    more = [f"     and {len(classes) - _LISTED:,} more"] * (len(classes) > _LISTED)
    mean, std = (", ".join(f"{value:.5g}" for value in card[key]) for key in ("mean", "std"))
    parts = [
        "# A condensed image data set",
        f"{card['images']:,} images, {format_shape(card['shape'])}, in {len(classes):,} classes. "
        f"They are not anonymised, and may closely resemble the real ones. {layout}",
        "## Classes",
        _block(*listed, *more),
        "## Normalisation",
        "Divide the bytes by 255, as `ToTensor` does. Then normalise, test images too, with",
        _block(f"mean = [{mean}]", f"std = [{std}]"),
        "## Augmentation",
    ]
    if families := augmentation["families"]:
        how = "all of these in turn" if augmentation["chained"] else "one of these to each batch"
        parts.append(f"The images lose accuracy without it. After normalising, apply {how}:")
        parts.append("\n".join(f"- {name}: {FAMILIES[name].__doc__}" for name in families))
    else:
        parts.append("None.")
    parts.append("## Training")
    if card["backbone"]:
        parts += ["The set was made for a linear probe on this network:", _block(card["backbone"])]
    optimiser = (
        f"SGD with momentum {recipe['momentum']:g}" if recipe["optimiser"] == "sgd" else "AdamW"
    )
    warmup = f", after {recipe['warmup']:g} epochs of warm-up" * bool(recipe["warmup"])
    mixing = f", with {recipe['mixing']} at α = {recipe['mixing_alpha']:g}"
    parts.append(
        f"From scratch, train for {recipe['epochs']:,g} epochs in batches of {recipe['batch']}"
        f"{mixing * (recipe['mixing'] != 'none')}. Use {optimiser}, a weight decay of "
        f"{recipe['weight_decay']:g} and a learning rate of {recipe['lr']:g}, "
        f"{_SCHEDULES[recipe['schedule']]}{warmup}."
    )
    if card["soft_labels"]:
        parts.append("Take the cross-entropy against the soft labels, which are probabilities.")
    if card["labels_left_behind"]:
        parts.append("The set's soft labels differ for each crop, so only hard labels are here.")
    made_with = ", ".join(f"{name} {version}" for name, version in card["versions"].items())
    command = card["command"] or f"{card['source']}, by {card['method']}"
    parts += ["## How it was made", _block(command, f"with {made_with}")]
    return "\n\n".join(parts) + "\n"


def _block(*lines: str) -> str:
    return "\n".join(f"    {printable(line)}" for line in lines)
