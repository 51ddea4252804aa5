"""Class-incremental learning with each kind of memory: `python -m benchmarks.continual DATA...`.

Every memory is used both ways in one run: replayed beside each experience, and at the end as the
only data of a fresh network. The network, the steps and the augmentation of every batch are the
same for all. A memory is always made on the CPU; `--device` is where the networks train.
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
from itertools import accumulate, product
from pathlib import Path
from typing import Any

import click
import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.benchmarks.utils import AvalancheDataset, DataAttribute
from avalanche.core import SupervisedPlugin
from avalanche.training import Naive
from avalanche.training import storage_policy as policies
from avalanche.training.determinism.rng_manager import RNGManager
from avalanche.training.plugins import EvaluationPlugin, GDumbPlugin, ReplayPlugin
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import TensorDataset
from torchvision.transforms.functional import pil_to_tensor

import dctoolkit
from benchmarks.harness import Results, device_name
from dctoolkit import Augmentation, Images
from dctoolkit.evaluation.probe import probe_predictions
from dctoolkit.images.pictures import to_pil
from dctoolkit_avalanche import CondensedBuffer

MEMORIES = ("bytes", "webp", "class-balanced", "herding")
BATCH, RETRAIN_BATCH, LR = 64, 32, 0.002
RIFF = 20  # bytes of a WebP file's container


@dataclass(frozen=True, kw_only=True)
class Setting:
    steps: int
    memory: int
    per_class: int | None
    time: str
    model: str
    epochs: int
    retrain_steps: int
    validation: bool
    size: int | None
    lr: float
    webp_quality: int
    device: str

    def __str__(self) -> str:
        text = f"{self.steps} steps, {self.memory} images, {self.time}, {self.model}"
        text += f", {self.per_class} per class" * bool(self.per_class)
        text += f", {self.size} px" * bool(self.size) + f", lr {self.lr}" * (self.lr != LR)
        text += f", {self.epochs} epochs, retrained for {self.retrain_steps}"
        return text + ", validation" * self.validation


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
    """It augments what it is trained on. Herding reads a layer's output by its name."""

    def __init__(self, setting: Setting, data: Images, augmentation: Augmentation) -> None:
        super().__init__()
        self.body = dctoolkit.build_network(setting.model, data.shape, data.num_classes)
        self.embedding, self.augmentation = nn.Identity(), augmentation

    def forward(self, images: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            return self.body(self.augmentation(images))
        return self.embedding(dctoolkit.embed(self.body, images))


class Cosine(SupervisedPlugin):
    """The rate falls to zero over each experience."""

    def before_training_iteration(self, strategy: Any, **_: Any) -> None:
        clock, (group,) = strategy.clock, strategy.optimizer.param_groups
        done = clock.train_exp_iterations / (strategy.train_epochs * len(strategy.dataloader))
        group["lr"] = strategy.optimizer.defaults["lr"] * (1 + math.cos(math.pi * done)) / 2


class View(policies.ExemplarsBuffer):
    """Another policy's images, with no augmentation of their own."""

    def __init__(self, policy: Any, updates: bool) -> None:
        super().__init__(policy.max_size)
        self.policy, self.updates = policy, updates
        self.seconds: list[float] = []

    @property
    def buffer(self) -> Any:
        own = self.policy.buffer
        return own.replace_current_transform_group(None) if len(own) else own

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

    holdout = 0.2 if validation else 0.0
    like = dctoolkit.compress(data, "random", ipc=1, size=size, holdout=holdout, progress=False)
    found = find_references(like, None, data, validation, Request())
    assert found.real
    return found.real, found.test, like.metadata.augmentation


def run(data: str, name: str, order: int, setting: Setting) -> dict[str, Any]:
    real, test, augmentation = read(data, setting.validation, setting.size)
    sets = (TensorDataset(part.take(torch.arange(len(part))), part.labels) for part in (real, test))
    benchmark = nc_benchmark(*sets, n_experiences=setting.steps, task_labels=False, seed=order)
    RNGManager.set_random_seeds(order)
    first, second = (Network(setting, real, augmentation).to(setting.device) for _ in range(2))

    fixed, budget = setting.per_class, setting.memory * math.prod(real.shape)
    options = {"time": setting.time, "augment": ",".join(augmentation.families), "device": "cpu"}
    ours = partial(CondensedBuffer, per_class=fixed, seed=100 * order, **options)
    pretrained = dctoolkit.is_pretrained(setting.model)
    backbone = {"backbone": setting.model, "backbone_size": setting.size} if pretrained else {}
    choices: dict[str, Callable[[], Any]] = {
        "class-balanced": lambda: policies.ClassBalancedBuffer(
            setting.memory, not fixed, setting.memory // fixed if fixed else None
        ),
        "herding": lambda: policies.ParametricBuffer(
            setting.memory, "class", FirstHerded(first, fixed or setting.memory)
        ),
        "webp": lambda: WebP(setting.memory, budget, setting.webp_quality, real),
        "bytes": lambda: ours(max_bytes=budget),
        "default": lambda: ours(setting.memory, **backbone),
    }
    policy = choices.get(name, partial(ours, setting.memory, name))()
    view = View(policy, updates=True)
    plugin = ReplayPlugin(policy.max_size, storage_policy=view)
    replay = naive(first, [plugin, Cosine()], BATCH, setting.lr, setting.device)
    replay.train_epochs, scores = setting.epochs, []
    for experience in benchmark.train_stream:
        replay.train(experience)
        seen = torch.isin(test.labels, torch.tensor(list(experience.classes_seen_so_far)))
        scores.append(round(dctoolkit.accuracy(first.body, test.subset(seen.nonzero()[:, 0])), 2))

    plugins = [GDumbPlugin(policy.max_size), Cosine()]
    plugins[0].storage_policy = View(policy, updates=False)
    if isinstance(policy, CondensedBuffer) and policy.memory.soft:
        plugins.append(policy.plugin)
    retrain = naive(second, plugins, RETRAIN_BATCH, setting.lr, setting.device)
    retrain.train_epochs = -(-setting.retrain_steps // -(-len(policy.buffer) // RETRAIN_BATCH))
    retrain.train(experience)
    return {
        "replay": scores,
        "retrain": round(dctoolkit.accuracy(second.body, test), 2),
        "probe": probe(policy.buffer, test, setting) if pretrained else None,
        "images": len(policy.buffer),
        "seconds": view.seconds,
        "trained on": device_name(setting.device),
    }


def probe(memory: Any, test: Images, setting: Setting) -> float:
    """The accuracy of the `probe` protocol, on the pretrained weights as they came."""
    backbone = dctoolkit.load_backbone(setting.model).suited_to(test.size).reading(test.space)
    stored = torch.stack([image for image, *_ in memory.eval()])
    with torch.no_grad():
        known, queries = (
            dctoolkit.embed(backbone.to(setting.device), images.to(setting.device)).float().cpu()
            for images in (stored, test.take(torch.arange(len(test))))
        )
    right = probe_predictions(known, torch.tensor(list(memory.targets)), queries) == test.labels
    return round(100 * float(right.float().mean()), 2)


def naive(
    model: nn.Module, plugins: list[Any], batch: int, lr: float = LR, device: str = "cpu"
) -> Any:
    return Naive(
        model=model,
        optimizer=torch.optim.Adam(model.parameters(), lr, foreach=True),
        criterion=nn.CrossEntropyLoss(),
        train_mb_size=batch,
        eval_mb_size=256,
        plugins=plugins,
        evaluator=EvaluationPlugin(loggers=[]),
        device=device,
    )


@click.command()
@click.argument("data", nargs=-1, required=True)
@click.option("--steps", default=5, show_default=True, help="Experiences.")
@click.option("--memory", default=100, show_default=True, help="Raw images, or their bytes.")
@click.option("--time", default="1m", show_default=True, help="To condense an experience.")
@click.option("--per-class", type=int, help="A fixed number for each class, as in the papers.")
@click.option("--model", default="convnet", show_default=True)
@click.option("--epochs", default=3, show_default=True, help="Of each experience, under replay.")
@click.option("--retrain-steps", default=3000, show_default=True)
@click.option("--lr", default=LR, show_default=True)
@click.option("--size", type=int, help="The images' side.")
@click.option("--webp-quality", default=30, show_default=True)
@click.option("--memories", default=",".join(MEMORIES), help="Or default, or a method's name.")
@click.option("--orders", default=3, show_default=True, help="Class orders.")
@click.option("--device", default="cpu", show_default=True)
@click.option("--validation", is_flag=True, help="Score on a share of the training set, to tune.")
@click.option("--only", default="", help="A regular expression for the keys to measure.")
def main(data: tuple[str, ...], memories: str, orders: int, only: str, **values: Any) -> None:
    results, setting = Results("continual"), Setting(**values)
    for order, name, location in product(range(orders), memories.split(","), data):
        label = f"webp {setting.webp_quality}" if name == "webp" else name
        if re.search(only, key := f"{Path(location).name} {label} order {order} | {setting}"):
            results.once(key, partial(run, location, name, order, setting))


if __name__ == "__main__":
    main()
