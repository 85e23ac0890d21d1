"""A recorded loop over the parts of a tensor has the right gradients, at the cost of the parts."""

import numpy as np
import pytest

import opdock as od

WIDTH = 32


class Lambda(od.Block):
    def __init__(self, function):
        self.function = function

    def forward(self, *args):
        return self.function(*args)


def reading(part):
    def loop(x, w):
        return sum(od.tanh(part(x, t) * w).sum() for t in range(len(x)))

    return loop


def consuming(take):
    def loop(x, w):
        total = 0
        while len(x) > 1:
            head, x = take(x)
            total = total + od.tanh(head * w).sum()
        return total

    return loop


def filling(key):
    def loop(x, w):
        y = x * 0.5
        for t in range(1, len(x)):
            y[key(t)] = od.tanh(y[t - 1] * w + x[t])
        return (y * y).sum()

    return loop


def adding(x, w):
    y = x * 0.5
    for t in range(1, len(x)):
        y[t] += y[t - 1] * w
    return (y * y).sum()


def appending(x, w):
    y = x[:2]
    for t in range(2, len(x)):
        y = od.concat([y, od.tanh(y[-2:] * w).mean(0, keepdims=True) + x[t]])
    return (y * y).sum()


def stacking(x, w):
    return (od.stack([od.tanh(row * w) for row in x]) * x).sum()


def splitting(x, w):
    return sum(od.tanh(row * w).sum() for row in od.split(x, len(x)))


LOOPS = {
    "rows": reading(lambda x, t: x[t]),
    "windows": reading(lambda x, t: x[t : t + 3]),
    "backwards with gaps": reading(lambda x, t: x[t : max(t - 5, 0) : -2, ::-1]),
    "slice_axis": reading(lambda x, t: od.ops.slice_axis(x, axis=0, begin=t, end=t + 1)),
    "of a transpose": reading(lambda x, t: x.T[:, t]),
    "of a reshape": reading(lambda x, t: x.reshape(-1)[t * WIDTH : (t + 1) * WIDTH]),
    "of a row": reading(lambda x, t: x[None][0][t]),
    "of the rest": reading(lambda x, t: x[t:][0]),
    "gathered": reading(lambda x, t: x[[t, -1, t]]),
    "gathered from a view": reading(lambda x, t: x.T[:, [t]].T),
    "head and tail": consuming(lambda x: (x[0], x[1:])),
    "split off": consuming(lambda x: od.split(x, [1])),
    "assigned": filling(lambda t: t),
    "scattered": filling(lambda t: [t]),
    "scattered twice": filling(lambda t: [t, t]),
    "added": adding,
    "appended": appending,
    "stacked": stacking,
    "split": splitting,
}


def operands(length):
    random = np.random.default_rng(0)
    return random.uniform(-1, 1, (length, WIDTH)), random.uniform(-0.9, 0.9, WIDTH)


def gradients(block, *values):
    tensors = [od.array(value) for value in values]
    for tensor in tensors:
        tensor.attach_grad()
    with od.record():
        y = block(*tensors)
    held = od.counters()["bytes_in_use"]
    y.backward()
    return [tensor.grad.numpy() for tensor in tensors], held


@pytest.mark.parametrize("backend", ["simd", "reference"])
@pytest.mark.parametrize("name", LOOPS)
def test_the_gradients_are_those_of_finite_differences(name, backend, hybridized, policy):
    policy(f'dispatch.prefer = ["{backend}"]')
    loop, values = LOOPS[name], operands(12)
    found, _ = gradients(Lambda(loop).hybridize(hybridized), *values)
    random = np.random.default_rng(1)
    steps = [1e-6 * random.normal(size=value.shape) for value in values]
    ahead, behind = (
        loop(*(od.array(value + sign * step) for value, step in zip(values, steps, strict=True)))
        for sign in (1, -1)
    )
    change = sum((gradient * step).sum() for gradient, step in zip(found, steps, strict=True))
    assert change == pytest.approx((ahead - behind).item() / 2, rel=1e-6)


@pytest.mark.parametrize("name", LOOPS)
def test_copies_and_memory_grow_as_the_length_does(name, hybridized, counted):
    block, values = Lambda(LOOPS[name]).hybridize(hybridized), operands(200)
    before = od.counters()["bytes_in_use"]
    _, held = gradients(block, *values)
    # A whole tensor for each step would be 200 times its size.
    assert counted("bytes_copied") < 25 * values[0].nbytes
    assert held - before < 25 * values[0].nbytes


def test_a_hybridized_lookup_in_a_loop_costs_only_its_rows(counted):
    table = od.nn.Embedding(1000, WIDTH).hybridize()
    with od.record():
        total = sum((t * table(od.array([t, 7]))).sum() for t in range(100))
    before = od.counters()["bytes_in_use"]
    with od.explain() as records:
        total.backward()
    assert sum(record["op"] == "add" for record in records) == 0
    assert (
        counted("bytes_copied") + od.counters()["bytes_in_use"] - before < 4 * table.weight.nbytes
    )
    expected = np.pad(np.arange(100.0), (0, 900))
    expected[7] += expected.sum()
    np.testing.assert_array_equal(table.weight.grad.numpy(), np.tile(expected[:, None], WIDTH))


def test_what_a_slice_of_a_concat_misses_gets_zeros(hybridized):
    block = Lambda(lambda a, b: od.concat([a, b])[1:2].sum()).hybridize(hybridized)
    found, _ = gradients(block, np.ones(3), np.ones(2))
    assert [gradient.tolist() for gradient in found] == [[0, 1, 0], [0, 0]]


def test_a_view_that_is_asked_for_gets_only_its_own_gradient():
    x = od.ones((8, 2))
    x.attach_grad()
    with od.record():
        first, second = x[2:], x[2:]
        y = first[0].sum() + 2 * second[1].sum() + 4 * x[2:][0].sum()
    found = od.grad(y, [first, second, x])
    assert [g[:4, 0].tolist() for g in found] == [[1, 0, 0, 0], [0, 2, 0, 0], [0, 0, 5, 2]]


def test_adding_a_part_leaves_a_shared_gradient_alone():
    a, b, upstream = od.ones(8), od.ones(8), od.ones(8) * 3
    a.attach_grad(), b.attach_grad()
    with od.record():
        y = a[0] + (a + b)
        y[1] = 0
    y.backward(upstream)
    assert (a.grad[:3].tolist(), b.grad[:3].tolist()) == ([24, 0, 3], [3, 0, 3])
    assert upstream.tolist() == [3] * 8
