"""Decide which trainings judge a set, fit them into the time, and gather their scores."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from dctoolkit.errors import OptionError
from dctoolkit.evaluation import samples
from dctoolkit.evaluation.learner import Learner
from dctoolkit.evaluation.probe import Probe
from dctoolkit.evaluation.references import References
from dctoolkit.evaluation.results import (
    CODED_SUBSET,
    RANDOM_SUBSET,
    Comparison,
    Evaluation,
    Score,
    Whole,
)
from dctoolkit.evaluation.trials import Runner, Trial
from dctoolkit.labels.hard import HardLabels
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.utils.units import format_duration

_FEWER_CONTROLS, _LEAST_LENGTH = (20, 16, 12, 8, 6, 5, 4, 3), 0.1
_SLACK = 1.15  # on an estimate of the time, which rests on a few steps


@dataclass(frozen=True, kw_only=True)
class Effort:
    """How much is trained. With None, that is left to the protocol."""

    seeds: int | None = None
    control: bool = True
    whole: bool | None = None
    """True trains on the whole data in full, and False not at all."""
    hard_control: bool = False
    """Whether a set with soft labels has controls for its hard labels in any case."""
    draw: object = None
    """Seeds the controls, for sets that are to share theirs."""
    most_controls: int | None = None
    """To save time. The set is then trained on only once."""
    length: float = 1.0


@dataclass(frozen=True, kw_only=True)
class _Arms:
    """The trials behind one `Comparison`."""

    learner: Learner
    ours: list[Trial]
    controls: list[Trial]
    whole: tuple[Trial, str | None] | None = None
    hard: "_Arms | None" = None

    @property
    def trials(self) -> list[Trial]:
        whole = [self.whole[0]] if self.whole else []
        return [*self.ours, *self.controls, *whole, *(self.hard.trials if self.hard else [])]


@dataclass(frozen=True, kw_only=True)
class Evaluator:
    """Judges one set by one protocol."""

    condensed: CondensedSet
    references: References
    protocol: str
    learners: Sequence[Learner]
    runner: Runner

    def evaluate(self, wanted: Effort, deadline: float = math.inf) -> Evaluation:
        for effort in self._less_and_less(wanted):
            arms = [self._arms(learner, effort) for learner in self.learners]
            trials = [trial for own in arms for trial in own.trials]
            seconds, left = self.runner.seconds(trials), deadline - time.monotonic()
            if not seconds or _SLACK * seconds <= left:
                break
        else:
            raise OptionError(
                f"the {self.protocol} protocol needs at least {format_duration(_SLACK * seconds)} "
                f"of training here, and {format_duration(max(0, left))} is left; raise --time"
            )
        self.runner.run(trials)

        condensed, source = self.condensed, self.condensed.metadata.source
        file_bytes = condensed.file_size
        source_bytes = source.disk_bytes or source.images * math.prod(condensed.shape)
        return Evaluation(
            protocol=self.protocol,
            test=self.references.test_name,
            test_counts=dict(zip(condensed.classes, self.references.test.counts, strict=True)),
            left_out=self.references.left_out,
            nbytes=condensed.nbytes,
            file_bytes=file_bytes,
            fewer_images=source.images / len(condensed) or None,
            fewer_bytes=source_bytes / file_bytes or None,
            comparisons=tuple(self._comparison(own, effort) for own in arms),
        )

    def _less_and_less(self, effort: Effort) -> Iterator[Effort]:
        """What is given up for time: the whole data, then networks, and last `quick`'s length."""
        yield effort
        yield (effort := replace(effort, whole=effort.whole or False))
        for count in _FEWER_CONTROLS:
            yield (effort := replace(effort, most_controls=count))
        while self.protocol == "quick" and 0.9 * effort.length >= _LEAST_LENGTH:
            yield (effort := replace(effort, length=0.9 * effort.length))

    def _arms(self, learner: Learner, effort: Effort) -> _Arms:
        condensed, hard = self.condensed, self.condensed.with_hard_labels()
        whole = None
        if learner.source and effort.whole is not False:
            whole = learner.whole(in_full=bool(effort.whole))
        if isinstance(learner, Probe):
            return replace(self._beside_controls(learner, hard, effort), whole=whole)
        arms = replace(self._beside_controls(learner, condensed, effort), whole=whole)
        if not (condensed.soft and effort.control):
            return arms
        alone = replace(effort, control=effort.hard_control or not arms.controls)
        return replace(arms, hard=self._beside_controls(learner, hard, alone))

    def _beside_controls(self, learner: Learner, labelled: CondensedSet, effort: Effort) -> _Arms:
        """Control number n has the first weights, batch order and augmentation of seed n."""
        seeds, count = learner.repeats(effort.seeds)
        if effort.most_controls and not effort.seeds:
            seeds, count = 1, min(count, effort.most_controls)
        images = samples.all_of(labelled.training_images)
        ours = [learner.trial(labelled, images, seed, effort.length) for seed in range(seeds)]
        budget = labelled.metadata.bytes  # a rival in bytes spends none of them on labels
        labels = HardLabels() if budget else labelled.labeller.for_control()
        if not (effort.control and labels and learner.source):
            return _Arms(learner=learner, ours=ours, controls=[])
        if budget:
            control = partial(samples.coded, learner.source, budget, learner.pretrained)
        else:
            control = partial(samples.subset, learner.pool, labelled.training_images.counts)
        rival, draw = replace(labelled, labeller=labels), effort.draw or samples.draw_for(labelled)
        controls = [learner.trial(rival, control(draw, n), n, effort.length) for n in range(count)]
        return _Arms(learner=learner, ours=ours, controls=controls)

    def _comparison(self, arms: _Arms, effort: Effort) -> Comparison:
        test = arms.learner.test

        def score(trials: list[Trial]) -> Score:
            return Score.of(self.runner.answers(trials), test, self.condensed.classes)

        return Comparison(
            model=arms.learner.name,
            condensed=score(arms.ours),
            control=score(arms.controls) if arms.controls else None,
            test_images=len(test),
            control_name=CODED_SUBSET if self.condensed.metadata.bytes else RANDOM_SUBSET,
            whole=arms.whole and Whole(score=score([arms.whole[0]]), instead=arms.whole[1]),
            steps=arms.learner.steps(effort.length),
            hard=self._comparison(arms.hard, effort) if arms.hard else None,
        )
