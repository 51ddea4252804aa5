"""Judge by training all of a network: a new one, or a pretrained one with a new head."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

import torch
from torch import Tensor, nn

from dctoolkit.errors import DivergenceError
from dctoolkit.evaluation.learner import Learner, timed
from dctoolkit.evaluation.protocols import Protocol, lasting, protocol_for
from dctoolkit.evaluation.samples import Sample, subset
from dctoolkit.evaluation.trials import Show, Trial
from dctoolkit.images.store import Images, digest
from dctoolkit.labels.base import Labels
from dctoolkit.networks.backbone import Backbone
from dctoolkit.networks.factory import NetworkSpec, build_network, has_batch_norm, is_known
from dctoolkit.runtime.local import threads
from dctoolkit.runtime.steps import Loops
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.training import trainer
from dctoolkit.training.recipe import Recipe
from dctoolkit.utils.seeding import reseed

_RATE_WITHOUT_BATCH_NORM = 1e-4  # a ResNet's rate would erase what a transformer has learnt
_BRIEF_SECONDS, _TIMED_STEPS = 0.1, 12  # a step that is briefer than this is timed many times


@dataclass(kw_only=True)
class Training(Learner):
    protocol: str
    model: NetworkSpec | Backbone

    def repeats(self, seeds: int | None) -> tuple[int, int]:
        plan = protocol_for(self.protocol, self.condensed)
        return seeds or plan.seeds, seeds or plan.controls

    def steps(self, length: float) -> int:
        return math.ceil(length * protocol_for(self.protocol, self.condensed).steps)

    def trial(self, labelled: CondensedSet, sample: Sample, seed: int, length: float) -> Trial:
        plan = protocol_for(self.protocol, labelled)
        plan = replace(plan, steps=math.ceil(length * plan.steps))
        return self._trial(plan, sample, labelled.labeller, seed, len(labelled))

    def whole(self, in_full: bool, images: int = 0) -> tuple[Trial, str | None]:
        source = self.source
        assert source
        hard, count = self.condensed.with_hard_labels(), len(source.load())
        plan = protocol_for(self.protocol, hard)
        batches = plan.recipe.batches(count)
        steps = max(plan.whole_epochs * batches, plan.whole_steps)
        fewer = min(steps, max(plan.whole_steps, images // plan.recipe.batch))
        full, short = (
            self._trial(replace(plan, steps=length), source, hard.labeller, 0, count)
            for length in (steps, fewer)
        )
        if in_full or steps == fewer or self.runner.is_done(full):
            return full, None
        epochs = f"{fewer / batches:.3g} epochs of {plan.whole_epochs}"
        return short, f"{epochs} on its {count:,} images"

    def random(self, ipc: int) -> Trial:
        counts = tuple(min(ipc, count) for count in self.pool.load().counts)
        plan = protocol_for(self.protocol, hard := self.condensed.with_hard_labels(), sum(counts))
        sample = subset(self.pool, counts, "random", 0)
        return self._trial(plan, sample, hard.labeller, 0, sum(counts))

    def _trial(
        self, plan: Protocol, sample: Sample, labels: Labels, seed: int, count: int
    ) -> Trial:
        model = self.model
        network = (model.digest, model.side) if isinstance(model, Backbone) else model
        stored = tuple(digest(tensor) for tensor in labels.tensors().values())
        training = (replace(plan.recipe, epochs=1), plan.steps, self.protocol, seed)

        def seconds() -> float:
            training, testing = self._seconds_per_image
            return plan.steps * _batch(plan, count) * training + len(self.test) * testing

        def run(show: Show) -> Tensor:
            trained = self._train(plan, sample.load(), labels, seed, show)
            return trainer.predictions(trained, self._test_on_device) == self.test.labels

        return Trial(
            key=(network, training, repr(labels.record()), stored, sample.key, self.test_key),
            lasting=isinstance(model, Backbone) or is_known(model),
            seconds=seconds,
            run=run,
        )

    def _train(
        self, plan: Protocol, data: Images, labels: Labels, seed: int, show: Show
    ) -> nn.Module:
        device, batch = self.runner.device, plan.recipe.batch
        data, labels = data.to(device), labels.to(device)
        supervision = cast(trainer.Supervision, labels)
        if plan.full_batches and (times := batch // math.gcd(batch, len(data))) > 1:
            supervision = _Repeated(labels, data, times)
            data = data.subset(torch.arange(len(data)).repeat(times))
        reseed(device, "evaluation", seed)
        if isinstance(self.model, Backbone):
            network = self.model.classifier(data.num_classes).to(device)
        else:
            network = build_network(self.model, data.shape, data.num_classes).to(device)
        loops = Loops(seed=seed, name="evaluation", device=device, show=lambda _, done: show(done))
        recipe = lasting(plan.recipe, plan.steps, len(data))
        if self.protocol == "finetune" and not has_batch_norm(network):
            recipe = replace(recipe, lr=_RATE_WITHOUT_BATCH_NORM)
        try:
            trainer.train(network, data, recipe, supervision, loops)
        except DivergenceError as error:
            message = f"{self.name} reached NaN at learning rate {recipe.lr}"
            raise DivergenceError(f"{message}; try another model") from error
        return network

    @cached_property
    def _test_on_device(self) -> Images:
        return self.test.to(self.runner.device)

    @cached_property
    def _seconds_per_image(self) -> tuple[float, float]:
        """In training and in testing, from a few steps on one thread."""
        plan, data = protocol_for(self.protocol, self.condensed), self.condensed.training_images

        def train(steps: int) -> nn.Module:
            brief = replace(plan, steps=steps)
            return self._train(brief, data, self.condensed.labeller, 0, lambda _: None)

        with threads(1):
            network, step = train(1), timed(lambda: train(1))  # the first loads the kernels
            if step < _BRIEF_SECONDS:
                step = timed(lambda: train(_TIMED_STEPS)) / _TIMED_STEPS
            some = self._test_on_device.subset(torch.arange(min(len(self.test), plan.recipe.batch)))
            testing = min(timed(lambda: trainer.predictions(network, some)) for _ in range(2))
        return step / _batch(plan, len(data)), testing / len(some)


def _batch(plan: Protocol, count: int) -> float:
    return plan.recipe.batch if plan.full_batches else count / plan.recipe.batches(count)


@dataclass(frozen=True)
class _Repeated:
    """Labels for images that are listed several times over, so that they fill every batch."""

    labels: Labels
    data: Images
    times: int

    def batch(
        self, data: Images, epochs: Tensor, indices: Tensor, draw: Recipe
    ) -> tuple[Tensor, Tensor]:
        count = len(self.data)
        epochs = epochs * self.times + indices // count
        return self.labels.batch(self.data, epochs, indices % count, draw)

    def loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        return self.labels.loss(logits, targets)
