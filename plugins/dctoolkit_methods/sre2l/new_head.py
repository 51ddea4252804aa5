"""Teach a pretrained network classes that it does not know, by a new head and new statistics."""

import copy
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dctoolkit import Backbone, Fitted, OptionError, Pretrained, Run
from dctoolkit_methods.losses.batch_norm_distance import input_moments

_IMAGES, _LEAST_IMAGES = 5000, 20  # that are embedded: in all, and of each class
_FEATURES_SHARE, _FITTING_SHARE, _STATISTICS_SHARE = 0.4, 0.2, 0.15  # of the time left
_STATISTICS_BATCH, _STATISTICS_BATCHES = 16, 16
_STEPS, _BATCH, _LR = 300, 512, 0.2
_INVERSE_PENALTY = 30  # logistic regression's C
_NO_HEAD = "a new head needs a teacher whose logits come from one linear layer"


def fit_new_head(found: Pretrained, run: Run) -> None:
    """Replace the network's head with logistic regression on the real images' features."""
    side, classes = found.side or min(run.task.shape[1:]), run.task.num_classes
    backbone = Backbone(replace(found, network=copy.deepcopy(found.network), side=side), "teacher")
    most = max(_LEAST_IMAGES, _IMAGES // classes)
    features = run.features(backbone.at(side).to(run.device), most=most, share=_FEATURES_SHARE)
    centre = features.values.mean(0)
    length = (features.values - centre).norm(dim=1).mean().clamp(min=1e-6)
    inputs, labels = (features.values - centre) / length, features.labels
    head = nn.Linear(backbone.width, classes)
    decay = 1 / (_INVERSE_PENALTY * len(inputs))
    optimiser = torch.optim.Adam(head.parameters(), weight_decay=decay)
    state: dict[str, Any] = {"head": head, "optimiser": optimiser}
    for step in run.steps(_STEPS, share=_FITTING_SHARE, stage="Fitting a new head", **state):
        rows = torch.randperm(len(inputs))[:_BATCH]
        step.descend(
            optimiser, F.cross_entropy(head(inputs[rows]), labels[rows]), _LR * step.cosine
        )
    last, weight = replace_head(found.network, classes), head.weight.detach() / length
    bias = head.bias.detach() - weight @ centre
    if last.weight.numel() != weight.numel():
        raise OptionError(_NO_HEAD)
    last.load_state_dict({"weight": weight.view_as(last.weight), "bias": bias})
    run.note(f"The teacher has a new head for these classes, from {len(inputs):,} real images.")


@torch.no_grad()
def store_statistics(network: Fitted, run: Run) -> None:
    """Have each BatchNorm store the real images' statistics, and still compute what it did.

    Recovery would otherwise pull the images towards the data that the teacher first learned from.
    """
    order = torch.randperm(len(run.real))
    batches = order.split(_STATISTICS_BATCH)[:_STATISTICS_BATCHES]

    def measure(indices: Tensor) -> tuple[Tensor, Tensor, list[Any]]:
        return input_moments(network, lambda: network(run.real.take(indices)))

    _, sums, layers = measure(order[:1])
    sums, seen = torch.zeros_like(sums), sums.new_zeros(())
    for step in run.steps(len(batches), share=_STATISTICS_SHARE, sums=sums, seen=seen):
        sums += len(batches[step.index]) * measure(batches[step.index])[1]
        seen += len(batches[step.index])
    moments = (sums / seen).split([layer.num_features for layer in layers], 1)
    for layer, (mean, square) in zip(layers, moments, strict=True):
        if seen and layer.affine:
            variance = (square - mean.square()).clamp(min=0)
            gain = layer.weight * (layer.running_var + layer.eps).rsqrt()
            layer.bias += gain * (mean - layer.running_mean)
            layer.weight.copy_(gain * (variance + layer.eps).sqrt())
            layer.running_mean.copy_(mean)
            layer.running_var.copy_(variance)


def replace_head(network: Any, classes: int) -> Any:
    """Give a network an untrained last layer, and return that."""
    if hasattr(network, "reset_classifier"):  # timm's, which may have none or a convolution
        network.reset_classifier(classes)
        head = network.get_classifier()
    elif names := [n for n, module in network.named_modules() if isinstance(module, nn.Linear)]:
        head = nn.Linear(network.get_submodule(names[-1]).in_features, classes)
        network.set_submodule(names[-1], head)
    else:
        head = None
    if not isinstance(head, nn.Linear | nn.Conv2d):
        raise OptionError(_NO_HEAD)
    return head
