"""What the tests of streams share."""

import numpy as np

import opdock as od

random = np.random.default_rng(0)


def noise(*shape):
    return random.uniform(-1, 1, shape).astype(np.float32)


def weight(*shape):
    return od.array(noise(*shape) / np.sqrt(np.prod(shape[1:])), dtype="float32")


class Lambda(od.Block):
    def __init__(self, function):
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


def cut(x, axis, begin, end):
    return x[(slice(None),) * axis + (slice(begin, end),)]


def listed(result):
    return list(result) if isinstance(result, tuple) else [result]


def pushed(stream, x, axis, sizes):
    """For each output, what every push and then the flush gave."""
    results, done = [], 0
    while done < x.shape[axis]:
        size = next(sizes)
        results.append(listed(stream(cut(x, axis, done, done + size))))
        done += size
    results.append(listed(stream.flush()))
    return [[piece.numpy() for piece in pieces] for pieces in zip(*results, strict=True)]


def any_sizes(most, granule=1):
    while True:
        yield granule * int(random.integers(0, most // granule + 1))


def assert_close(got, expected):
    np.testing.assert_allclose(np.asarray(got), np.asarray(expected), rtol=1e-4, atol=1e-5)


W3, W4, W5, W1 = weight(4, 4, 3), weight(4, 4, 4), weight(4, 4, 5), weight(4, 4, 1)
GROUPED, DEPTHWISE, PLANE = weight(4, 2, 3), weight(4, 1, 7), weight(3, 1, 3, 3)
BIAS, DENSE = weight(4), weight(4, 6)


def pad(x, before, after, value=0.0):
    return od.ops.pad(x, value, before=(0, 0, before), after=(0, 0, after))
