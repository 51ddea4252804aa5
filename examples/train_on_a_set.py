"""Compress the embedded digits, save them, and train a network of your own on the file."""

import tempfile
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader

import dctoolkit

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "digits.safetensors")
    dctoolkit.compress("digits", method="dm", ipc=5, steps=20).save(path)
    small = dctoolkit.load(path)

network = nn.Sequential(nn.Flatten(), nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
optimiser = torch.optim.AdamW(network.parameters(), lr=0.003)
for _ in range(200):
    for images, labels in DataLoader(small, batch_size=25, shuffle=True):
        images = small.metadata.augmentation(small.normalise(images))
        logits = network(images)
        # A set made by SRe2L carries a teacher, which labels each augmented crop.
        loss = (
            small.teacher.loss(logits, images) if small.teacher else F.cross_entropy(logits, labels)
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

print(f"Final training loss: {loss.item():.2f}")
print(dctoolkit.evaluate(small, model="mlp"))
