"""Train an untrained timm model on a set, with an ordinary torchvision pipeline."""

import timm
import torch
from sklearn.datasets import load_digits
from torch.utils.data import DataLoader
from torchvision import transforms

import dctoolkit

torch.manual_seed(0)
digits = load_digits()
pixels = (digits.images * 255 / 16).round().astype("uint8")
train = list(zip(pixels[:1347], digits.target[:1347], strict=True))
small = dctoolkit.compress(train, method="dm", ipc=10, steps=10)

prepare = [transforms.Resize(32), transforms.ToTensor(), transforms.Normalize([0.3], [0.35])]
small.transform = transforms.Compose([*prepare, transforms.RandomCrop(32, padding=2)])

model = timm.create_model("test_resnet", in_chans=1, num_classes=len(small.classes))
optimiser = torch.optim.AdamW(model.parameters())
schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, epochs=25, steps_per_epoch=4)
for _ in range(25):
    for images, labels in DataLoader(small, batch_size=25, shuffle=True):
        loss = torch.nn.functional.cross_entropy(model(images), labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()

for_testing = transforms.Compose([transforms.ToPILImage(), *prepare])
with torch.no_grad():
    guesses = model.eval()(torch.stack([for_testing(image) for image in pixels[1347:]])).argmax(1)
accuracy = (guesses.numpy() == digits.target[1347:]).mean()
print(f"A timm ResNet trained on the set scores {100 * accuracy:.1f}%.")
