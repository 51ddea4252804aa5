"""Class-incremental learning with each kind of memory: `python -m benchmarks.continual DATA...`.

Every memory is used both ways in one run, with the same network, augmentation and steps: replayed
beside one pass over each experience, and as the only data of a fresh network. Other settings:

- In the bytes of `--memory` raw images: `--memories coded,etch,webp,class-balanced,herding
  --time 1m --retrain-steps 1000`.
- A pretrained model: `--memories default,class-balanced,herding --memory 20 --size 128 --time 1m
  --model timm/resnet18.a1_in1k --lr 0.0001 --retrain-steps 30`.
- The DM paper's, on CIFAR-100: `--memories default,dm,herding --memory 2000 --per-class 20
  --orders 1 --model convnet --retrain-steps 4000 --time 10m --other-time 10m`.
"""

import io
import math
import re
import time
from bisect import bisect
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate
from pathlib import Path
from typing import Any

import click
import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.benchmarks.utils import AvalancheDataset, DataAttribute
from avalanche.benchmarks.utils.transform_groups import TransformGroups
from avalanche.training import Naive
from avalanche.training import storage_policy as policies
from avalanche.training.determinism.rng_manager import RNGManager
from avalanche.training.plugins import EvaluationPlugin, GDumbPlugin, ReplayPlugin
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import TensorDataset
from torchvision.transforms.functional import pil_to_tensor

import dctoolkit
from benchmarks.figure import draw_continual
from benchmarks.harness import HERE, Results
from dctoolkit import Augmentation, Images
from dctoolkit.images.pictures import to_pil
from dctoolkit_avalanche import CondensedBuffer
from dctoolkit_avalanche.rehearsal import Rehearsal

MEMORIES = ("mosaic", "class-balanced", "herding", "dm", "sre2l")
BATCH, RETRAIN_BATCH, LR = 64, 32, 0.002
RIFF = 20  # bytes of a WebP file's container


@dataclass(frozen=True, kw_only=True)
class Setting:
    steps: int
    memory: int
    per_class: int | None
    time: str
    other_time: str
    model: str
    retrain_steps: int
    validation: bool
    size: int | None
    lr: float
    webp_quality: int

    def __str__(self) -> str:
        text = f"{self.steps} steps, {self.memory} images, {self.time} or {self.other_time}"
        text += f", {self.model}" + (f", {self.per_class} per class" if self.per_class else "")
        text += f", {self.size} px" * bool(self.size) + f", lr {self.lr}" * (self.lr != LR)
        return f"{text}, retrained for {self.retrain_steps}" + ", validation" * self.validation


class FirstHerded(policies.HerdingSelectionStrategy):
    """Avalanche's herding orders every image, at a quadratic cost. This stops at those kept."""

    def __init__(self, model: nn.Module, count: int) -> None:
        super().__init__(model, "embedding")
        self.count = count

    def make_sorted_indices_from_features(self, features: Tensor) -> list[int]:
        count = min(self.count, len(features))
        shortened = type("Shortened", (Tensor,), {"__len__": lambda _: count})
        return super().make_sorted_indices_from_features(features.as_subclass(shortened))


class WebP(policies.ExemplarsBuffer):
    """Random images of each class as WebP files, in equal bytes. Their containers are free."""

    def __init__(self, max_size: int, budget: int, quality: int, like: Images) -> None:
        super().__init__(max_size)
        self.budget, self.quality, self.space = budget, quality, like.space
        self.files: dict[int, list[bytes]] = {}

    def post_adapt(self, _: Any, experience: Any) -> None:
        data = experience.dataset.eval()
        share = self.budget // len({*self.files, *data.targets})
        used: Counter[int] = Counter()
        for index in torch.randperm(len(data)).tolist():
            if used[label := int(data.targets[index])] < share:
                picture = to_pil(self.space.quantise(data[index][0]))
                picture.save(file := io.BytesIO(), "WEBP", quality=self.quality, method=6)
                self.files.setdefault(label, []).append(file.getvalue())
                used[label] += len(file.getvalue()) - RIFF
        images, labels = [], []
        for label, files in self.files.items():
            del files[bisect(list(accumulate(len(file) - RIFF for file in files)), share) :]
            mode = "L" if len(self.space.mean) == 1 else "RGB"
            images += [pil_to_tensor(Image.open(io.BytesIO(f)).convert(mode)) for f in files]
            labels += [label] * len(files)
        decoded = TensorDataset(self.space.normalise(torch.stack(images)), torch.tensor(labels))
        tasks = DataAttribute([0] * len(labels), "targets_task_labels", use_in_getitem=True)
        attributes = [DataAttribute(labels, "targets"), tasks]
        self.buffer = AvalancheDataset([decoded], data_attributes=attributes)

    def resize(self, strategy: Any, new_size: int) -> None:
        raise NotImplementedError


class Network(nn.Module):
    """Herding reads a layer's output by its name."""

    def __init__(self, spec: str, data: Images) -> None:
        super().__init__()
        self.body = dctoolkit.build_network(spec, data.shape, data.num_classes)
        self.embedding = nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            return self.body(images)
        return self.embedding(dctoolkit.embed(self.body, images))


class View(policies.ExemplarsBuffer):
    """Another policy's images, under our augmentation if they have none of their own."""

    def __init__(self, policy: Any, augmentation: Augmentation, updates: bool) -> None:
        super().__init__(policy.max_size)
        self.policy, self.augmentation, self.updates = policy, augmentation, updates
        self.seconds: list[float] = []

    @property
    def buffer(self) -> Any:
        if isinstance(self.policy, CondensedBuffer):
            return self.policy.buffer
        groups = TransformGroups({"train": lambda x: self.augmentation(x[None])[0], "eval": None})
        return AvalancheDataset([self.policy.buffer], transform_groups=groups)

    def update(self, strategy: Any, **_: Any) -> None:
        if self.updates:
            began = time.monotonic()
            self.policy.post_adapt(strategy, strategy.experience)
            self.seconds.append(round(time.monotonic() - began, 1))

    def resize(self, strategy: Any, new_size: int) -> None:
        self.policy.resize(strategy, new_size)


@cache
def read(
    data: str, validation: bool, size: int | None = None
) -> tuple[Images, Images, Augmentation]:
    """The training images, those to score on, and the augmentation that suits them."""
    from dctoolkit.data.split import Request
    from dctoolkit.evaluation.references import find_references

    holdout = 0.05 if validation else 0.0
    probe = dctoolkit.compress(data, "random", ipc=1, size=size, holdout=holdout, progress=False)
    found = find_references(probe, None, data, validation, Request())
    assert found.real
    return found.real, found.test, probe.metadata.augmentation


def run(data: str, name: str, order: int, setting: Setting) -> dict[str, Any]:
    real, test, augmentation = read(data, setting.validation, setting.size)
    sets = (TensorDataset(part.take(torch.arange(len(part))), part.labels) for part in (real, test))
    benchmark = nc_benchmark(*sets, n_experiences=setting.steps, task_labels=False, seed=order)
    RNGManager.set_random_seeds(order)
    first, second = (Network(setting.model, real) for _ in range(2))

    families, fixed = ",".join(augmentation.families), setting.per_class
    seconds = setting.time if name in ("mosaic", "coded", "etch", "default") else setting.other_time
    ours = partial(
        CondensedBuffer, time=seconds, augment=families, per_class=fixed, seed=100 * order
    )
    budget = setting.memory * math.prod(real.shape)
    backbone = {"backbone": setting.model} if dctoolkit.is_pretrained(setting.model) else {}
    choices: dict[str, Callable[[], Any]] = {
        "class-balanced": lambda: policies.ClassBalancedBuffer(
            setting.memory, not fixed, setting.memory // fixed if fixed else None
        ),
        "herding": lambda: policies.ParametricBuffer(
            setting.memory, "class", FirstHerded(first, fixed or setting.memory)
        ),
        "webp": lambda: WebP(setting.memory, budget, setting.webp_quality, real),
        "coded": lambda: ours(max_bytes=budget),
        "etch": lambda: ours(method="etch", max_bytes=budget),
        "default": lambda: ours(setting.memory, **backbone),
    }
    policy = choices.get(name, partial(ours, setting.memory, name))()
    view = View(policy, augmentation, updates=True)
    replay = ReplayPlugin(policy.max_size, storage_policy=view)
    retrain = GDumbPlugin(policy.max_size)
    retrain.storage_policy = View(policy, augmentation, updates=False)
    rehearsal = [Rehearsal(policy)] if isinstance(policy, CondensedBuffer) else []
    strategies = {
        "replay": naive(first, [replay], BATCH, setting.lr),
        "retrain": naive(second, [retrain, *rehearsal], RETRAIN_BATCH, setting.lr),
    }

    scores: dict[str, list[float]] = {mode: [] for mode in strategies}
    for experience in benchmark.train_stream:
        seen = torch.isin(test.labels, torch.tensor(list(experience.classes_seen_so_far)))
        for mode, strategy in strategies.items():
            if mode == "retrain":
                images = setting.retrain_steps * RETRAIN_BATCH
                strategy.train_epochs = max(1, round(images / len(policy.buffer)))
            strategy.train(experience, reset_optimizer_state=mode == "retrain")
            score = dctoolkit.accuracy(strategy.model.body, test.subset(seen.nonzero()[:, 0]))
            scores[mode].append(round(score, 2))
    return scores | {"seconds": view.seconds}


def naive(model: nn.Module, plugins: list[Any], batch: int, lr: float = LR) -> Any:
    return Naive(
        model=model,
        optimizer=torch.optim.Adam(model.parameters(), lr, foreach=True),
        criterion=nn.CrossEntropyLoss(),
        train_mb_size=batch,
        eval_mb_size=256,
        plugins=plugins,
        evaluator=EvaluationPlugin(loggers=[]),
    )


@click.command()
@click.argument("data", nargs=-1, required=True)
@click.option("--steps", default=5, show_default=True, help="Experiences.")
@click.option("--memory", default=100, show_default=True, help="Stored images.")
@click.option(
    "--time", default="40s", show_default=True, help="The default method's, for an experience."
)
@click.option("--per-class", type=int, help="A fixed number for each class, as in the papers.")
@click.option("--other-time", default="15s", show_default=True, help="The other methods'.")
@click.option("--model", default="convnet:width=16", show_default=True)
@click.option("--retrain-steps", default=200, show_default=True)
@click.option("--lr", default=LR, show_default=True)
@click.option("--size", type=int, help="The images' side.")
@click.option("--webp-quality", default=30, show_default=True)
@click.option("--memories", default=",".join(MEMORIES), help="Or default, coded, etch and webp.")
@click.option("--orders", default=3, show_default=True, help="Class orders.")
@click.option("--validation", is_flag=True, help="Score on a share of the training set, to tune.")
@click.option("--only", default="", help="A regular expression for the keys to measure.")
@click.option("--figure", type=Path, default=HERE.parent / "docs" / "continual.png")
def main(
    data: tuple[str, ...], memories: str, orders: int, only: str, figure: Path, **values: Any
) -> None:
    results, setting = Results("continual"), Setting(**values)
    curves: dict[tuple[str, str], list[dict[str, Any]]] = {}
    for name in memories.split(","):
        for order in range(orders):
            for location in data:
                label = f"webp {setting.webp_quality}" if name == "webp" else name
                key = f"{Path(location).name} {label} order {order} | {setting}"
                if re.search(only, key):
                    results.once(key, partial(run, location, name, order, setting))
                if key in results.rows:
                    curves.setdefault((Path(location).name, name), []).append(results.rows[key])
    if memories == ",".join(MEMORIES):
        draw_continual(curves, figure)


if __name__ == "__main__":
    main()
