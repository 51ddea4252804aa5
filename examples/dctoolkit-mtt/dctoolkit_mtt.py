"""Trajectory matching (Cazenavette et al., CVPR 2022), with learned soft labels."""

from dataclasses import dataclass
from typing import Annotated

import torch
import torch.nn.functional as F
from torch.func import functional_call

import dctoolkit
from dctoolkit import Recipe, Result, Run, Snapshots


@dataclass(frozen=True, kw_only=True)
class MTT:
    """Learn images, labels and a rate that take a student along an expert's trajectory."""

    network: Annotated[str, "The experts' and the student's architecture."] = "convnet:width=32"
    experts: Annotated[int, "Networks that are trained on the real images."] = 3
    expert_epochs: Annotated[int, "The length of each one's trajectory."] = 4
    student_steps: Annotated[int, "The steps in which a student must cover one epoch."] = 10
    lr: Annotated[float, "The learning rate of the images and the labels."] = 0.05

    def __post_init__(self) -> None:
        dctoolkit.require_positive(**{k: v for k, v in vars(self).items() if k != "network"})

    def prepare(self, run: Run) -> list[Snapshots]:
        """Record each expert's weights after every epoch."""
        recipe, paths = Recipe(epochs=self.expert_epochs, batch=64, schedule="cosine"), []
        for left in range(self.experts, 0, -1):
            expert = run.network(self.network)
            paths.append(Snapshots(expert, self.expert_epochs))
            run.train(expert, recipe, snapshots=paths[-1], share=0.3 / left, stage="Experts")
        return paths

    def condense(self, run: Run) -> Result:
        student, images = run.network(self.network), run.initial("real")
        student.fused = False  # second derivatives take stock layers
        logits = (5.0 * F.one_hot(run.labels, run.task.num_classes)).requires_grad_()
        log_rate = torch.tensor(0.01, device=run.device).log().requires_grad_()
        learned = {"images": images, "logits": logits, "log_rate": log_rate}
        optimiser = torch.optim.Adam(learned.values())
        for step in run.steps(5000, **learned, optimiser=optimiser):
            path = run.prepared[torch.randint(self.experts, ())]
            epoch = int(torch.randint(self.expert_epochs, ()))
            weights = {name: w.clone().requires_grad_() for name, w in path[epoch].items()}
            for _ in range(self.student_steps):
                outputs = functional_call(student, weights, run.augmentation(run.enlarge(images)))
                loss = F.cross_entropy(outputs, logits.softmax(1))
                slopes = torch.autograd.grad(loss, [*weights.values()], create_graph=True)
                for name, slope in zip(weights, slopes, strict=True):
                    weights[name] = weights[name] - log_rate.exp() * slope
            start, target = path.weights[epoch : epoch + 2]
            end = torch.cat([weight.flatten() for weight in weights.values()])
            miss = F.mse_loss(end, target) / F.mse_loss(start, target).clamp(min=1e-12)
            step.descend(optimiser, miss, self.lr * step.cosine)
        recipe = Recipe(lr=log_rate.exp().item())
        return Result(images=images, soft_labels=logits.softmax(1), student=recipe)


@dctoolkit.hookimpl
def dctoolkit_methods() -> dict[str, type[dctoolkit.Method]]:
    return {"mtt": MTT}
