"""Train fresh networks on sets and on their random controls, and score them on real images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import torch
from torch import Tensor

from dctoolkit.errors import DivergenceError
from dctoolkit.evaluation.protocols import protocol_for
from dctoolkit.evaluation.references import References
from dctoolkit.evaluation.results import Comparison, Estimate, Evaluation, Score
from dctoolkit.images.store import Images
from dctoolkit.labels.hard import HardLabels
from dctoolkit.networks.factory import NetworkSpec, build_network
from dctoolkit.runtime.steps import Loops
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.training import trainer
from dctoolkit.utils.checks import name_of
from dctoolkit.utils.progress import Progress
from dctoolkit.utils.seeding import reseed


@dataclass(kw_only=True)
class Evaluator:
    """Judges sets of one source by one protocol. Sets with hard labels share their controls."""

    references: References
    protocol: str
    models: Sequence[NetworkSpec]
    seeds: int
    device: torch.device
    display: Progress
    _controls: dict[object, Score] = field(default_factory=dict)

    def evaluate(
        self, condensed: CondensedSet, *, hard: bool = True, hard_control: bool = False
    ) -> Evaluation:
        """With `hard`, soft labels are also taken away; that has a control if theirs has none."""
        comparisons = []
        for spec in self.models:
            comparison = self._compare(
                condensed, spec, condensed.labeller.for_control() is not None
            )
            if condensed.soft and hard:
                control = hard_control or comparison.control is None
                alone = self._compare(condensed.with_hard_labels(), spec, control)
                comparison = replace(comparison, hard=alone)
            comparisons.append(comparison)
        return Evaluation(
            protocol=self.protocol,
            test=self.references.test_name,
            test_counts=dict(zip(condensed.classes, self.references.test.counts, strict=True)),
            nbytes=condensed.nbytes,
            comparisons=tuple(comparisons),
        )

    def _compare(self, condensed: CondensedSet, spec: NetworkSpec, control: bool) -> Comparison:
        name, metadata, real = name_of(spec), condensed.metadata, self.references.real
        labels = "soft" if condensed.soft else "hard"
        stage = f"Training {name} on {metadata.method}'s set, {labels} labels"
        ours = self._score(condensed, spec, lambda _: condensed.training_images, stage)
        if real is None or not control:
            return Comparison(model=name, condensed=ours, control=None)
        key = (spec, metadata.factor, metadata.augmentation, condensed.training_images.counts)
        theirs = None if condensed.soft else self._controls.get(key)
        if theirs is None:
            stage = f"Training {name} on the control, {labels} labels"
            rival = replace(condensed, labeller=condensed.labeller.for_control() or HardLabels())
            theirs = self._score(rival, spec, partial(random_control, condensed, real), stage)
        if not condensed.soft:
            self._controls[key] = theirs
        return Comparison(model=name, condensed=ours, control=theirs)

    def _score(
        self,
        condensed: CondensedSet,
        spec: NetworkSpec,
        data_for: Callable[[int], Images],
        stage: str,
    ) -> Score:
        """Everything but the images is the set's, so a control differs from it in nothing else."""
        recipe = protocol_for(self.protocol, condensed).recipe
        labels = condensed.labeller.to(self.device)
        test, correct = self.references.test.to(self.device), []
        for seed in range(self.seeds):

            def show(_: str | None, fraction: float, seed: int = seed) -> None:
                self.display.update(stage, (seed + fraction) / self.seeds)

            data = data_for(seed).to(self.device)
            reseed(self.device, "evaluation", seed)
            network = build_network(spec, data.shape, data.num_classes).to(self.device)
            steps = Loops(seed=seed, name="evaluation", device=self.device, show=show)
            try:
                trainer.train(network, data, recipe, labels, steps)
            except DivergenceError as error:
                message = f"{name_of(spec)} reached NaN at learning rate {recipe.lr}"
                raise DivergenceError(f"{message}; try another model") from error
            correct.append(trainer.correct_by_class(network, test))
        return _summarise(torch.stack(correct), test, condensed.classes)


def random_control(condensed: CondensedSet, real: Images, seed: int) -> Images:
    """Random real images in place of the set's, class for class, packed and stored as they are."""
    reseed(real.device, "control", seed)
    ours = condensed.training_images
    pixels = torch.empty_like(ours.pixels)
    for label, positions in enumerate(ours.by_class):
        chosen = real.choose(label, len(positions))
        chosen = chosen[torch.arange(len(positions)) % len(chosen)]  # a set may outnumber its class
        tiles = condensed.metadata.codec.encode(real.take(chosen))
        pixels[positions] = real.space.quantise(tiles)
    return replace(ours, pixels=pixels, space=real.space)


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
