"""The baseline: the published ConvNet in stock float32 layers."""

import torch
from torch import Tensor, nn


class PlainConvNet(nn.Module):
    """For images of 28 or 32 px."""

    def __init__(self, shape: tuple[int, int, int], classes: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for channels, padding in ((shape[0], 3 if shape[1] == 28 else 1), (128, 1), (128, 1)):
            layers += [nn.Conv2d(channels, 128, 3, padding=padding), nn.GroupNorm(128, 128)]
            layers += [nn.ReLU(inplace=True), nn.AvgPool2d(2)]
        self.features = nn.Sequential(*layers, nn.Flatten())
        self.classifier = nn.Linear(2048, classes)

    def embed(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, enabled=False):
            return self.features(images.contiguous())

    def forward(self, images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, enabled=False):
            return self.classifier(self.embed(images))
