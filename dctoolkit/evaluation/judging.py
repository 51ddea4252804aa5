"""From a user's arguments to an evaluator for a set. What is wrong with them is found here."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import torch

from dctoolkit.data.options import ReadOptions
from dctoolkit.data.sources import Data
from dctoolkit.data.split import Request
from dctoolkit.errors import OptionError
from dctoolkit.evaluation import samples
from dctoolkit.evaluation.evaluator import Evaluator
from dctoolkit.evaluation.learner import Learner
from dctoolkit.evaluation.probe import Probe
from dctoolkit.evaluation.protocols import (
    FOR_PRETRAINED,
    Model,
    choose_protocol,
    default_model,
    has_weights,
)
from dctoolkit.evaluation.references import References, find_references
from dctoolkit.evaluation.training import Training
from dctoolkit.evaluation.trials import Runner
from dctoolkit.images.store import Images
from dctoolkit.networks.backbone import Backbone, BackboneSpec, load_backbone
from dctoolkit.networks.factory import NetworkSpec, build_network
from dctoolkit.runtime.local import count_workers
from dctoolkit.sets.condensed import CondensedSet
from dctoolkit.utils.checks import name_of, require_whole
from dctoolkit.utils.progress import Progress
from dctoolkit.utils.seeding import reseed

_CROPPED, _RESIZED = 224, 256  # ImageNet's test images, in the papers


@dataclass(kw_only=True)
class Judging:
    """How sets are to be judged. Those that it judges share its backbones and its trainings."""

    device: torch.device
    test: Data | None = None
    train: Data | None = None
    validation: bool = False
    model: Model | Sequence[Model] = ()
    protocol: str | None = None
    workers: int | None = None
    reading: ReadOptions = field(default_factory=ReadOptions)
    _backbones: dict[Model, Backbone] = field(default_factory=dict)
    _done: dict[Any, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require_whole(workers=self.workers)
        if self.validation and self.test is not None:
            raise OptionError("give either test data or validation, not both")
        protocol = choose_protocol(self.protocol, self.models, None)
        for model in self.models:
            self._network(model, protocol)

    @property
    def models(self) -> list[Model]:
        many = isinstance(self.model, list | tuple)
        return list(cast(Sequence[Model], self.model)) if many else [cast(Model, self.model)]

    def references(self, condensed: CondensedSet, display: Progress) -> References:
        reseed(self.device, condensed.metadata.seed, "reading")
        request = Request(progress=display)
        return find_references(
            condensed, self.test, self.train, self.validation, request, self.reading
        )

    def evaluator(
        self,
        condensed: CondensedSet,
        references: References,
        display: Progress,
        deadline: float = math.inf,
    ) -> Evaluator:
        protocol = choose_protocol(self.protocol, self.models, condensed.metadata.backbone)
        models = self.models or [default_model(protocol, condensed)]
        networks = [self._network(model, protocol) for model in models]
        side = max((n.side for n in networks if isinstance(n, Backbone)), default=0)
        workers = count_workers(self.workers, self.device, max(condensed.shape[1:], (side, side)))
        runner = Runner(device=self.device, workers=workers, display=display, done=self._done)
        learners = [
            _learner(n, protocol, condensed, references, runner, deadline) for n in networks
        ]
        return Evaluator(
            condensed=condensed,
            references=references,
            protocol=protocol,
            learners=learners,
            runner=runner,
        )

    def _network(self, model: Model, protocol: str) -> NetworkSpec | Backbone:
        if protocol not in FOR_PRETRAINED and not has_weights(model):
            return cast(NetworkSpec, model)
        if callable(model) and not has_weights(model):
            raise OptionError(f"the {protocol} protocol needs a pretrained network, not a factory")
        if model not in self._backbones:
            self._backbones[model] = load_backbone(cast(BackboneSpec, model)).to(self.device)
        return self._backbones[model]


def _learner(
    network: NetworkSpec | Backbone,
    protocol: str,
    condensed: CondensedSet,
    references: References,
    runner: Runner,
    deadline: float,
) -> Learner:
    test, real = references.test, references.real
    if isinstance(network, Backbone):
        test, real = _at_side(references, network.side)
    else:
        build_network(network, condensed.shape, len(condensed.classes))
        if protocol == "paper" and test.size == (_CROPPED, _CROPPED):
            test = _centre_cropped(references)
    shared: dict[str, Any] = {"condensed": condensed, "test": test, "runner": runner}
    shared["pretrained"] = isinstance(network, Backbone)
    shared["source"] = None if real is None else samples.source_of(condensed, real)
    if not isinstance(network, Backbone):
        return Training(name=name_of(network), protocol=protocol, model=network, **shared)
    if protocol == "probe":
        return Probe(name=network.name, backbone=network, deadline=deadline, **shared)
    model = network.reading(condensed.metadata.real_space)
    return Training(name=network.name, protocol=protocol, model=model, **shared)


def _at_side(references: References, side: int) -> tuple[Images, Images | None]:
    """Test and real images with all the detail that a network of this side can see."""
    test, real = references.test, references.real
    side = min(side, *(references.native or test.size))
    if side <= min(test.size) or not references.test_at:
        return test, real
    size = (side, side)
    return references.test_at(size), references.real_at(
        size
    ) if real and references.real_at else None


def _centre_cropped(references: References) -> Images:
    if not references.test_at:
        return references.test
    test, edge = references.test_at((_RESIZED, _RESIZED)), (_RESIZED - _CROPPED) // 2
    return replace(test, pixels=test.pixels[..., edge:-edge, edge:-edge], size=(_CROPPED, _CROPPED))
