"""Train fresh networks on a set and on its random control, and score them on real images."""

import copy
import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import torch
from torch import Tensor

from dctoolkit import packing
from dctoolkit.augment import Augmentation
from dctoolkit.condensed import CondensedSet, load
from dctoolkit.contract.options import name_of, require_positive
from dctoolkit.data.images import Images
from dctoolkit.data.sources import Data
from dctoolkit.data.split import Request
from dctoolkit.errors import DCToolkitWarning, DivergenceError
from dctoolkit.execution import training
from dctoolkit.execution.steps import Loops
from dctoolkit.hardware import choose_device
from dctoolkit.networks.factory import NetworkSpec, build_network
from dctoolkit.operations.protocols import protocol_for
from dctoolkit.operations.references import find_references
from dctoolkit.operations.verdict import Comparison, Estimate, Evaluation, Score
from dctoolkit.progress import Progress
from dctoolkit.recipe import Recipe
from dctoolkit.seeding import private_state, reseed
from dctoolkit.teacher import Teacher


def evaluate(
    condensed: CondensedSet | str | os.PathLike[str],
    test: Data | None = None,
    *,
    train: Data | None = None,
    validation: bool = False,
    model: NetworkSpec | Sequence[NetworkSpec] = (),
    protocol: str = "quick",
    seeds: int | None = None,
    control: bool = True,
    skip_unreadable: bool = False,
    device: str | torch.device | None = None,
    progress: bool = True,
) -> Evaluation:
    """Judge a set, or a file, against random real images of the same bytes.

    `test` defaults to the source's held-out split; `validation` scores on the share that `compress`
    held out instead, which is the one to tune on. The control is drawn from the source, which is
    found by itself on the machine that made the set; elsewhere, pass it as `train`.
    """
    if not isinstance(condensed, CondensedSet):
        condensed = load(condensed)
    require_positive(seeds=seeds)
    plan, target = protocol_for(protocol, condensed), choose_device(device)
    models = [model] if isinstance(model, str) or callable(model) else list(model) or [plan.model]
    seeds = seeds or plan.seeds

    with Progress(progress) as display, private_state(target):
        for spec in models:  # a misspelt name should not wait behind minutes of training
            build_network(spec, condensed.shape, len(condensed.classes))
        reseed(target, condensed.metadata.seed, "reading")
        request = Request(skip_unreadable=skip_unreadable, progress=display)
        found = find_references(condensed, test, train, validation, request)
        real = found.real if control else None
        if control and real is None:
            message = "the set's source was not found, so there is no control; pass it as --train"
            warnings.warn(message, DCToolkitWarning, stacklevel=2)

        teacher = copy.deepcopy(condensed.teacher)
        if teacher:
            teacher.network.to(target)
        trial = _Trial(plan.recipe, condensed.metadata.augmentation, teacher, found.test.to(target))
        started, total = count(), len(models) * seeds * (1 if real is None else 2)

        def score(spec: NetworkSpec, data_for: Callable[[int], Images]) -> Score:
            correct = []
            for seed in range(seeds):
                done = next(started)

                def show(_: str | None, fraction: float, done: int = done) -> None:
                    display.update(f"Training {total} networks", (done + fraction) / total)

                correct.append(trial.run(spec, data_for(seed).to(target), seed, show))
            return _summarise(torch.stack(correct), found.test, condensed.classes)

        comparisons = [
            Comparison(
                model=spec if isinstance(spec, str) else name_of(spec),
                condensed=score(spec, lambda _: condensed.training_images),
                control=score(spec, partial(random_control, condensed, real)) if real else None,
            )
            for spec in models
        ]
    return Evaluation(
        protocol=protocol,
        test=found.test_name,
        test_counts=dict(zip(condensed.classes, found.test.counts, strict=True)),
        nbytes=condensed.nbytes,
        comparisons=tuple(comparisons),
    )


def random_control(condensed: CondensedSet, real: Images, seed: int) -> Images:
    """Random real images in place of the set's, class for class, packed and stored as they are."""
    reseed(real.device, "control", seed)
    ours = condensed.training_images
    pixels = torch.empty_like(ours.pixels)
    for label, positions in enumerate(ours.by_class):
        tiles = packing.shrink(real.sample(label, len(positions)), condensed.metadata.factor)
        pixels[positions] = real.space.quantise(tiles)
    return replace(ours, pixels=pixels, space=real.space)


@dataclass(frozen=True)
class _Trial:
    """All that a set and its control have in common."""

    recipe: Recipe
    augmentation: Augmentation
    teacher: Teacher | None
    test: Images

    def run(
        self, spec: NetworkSpec, data: Images, seed: int, show: Callable[[str | None, float], None]
    ) -> Tensor:
        """Train one network, and count its right answers in each class."""
        reseed(data.device, "evaluation", seed)
        network = build_network(spec, data.shape, data.classes).to(data.device)
        steps = Loops(seed=seed, name="evaluation", device=data.device, show=show)
        try:
            training.train(network, data, self.recipe, self.augmentation, steps, self.teacher)
        except DivergenceError as error:
            name = spec if isinstance(spec, str) else name_of(spec)
            message = f"{name} reached NaN at learning rate {self.recipe.lr}; try another model"
            raise DivergenceError(message) from error
        return training.correct_by_class(network, self.test)


def _summarise(correct: Tensor, test: Images, names: tuple[str, ...]) -> Score:
    """`correct` has a row for each seed and a column for each class."""
    counts = torch.tensor(test.counts, dtype=torch.float64)
    by_class = (100 * correct / counts)[:, counts > 0]
    present = [name for name, images in zip(names, test.counts, strict=True) if images]
    return Score(
        accuracy=Estimate(tuple((100 * correct.sum(1).double() / len(test)).tolist())),
        balanced=Estimate(tuple(by_class.mean(1).tolist())),
        per_class=dict(zip(present, by_class.mean(0).tolist(), strict=True)),
    )
