"""The gradients of products, windows and batch norm."""

from functools import partial

import numpy as np
import pytest

import opdock as od
from opdock import nn

batch_norm = od.ops.batch_norm


def normalized(x, weight, bias):
    return batch_norm(x, weight, bias)[0]


def with_moments(x, weight, bias):
    y, mean, variance = batch_norm(x, weight, bias, epsilon=0.1)
    return od.concat([od.reshape(y, (-1,)), mean, variance])


def variance_alone(x):
    ones = od.ones((x.shape[1],), dtype=x.dtype)
    return batch_norm(x, ones, ones)[2]


def case(function, shapes, **options):
    """`shapes` is like "2x3 3x4"."""
    name = " ".join([function.__name__, shapes, *(f"{k}={v}" for k, v in options.items())])
    operands = [tuple(map(int, shape.split("x"))) for shape in shapes.split()]
    return pytest.param(partial(function, **options), operands, id=name)


PRODUCTS = [
    case(od.matmul, shapes)
    for shapes in (
        *("5x7 7x3", "7 7x3", "5x7 7", "7 7", "1x7 7x1", "2x5x7 7", "2x5x7 2x7x3", "2x4x5x7 7x3"),
        *("5x7 2x7x3", "2x1x5x7 3x7x4", "2x3x5x7 2x1x7x4", "2x3x5x7 3x7x4", "1x5x7 2x3x7x4"),
    )
]
WINDOWS = [
    case(od.conv, "2x19x5x6 11x19x3x3 11", padding=1),
    case(od.conv, "2x16x6x6 24x16x3x3"),
    case(od.conv, "2x16x8x8 16x16x3x3", stride=2, padding=1),
    case(od.conv, "2x16x6x7 24x16x1x1 24", stride=2),
    case(od.conv, "2x3x14x14 16x3x7x7", stride=2, padding=3),
    case(od.conv, "1x3x11x12 9x3x3x2", stride=(2, 3), padding=(1, 0, 2, 1)),
    case(od.conv, "2x9x7x9 8x9x2x3 8", dilation=(3, 2), padding=(0, 2, 1, 1)),
    case(od.conv, "2x4x9x9 6x4x2x2", stride=3, dilation=2),
    case(od.conv, "2x4x3x3 5x4x2x2", padding=3),
    case(od.conv, "2x16x5x5 32x8x3x3 32", groups=2),
    case(od.conv, "2x9x4x5 6x3x2x2", groups=3, stride=2),
    case(od.conv, "2x19x5x7 19x1x3x3 19", groups=19, padding=1),
    case(od.conv, "2x5x23 7x5x4 7", stride=2),
    case(od.conv, "2x8x4x4x5 8x8x2x3x2", padding=1),
    case(od.conv_transpose, "2x19x4x5 19x11x3x3 11", stride=2, padding=1, output_padding=1),
    case(od.conv_transpose, "2x16x4x5 16x8x2x2", stride=2),
    case(od.conv_transpose, "2x6x4x3 6x2x2x3 4", groups=2, dilation=3, output_padding=(2, 0)),
    case(od.conv_transpose, "2x5x9 5x3x3", stride=2, padding=(3, 1), dilation=4, output_padding=3),
    case(od.conv_transpose, "1x3x2x3x4 3x4x2x2x3", stride=(1, 2, 3)),
    *(
        case(pool, shape, **options)
        for pool in (od.max_pool, od.avg_pool)
        for shape, options in (
            ("2x19x7x8", {"window": 3, "stride": 2, "padding": 1}),
            ("2x16x7x7", {"window": 2}),
            ("1x9x9x8", {"window": 2, "stride": 3}),
            ("1x9x8x6", {"window": 3, "stride": 2, "ceil_mode": True}),
            ("1x9x7x9", {"window": (2, 3), "dilation": 2, "padding": 1}),
            ("2x5x23", {"window": 4, "stride": 1, "padding": (1, 2)}),
            ("1x8x4x5x6", {"window": (2, 2, 3), "stride": 1}),
        )
    ),
    case(od.avg_pool, "1x9x7x7", window=3, stride=2, padding=1, count_padding=True),
    case(od.avg_pool, "1x9x6x8", window=3, stride=2, padding=1, count_padding=True, ceil_mode=True),
    case(normalized, "3x19x4x5 19 19"),
    case(normalized, "3x16x7 16 16"),
    case(normalized, "2x9x2x3x4 9 9"),
    case(with_moments, "3x8x4x5 8 8"),
    case(variance_alone, "3x5x4"),
]
ALL = [*PRODUCTS, *WINDOWS, case(normalized, "9x11 11 11")]


class Apply(od.Block):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *operands):
        return self.function(*operands)


def draw(shapes, dtype=np.float64, seed=0):
    random = np.random.default_rng(seed)
    return [random.standard_normal(shape).astype(dtype) for shape in shapes]


def in_form(array, form):
    """`form` is a kind of view, or a layout, which only activations of rank 3 to 5 take."""
    if form == "transposed":
        return od.permute_dims(od.array(array.T.copy()), tuple(reversed(range(array.ndim))))
    if form == "gaps" and array.ndim > 0:
        return od.array(np.repeat(array[..., ::-1], 2, axis=-1))[..., ::-2]
    if form == "plain" or not 3 <= array.ndim <= 5:
        return od.array(array)
    spatial = "dhw"[5 - array.ndim :]
    return od.array(array).to(layout=f"nC{spatial}{form}" if form.endswith("c") else form)


def gradients(function, arrays, form="plain", only=None):
    """Of a seeded weighted sum of the result, whose weights are returned too."""
    operands = [in_form(array, form) for array in arrays]
    wanted = operands if only is None else [operands[only]]
    for operand in wanted:
        operand.attach_grad()
    with od.record():
        y = function(*operands)
    upstream = draw([y.shape], np.float32, seed=1)[0].astype(arrays[0].dtype)
    y.backward(in_form(upstream, form))
    return [operand.grad.numpy() for operand in wanted], upstream


@pytest.mark.parametrize("form", ["plain", "transposed", "gaps", "8c"])
@pytest.mark.parametrize(("function", "shapes"), ALL)
def test_rules_agree_with_finite_differences(function, shapes, form, hybridized):
    arrays = draw(shapes)
    found, upstream = gradients(Apply(function).hybridize(hybridized), arrays, form)
    for index, direction in enumerate(draw(shapes, seed=2)):

        def loss(step, index=index, direction=direction):
            moved = [a + step * direction if i == index else a for i, a in enumerate(arrays)]
            return np.sum(function(*map(od.array, moved)).numpy() * upstream)

        slope = (loss(1e-6) - loss(-1e-6)) / 2e-6
        assert np.sum(found[index] * direction) == pytest.approx(slope, rel=1e-6, abs=1e-6)


@pytest.mark.parametrize(("function", "shapes"), ALL)
def test_a_gradient_is_the_same_when_it_alone_is_wanted(function, shapes):
    arrays = draw(shapes)
    for index, expected in enumerate(gradients(function, arrays)[0]):
        [found], _ = gradients(function, arrays, only=index)
        np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("form", ["plain", "channels_last", "8c", "16c", "gaps"])
@pytest.mark.parametrize(("function", "shapes"), ALL)
def test_onednn_agrees_with_the_reference(function, shapes, form, hybridized, policy):
    arrays = draw(shapes, np.float32)
    policy('[dispatch]\nprefer = ["reference"]')
    expected, _ = gradients(function, [array.astype(np.float64) for array in arrays])
    policy('[dispatch]\nprefer = ["onednn"]')
    found, _ = gradients(Apply(function).hybridize(hybridized), arrays, form)
    for ours, right in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours, right, rtol=0, atol=2e-5 * abs(right).max())


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize("form", ["channels_last", "8c", "16c"])
@pytest.mark.parametrize(
    ("shapes", "options"),
    [
        ([(4, 19, 30, 29), (4, 21, 30, 29)], {"window": 3, "padding": 1}),
        ([(3, 48, 21, 20), (3, 40, 10, 9)], {"window": (3, 2), "stride": 2, "dilation": (1, 2)}),
        ([(2, 32, 400), (2, 80, 400)], {"window": 1}),
    ],
    ids=["threads share positions", "threads share strips", "line"],
)
def test_simd_sums_the_gradient_of_weights(shapes, options, form, threads, policy):
    """Small integers make every sum exact."""
    arrays = [np.round(array) for array in draw(shapes)]
    expected = od.ops.conv_weight_gradient(*map(od.array, arrays), **options).numpy()
    policy(f"""
        [dispatch]
        threads = {threads}
        [[rule]]
        op = "conv_weight_gradient"
        backend = "simd"
        """)
    operands = [in_form(array.astype(np.float32), form) for array in arrays]
    np.testing.assert_array_equal(od.ops.conv_weight_gradient(*operands, **options), expected)


@pytest.mark.parametrize("backend", ["reference", "onednn"])
def test_the_first_of_equal_maxima_takes_the_gradient(backend, policy):
    policy(f'[dispatch]\nprefer = ["{backend}"]')
    dtype = np.float32 if backend == "onednn" else np.float64
    x = od.array(np.zeros((1, 8, 3, 3), dtype))
    x.attach_grad()
    with od.record():
        y = od.max_pool(x, 3, stride=2, padding=1)
    y.backward(od.ones_like(y))
    np.testing.assert_array_equal(x.grad.numpy()[0, 5], [[1, 1, 0], [1, 1, 0], [0, 0, 0]])


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        case(od.matmul, "0x5x7 7x3"),
        case(od.matmul, "5x7 7x0"),
        case(od.conv, "0x4x5x5 6x2x3x3 6", groups=2),
        case(od.conv, "2x4x5x5 0x4x3x3"),
        case(od.conv, "2x4x0 3x4x2", padding=1),
        case(od.max_pool, "0x4x5x5", window=2),
        case(od.avg_pool, "0x4x5x5", window=2),
    ],
)
def test_empty_operands_give_zeros(function, shapes):
    for found, shape in zip(gradients(function, draw(shapes))[0], shapes, strict=True):
        np.testing.assert_array_equal(found, np.zeros(shape), strict=True)


def test_a_dense_layer_copies_nothing_and_sums_no_batch(counted):
    x, weight, upstream = map(od.array, draw([(4, 6, 32), (24, 32), (4, 6, 24)], np.float32))
    x.attach_grad()
    weight.attach_grad()
    with od.record():
        y = x @ weight.T
    with od.explain() as calls:
        y.backward(upstream)
    assert [call["op"] for call in calls if call.get("backend")] == ["matmul", "matmul"]
    assert (counted("reorders"), str(weight.grad.layout)) == (0, str(weight.layout))


def test_onednn_takes_a_blocked_layer_back_without_reorders(policy, counted):
    policy('[dispatch]\nprefer = ["onednn"]')
    net = nn.Sequential(
        *(nn.Conv2d(32, 3, stride=2, padding=1), nn.BatchNorm(), nn.MaxPool(2), nn.AvgPool(2))
    )
    x = od.array(draw([(2, 32, 16, 16)], np.float32)[0])
    x = nn.Conv2d(32, 1)(x.to(layout="channels_last"))
    x.attach_grad()
    with od.record():
        y = net(x)
    upstream = od.exp(y)
    before = counted("reorders")
    with od.explain() as calls:
        y.backward(upstream)
    backends = {call["op"]: call.get("backend") for call in calls}
    for op in ("conv_transpose", "conv_weight_gradient", "avg_pool_gradient"):
        assert backends[op] == "onednn"
    assert backends["max_pool_gradient"] == backends["batch_norm_gradient"] == "simd"
    assert counted("reorders") == before


def test_running_statistics_take_no_gradient(hybridized):
    norm = nn.BatchNorm().hybridize(hybridized)
    x = od.array(draw([(4, 3, 5)], np.float32)[0])
    for training in (True, True, False):
        with od.record(training=training):
            y = norm(x)
        y.backward(x)
        norm.attach_grad()
    assert [name for name, value in norm.parameters().items() if value.is_tracked] == [
        "weight",
        "bias",
    ]
    np.testing.assert_allclose(norm.running_mean.numpy(), 0.19 * x.numpy().mean((0, 2)), rtol=1e-5)


@pytest.mark.parametrize(
    ("op", "shapes", "attributes", "message"),
    [
        ("conv_weight_gradient", [(1, 2, 5), (1, 3, 4)], {"window": 3}, r"have \(1, 3, 3\)"),
        ("conv_weight_gradient", [(1, 2, 5), (1, 3, 3)], {"window": 3, "groups": 2}, "2 groups"),
        ("max_pool_gradient", [(1, 2, 6), (1, 2, 2)], {"window": 2}, r"have \(1, 2, 3\)"),
        ("avg_pool_gradient", [(1, 2, 2)], {"window": 2, "shape": (1, 2, 6)}, r"have \(1, 2, 3\)"),
        ("avg_pool_gradient", [(1, 2, 2)], {"window": 2, "shape": (2, 4)}, "pools to"),
        ("batch_norm", [(4,), (4,), (4,)], {}, "a channel axis"),
        ("batch_norm", [(2, 4), (4,), (3,)], {}, r"operand 2 has shape \(3"),
        ("batch_norm", [(2, 4), (4,), (4,)], {"epsilon": -1.0}, "epsilon is -1"),
        ("batch_norm_gradient", [(2, 4), (3, 4), (4,), (4,), (4,)], {}, "operand 1 has shape"),
    ],
)
def test_operands_that_do_not_fit_are_named(op, shapes, attributes, message):
    with pytest.raises(ValueError, match=f"{op}: .*{message}"):
        getattr(od.ops, op)(*map(od.zeros, shapes), **attributes)
