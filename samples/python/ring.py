"""A circular buffer around a dilated convolution, written naively.

Taken at its word, each step would copy 64 MiB twice to add one column. Here concat appends in
place and a slice is a view, so a step costs its arithmetic.
"""

import time

import numpy as np

import opdock as od

BATCH, CHANNELS, DILATION = 32, 512, 512
HISTORY = 2 * DILATION + 1
STEPS = 500

random = np.random.default_rng(0)
# Weights this small damp what is fed back, and the bias keeps it from fading to nothing.
weight = od.array(random.uniform(-0.025, 0.025, (CHANNELS, CHANNELS, 1, 3)), od.float32)
bias = od.array(random.uniform(-0.5, 0.5, CHANNELS), od.float32)


def step(x: od.Tensor) -> od.Tensor:
    column = od.conv(x, weight, bias, dilation=(1, DILATION))
    return od.concat([x, column], axis=3)[..., -HISTORY:]


x = od.array(random.random((BATCH, CHANNELS, 1, HISTORY), np.float32)).to(layout="nChw8c")
before, start = od.counters(), time.perf_counter()
for _ in range(STEPS):
    x = step(x)
seconds, after = time.perf_counter() - start, od.counters()

taps = x[:, :, 0, ::DILATION].numpy()
expected = np.einsum("nct,fct->nf", taps, weight.numpy()[:, :, 0]) + bias.numpy()
np.testing.assert_allclose(step(x)[:, :, 0, -1].numpy(), expected, atol=1e-4)

rise = {name: after[name] - before[name] for name in ("appends", "reorders", "bytes_copied")}
print(f"{1e3 * seconds / STEPS:.2f} ms and {rise['bytes_copied'] // STEPS >> 10} KiB copied a step")
print(f"{rise['appends']} of {STEPS} concats appended in place, with {rise['reorders']} reorders")
print(f"The buffer is still {x.layout}")
