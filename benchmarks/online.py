"""A class-incremental stream in experiences of ten images: `python -m benchmarks.online DATA...`.

Each image is seen once, beside as many from the memory, and none is augmented.
"""

import re
import time
from functools import partial
from pathlib import Path
from typing import Any

import click
import torch
from avalanche.benchmarks import ni_benchmark
from avalanche.training.determinism.rng_manager import RNGManager
from avalanche.training.plugins import ReplayPlugin
from avalanche.training.storage_policy import ClassBalancedBuffer
from torch.utils.data import TensorDataset

import dctoolkit
from benchmarks.continual import naive, read
from benchmarks.harness import Results
from dctoolkit_avalanche import CondensedBuffer

EXPERIENCE, MEMORY = 10, 100
POLICIES = {"class-balanced": ClassBalancedBuffer, "condensed": CondensedBuffer}


def run(data: str, name: str, order: int, images: int, model: str, validation: bool) -> Any:
    real, test, _ = read(data, validation)
    RNGManager.set_random_seeds(order)
    rows, step_of = torch.randperm(len(real))[:images], torch.randperm(real.num_classes) // 2
    rows = rows[step_of[real.labels[rows]].argsort(stable=True)]
    train = TensorDataset(real.take(rows), real.labels[rows])
    parts = [part.tolist() for part in torch.arange(len(rows)).split(EXPERIENCE)]
    stream = ni_benchmark(train, train, len(parts), fixed_exp_assignment=parts).train_stream
    network = dctoolkit.build_network(model, real.shape, real.num_classes)
    plugin = ReplayPlugin(MEMORY, storage_policy=POLICIES[name](MEMORY))
    began, processor = time.monotonic(), time.process_time()
    naive(network, [plugin], EXPERIENCE).train(stream)
    return {
        "seconds": round(time.monotonic() - began, 1),
        "processor_seconds": round(time.process_time() - processor, 1),
        "accuracy": round(dctoolkit.accuracy(network, test), 2),
    }


@click.command()
@click.argument("data", nargs=-1, required=True)
@click.option("--images", default=5000, show_default=True)
@click.option("--model", default="convnet:width=16", show_default=True)
@click.option("--orders", default=3, show_default=True, help="Class orders.")
@click.option("--validation", is_flag=True, help="Score on a share of the training set, to tune.")
@click.option("--only", default="", help="A regular expression for the keys to measure.")
def main(data: tuple[str, ...], orders: int, only: str, **setting: Any) -> None:
    results = Results("online")
    about = "{images} images, {model}".format(**setting) + ", validation" * setting["validation"]
    for location in data:
        for order in range(orders):
            for name in POLICIES:
                if re.search(only, key := f"{Path(location).name} {name} order {order} | {about}"):
                    results.once(key, partial(run, location, name, order, **setting))


if __name__ == "__main__":
    main()
