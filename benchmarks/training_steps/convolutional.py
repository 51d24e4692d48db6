"""One training step of a small convolutional network, for `largetensor scan torch`."""

import torch
from torch import nn
from torch.nn import functional

CLASSES, BATCH, SIDE = 10, 3, 32

torch.manual_seed(0)
model = nn.Sequential(
    nn.Conv2d(3, 16, 3, padding=1),
    nn.BatchNorm2d(16),
    nn.ReLU(inplace=True),
    nn.MaxPool2d(2),
    nn.ReflectionPad2d(1),
    nn.Conv2d(16, 16, 3, groups=16),
    nn.GroupNorm(4, 16),
    nn.SiLU(),
    nn.Upsample(scale_factor=2, mode="bilinear"),
    nn.AvgPool2d(2),
    nn.ConvTranspose2d(16, 8, 2, stride=2),
    nn.InstanceNorm2d(8),
    nn.AdaptiveAvgPool2d(4),
    nn.Flatten(),
    nn.Linear(128, CLASSES),
)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
images, labels = torch.randn(BATCH, 3, SIDE, SIDE), torch.randint(CLASSES, (BATCH,))
functional.cross_entropy(model(images), labels).backward()
optimizer.step()
