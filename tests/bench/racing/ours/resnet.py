# mypy: disable-error-code="import-not-found"
"""ResNet-18 and its training step, with the parameter names of the peer's."""

from collections.abc import Callable

import opdock as od
from opdock import nn
from racing.peers.work import CLASSES, SGD


def layer(filters: int, size: int, stride: int) -> od.Block:
    convolution = nn.Conv2d(filters, size, stride=stride, padding=size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm())


class Residual(od.Block):
    def __init__(self, filters: int, stride: int) -> None:
        super().__init__()
        self.first = layer(filters, 3, stride)
        self.second = layer(filters, 3, 1)
        self.shortcut = layer(filters, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, x: od.Tensor) -> od.Tensor:
        return od.relu(self.second(od.relu(self.first(x))) + self.shortcut(x))


def resnet18() -> od.Block:
    stem = layer(64, 7, 2), nn.ReLU(), nn.MaxPool(3, stride=2, padding=1)
    stages = ((64, 1), (128, 2), (256, 2), (512, 2))
    body = [Residual(filters, each) for filters, stride in stages for each in (stride, 1)]
    return nn.Sequential(*stem, *body, nn.GlobalAvgPool(), nn.Flatten(), nn.Dense(CLASSES))


def training_step(net: od.Block, images: od.Tensor, labels: od.Tensor) -> Callable[[], float]:
    trainer = od.Trainer(net, "sgd", **SGD)

    def step() -> float:
        with od.record():
            loss = od.cross_entropy(net(images), labels)
        loss.backward()
        trainer.step()
        return float(loss)

    return step
