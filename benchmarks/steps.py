"""The cost of one step, and what it projects to: `python -m benchmarks.steps`."""

import statistics
import time
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any
from unittest import mock

import torch
from torch.utils.data import TensorDataset

import dctoolkit
from benchmarks.harness import Results
from dctoolkit_methods.losses.batch_norm_distance import batch_norm_gaps, published_distance

PUBLISHED = {"preset": "paper", "network": "benchmarks.plain:PlainConvNet"}

GPU_SPEED_UP = 100  # assumed, over the two cores measured: 12 to 20 TFLOP/s sustained
LINK_BYTES_PER_SECOND = 5e9  # assumed


def seconds_per_step(method: str, side: int, images: int = 600, **options: Any) -> dict[str, float]:
    """The median time between steps on two classes of noise, whose content changes no cost."""
    pixels = torch.randint(256, (images, 3, side, side), dtype=torch.uint8)
    descend, times = dctoolkit.Step.descend, []

    def timed(step: dctoolkit.Step, optimiser: Any, *args: Any) -> None:
        descend(step, optimiser, *args)
        if len(optimiser.param_groups[0]["params"]) == 1:  # the images, not a teacher's weights
            times.append(time.perf_counter())

    with mock.patch.object(dctoolkit.Step, "descend", timed):
        data = TensorDataset(pixels, torch.arange(images) % 2)
        settings = {"steps": 6, "augment": "crop,colour,rotate", "progress": False} | options
        dctoolkit.compress(data, method, device="cpu", **settings)
    return {"seconds": round(statistics.median(b - a for a, b in pairwise(times)), 4)}


@dataclass(frozen=True)
class Projection:
    """ImageNet-1K at ipc 10."""

    name: str
    measured: dict[str, Any]
    repeats: float
    """How many of the measured steps make up the whole run."""
    bytes_each_worker: float

    def minutes(self, seconds: float, gpus: int) -> float:
        computing = seconds * self.repeats / (GPU_SPEED_UP * gpus)
        return (computing + self.bytes_each_worker / LINK_BYTES_PER_SECOND) / 60


PIXELS_64 = 10_000 * 3 * 64**2
PROJECTIONS = (
    # A step is one class's. The images are exchanged once, as bytes.
    Projection("dm, 64 px", {"method": "dm", "side": 64}, 1000 * 20_000, PIXELS_64),
    # A step is two classes'. Each round all-reduces the images' float32 gradient, out and back.
    Projection("dsa, 64 px", {"method": "dsa", "side": 64}, 500 * 10_000, 10_000 * 8 * PIXELS_64),
)


def resnet_costs(side: int, count: int = 10) -> dict[str, float]:
    """For one image in a ResNet-18: the seconds of each kind of pass, and what recovery holds."""
    network = dctoolkit.build_network("resnet18", (3, side, side), 200)
    images, held = torch.randn(count, 3, side, side), {}

    def recover() -> None:
        logits, *gaps = batch_norm_gaps(network, partial(network, images.requires_grad_()))
        (logits.sum() + published_distance(*gaps)).backward()

    def hold(tensor: torch.Tensor) -> torch.Tensor:
        if tensor.shape[:1] == (count,):
            held[tensor.data_ptr()] = tensor.nbytes
        return tensor

    def seconds(work: Callable[[], object]) -> float:
        times = timeit.repeat(work, number=1, repeat=3, timer=time.process_time)
        return round(min(times) / count, 4)

    costs = {"train": seconds(lambda: network(images).sum().backward())}
    network.eval().requires_grad_(False)
    costs |= {"label": seconds(lambda: network(images)), "recover": seconds(recover)}
    with torch.autograd.graph.saved_tensors_hooks(hold, lambda tensor: tensor):
        recover()
    return costs | {"held_mb": round(sum(held.values()) / count / 1e6, 1)}


# The images that pass each way in the paper's runs: Tiny-ImageNet at ipc 50, ImageNet at ipc 10.
PAPER_RUNS = {
    64: {"train": 100_000 * 50, "recover": 10_000 * 4000},
    224: {"recover": 10_000 * 4000, "label": 10_000 * 300},
}


def main() -> None:
    results = Results("steps")
    for images, ipc in ((600, 10), (6000, 10), (6000, 100), (6000, 1000)):
        measure = partial(seconds_per_step, "dm", 32, images, ipc=ipc, init="real")
        results.once(f"dm, one class, {images} real images, ipc {ipc}", measure)
    measure = partial(seconds_per_step, "dm", 32, steps=2, **PUBLISHED)
    seconds = results.once("dm as published in stock layers, one class", measure)["seconds"]
    print(f"  projected for CIFAR-10: {seconds * 10 * 20_000 / 3600:.0f} h")
    for job in PROJECTIONS:
        seconds = results.once(job.name, partial(seconds_per_step, **job.measured))["seconds"]
        print(*(f"  projected on {n} GPUs: {job.minutes(seconds, n):.0f} min" for n in (8, 64)))
    for side, passes in PAPER_RUNS.items():
        key = f"resnet18 at {side} px, processor seconds for one image"
        costs = results.once(key, partial(resnet_costs, side))
        for stage, count in passes.items():
            hours = costs[stage] * count / (2 * GPU_SPEED_UP) / 3600
            print(f"  {stage}, projected on one GPU: {hours:.1f} h")
        print(f"  a batch of 100, projected: {costs['held_mb'] / 10:.1f} GB")


if __name__ == "__main__":
    main()
