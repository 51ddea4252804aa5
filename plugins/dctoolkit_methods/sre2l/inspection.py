"""Fit an outside teacher to the data, and check it on real images before anything rests on it."""

from dataclasses import replace

import torch
from torch import Tensor

from dctoolkit import (
    IMAGENET,
    Fitted,
    Fitting,
    OptionError,
    Pretrained,
    Run,
    Shape,
    Statistics,
    build_network,
    predict,
)
from dctoolkit_methods.losses.batch_norm_distance import batch_norm_gaps, relative_distance

_ROUNDS, _ROUND, _CHECK_SHARE = 8, 20, 0.2  # of the check; its images; its share of the time
_FOR_STATISTICS = 32
_LEAST_SKILL = 0.15  # of the way from guessing to always right
_MOSTLY, _FEWEST_FOR_A_SWAP = 0.75, 6


def input_shape(found: Pretrained, shape: Shape) -> Shape:
    """What the network is given for images of this shape."""
    channels = found.channels or shape[0]
    if shape[0] not in (1, channels):
        raise OptionError(f"the teacher takes {channels} channels, not {shape[0]}")
    if found.statistics and len(found.statistics[0]) not in (1, channels):
        raise OptionError(f"teacher_mean needs one number, or {channels}")
    return channels, found.side or shape[1], found.side or shape[2]


@torch.no_grad()
def count_outputs(found: Pretrained, shape: Shape) -> int:
    try:
        outputs = found.network.eval()(torch.zeros(1, *input_shape(found, shape)))
    except (RuntimeError, AssertionError) as error:
        cause = str(error).splitlines()[0]
        raise OptionError(
            f"the teacher cannot take these images (try --teacher-size): {cause}"
        ) from error
    if not isinstance(outputs, Tensor) or outputs.ndim != 2:
        raise OptionError("a teacher must return one tensor of logits, a row for each image")
    return outputs.shape[1]


def fitted(found: Pretrained, run: Run, classes: int, outputs: tuple[int, ...]) -> Fitted:
    """The network for the set's normalised images, by way of pixels from 0 to 1."""
    assert found.statistics
    space, channels = run.real.space, input_shape(found, run.task.shape)[0]
    low, high, ours, spread, mean, deviation = map(
        torch.tensor, (space.low, space.high, space.mean, space.std, *found.statistics)
    )
    affine = spread / (high - low) / deviation, ((ours - low) / (high - low) - mean) / deviation
    scale, shift = (tuple(values.expand(channels).tolist()) for values in affine)
    fitting = Fitting(scale=scale, shift=shift, side=found.side, classes=classes, outputs=outputs)
    return Fitted(found.network, fitting).to(run.device).eval()


@torch.no_grad()
def likeliest_statistics(found: Pretrained, run: Run) -> Statistics:
    """The usual normalisation under which real images come nearest to the stored statistics."""
    space = run.real.space
    low, high, mean, std = map(torch.tensor, (space.low, space.high, space.mean, space.std))

    def of_pixels(mean: Tensor | float, std: Tensor | float) -> Statistics:
        return tuple(((mean - low) / (high - low)).tolist()), tuple((std / (high - low)).tolist())

    usual: dict[str, Statistics] = {
        "the data's values as they are": of_pixels(0.0, 1.0),
        "the data's mean and deviation": of_pixels(mean, std),
        "a mean and deviation of 0.5": ((0.5,), (0.5,)),
    } | ({"ImageNet's": IMAGENET} if input_shape(found, run.task.shape)[0] == 3 else {})
    count = _FOR_STATISTICS if run.seconds_left() > 0 else 2
    images = run.real.take(torch.randperm(len(run.real))[:count])

    def distance(name: str) -> float:
        network = fitted(replace(found, statistics=usual[name]), run, 1, (0,))
        return float(relative_distance(*batch_norm_gaps(network, lambda: network(images))[1:]))

    name = min(usual, key=distance)
    run.note(f"The teacher's normalisation seems to be: {name} (--teacher-mean sets it).")
    return usual[name]


@torch.no_grad()
def check_accuracy(network: Fitted, run: Run, by_name: bool) -> None:
    """Refuse a teacher that guesses or, where its class order was assumed, that swaps classes."""
    counts, labels = _confusion(network, run)
    if not counts.any():
        return
    right = float(counts[range(len(labels)), labels].sum() / counts.sum())
    run.note(f"The teacher is right on {right:.0%} of {int(counts.sum())} training images.")
    swapped = [
        f"{run.task.names[label]!r} {run.task.names[int(row.argmax())]!r}"
        for label, row in zip(labels, counts, strict=True)
        if row.argmax() != label and row.max() >= max(_MOSTLY * row.sum(), _FEWEST_FOR_A_SWAP)
    ]
    chance = 1 / run.task.num_classes
    guessing = right < chance + _LEAST_SKILL * (1 - chance)
    if guessing or (len(swapped) > 1 and not by_name):
        calls = f" and calls {', and '.join(swapped[:2])}" if swapped else ""
        raise OptionError(
            f"the teacher is right on {right:.0%} of the real images{calls}; give its class order "
            "(--teacher-classes) and normalisation (--teacher-mean, --teacher-std), or --new-head"
        )


def _confusion(network: Fitted, run: Run) -> tuple[Tensor, list[int]]:
    """How often the images of some classes are given each class, and which those classes are."""
    labels = torch.randperm(run.task.num_classes)[:_ROUND].tolist()
    counts, each = torch.zeros(len(labels), run.task.num_classes), _ROUND // len(labels)
    pools = [run.real.choose(label, _ROUNDS * each) for label in labels]
    for step in run.steps(_ROUNDS, share=_CHECK_SHARE, stage="Checking the teacher", counts=counts):
        new = torch.zeros_like(counts)
        for row, pool in step.share(enumerate(pools)):
            if len(chosen := pool[step.index * each :][:each]):
                guesses = predict(network, run.real.take(chosen)).argmax(1).cpu()
                new[row] = guesses.bincount(minlength=run.task.num_classes)
        counts += step.total(new)
    return counts, labels


@torch.no_grad()
def is_rebuilt(found: Pretrained, shape: Shape, classes: int) -> bool:
    """Whether the architecture's name and the weights alone give this very function."""
    if found.architecture is None:
        return False
    images = torch.randn(1, *(shape := input_shape(found, shape)))
    try:
        with torch.device("meta"):  # as `load` does first, which a few architectures cannot
            build_network(found.architecture, shape, classes)
        network = build_network(found.architecture, shape, classes)
        network.load_state_dict(found.network.state_dict())
        again = network.eval()(images)
    except (RuntimeError, AssertionError, OptionError):
        return False
    expected = found.network.eval()(images)
    return bool((again - expected).abs().max() <= 0.01 * expected.abs().max())
