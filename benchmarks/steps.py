"""The cost of one step on a device, and what it projects to: `python -m benchmarks.steps`.

A projection multiplies a measured step by the steps of a whole run, on the same device.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest import mock

import click
import torch
from torch.utils.data import TensorDataset

import dctoolkit
from benchmarks.harness import Results, device_name
from dctoolkit.images.augment import PUBLISHED
from dctoolkit.utils.hardware import choose_device
from dctoolkit_methods.losses.batch_norm_distance import batch_norm_gaps, published_distance


def clock(device: torch.device) -> float:
    if device.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter()


@dataclass(frozen=True)
class Case:
    """A method at ipc 10 on colour noise, whose content changes no cost."""

    method: str
    preset: str
    classes: int = 10
    side: int = 32
    each: int = 5000
    whole_run: tuple[str, float] | None = None
    """A run to project, and how many of these steps it takes."""

    def __str__(self) -> str:
        return f"{self.method}, {self.preset}, {self.classes} classes of {self.side} px"

    def measure(self, device: torch.device, steps: int) -> dict[str, float]:
        """The mean seconds for a step of every class, after as many steps to warm up."""
        count, descend = self.classes * self.each, dctoolkit.Step.descend
        pixels = torch.randint(256, (count, 3, self.side, self.side), dtype=torch.uint8)
        marks = []

        def timed(step: dctoolkit.Step, optimiser: Any, *args: Any) -> None:
            descend(step, optimiser, *args)
            of_images = len(optimiser.param_groups[0]["params"]) == 1  # not an expert's weights
            if of_images and step.index in (steps, 2 * steps):
                marks.append(clock(device))

        options: dict[str, Any] = {"expert_epochs": 0.01} if self.method == "mosaic" else {}
        with mock.patch.object(dctoolkit.Step, "descend", timed):
            dctoolkit.compress(
                TensorDataset(pixels, torch.arange(count) % self.classes),
                self.method,
                preset=self.preset,
                init="real",
                steps=2 * steps + 1,
                augment=",".join(PUBLISHED),
                device=device,
                workers=1,
                progress=False,
                **options,
            )
        return {"seconds": round((sum(marks[1::2]) - sum(marks[::2])) / steps, 5)}


CASES = (
    Case("dm", "paper", whole_run=("CIFAR-10", 20_000)),
    Case("dsa", "paper", whole_run=("CIFAR-10", 10_000)),
    Case("dm", "fast"),
    Case("dsa", "fast"),
    Case("mosaic", "fast"),
    Case("dm", "fast", 100, 64, 100, ("ImageNet-1K at 64 px", 10 * 20_000)),
    Case("dsa", "fast", 100, 64, 100, ("ImageNet-1K at 64 px", 10 * 10_000)),
    Case("mosaic", "fast", 100, 64, 100, ("ImageNet-1K at 64 px", 10 * 20_000)),
    Case("dm", "paper", 100, 32, 500, ("CIFAR-100", 20_000)),
)

# The images that pass each way in SRe2L's runs: Tiny-ImageNet at ipc 50, ImageNet at ipc 10.
SRE2L_RUNS = {
    64: {"train": 100_000 * 50, "recover": 10_000 * 4000},
    224: {"recover": 10_000 * 4000, "label": 10_000 * 300},
}


def resnet_costs(device: torch.device, side: int) -> dict[str, float]:
    """The seconds for one image in each kind of pass through a ResNet-18."""
    count, repeats = (10, 1) if device.type == "cpu" else (100, 10)
    network = dctoolkit.build_network("resnet18", (3, side, side), 200).to(device)
    images = torch.randn(count, 3, side, side, device=device)
    forward = partial(dctoolkit.predict, network, images)

    def recover() -> None:
        images.requires_grad_()
        logits, *gaps = batch_norm_gaps(network, forward)
        (logits.sum() + published_distance(*gaps)).backward()

    def seconds(work: Callable[[], object]) -> float:
        work()
        began = clock(device)
        for _ in range(repeats):
            work()
        return float(f"{(clock(device) - began) / repeats / count:.3g}")

    costs = {"train": seconds(lambda: forward().sum().backward())}
    network.eval().requires_grad_(False)
    return costs | {"label": seconds(forward), "recover": seconds(recover)}


@click.command()
@click.option("--device", "name", default="auto")
@click.option("--only", default="", help="Measure only what has this in its name.")
def main(name: str, only: str) -> None:
    device, results = choose_device(name), Results("steps")
    card = device_name(device)
    for case in CASES:
        slow = device.type == "cpu" and (case.preset == "paper" or case.classes > 10)
        if only in (key := f"{case} on {card}") and (only or not slow):
            steps = 2 if slow else 10 if case.method == "dsa" else 20  # whole cycles of rounds
            seconds = results.once(key, partial(case.measure, device, steps))["seconds"]
            if case.whole_run:
                run, count = case.whole_run
                print(f"  projected for {run}: {seconds * count / 60:.1f} min")
    for side, passes in SRE2L_RUNS.items():
        if only in (key := f"resnet18, one image of {side} px on {card}"):
            costs = results.once(key, partial(resnet_costs, device, side))
            for stage, count in passes.items():
                print(f"  {stage}, projected: {costs[stage] * count / 3600:.2f} h")


if __name__ == "__main__":
    main()
