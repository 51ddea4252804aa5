"""Judge by a linear probe: logistic regression on a frozen backbone's features."""

import math
import time
import warnings
from dataclasses import dataclass, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from threadpoolctl import threadpool_limits
from torch import Tensor

from dctoolkit.errors import OptionError
from dctoolkit.evaluation.learner import Learner, timed
from dctoolkit.evaluation.samples import Sample
from dctoolkit.evaluation.trials import Show, Trial
from dctoolkit.images.store import Images, digest
from dctoolkit.method.features import Features, real_features
from dctoolkit.networks.backbone import Backbone
from dctoolkit.networks.passes import embed
from dctoolkit.runtime.local import run_on_workers, threads
from dctoolkit.runtime.workers import Workers
from dctoolkit.sets.condensed import CondensedSet

_C = 10
_POOL = 1200  # real images to draw controls from: half a minute of ResNet-18 on two cores
_CONTROLS, _LEAST_CONTROLS = 20, 5
_SPARE_SECONDS = 4  # for the rest of the source, whose features the method may have cached
_FIT_SECONDS = 0.05


def probe_predictions(features: Tensor, labels: Tensor, queries: Tensor) -> Tensor:
    """The class of each query. Features are less the training mean, and scaled to length 1."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    if len(labels.unique()) == 1:
        return labels[:1].expand(len(queries))
    known, unknown = (F.normalize(x - features.mean(0)).numpy() for x in (features, queries))
    with (
        threadpool_limits(1),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        classifier = LogisticRegression(C=_C, max_iter=1000).fit(known, labels.numpy())
        return torch.from_numpy(classifier.predict(unknown))


@dataclass(kw_only=True)
class Probe(Learner):
    """It has no randomness, so a set is fitted once, and always under its hard labels."""

    backbone: Backbone
    deadline: float = math.inf

    def repeats(self, seeds: int | None) -> tuple[int, int]:
        if seeds or not self.source:
            return 1, seeds or 1
        if self.condensed.metadata.bytes:
            return 1, _LEAST_CONTROLS
        counts = (self.condensed.training_images, self.pool.load(), self.source.load())
        rows = zip(*(images.counts for images in counts), strict=True)
        fitting = [pooled // ours for ours, pooled, real in rows if ours and pooled < real]
        return 1, max(1, min([_CONTROLS, *fitting]))

    def steps(self, length: float) -> None:
        return None

    def trial(self, labelled: CondensedSet, sample: Sample, seed: int, length: float) -> Trial:
        return self._trial(sample, self._embedded[1:], 2 * len(labelled) * sample.coded)

    def whole(self, in_full: bool, images: int = 0) -> tuple[Trial, str | None]:
        assert self.source
        real, known = self.source.load(), self._embedded[2]
        if len(known[1].labels) < len(real) and not self.runner.is_done(
            self._trial(self.source, [])
        ):
            seconds = math.inf if in_full else _SPARE_SECONDS * (self.deadline == math.inf)
            known = self._embed([(real, None)], time.monotonic() + seconds)[0]
            if len(known[1].labels) < len(real):
                instead = f"a probe on {len(self.pool.load()):,} of its {len(real):,} images"
                return self._trial(self.pool, self._embedded[2:]), instead
        return self._trial(self.source, [known]), None

    def random(self, ipc: int) -> Trial:
        assert self.source
        known = self._embed([(self.source.load(), ipc)], math.inf)
        return self._trial(self._part_of_source(known[0][1]), known)

    @cached_property
    def pool(self) -> Sample:
        return self._part_of_source(self._embedded[2][1])

    def _part_of_source(self, features: Features) -> Sample:
        assert self.source
        real, indices = self.source.load(), features.indices
        if len(indices) == len(real):
            return self.source
        return Sample((self.source.key, digest(indices)), lambda: real.subset(indices))

    def _trial(
        self, sample: Sample, known: list[tuple[Images, Features]], unknown: int = 0
    ) -> Trial:
        queries = self._embedded[0][1].values

        def run(show: Show) -> Tensor:
            images = sample.load()
            features = _looked_up(images, known)
            if features is None:
                features = real_features(self.backbone, self._as_real(images), show=show).values
            show(1)
            return probe_predictions(features, images.labels, queries) == self.test.labels

        return Trial(
            key=("probe", self.backbone.digest, self.backbone.side, sample.key, self.test_key),
            lasting=True,
            seconds=lambda: _FIT_SECONDS + (unknown and unknown * self._seconds_per_image),
            run=run,
        )

    @cached_property
    def _embedded(self) -> list[tuple[Images, Features]]:
        """The test images, the set and a balanced pool of the source, each with its features."""
        ours = self.condensed.training_images
        wanted: list[tuple[Images, int | None]] = [(self.test, None), (ours, None)]
        real: tuple[int, ...] = ()  # enough of each class for one control
        if self.source:
            real = tuple(map(min, self.source.load().counts, ours.counts))
            least = 0 if self.condensed.metadata.bytes else _LEAST_CONTROLS * max(ours.counts)
            wanted.append((self.source.load(), max(least, math.ceil(_POOL / ours.num_classes))))
        found = self._embed(wanted, self.deadline)
        needed = [self.test.counts, ours.counts, real]
        rows = (
            zip(f.by_class, counts, strict=True)
            for (_, f), counts in zip(found, needed, strict=False)
        )
        if any(len(done) < count for row in rows for done, count in row):
            raise OptionError(
                f"the time ran out before {self.name} had seen enough images; "
                "what it has seen is kept, so repeat the command or give it more --time"
            )
        return found

    def _embed(
        self, wanted: list[tuple[Images, int | None]], deadline: float
    ) -> list[tuple[Images, Features]]:
        """Each of these, or its first few of each class, on all the workers and under one bar."""
        sizes = [sum(min(n, most or n) for n in images.counts) for images, most in wanted]

        def work(workers: Workers) -> list[tuple[Images, Features]]:
            found: list[tuple[Images, Features]] = []

            def show(fraction: float) -> None:
                if workers.is_rank_zero:
                    done = sum(sizes[: len(found)]) + fraction * sizes[len(found)]
                    self.runner.display.update(
                        f"Embedding images in {self.name}", done / sum(sizes)
                    )

            for images, most in wanted:
                features = real_features(
                    self.backbone,
                    self._as_real(images),
                    most=most,
                    seconds=deadline - time.monotonic(),
                    workers=workers,
                    show=show,
                )
                found.append((images, features))
            return found

        return run_on_workers(self.runner.workers, work, self.runner.device)

    def _as_real(self, images: Images) -> Images:
        """An imported set's bytes may cover a wider range than real images' do."""
        ours, real = images.space, self.test.space
        if (ours.low, ours.high) == (real.low, real.high):
            return images
        return replace(images, pixels=real.quantise(ours.normalise(images.pixels)), space=real)

    @cached_property
    @torch.no_grad()
    def _seconds_per_image(self) -> float:
        images = self.test.pixels[:4].to(self.runner.device)
        with threads(1):
            return timed(lambda: embed(self.backbone, images).cpu()) / len(images)


def _looked_up(images: Images, known: list[tuple[Images, Features]]) -> Tensor | None:
    """The features of images that are rows of some that have been embedded."""
    for theirs, features in known:
        if theirs.pixels is images.pixels:
            places = torch.full((len(theirs.pixels),), -1)
            places[theirs.rows[features.indices]] = torch.arange(len(features.indices))
            if (places[images.rows] >= 0).all():
                return features.values[places[images.rows]]
    return None
