"""The public functions against NumPy's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import (
    ALL,
    FLOATS,
    INTEGERS,
    NUMBERS,
    arrays,
    assert_close,
    assert_same,
    axis_of,
    broadcastable,
    examples,
    run,
    shapes,
)

import opdock as od

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning:numpy"),
    pytest.mark.filterwarnings("ignore:.*(encountered in|empty slice|Degrees of freedom)"),
]


def table(*rows):
    return [pytest.param(name, dtypes, id=name) for names, dtypes in rows for name in names.split()]


@pytest.mark.parametrize(
    ("name", "dtypes"),
    table(
        ("negative abs sign floor ceil round trunc square", NUMBERS),
        ("sqrt reciprocal exp expm1 log log1p log2 log10", FLOATS),
        ("sin cos tan asin acos atan sinh cosh tanh", FLOATS),
        ("isnan isinf isfinite logical_not", ALL),
        ("bitwise_invert", [*INTEGERS, "bool"]),
    ),
)
@examples(10)
@given(data=st.data())
def test_a_function_of_one_tensor(name, dtypes, data):
    x = data.draw(arrays(dtypes, special=True))
    assert_close(run(data, getattr(od, name), x), getattr(np, name)(x))


@pytest.mark.parametrize(
    ("name", "dtypes"),
    table(
        ("add subtract multiply floor_divide remainder maximum minimum", NUMBERS),
        ("divide pow atan2 logaddexp", FLOATS),
        ("equal not_equal less less_equal greater greater_equal", ALL),
        ("logical_and logical_or logical_xor", ALL),
        ("bitwise_and bitwise_or bitwise_xor", [*INTEGERS, "bool"]),
        ("bitwise_left_shift bitwise_right_shift", INTEGERS),
    ),
)
@examples(12)
@given(data=st.data())
def test_a_function_of_two_tensors_broadcasts(name, dtypes, data):
    dtype = [data.draw(st.sampled_from(dtypes))]
    a, b = (data.draw(arrays(dtype, shape, special=True)) for shape in data.draw(broadcastable(2)))
    scale = 1 if name == "logaddexp" else 0
    assert_close(run(data, getattr(od, name), a, b), getattr(np, name)(a, b), scale)


@pytest.mark.parametrize("kind", [FLOATS, INTEGERS[:-1]], ids=["floats", "integers"])
def test_dtypes_of_one_kind_promote_as_in_numpy(kind):
    for a in kind:
        for b in kind:
            assert_same(od.ones(2, a) + od.ones(2, b), np.ones(2, a) + np.ones(2, b))


@pytest.mark.parametrize("dtype", NUMBERS)
def test_a_number_takes_the_dtype_of_the_tensor(dtype):
    values = np.arange(1, 5).astype(dtype)
    number = 0.1 if dtype in FLOATS else 3
    for compute in (lambda x: x + number, lambda x: number * x, lambda x: x**2, lambda x: 7 // x):
        assert_same(compute(od.array(values)), compute(values))
    assert_same(od.clip(values, number, 3), np.clip(values, number, 3))
    assert_same(od.clip(values, max=2), np.clip(values, None, 2))
    assert_same(od.where(values > 2, values, number), np.where(values > 2, values, number))


@pytest.mark.parametrize(
    ("name", "dtypes"),
    table(
        ("sum any all count_nonzero max min", ALL),
        ("prod", INTEGERS),
        ("mean var std", FLOATS[:2]),
    ),
)
@examples(20)
@given(data=st.data())
def test_a_reduction(name, dtypes, data):
    x = data.draw(arrays(dtypes, shapes(min_side=int(name in ("max", "min")))))
    axes = st.sets(st.integers(0, x.ndim - 1)).map(tuple) | axis_of(x) if x.ndim else st.nothing()
    options = {"axis": data.draw(st.none() | axes), "keepdims": data.draw(st.booleans())}
    if name in ("var", "std"):
        options["correction"] = data.draw(st.integers(0, 1))
    wide = x.astype("float64") if x.dtype.kind == "f" else x
    expected = np.asarray(getattr(np, name)(wide, **options))
    expected = expected.astype(x.dtype) if expected.dtype.kind == "f" else expected
    scale = np.abs(wide).sum() if name == "sum" else 4
    assert_close(run(data, lambda t: getattr(od, name)(t, **options), x), expected, scale)


@pytest.mark.parametrize("name", ["argmax", "argmin", "cumsum", "sort", "argsort"])
@examples(20)
@given(data=st.data())
def test_a_function_along_an_axis(name, data):
    x = data.draw(arrays(INTEGERS if name == "cumsum" else ALL, shapes(1, 1), special=True))
    options = {"axis": data.draw(st.none() | axis_of(x))}
    if "sort" in name:
        options["stable"] = True
    assert_same(
        run(data, lambda t: getattr(od, name)(t, **options), x), getattr(np, name)(x, **options)
    )


@examples(20)
@given(data=st.data())
def test_softmax_and_its_logarithms(data):
    x = data.draw(arrays(["float64"], shapes(1, 1)))
    axis = data.draw(axis_of(x))
    total = np.logaddexp.reduce(x, axis, keepdims=True)
    assert_close(run(data, lambda t: od.logsumexp(t, axis), x), total.squeeze(axis), 8)
    assert_close(run(data, lambda t: od.log_softmax(t, axis), x), x - total, 8)
    assert_close(run(data, lambda t: od.softmax(t, axis), x), np.exp(x - total), 1)


# Each is given a module, an array of at least two axes, one of its axes and a small integer.
REARRANGEMENTS = {
    "reshape": lambda m, x, axis, n: m.reshape(x, x.shape[::-1]),
    "transpose": lambda m, x, axis, n: m.transpose(x),
    "matrix_transpose": lambda m, x, axis, n: m.matrix_transpose(x),
    "swapaxes": lambda m, x, axis, n: m.swapaxes(x, axis, 0),
    "moveaxis": lambda m, x, axis, n: m.moveaxis(m.moveaxis(x, axis, 1), (0, -1), (1, 0)),
    "expand_dims": lambda m, x, axis, n: m.expand_dims(x, axis),
    "squeeze": lambda m, x, axis, n: m.squeeze(x),
    "broadcast_to": lambda m, x, axis, n: m.broadcast_to(x, (abs(n), *x.shape)),
    "concat": lambda m, x, axis, n: m.concat([x, m.flip(x)], axis=axis if n else None),
    "stack": lambda m, x, axis, n: m.stack([x, m.flip(x, axis)], axis=axis),
    "split": lambda m, x, axis, n: m.split(x, [n, 3], axis)[1],
    "sections": lambda m, x, axis, n: m.split(m.repeat(x, 3, axis), 3, axis)[n % 3],
    "roll": lambda m, x, axis, n: m.roll(m.roll(x, n), (n, 1), (axis, 0)),
    "tile": lambda m, x, axis, n: m.tile(m.tile(x, abs(n)), (2, 1, 1)),
    "repeat": lambda m, x, axis, n: m.repeat(m.repeat(x, range(x.shape[axis]), axis), abs(n)),
    "tril": lambda m, x, axis, n: m.tril(x, n),
    "triu": lambda m, x, axis, n: m.triu(x, n),
    "pad": lambda m, x, axis, n: m.pad(x, (1, abs(n)), constant_values=1),
    "ones_like": lambda m, x, axis, n: m.ones_like(x),
}


@pytest.mark.parametrize("name", REARRANGEMENTS)
@examples(12)
@given(data=st.data())
def test_a_rearrangement(name, data):
    x = data.draw(arrays(ALL, shapes(2)))
    axis, n = data.draw(axis_of(x)), data.draw(st.integers(-3, 3))
    compute = REARRANGEMENTS[name]
    assert_same(run(data, lambda t: compute(od, t, axis, n), x), compute(np, x, axis, n))


@examples(60)
@given(data=st.data())
def test_scatter_is_numpys_at(data):
    x = data.draw(arrays(ALL, shapes(1, 1)))
    axis = data.draw(st.integers(0, x.ndim - 1))
    indices = data.draw(arrays(["int64", "int32", "int8"], shapes().map(lambda s: s[:2])))
    indices = np.asarray(indices % (2 * x.shape[axis]) - x.shape[axis])
    updates = data.draw(arrays([x.dtype], np.take(x, indices, axis).shape))
    ufuncs = {"add": np.add, "multiply": np.multiply, "max": np.maximum, "min": np.minimum}
    reduction = data.draw(st.sampled_from(sorted(ufuncs)))
    expected = x.copy()
    ufuncs[reduction].at(expected, (slice(None),) * axis + (indices,), updates)
    assert_same(
        run(data, lambda *t: od.scatter(*t, axis, reduction=reduction), x, indices, updates),
        expected,
    )


@examples(30)
@given(data=st.data())
def test_nonzero(data):
    x = data.draw(arrays(ALL, shapes(1), special=True))
    for got, expected in zip(run(data, od.nonzero, x, can_trace=False), np.nonzero(x), strict=True):
        assert_same(got, expected)


@examples(20)
@given(data=st.data())
def test_matmul(data):
    rows, inner, columns = data.draw(st.tuples(*[st.integers(0, 9)] * 3))
    left, right = data.draw(broadcastable(2))
    a = data.draw(arrays(["float32"], (*left[-2:], rows, inner))).round()
    b = data.draw(arrays(["float32"], (*right[-2:], inner, columns))).round()
    assert_same(run(data, od.matmul, a, b), a @ b)


def test_windows_take_their_options():
    x = od.arange(6.0).reshape(1, 1, 6)
    taps = od.ones((1, 1, 2))
    assert od.conv(x, taps, [10.0], stride=2, padding=1, dilation=2).tolist() == [[[11, 14, 18]]]
    assert od.conv_transpose(x[..., 1:3], taps, stride=2, output_padding=1).tolist() == [
        [[1, 1, 2, 2, 0]]
    ]
    assert od.max_pool(x, 4, ceil_mode=True).tolist() == [[[3, 5]]]
    assert od.avg_pool(x, 2, padding=1, count_padding=True).tolist() == [[[0, 1.5, 3.5, 2.5]]]


@pytest.mark.parametrize(
    "bounds", [(5,), (0,), (2, 9, 3), (5, -5, -2), (3, 1), (2**60, 2**60 + 3), (0, 1, 0.1), (2.5,)]
)
def test_arange(bounds):
    expected = np.arange(*bounds)
    assert_same(
        od.arange(*bounds), expected.astype("float32" if expected.dtype.kind == "f" else "int64")
    )


def test_creation():
    assert_same(od.zeros((2, 0)), np.zeros((2, 0), "float32"))
    assert_same(od.ones(3, od.bool), np.ones(3, bool))
    assert_same(od.full((2, 2), 7), np.full((2, 2), 7))
    assert_same(od.full(2, 0.1, "float64"), np.full(2, 0.1))
    assert_same(od.eye(3, 4, 1), np.eye(3, 4, 1, "float32"))
    assert_same(od.linspace(0.1, 1, 7, dtype=od.float64), np.linspace(0.1, 1, 7))
    assert_same(od.linspace(0, 1, 4, endpoint=False), np.linspace(0, 1, 4, False, dtype="float32"))
    assert od.zeros_like(od.ones(2, device="cpu_pinned")).device == "cpu_pinned"


def test_random_numbers_follow_the_seed_and_their_distribution():
    def draw():
        od.random.seed(3)
        return [
            od.random.uniform(2, 4, 9999).numpy(),
            od.random.normal(1, 3, 9999).numpy(),
            od.random.integers(-2, 3, 999).numpy(),
            od.random.permutation(50).numpy(),
        ]

    uniform, normal, integers, order = first = draw()
    np.testing.assert_equal(draw(), first)
    np.testing.assert_allclose(np.quantile(uniform, [0, 0.5, 1]), [2, 3, 4], atol=0.05)
    np.testing.assert_allclose([normal.mean(), normal.std()], [1, 3], atol=0.15)
    assert set(integers) == {-2, -1, 0, 1, 2}
    assert sorted(order) == list(range(50)) != list(order)


def test_a_hybridized_block_draws_fresh_numbers():
    class Noise(od.Block):
        def forward(self, x):
            return x + od.random.normal(size=4)

    noise = Noise()
    noise.hybridize()
    assert len({tuple(noise(od.zeros(4)).tolist()) for _ in range(3)}) == 3


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda x: od.sum(x, axis=2), IndexError, "axis 2"),
        (lambda x: od.swapaxes(x, 0, 2), IndexError, "axis 2"),
        (lambda x: od.split(x, 2, axis=1), ValueError, "equal parts"),
        (lambda x: od.repeat(x, [1, 2], axis=1), ValueError, "one for each"),
        (lambda x: od.tile(x, -1), ValueError, "negative"),
        (lambda x: od.tril(x[0]), ValueError, "2 axes"),
        (lambda x: od.take_along_axis(x, [0]), ValueError, "rank"),
        (lambda x: od.scatter(x, [0], 1, reduction="mean"), ValueError, "add, multiply"),
        (lambda x: od.arange(0, 3, 0), ValueError, "step"),
        (lambda x: x << 1, TypeError, "integers"),
    ],
)
def test_bad_arguments_are_named(call, kind, words):
    with pytest.raises(kind, match=words):
        call(od.ones((2, 3)))
