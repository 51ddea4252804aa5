"""Train on an export of the digits, with no import of dctoolkit. Its card says how.

dctoolkit compress digits -o digits.safetensors
dctoolkit export digits.safetensors digits/
python examples/train_on_an_export.py digits/
"""

import json
import sys
from pathlib import Path

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

folder = Path(sys.argv[1])
card = json.loads((folder / "card.json").read_text())
normalise = transforms.Normalize(card["mean"], card["std"])
pipeline = transforms.Compose([transforms.Grayscale(), transforms.ToTensor(), normalise])
train = datasets.ImageFolder(folder, pipeline)

torch.manual_seed(0)
network = nn.Sequential(nn.Flatten(), nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
recipe = card["recipe"]
optimiser = torch.optim.SGD(
    network.parameters(), recipe["lr"], recipe["momentum"], weight_decay=recipe["weight_decay"]
)
for _ in range(50):  # the card's epochs and augmentation are for a ConvNet; this needs neither
    for images, labels in DataLoader(train, batch_size=recipe["batch"], shuffle=True):
        loss = nn.functional.cross_entropy(network(images), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

digits = load_digits()  # the last 450 are the test images, which the set was not made from
test = normalise(torch.tensor(digits.images[1347:, None] / 16, dtype=torch.float32))
accuracy = (network(test).argmax(1).numpy() == digits.target[1347:]).mean()
print(f"A network trained on the export of the set scores {100 * accuracy:.1f}%.")
