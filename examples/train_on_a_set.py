"""Compress the embedded digits, save them, and train a network of your own on the file."""

import tempfile
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader

import dctoolkit

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "digits.safetensors")
    dctoolkit.compress("digits", method="dm", ipc=5, steps=20).save(path)
    small = dctoolkit.load(path)

network = nn.Sequential(nn.Flatten(), nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
optimiser = torch.optim.AdamW(network.parameters(), lr=0.003)
crops = small.crops(epochs=200)  # the same for a set with a teacher, or with stored labels
for images, targets in DataLoader(crops, batch_size=25, shuffle=True):
    loss = crops.loss(network(images), targets)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

print(f"Final training loss: {loss.item():.2f}")
print(dctoolkit.evaluate(small, model="mlp"))
