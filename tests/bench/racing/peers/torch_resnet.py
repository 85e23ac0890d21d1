# mypy: disable-error-code="import-not-found,import-untyped"
"""ResNet-18's training step in PyTorch.

As a program it writes the work of `train`. Usage: FOLDER BATCH CHANNELS HEIGHT WIDTH.
"""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import nn

from racing.peers.work import CLASSES, SGD, Array, noise, outcome


def layer(channels: int, filters: int, size: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(channels, filters, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(filters))


class Residual(nn.Module):  # type: ignore[misc]
    def __init__(self, filters: int, stride: int) -> None:
        super().__init__()
        self.first = layer(filters // stride, filters, 3, stride)
        self.second = layer(filters, filters, 3, 1)
        self.shortcut = (
            layer(filters // stride, filters, 1, stride) if stride > 1 else nn.Identity()
        )

    def forward(self, x: Array) -> Array:
        y = self.second(self.first(x).relu_())
        y += self.shortcut(x)
        return y.relu_()


def resnet18(channels: int) -> nn.Module:
    stem = layer(channels, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
    stages = ((64, 1), (128, 2), (256, 2), (512, 2))
    body = [Residual(filters, each) for filters, stride in stages for each in (stride, 1)]
    return nn.Sequential(
        *stem, *body, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, CLASSES)
    )


def training_step(net: nn.Module, images: Array, labels: Array) -> Callable[[], Array]:
    optimizer = torch.optim.SGD(net.parameters(), **SGD, fused=True)

    def step() -> Array:
        optimizer.zero_grad()
        with torch.enable_grad():
            loss = nn.functional.cross_entropy(net(images), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return step


def state_of(net: nn.Module) -> dict[str, Array]:
    return {name: value.numpy().copy() for name, value in net.state_dict().items()}


def main(folder: Path, *shape: int) -> None:
    torch.manual_seed(0)
    net = resnet18(shape[1])
    start = state_of(net)
    images, labels = noise(shape, 1), np.random.default_rng(2).integers(CLASSES, size=shape[0])
    loss = training_step(net, torch.from_numpy(images), torch.from_numpy(labels))()
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "start.npz", **start)
    np.savez(folder / "batch.npz", images=images, labels=labels)
    np.save(folder / "expected.npy", outcome(loss, start, state_of(net)))


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
