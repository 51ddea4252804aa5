"""Each image's right or wrong answer, for code that makes choices on held-out real images."""

from dataclasses import replace

import torch
from torch import Tensor

from dctoolkit.evaluation import samples
from dctoolkit.evaluation.judging import Judging
from dctoolkit.evaluation.learner import Learner
from dctoolkit.evaluation.references import References
from dctoolkit.images.store import Images
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.utils.progress import Progress
from dctoolkit.utils.seeding import private_state


class Examiner:
    """Tests sets, and the data that they come from, on the same held-out images.

    Answers are (trainings, held-out images) booleans, and are cached. A probe is one training.

    Args:
        held_out: Real images that no set has seen, at the sets' size and in their normalisation.
            For a probe they may have any size.
        real: The training images, likewise.
        protocol: The default is the one that `evaluate` takes for each set.
    """

    def __init__(
        self,
        held_out: Images,
        real: Images,
        *,
        device: torch.device,
        display: Progress,
        workers: int | None = None,
        protocol: str | None = None,
    ) -> None:
        self._references = References(test=held_out, test_name="held-out images", real=real)
        self._judging = Judging(device=device, workers=workers, protocol=protocol)
        self._display = display
        self._last: Learner | None = None

    def of_set(self, condensed: CondensedSet, seeds: int | None = None) -> Tensor:
        with private_state(self._judging.device):
            learner = self._learner(condensed, replace(self._references, real=None))
            images = samples.all_of(condensed.training_images)
            count = learner.repeats(seeds)[0]
            trials = [learner.trial(condensed, images, seed, 1.0) for seed in range(count)]
            learner.runner.run(trials)
        return learner.runner.answers(trials)

    def of_whole(self, like: CondensedSet, images: int) -> tuple[Tensor, str | None]:
        """By the protocol and network of a set. A training from scratch sees at most `images`.

        Also returns what was trained instead, if that cuts it short.
        """
        with private_state(self._judging.device):
            learner = self._with_source(like)
            trial, instead = learner.whole(like.metadata.backbone is not None, images)
            learner.runner.run([trial])
        return learner.runner.answers([trial]), instead

    def of_random(self, like: CondensedSet, ipc: int) -> Tensor:
        """One random subset with up to `ipc` of each class, as a set like this is judged."""
        with private_state(self._judging.device):
            learner = self._with_source(like)
            learner.runner.run([trial := learner.random(ipc)])
        return learner.runner.answers([trial])

    def _with_source(self, like: CondensedSet) -> Learner:
        if self._last is None or self._last.condensed is not like:
            self._last = self._learner(like, self._references)
        return self._last

    def _learner(self, condensed: CondensedSet, references: References) -> Learner:
        return self._judging.evaluator(condensed, references, self._display).learners[0]
