"""Adding one element to a large tensor, and both gradients.

The large operand's gradient is the upstream one itself, and the small one's is a single sum. Axes
are merged once, when a kernel is prepared, so the add and the sum run at the speed of memory.
"""

import timeit

import numpy as np

import opdock as od

values = np.random.default_rng(0).random((131072, 10, 10), np.float32)
a, b, dy = od.array(values), od.array([0.5]), od.array(values)
a.attach_grad()
b.attach_grad()


def step() -> od.Tensor:
    with od.record():
        y = a + b
    y.backward(dy)
    return y


np.testing.assert_array_equal(step().numpy(), values + 0.5)
np.testing.assert_allclose(np.asarray(b.grad), [values.sum(dtype=np.float64)], rtol=1e-6)
assert a.grad is not None and a.grad.storage_id == dy.storage_id

seconds = min(timeit.repeat(step, number=4)) / 4
print(f"forward and backward: {1e3 * seconds:.1f} ms, {3 * values.nbytes / seconds / 1e9:.0f} GB/s")
