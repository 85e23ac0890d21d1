"""layer_norm and gelu, and what simd fuses in transformers, against NumPy in float64."""

import math

import numpy as np
import pytest

import opdock as od

pytestmark = pytest.mark.filterwarnings("error")
erf = np.vectorize(math.erf)


@pytest.fixture(autouse=True, params=[1, 3], ids=["1_thread", "3_threads"])
def on_simd(request, policy):
    policy(f"""
        [plugins]
        disable = ["onednn"]
        [dispatch]
        fallback = "error"
        threads = {request.param}
    """)


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


class Wrapped(od.Block):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *operands):
        return self.function(*operands)


def planned(function, *operands):
    """The result of a hybridized call, and the operators that ran kernels."""
    block = Wrapped(function)
    block.hybridize()
    tensors = [od.array(x) for x in operands]
    block(*tensors)
    with od.explain() as records:
        y = block(*tensors)
    return y, [record["op"] for record in records if record.get("backend")]


def assert_close(got, expected, tolerance=3e-6):
    assert got.shape == expected.shape
    np.testing.assert_allclose(got.numpy(), expected, 0, tolerance * np.nanmax(abs(expected)))


def gelu(x, approximate="none"):
    x = x.astype(np.float64)
    if approximate == "none":
        return x * (1 + erf(x / math.sqrt(2))) / 2
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def standardized(x, axis=-1, epsilon=1e-5):
    x = x.astype(np.float64)
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + epsilon)


def softmax(x):
    with np.errstate(invalid="ignore"):
        powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


@pytest.mark.parametrize("approximate", ["none", "tanh"])
@pytest.mark.parametrize("dtype, tolerance", [("float32", 4e-7), ("float64", 1e-14)])
def test_gelu_alone_and_in_a_chain(approximate, dtype, tolerance):
    x = np.linspace(-12, 12, 2001, dtype=dtype)
    expected = gelu(x, approximate)
    np.testing.assert_allclose(od.gelu(x, approximate).numpy(), expected, tolerance, tolerance)
    y, ran = planned(lambda x: -od.gelu(x, approximate), x)
    np.testing.assert_allclose(y.numpy(), -expected, tolerance, tolerance)
    assert ran == ["simd.chain"]


@pytest.mark.parametrize("layout", ["plain", "nhwc", "nChw8c"])
@pytest.mark.parametrize(
    "axis, factors",
    [(-1, (37,)), ((2, 3), (9, 37)), ((2, 3), (11, 1, 1)), ((1, 2, 3), (11, 1, 1)), (1, ())],
)
def test_layer_norm(layout, axis, factors, hybridized):
    x, scale, bias = noise(3, 11, 9, 37), noise(*factors, seed=1), noise(*factors, seed=2)
    block = Wrapped(lambda *xs: od.layer_norm(*xs, axis=axis, epsilon=0.01))
    block.hybridize(hybridized)
    y = block(od.array(x).to(layout=layout), od.array(scale), od.array(bias))
    assert_close(y, standardized(x, axis, 0.01) * scale + bias)


def test_layer_norm_of_long_rows_far_from_zero():
    x = noise(2, 300_001) + 100
    assert_close(od.layer_norm(x), standardized(x), 2e-5)
    assert_close(od.layer_norm(x, bias=3.0), standardized(x) + 3, 2e-5)


def test_errors_name_the_cause():
    with pytest.raises(ValueError, match=r"operand 1 has shape \(4,?\), which does not broadcast"):
        od.layer_norm(noise(2, 3), noise(4))
    with pytest.raises(ValueError, match="epsilon is -1"):
        od.layer_norm(noise(2, 3), epsilon=-1.0)
    with pytest.raises(ValueError, match="must be none or tanh"):
        od.gelu(noise(2), "fast")


@pytest.mark.parametrize("centers", [True, False])
@pytest.mark.parametrize("square", [lambda x: x * x, lambda x: x**2, lambda x: x**4])
@pytest.mark.parametrize("divide", [lambda a, b: a / b, lambda a, b: (3 / b) * a])
def test_a_norm_that_is_spelled_out_is_one_kernel(centers, square, divide):
    def norm(xp, x, scale, bias):
        if centers:
            x = x - xp.mean(x, axis=-1, keepdims=True)
        deviation = xp.sqrt(xp.mean(square(x), axis=-1, keepdims=True) + 0.01)
        return divide(x, deviation) * scale + bias

    operands = noise(2, 70, 301) + 1, noise(301), noise(301, seed=1)
    y, ran = planned(lambda *xs: norm(od, *xs), *operands)
    assert_close(y, norm(np, *(x.astype(np.float64) for x in operands)))
    assert ran == ["simd.norm"]


def test_a_norm_whose_parts_are_needed_elsewhere_keeps_them():
    def norm(xp, x):
        average = xp.mean(x, axis=-1, keepdims=True)
        centered = x - average
        deviation = xp.sqrt(xp.mean(centered * centered, axis=-1, keepdims=True) + 0.01)
        return centered / deviation * centered + average

    x = noise(70, 301)
    assert_close(planned(lambda x: norm(od, x), x)[0], norm(np, x.astype(np.float64)))


@pytest.mark.parametrize(
    "rows, terms, columns", [((2, 33), 48, 64), ((131,), 1100, 531), ((5, 140), 300, 77)]
)
def test_a_dense_layer_takes_its_bias_activation_and_residual(rows, terms, columns, counted):
    x, residual = noise(*rows, terms), noise(*rows, columns)
    weight, bias, gates = noise(terms, columns) / 8, noise(columns), noise(*rows, 1)
    w, b = od.array(weight), od.array(bias)
    y, ran = planned(lambda x, r, g: od.gelu(b + x @ w) * g + r, x, residual, gates)
    assert_close(y, gelu(x.astype(np.float64) @ weight + bias) * gates + residual)
    assert ran == ["simd.dense"]
    assert (counted("packs"), counted("reorders")) == (1, 0)


def test_a_dense_layer_takes_a_gelu_that_is_spelled_out():
    x, weight = noise(40, 96), noise(96, 300)
    w = od.array(weight)

    def layer(x):
        y = x @ w + 0.25
        return y * (od.erf(y / math.sqrt(2)) + 1) * 0.5

    y, ran = planned(layer, x)
    assert_close(y, gelu(x.astype(np.float64) @ weight + 0.25))
    assert ran == ["simd.dense"]


def attention(xp, q, k, v, masked):
    """Of (batch, tokens, heads, features), with the heads joined."""
    q, v = (xp.permute_dims(x, (0, 2, 1, 3)) for x in (q, v))
    scores = masked(q @ xp.permute_dims(k, (0, 2, 3, 1)) / 2)
    y = xp.permute_dims((od.softmax if xp is od else softmax)(scores) @ v, (0, 2, 1, 3))
    return xp.reshape(y, (*y.shape[:2], -1))


@pytest.mark.parametrize(
    "queries, keys, heads, shared, features",
    [(64, 64, 4, False, 32), (53, 301, 3, True, 21), (97, 19, 1, False, 70)],
)
def test_attention_is_one_kernel_that_copies_nothing(
    queries, keys, heads, shared, features, counted
):
    q = noise(2, queries, heads, 24)
    k = noise(2, keys, 1 if shared else heads, 24, seed=1)
    v = noise(2, keys, 1 if shared else heads, features, seed=2)
    padding = np.where(noise(2, 1, 1, keys) > 0.5, np.finfo(np.float32).min, np.float32(0))
    y, ran = planned(lambda *xs: attention(od, *xs[:3], lambda s: s + xs[3]), q, k, v, padding)
    assert_close(y, attention(np, q.astype(np.float64), k, v, lambda s: s + padding))
    assert ran == ["attention"]
    assert counted("reorders") == 0


def test_attention_under_a_causal_mask_gives_nan_only_where_softmax_does():
    q, k, v = (noise(1, 45, 2, 32, seed=seed) for seed in range(3))
    q[0, 7, 1, 3] = np.nan
    seen = np.tril(np.ones((45, 45), bool), -1)
    y, ran = planned(
        lambda *xs: attention(od, *xs[:3], lambda s: od.where(xs[3], s, -math.inf)), q, k, v, seen
    )
    expected = attention(np, q.astype(np.float64), k, v, lambda s: np.where(seen, s, -np.inf))
    assert np.isnan(expected).sum() == 3 * 32
    assert_close(y, expected)
    assert ran == ["simd.attention"]
