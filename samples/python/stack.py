"""Batching samples with `stack`, which copies each of them once."""

import timeit

import numpy as np

import opdock as od

CALLS = 200

arrays = list(np.random.default_rng(0).random((64, 28, 28, 1), np.float32))
samples = [od.array(array) for array in arrays]

before = od.counters()["bytes_copied"]
batch = od.stack(samples)
copied = od.counters()["bytes_copied"] - before
np.testing.assert_array_equal(batch.numpy(), np.stack(arrays))
assert copied == batch.size * batch.dtype.itemsize
print(f"A batch of {batch.shape} copied its own {copied:,} bytes")

for code in "od.stack(samples)", "od.stack(arrays)", "np.stack(arrays)":
    seconds = min(timeit.repeat(code, number=CALLS, globals=globals()))
    print(f"{code:18}{1e6 * seconds / CALLS:6.1f} us")

try:
    od.stack([samples[0], samples[1][:27]])
except ValueError as error:
    print(error)
