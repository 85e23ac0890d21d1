"""Draws arrays, lays them out as tensors in many ways, and compares results with NumPy's."""

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

import opdock as od

FLOATS = ["float32", "float64", "float16"]
INTEGERS = ["int64", "int8", "int16", "int32", "uint8", "uint16", "uint32", "uint64"]
NUMBERS = FLOATS + INTEGERS
ALL = [*NUMBERS, "bool"]

# A few units in the last place.
TOLERANCES = {"float16": 2e-3, "float32": 1e-6, "float64": 2e-15}


def examples(count):
    return settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=[HealthCheck.too_slow],
    )


def shapes(min_dims=0, min_side=0):
    sides = st.sampled_from([3, 2, 1, 4, 9, 3, 2, min_side])
    return st.lists(sides, min_size=min_dims, max_size=4).map(tuple)


def axis_of(x):
    return st.integers(-x.ndim, x.ndim - 1)


@st.composite
def arrays(draw, dtypes=ALL, shape=None, special=False):
    """Their elements come from a drawn seed, which is far quicker than drawing each."""
    dtype = np.dtype(draw(st.sampled_from(dtypes)))
    shape = draw(shapes()) if shape is None else shape
    shape = draw(shape) if isinstance(shape, st.SearchStrategy) else shape
    random = np.random.default_rng(draw(st.integers(0, 999)))
    if dtype.kind == "b":
        return np.asarray(random.random(shape) < 0.5)
    if dtype.kind == "f":
        usual = random.normal(size=shape) * 2
        rare = [0, 1, -1, 0.5, 1e-4, 11, np.inf, -np.inf, np.nan]
    else:
        usual = random.integers(0 if dtype.kind == "u" else -9, 10, shape)
        rare = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 65]
    usual = np.asarray(usual, dtype)
    chosen = random.random(shape) < (0.3 if special else 0)
    return np.where(chosen, random.choice(np.array(rare, dtype), shape), usual)


def broadcastable(count):
    drawn = hnp.mutually_broadcastable_shapes(num_shapes=count, max_dims=4, min_side=0, max_side=4)
    return drawn.map(lambda shapes: shapes.input_shapes)


@st.composite
def tensors_of(draw, values):
    """A tensor that equals `values`: plain, some view, or blocked."""
    form = draw(st.sampled_from(["plain", "transposed", "reversed", "stepped", "blocked"]))
    if values.ndim == 0 or form == "plain":
        return od.array(values)
    if form == "transposed":
        return od.array(values.T.copy()).T
    if form == "reversed":
        return od.array(values[::-1].copy())[::-1]
    if form == "stepped":
        return od.array(np.repeat(values, 2, -1))[..., 1::2]
    letters = "abcdefgh"[: values.ndim]
    letter = draw(st.sampled_from(letters))
    return od.array(values).to(layout=f"{letters.replace(letter, letter.upper())}4{letter}")


class Function(od.Block):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *tensors):
        return self.function(*tensors)


def run(data, function, *values, can_trace=True):
    """`function` of tensors with these values, eagerly or hybridized."""
    block = Function(function)
    block.hybridize(can_trace and data.draw(st.booleans(), "hybridized"))
    return block(*(data.draw(tensors_of(each)) for each in values))


def assert_same(got, expected):
    assert isinstance(got, od.Tensor)
    np.testing.assert_array_equal(got.numpy(), np.asarray(expected), strict=True)


def assert_close(got, expected, scale=0.0):
    """Within rounding of each element, or of `scale` for a result that may have cancelled."""
    expected = np.asarray(expected)
    if expected.dtype.kind != "f":
        return assert_same(got, expected)
    tolerance = TOLERANCES[expected.dtype.name]
    floor = tolerance * scale + np.finfo(expected.dtype).smallest_normal
    np.testing.assert_allclose(got.numpy(), expected, tolerance, floor, strict=True)
