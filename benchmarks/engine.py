"""How fast evaluation trains the 128-wide ConvNet on a CPU: `python -m benchmarks.engine`."""

import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F

import dctoolkit
from benchmarks.harness import Results
from benchmarks.plain import PlainConvNet
from dctoolkit.images.store import Images, measure
from dctoolkit.labels.hard import HardLabels
from dctoolkit.runtime.steps import Loops
from dctoolkit.training.trainer import train
from dctoolkit.utils.hardware import CPU, choose_device, has_fast_bfloat16

SHAPE, IMAGES = (3, 32, 32), 100

# As direct convolutions: forward and both gradients, but no gradient for the input images.
FLOPS_PER_IMAGE = 2 * 9 * 128 * (2 * 3 * 32**2 + 3 * 128 * (16**2 + 8**2))


def median_seconds(work: Callable[[], object], repeats: int) -> float:
    work()
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def plain_rate() -> float:
    """A stock loop, with no augmentation to pay for."""
    network, images = PlainConvNet(SHAPE, 10), torch.randn(IMAGES, *SHAPE)
    optimiser = torch.optim.SGD(network.parameters(), 0.01, momentum=0.9, weight_decay=5e-4)

    def step() -> None:
        optimiser.zero_grad()
        F.cross_entropy(network(images), torch.arange(IMAGES) % 10).backward()
        optimiser.step()

    return IMAGES / median_seconds(step, 9)


def our_rate() -> float:
    """The paper protocol's own loop, augmentation included."""
    pixels, rows = torch.randint(256, (IMAGES, *SHAPE), dtype=torch.uint8), torch.arange(IMAGES)
    space = measure(pixels, rows, [0] * 3, [1] * 3)
    data = Images(
        pixels=pixels, rows=rows, labels=rows % 10, num_classes=10, space=space, size=(32, 32)
    )
    network, recipe = dctoolkit.build_network("convnet", SHAPE, 10), dctoolkit.Recipe(epochs=6)
    work = partial(
        train,
        network,
        data,
        recipe.with_default(dctoolkit.Augmentation()),
        HardLabels(),
        Loops(seed=0),
    )
    return IMAGES * recipe.epochs / median_seconds(work, 5)


def convolution_peak() -> float:
    """FLOP/s of the network's largest convolution alone, at its best batch size and precision."""
    dtype = torch.bfloat16 if has_fast_bfloat16(CPU) else torch.float32
    weight, rates = torch.randn(128, 128, 3, 3).to(dtype, memory_format=torch.channels_last), []
    for batch in (16, 32, 64):
        x = torch.randn(batch, 128, 16, 16).to(dtype, memory_format=torch.channels_last)
        seconds = median_seconds(partial(F.conv2d, x, weight, padding=1), 15)
        rates.append(2 * 9 * 128 * x.numel() / seconds)
    return max(rates)


def compare() -> dict[str, float]:
    plain = plain_rate()  # first, because choosing a device tunes the allocator
    choose_device("cpu")
    ours, peak = our_rate(), convolution_peak()
    return {
        "plain_images_per_second": round(plain),
        "our_images_per_second": round(ours),
        "convolution_peak_gflops": round(peak / 1e9),
        "share_of_peak": round(ours * FLOPS_PER_IMAGE / peak, 2),
    }


if __name__ == "__main__":
    precision = "bfloat16" if has_fast_bfloat16(CPU) else "float32"
    Results("engine").once(f"training the 128-wide ConvNet in {precision}", compare)
