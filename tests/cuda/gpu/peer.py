# mypy: disable-error-code="import-not-found,import-untyped"
"""Times PyTorch on the cases of bench.cpp, whose lines it reads, and prints both with the targets.

Usage: peer.py [--small] <LINES. With --small, PyTorch runs on the CPU.
"""

import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

SMALL = "--small" in sys.argv
SIDE, RING_BATCH, CHANNELS, DILATION, BATCH, IMAGE, WIDTH, REPEATS = (
    (128, 2, 16, 8, 1, 32, 2, 1) if SMALL else (8192, 32, 512, 512, 32, 224, 64, 50)
)
SAMPLES = 64
SHARE_OF_COPY_RATE = 0.85
RING_SPEEDUP = 5
Layer = Callable[[Any], Any]


def seconds(work: Callable[[], object]) -> float:
    def now() -> float:
        if not SMALL:
            torch.cuda.synchronize()
        return time.perf_counter()

    rounds = []
    for _ in range(3):
        start = now()
        for _ in range(REPEATS):
            work()
        rounds.append(now() - start)
    return min(rounds) / REPEATS


def streaming() -> dict[str, Callable[[], object]]:
    x, y, row = torch.rand(SIDE, SIDE), torch.rand(SIDE, SIDE), torch.rand(SIDE)
    samples = x.split(SIDE // SAMPLES)
    return {
        "copy": lambda: y.copy_(x),
        "exp": x.exp,
        "add": lambda: x + y,
        "add a row": lambda: x + row,
        "add a column": lambda: x + row[:, None],
        "sum": x.sum,
        "sum of each row": lambda: x.sum(1),
        "sum of each column": lambda: x.sum(0),
        "copy a slice": x[:, SIDE // 4 : SIDE // 4 * 3].contiguous,
        "concat": lambda: torch.cat([x, y], 1),
        "stack": lambda: torch.stack(samples),
    }


def ring() -> Callable[[], None]:
    conv = nn.Conv2d(CHANNELS, CHANNELS, (1, 3), dilation=(1, DILATION))
    x = torch.rand(RING_BATCH, CHANNELS, 1, 2 * DILATION + 1)

    def step() -> None:
        nonlocal x
        x = torch.cat([x, conv(x)], 3)[..., 1:]

    return step


def convolution(channels: int, filters: int, size: int, stride: int = 1) -> Any:
    conv = nn.Conv2d(channels, filters, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(filters)).eval()


def bottleneck(channels: int, width: int, stride: int) -> Layer:
    first, second = convolution(channels, width, 1), convolution(width, width, 3, stride)
    third = convolution(width, 4 * width, 1)
    same = channels == 4 * width
    shortcut = nn.Identity() if same else convolution(channels, 4 * width, 1, stride)
    return lambda x: third(second(first(x).relu_()).relu_()).add_(shortcut(x)).relu_()


def resnet50() -> Callable[[], None]:
    layers: list[Layer] = [convolution(3, WIDTH, 7, 2), torch.relu_, nn.MaxPool2d(3, 2, 1)]
    channels = WIDTH
    for stage, depth in enumerate((3, 4, 6, 3)):
        for i in range(depth):
            layers.append(bottleneck(channels, WIDTH << stage, 2 if stage and not i else 1))
            channels = 4 * WIDTH << stage
    layers += [lambda x: x.mean((2, 3)), nn.Linear(channels, 1000)]
    images = torch.rand(BATCH, 3, IMAGE, IMAGE)

    def forward() -> None:
        x = images
        for layer in layers:
            x = layer(x)

    return forward


def main() -> None:
    torch.set_default_device("cpu" if SMALL else "cuda")
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    cases = streaming() | {"ring": ring(), "resnet50": resnet50()}
    copy_rate = 8 * SIDE * SIDE / seconds(cases["copy"])
    print(f"Copying reads and writes {copy_rate / 1e9:.0f} GB/s. Times are in microseconds.")
    print(f"{'':20}{'Opdock':>12}{'PyTorch':>12}{'target':>12}")
    for line in sys.stdin:
        name, ours, moved = line.split("\t")
        torch.backends.cudnn.allow_tf32 = name.endswith("tf32")
        theirs = seconds(cases[name.split(",")[0]])
        target = theirs / RING_SPEEDUP if name == "ring" else theirs
        if int(moved):
            target = int(moved) / (SHARE_OF_COPY_RATE * copy_rate)
        times = "".join(f"{1e6 * each:12.1f}" for each in (float(ours), theirs, target))
        print(f"{name:20}{times}  {'met' if float(ours) <= target else 'MISSED'}")


if __name__ == "__main__":
    main()
