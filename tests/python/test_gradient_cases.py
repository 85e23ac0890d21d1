"""What gradient rules answer where finite differences cannot tell, and what they cost."""

import numpy as np
import pytest

import opdock as od
from opdock import ops

NAN, INF = float("nan"), float("inf")


class Wrapped(od.Block):
    def __init__(self, function, hybridized):
        super().__init__()
        self.function = function
        self.hybridize(hybridized)

    def forward(self, *operands):
        return self.function(*operands)


def attached(values, dtype="float64", layout="plain"):
    x = od.array(values, dtype).to(layout=layout)
    x.attach_grad()
    return x


def gradients(function, *operands, hybridized=False):
    """Of the sum of the result."""
    with od.record():
        y = Wrapped(function, hybridized)(*operands)
    y.backward(od.ones_like(y))
    return [x.grad for x in operands]


def scatter(reduction):
    return lambda x, updates: od.scatter(x, [0, 0, 1], updates, reduction=reduction)


ANSWERS = {
    "relu_at_zero": (od.relu, [[-1, -0.0, 0, 1, NAN]], [[0, 0, 0, 1, 1]]),
    "relu_stops_infinity": (lambda x: od.relu(x) * INF, [[-1, 1]], [[0, INF]]),
    "abs_at_zero": (od.abs, [[-1, 0, 1]], [[-1, 0, 1]]),
    "prelu_at_zero": (od.prelu, [[-2, 0, 1], 0.25], [[0.25, 0.25, 1], -2]),
    "sqrt_at_zero": (od.sqrt, [[0, 4]], [[INF, 0.25]]),
    "maximum_tie": (od.maximum, [[1, 2, 3], [2, 2, 2]], [[0, 0.5, 1], [1, 0.5, 0]]),
    "minimum_tie": (od.minimum, [[1, 2, 3], [2, 2, 2]], [[1, 0.5, 0], [0, 0.5, 1]]),
    "max_tie": (od.max, [[3, 1, 3]], [[0.5, 0, 0.5]]),
    "min_tie": (lambda x: od.min(x, axis=1), [[[1, 1], [1, 2]]], [[[0.5, 0.5], [1, 0]]]),
    "max_of_nan": (od.max, [[3, NAN, 1]], [[0, 1, 0]]),
    "clip_on_a_bound": (ops.clip, [[-1, 0, 1, 2, 3], 0, 1], [[0, 1, 1, 0, 0], 1, 2]),
    "pow_of_zero": (od.pow, [[0, 0, 0], [0, 1, 2]], [[0, 1, 0], [0, 0, 0]]),
    "atan2_at_the_origin": (od.atan2, [0, 0], [0, 0]),
    "std_of_equals": (od.std, [[2, 2]], [[0, 0]]),
    "prod_of_zeros": (
        lambda x: od.prod(x, axis=1),
        [[[2, 3, 4], [2, 0, 4], [0, 3, 0]]],
        [[[12, 8, 6], [0, 8, 0], [0, 0, 0]]],
    ),
    "where_with_nan": (
        lambda a, b: od.where(od.array([True, False]), a, b) * od.array([INF, 2.0], "float64"),
        [[1, NAN], [NAN, 1]],
        [[INF, 0], [0, 2]],
    ),
    "logaddexp_far_apart": (
        od.logaddexp,
        [[1000, -INF, -INF, 5], [-1000, 0, -INF, 5]],
        [[1, 0, 0.5, 0.5], [0, 1, 0.5, 0.5]],
    ),
    "logsumexp_of_huge_numbers": (od.logsumexp, [[1e300, 1e300, -INF]], [[0.5, 0.5, 0]]),
    "log_softmax_far_apart": (lambda x: od.log_softmax(x)[1], [[1000, 0, -INF]], [[-1, 1, 0]]),
    "repeated_index": (lambda x: od.take(x, [2, 0, 2, -1]), [[1, 2, 3]], [[1, 0, 3]]),
    "last_write_wins": (scatter("none"), [[1, 2, 3], [4, 5, 6]], [[0, 0, 1], [0, 1, 1]]),
    "scatter_of_zeros": (scatter("multiply"), [[2, 0, 3], [0, 5, 7]], [[0, 7, 1], [10, 0, 0]]),
    "scatter_tie": (scatter("max"), [[1, 6, 3], [5, 5, 6]], [[0, 0.5, 1], [0.5, 0.5, 0.5]]),
    "staircases": (
        lambda x: x + od.floor(x) + od.ceil(x) + od.round(x) + od.trunc(x) + od.sign(x) + x // 2,
        [[-1.5, 0, 2]],
        [[1, 1, 1]],
    ),
    "noise": (lambda x: x + ops.random_like(x) + ops.normal_like(x), [[1, 2]], [[1, 1]]),
    "mean_of_nothing": (od.mean, [[]], [[]]),
    "logsumexp_of_nothing": (od.logsumexp, [[]], [[]]),
    "summed_over_nothing": (od.multiply, [[], 3], [[], 0]),
    "shared_weight": (lambda x, w: x * w * w * w * w * w, [1, 1], [1, 5]),
}


@pytest.mark.parametrize("name", ANSWERS)
def test_the_stated_answer(name, hybridized):
    function, operands, expected = ANSWERS[name]
    found = gradients(function, *map(attached, operands), hybridized=hybridized)
    for gradient, values in zip(found, expected, strict=True):
        np.testing.assert_array_equal(gradient.numpy(), np.array(values, np.float64), strict=True)


def test_a_one_sided_gradient(hybridized):
    a, b = od.array(1.0, "float64"), attached(2.0)
    with od.record():
        y = Wrapped(od.add, hybridized)(a, b)
    y.backward(od.array(7.0, "float64"))
    assert (a.grad, b.grad.item()) == (None, 7)


def test_each_gradient_has_its_operands_dtype(hybridized):
    half, double = attached([1, 2], "float16"), attached([3, 4])
    found = gradients(
        lambda a, b: od.concat([a * b, a]).astype("float32"), half, double, hybridized=hybridized
    )
    assert [(g.dtype, g.tolist()) for g in found] == [(od.float16, [4, 5]), (od.float64, [1, 2])]


def test_a_gradient_returns_from_another_device():
    (found,) = gradients(lambda x: x.to(device="cpu_pinned") * 2, attached([1, 2]))
    assert (found.device, found.tolist()) == ("cpu", [2, 2])


def test_an_integer_base_loses_no_precision():
    (found,) = gradients(lambda b: od.pow(od.array([3], "int32"), b), attached([2]))
    assert found.item() == pytest.approx(9 * np.log(3), rel=1e-14)


def test_a_count_past_the_range_of_float16():
    for function in od.mean, od.max:
        (found,) = gradients(function, attached(np.ones(2**17), "float16"))
        assert np.all(found.numpy() == 2**-17)


def explained_backward(function, x, upstream=None):
    """The gradient of `x`, and the kernels that made it."""
    with od.record():
        y = function(x)
    results = y if isinstance(y, (list, tuple)) else [y]
    upstream = upstream or [od.copy(each.detach()) for each in results]
    before = od.counters()
    with od.explain() as records:
        (gradient,) = od.grad(results, [x], upstream)
    counted = {name: count - before[name] for name, count in od.counters().items()}
    return gradient, [r["op"] for r in records if r["how"] == "kernel"], counted


def images(layout):
    return attached(np.random.default_rng(0).normal(size=(2, 19, 4, 6)), "float32", layout)


@pytest.mark.parametrize(
    "function",
    [lambda x: x + 1, lambda x: x - 1, od.copy, lambda x: x[:], lambda x: x.reshape(2, -1).T],
)
def test_a_gradient_that_passes_through_is_shared(function):
    x = images("plain")
    upstream = function(od.ones_like(x.detach()))
    gradient, kernels, _ = explained_backward(function, x, [upstream])
    assert (gradient.storage_id, kernels) == (upstream.storage_id, [])


@pytest.mark.parametrize("reduce", [od.sum, od.mean])
def test_a_sum_fills_no_memory(reduce):
    _, kernels, _ = explained_backward(lambda x: reduce(od.exp(x), axis=(0, 2)), images("plain"))
    assert kernels == (["multiply"] if reduce is od.sum else ["divide", "multiply"])


@pytest.mark.parametrize("layout", ["nchw", "nhwc", "nChw8c", "nChw16c"])
@pytest.mark.parametrize("upstream_layout", [None, "plain"])
def test_relu_is_one_pass_in_its_own_layout(layout, upstream_layout):
    x = images(layout)
    upstream = od.ones(x.shape).to(layout=upstream_layout or layout)
    gradient, kernels, counted = explained_backward(od.relu, x, [upstream])
    assert (kernels, str(gradient.layout)) == (["gate"], layout)
    assert (counted["reorders"], counted["fallbacks"], counted["allocations"]) == (0, 0, 1)


MOVES = {
    "slice": lambda x: x[..., 1:-1],
    "slice_of_blocks": lambda x: x[:, 3:14],
    "slice_axis": lambda x: od.slice_axis(x, 1, 8, 16),
    "split": lambda x: od.split(x, [5, 9], axis=1),
    "part_of_split": lambda x: od.split(x, [5, 9], axis=1)[1:],
    "pad": lambda x: od.pad(x, [(0, 0), (3, 2), (1, 1), (0, 0)]),
    "concat": lambda x: od.concat([x.detach(), x], axis=1),
}


@pytest.mark.parametrize("name", MOVES)
@pytest.mark.parametrize("layout", ["nChw8c", "nhwc"])
def test_movement_keeps_the_layout_and_moves_each_byte_once(name, layout):
    x = images(layout)
    gradient, kernels, counted = explained_backward(MOVES[name], x)
    assert (str(gradient.layout), counted["reorders"]) == (layout, 0)
    assert len(kernels) <= 1 and counted["bytes_copied"] <= 4 * x.size


@pytest.mark.parametrize("function", [MOVES["slice_of_blocks"], lambda x: x[:, ::-2]])
def test_a_slice_restores_the_layout_that_a_sum_forgets(function):
    gradient, _, counted = explained_backward(lambda x: function(x).sum(), images("nChw8c"))
    assert (str(gradient.layout), counted["reorders"]) == ("nChw8c", 0)


def test_the_gradient_of_many_rows_is_one_concat():
    x = attached(np.arange(600).reshape(300, 2))
    gradient, kernels, _ = explained_backward(od.unstack, x)
    assert (gradient.tolist(), kernels) == (x.tolist(), ["concat"])


SAVES = {
    "add": (lambda x: x + x, 0),
    "mean": (lambda x: od.mean(x, axis=()), 0),
    "tril": (od.tril, 0),
    "scale": (lambda x: x * 2, 0),
    "divide": (lambda x: x / 2, 0),
    "square": (od.square, 1),
    **{name: (getattr(od, name), 1) for name in ("relu", "exp", "sigmoid", "tanh", "softmax")},
}


@pytest.mark.parametrize("name", SAVES)
def test_the_record_holds_only_what_the_rule_reads(name, counted):
    function, tensors = SAVES[name]
    x = attached(np.ones((256, 256)))
    with od.record():
        y = function(-x).sum()
    assert y.is_tracked and counted("bytes_in_use") // (8 * x.size) == 1 + tensors
