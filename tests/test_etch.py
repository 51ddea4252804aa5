import torch

import dctoolkit
from dctoolkit_methods.etch import _discrepancy, kernel_herding
from dctoolkit_methods.losses.kernel_distance import kernel_distance


def test_its_loss_has_the_gradient_of_the_kernel_distance():
    real, synthetic = torch.randn(9, 5) + 2, torch.randn(4, 5, requires_grad=True)
    ours, whole = (
        torch.autograd.grad(loss(real, synthetic), synthetic)
        for loss in (_discrepancy, kernel_distance)
    )
    torch.testing.assert_close(ours, whole)


def test_herding_gives_each_cluster_its_share():
    clusters = torch.tensor([0] * 60 + [1] * 30 + [2] * 10)
    chosen = kernel_herding(torch.eye(3)[clusters] + torch.randn(100, 3) / 50, 10)
    assert len(set(chosen)) == 10
    assert clusters[chosen].bincount().tolist() == [6, 3, 1]


def test_it_is_the_default_in_bytes_and_its_loss_falls():
    options = {
        "steps": 30,
        "expert_epochs": 2,
        "expert_weight": 0,
        "augment": "none",
        "progress": False,
    }
    made = dctoolkit.compress("digits", bytes=3000, device="cpu", **options)
    assert made.metadata.method == "etch"
    assert sum(made.metadata.losses[-3:]) < sum(made.metadata.losses[:3])
