# mypy: disable-error-code="import-not-found,import-untyped"
"""Times PyTorch on the cases whose lines it reads, and prints both with the targets.

Usage: peer.py [--small] <LINES. With --small, PyTorch runs on the CPU.
"""

import sys
import time
from collections.abc import Callable

import tiny_decoder
import torch
from networks import NETWORKS, SMALL
from torch import nn

SIDE, RING_BATCH, CHANNELS, DILATION, REPEATS = (
    (128, 2, 16, 8, 1) if SMALL else (8192, 32, 512, 512, 50)
)
SAMPLES = 64
SHARE_OF_COPY_RATE = 0.85
SPEEDUPS = {"ring": 5, "decoder": 3}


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


def last_call(name: str) -> Callable[[], object]:
    model, inputs = NETWORKS[name].model(), list(NETWORKS[name].calls()[-1].values())
    if name == "decoder":
        past = torch.rand(1, tiny_decoder.KEY_HEADS, inputs[1].shape[1] - 1, tiny_decoder.SIZE)
        inputs += [past.clone() for _ in range(2 * tiny_decoder.LAYERS)]
    return lambda: model(*inputs)


def main() -> None:
    torch.set_default_device("cpu" if SMALL else "cuda")
    torch.set_grad_enabled(False)
    torch.backends.cudnn.benchmark = True
    cases = streaming() | {"ring": ring()}
    copy_rate = 8 * SIDE * SIDE / seconds(cases["copy"])
    print(f"Copying reads and writes {copy_rate / 1e9:.0f} GB/s. Times are in microseconds.")
    print(f"{'':20}{'Opdock':>12}{'PyTorch':>12}{'target':>12}")
    for line in sys.stdin:
        name, ours, moved = line.split("\t")
        case = name.split(",")[0]
        torch.backends.cudnn.allow_tf32 = name.endswith("tf32")
        torch.backends.cuda.matmul.allow_tf32 = name.endswith("tf32")
        theirs = seconds(cases.get(case) or last_call(case))
        target = theirs / SPEEDUPS.get(case, 1)
        if int(moved):
            target = int(moved) / (SHARE_OF_COPY_RATE * copy_rate)
        times = "".join(f"{1e6 * each:12.1f}" for each in (float(ours), theirs, target))
        print(f"{name:20}{times}  {'met' if float(ours) <= target else 'MISSED'}")


if __name__ == "__main__":
    main()
