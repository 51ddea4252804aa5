"""Fit an outside teacher to the data, and check it on real images before anything rests on it."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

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

Affine = tuple[Sequence[float], Sequence[float]]
"""A scale and a shift."""

_SAMPLE, _MOST_CLASSES, _FOR_STATISTICS = 160, 20, 32
_LEAST_SKILL = 0.15  # of the way from guessing to always right
_MOSTLY = 0.75


@torch.no_grad()
def fit_inputs(found: Pretrained, run: Run) -> Fitting:
    """A fitting with no outputs chosen yet.

    Where the teacher's normalisation is not known, it is the usual one under which real images come
    nearest to the statistics that its BatchNorm layers stored.
    """
    network, channels = found.network.to(run.device).eval(), found.channels or run.task.shape[0]
    if run.task.shape[0] not in (1, channels):
        raise OptionError(f"the teacher takes {channels} channels, not {run.task.shape[0]}")
    fittings = {}
    for name, affine in _normalisations(run, found.statistics, channels).items():
        scale, shift = (tuple(torch.tensor(values).expand(channels).tolist()) for values in affine)
        fittings[name] = Fitting(scale=scale, shift=shift, side=found.side, classes=1, outputs=())
    name, fitting = next(iter(fittings.items()))
    blank = torch.zeros(2, *run.task.shape, device=run.device)
    try:
        outputs = network(Fitted(network, fitting).to(run.device).inputs(blank))
    except (RuntimeError, AssertionError) as error:
        cause = str(error).splitlines()[0]
        raise OptionError(
            f"the teacher cannot take these images (try --teacher-size): {cause}"
        ) from error
    if not isinstance(outputs, Tensor) or outputs.ndim != 2:
        raise OptionError("a teacher must return one tensor of logits, a row for each image")
    if len(fittings) > 1:
        images = run.real.take(torch.randperm(len(run.real))[:_FOR_STATISTICS])
        name = min(fittings, key=lambda key: _distance(network, fittings[key], images))
        run.note(f"The teacher's normalisation seems to be: {name} (--teacher-mean sets it).")
    return replace(fittings[name], classes=outputs.shape[1])


def _normalisations(run: Run, known: Statistics | None, channels: int) -> dict[str, Affine]:
    if known:
        return {"its own": _standardised(run, known)}
    usual: dict[str, Affine] = {
        "the data's values as they are": (run.real.space.std, run.real.space.mean),
        "the data's mean and deviation": ((1.0,), (0.0,)),
        "a mean and deviation of 0.5": _standardised(run, ((0.5,), (0.5,))),
    }
    return usual | ({"ImageNet's": _standardised(run, IMAGENET)} if channels == 3 else {})


def _standardised(run: Run, statistics: Statistics) -> Affine:
    """The scale and shift from the set's normalised values, by way of pixels from 0 to 1."""
    space = run.real.space
    low, high, ours, spread, mean, deviation = map(
        torch.tensor, (space.low, space.high, space.mean, space.std, *statistics)
    )
    scale, black = spread / (high - low) / deviation, (ours - low) / (high - low)
    return scale.tolist(), ((black - mean) / deviation).tolist()


def _distance(network: nn.Module, fitting: Fitting, images: Tensor) -> float:
    inputs = Fitted(network, fitting).to(images.device).inputs(images)
    return float(relative_distance(*batch_norm_gaps(network, lambda: network(inputs))[1:]))


@torch.no_grad()
def check_accuracy(network: Fitted, run: Run, by_name: bool) -> None:
    """Refuse a teacher that guesses or, where its class order was assumed, that swaps classes."""
    labels = torch.randperm(run.task.num_classes)[:_MOST_CLASSES].tolist()
    guesses = {
        label: predict(network, run.real.sample(label, _SAMPLE // len(labels))).argmax(1).cpu()
        for label in labels
    }
    right = float(torch.cat([own == label for label, own in guesses.items()]).float().mean())
    run.note(f"The teacher is right on {right:.0%} of the real images.")
    usual = {label: int(own.mode().values) for label, own in guesses.items()}
    swapped = [
        f"{run.task.names[label]!r} {run.task.names[other]!r}"
        for label, other in usual.items()
        if other != label and (guesses[label] == other).float().mean() >= _MOSTLY
    ]
    chance = 1 / run.task.num_classes
    guessing = right < chance + _LEAST_SKILL * (1 - chance)
    if guessing or (len(swapped) > 1 and not by_name):
        calls = f" and calls {', and '.join(swapped[:2])}" if swapped else ""
        raise OptionError(
            f"the teacher is right on {right:.0%} of the real images{calls}; give its class order "
            "(--teacher-classes) and normalisation (--teacher-mean, --teacher-std)"
        )


@torch.no_grad()
def is_rebuilt(network: Fitted, architecture: str, shape: Shape) -> bool:
    """Whether the architecture's name and the weights alone give this very function."""
    fitting, device = network.fitting, network.scale.device
    images = torch.randn(2, *shape, device=device)
    try:
        with torch.device("meta"):  # as `load` does first, which a few architectures cannot
            build_network(architecture, fitting.body_shape(shape), fitting.classes)
        body = build_network(architecture, fitting.body_shape(shape), fitting.classes)
        body.load_state_dict(network.body.state_dict())
        again = Fitted(body, fitting).to(device).eval()(images)
    except (RuntimeError, AssertionError, OptionError):
        return False
    expected = network(images)
    return bool((again - expected).abs().max() <= 0.01 * expected.abs().max())
