"""Our method for photographs: herd real ones, then change them until they teach a linear probe.

The objective follows Linear Gradient Matching (Cazenavette et al., 2025), with the probe solved in
closed form. Real images pass through the backbone only once.
"""

import math
import statistics
from dataclasses import dataclass, replace
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from dctoolkit import (
    DEFAULT_BACKBONE,
    Backbone,
    BackboneSpec,
    Features,
    Method,
    Preview,
    Result,
    Run,
    Task,
    embed,
    hookimpl,
    load_backbone,
    require_positive,
)
from dctoolkit_methods import photographs
from dctoolkit_methods.retouch import pyramid
from dctoolkit_methods.retouch.problem import problem_of

STEPS = 600
LR, CODED_LR = 0.0012, 0.004  # a codec rounds small changes away
EMBEDDING_SHARE = 0.35  # of the time, at most
LARGEST_PART = 128  # tiles
CHUNK = 5  # tiles that pass through the backbone together, on a CPU
MEMORY = 0.7  # of a tile's features, from step to step, which averages over its views
PLAIN_FROM = 0.65  # of the run
SIDES = (1, 4 / 7, 6 / 7, 5 / 7)  # of the backbone's own, in turn
LEAST_CROP = 0.7  # of the side


@dataclass(frozen=True, kw_only=True)
class Retouch:
    """For photographs: real ones, retouched to teach a pretrained backbone what all would."""

    backbone: Annotated[
        BackboneSpec, "timm/NAME.TAG, torchvision/NAME.WEIGHTS or ARCHITECTURE=FILE."
    ] = DEFAULT_BACKBONE
    backbone_size: Annotated[int | None, "The side that it sees images at; its own if unset."] = (
        None
    )
    lr: Annotated[float | None, "The images' learning rate, on pixels from 0 to 1."] = None
    objective: Annotated[
        Literal["probe", "means"], "Tell these classes apart, or match each one's mean feature."
    ] = "probe"

    presets: ClassVar[dict[str, dict[str, Any]]] = {"memory": {"objective": "means", "lr": 0.005}}

    def __post_init__(self) -> None:
        require_positive(lr=self.lr, backbone_size=self.backbone_size)

    def claim(self, preview: Preview) -> str | None:
        if photographs.are_photographs(preview.size) and preview.factor in (None, 1):
            return f"the default for photographs (from {photographs.LEAST_SIDE} px a side)"
        return None

    def choose_size(self, native: tuple[int, int]) -> tuple[int, int] | None:
        return photographs.square(native)

    def image_bytes(self, task: Task, class_bytes: float) -> float:
        """A backbone gains more from a few sharp images than from many blurred ones."""
        return max(2800.0, class_bytes / 20)

    def resolve(self, task: Task) -> Self:
        backbone = load_backbone(self.backbone)
        backbone = backbone.at(self.backbone_size or backbone.side)
        lr = self.lr or (CODED_LR if task.bytes else LR)
        return replace(self, backbone=backbone, backbone_size=backbone.side, lr=lr)

    def default_time(self, task: Task) -> float:
        """Under five minutes with the reading, up to 200 images; then it grows with their root."""
        return min(3600, 10 * round(26 * math.sqrt(max(1, len(task.labels) / 200))))

    def split(self, task: Task) -> list[list[int]]:
        return task.mixed(max(1, LARGEST_PART // task.codec.tiles), together=10)

    def prepare(self, run: Run) -> tuple[list[Backbone], Features]:
        """The backbone at each of `SIDES`, and the real images' features."""
        assert isinstance(self.backbone, Backbone)
        backbone = self.backbone.to(run.device).reading(run.real.space)
        backbones = [backbone.suited_to((round(backbone.side * share),)) for share in SIDES]
        return backbones, photographs.embedded(run, backbone, EMBEDDING_SHARE)

    def condense(self, run: Run) -> Result:
        backbones, features = run.prepared
        space, problem = run.real.space, problem_of(run, features)
        start = run.shrink(run.warm_started(run.real.take(problem.starts)))
        change, seen = pyramid.blank(start), problem.features
        optimiser = torch.optim.Adam([change], betas=(0.5, 0.95), eps=1e-12, fused=True)
        lr = (self.lr or LR) * (space.high[0] - space.low[0]) / statistics.fmean(space.std)
        count = -(-len(start) // (CHUNK if run.device.type == "cpu" else 10 * CHUNK))
        chunks = [torch.arange(i, len(start), count, device=run.device) for i in range(count)]
        objective = problem.loss if self.objective == "probe" else problem.distance
        mirror = "flip" in run.augmentation.families

        for step in run.steps(STEPS, start=start, change=change, seen=seen, optimiser=optimiser):
            # Changes that hold under any crop and scale carry over to other networks. The last
            # steps then fit the plain images, which are what a probe will see.
            plain = step.fraction >= PLAIN_FROM
            backbone = backbones[0 if plain else step.index % len(SIDES)]
            memory = MEMORY * (0.4 if plain else 1)
            gradient, latest = torch.zeros_like(change), torch.zeros_like(seen[: len(start)])
            losses = start.new_zeros(len(start))
            for rows in step.share(chunks):
                own = change[rows].requires_grad_()
                tiles = pyramid.applied(start[rows], own)
                space.clamp_(tiles.data)  # the gradient passes straight through
                images = run.enlarge(tiles)
                found = embed(backbone, images if plain else _crops(images, backbone.side, mirror))
                mixed = found + memory * (seen[rows] - found.detach())
                loss = objective(seen.index_copy(0, rows, mixed))
                if not plain and self.objective == "probe":
                    loss = loss - problem.clarity(found, rows)
                (gradient[rows],) = torch.autograd.grad(loss, own)
                latest[rows], losses[rows] = mixed.detach(), loss.detach()
            change.grad, seen[: len(start)] = step.total(gradient), step.total(latest)
            step.descend(optimiser, step.total(losses).mean(), lr * min(1, 2 - 2 * step.fraction))

        images = run.task.codec.project_(pyramid.applied(start, change), space)
        return Result(images=images, backbone=backbones[0].name)


def _crops(images: Tensor, side: int, mirror: bool) -> Tensor:
    """A random square of each image's central one, at `side`."""
    crops, short = [], min(images.shape[2:])
    for image, (scale, *place, flip) in zip(
        images, torch.rand(len(images), 4).tolist(), strict=True
    ):
        length = round(short * (LEAST_CROP + (1 - LEAST_CROP) * scale))
        top, left = (
            round((n - short) / 2 + at * (short - length))
            for n, at in zip(image.shape[1:], place, strict=True)
        )
        crop = image[None, :, top : top + length, left : left + length]
        crop = F.interpolate(crop, side, mode="bilinear")
        crops.append(crop.flip(3) if mirror and flip < 0.5 else crop)
    return torch.cat(crops)


@hookimpl
def dctoolkit_methods() -> dict[str, type[Method]]:
    return {"retouch": Retouch}
