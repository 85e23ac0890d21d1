"""Adding one element to a large tensor, and the sum that carries a gradient back to that element.

Axes are merged once, when a kernel is prepared, so both run at the speed of memory.
"""

import timeit

import numpy as np

import opdock as od

values = np.random.default_rng(0).random((131072, 10, 10), np.float32)
a, b = od.array(values), od.array([0.5])
dy = a  # any upstream gradient will do

np.testing.assert_array_equal((a + b).numpy(), values + 0.5)
db = od.sum_to_shape(dy, b.shape)
np.testing.assert_allclose(db.numpy(), [values.sum(dtype=np.float64)], rtol=1e-6)

for code, passes in ("a + b", 2), ("od.sum_to_shape(dy, b.shape)", 1):
    seconds = min(timeit.repeat(code, number=4, globals=globals())) / 4
    print(f"{code}: {1e3 * seconds:.1f} ms, {passes * values.nbytes / seconds / 1e9:.0f} GB/s")
