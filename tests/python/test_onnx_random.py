"""ONNX's random operators, with and without a seed."""

import numpy as np
import pytest
from onnx_models import load, one_node, results

import opdock as od

pytestmark = pytest.mark.filterwarnings("error")
COUNT = 20_000
LIKE = np.zeros(COUNT, np.float32)
SCORES = np.float32([[-np.inf, 0, -np.inf, np.log(3), -np.inf]])
CASES = pytest.mark.parametrize(
    ("op", "inputs", "attributes", "dtype", "moments"),
    [
        ("RandomNormal", [], dict(shape=[COUNT], mean=5.0, scale=2.0), "float32", (5, 2)),
        ("RandomNormalLike", [LIKE.astype("i4")], dict(dtype=11), "float64", (0, 1)),
        ("RandomUniform", [], dict(shape=[COUNT], low=-3.0, high=3.0), "float32", (0, 3**0.5)),
        ("RandomUniformLike", [LIKE.astype("f2")], {}, "float16", (0.5, 12**-0.5)),
        ("Bernoulli", [LIKE + 0.2], dict(dtype=9), "bool", (0.2, 0.4)),
        ("Multinomial", [SCORES], dict(sample_size=COUNT), "int32", (2.5, 0.75**0.5)),
    ],
)


@CASES
@pytest.mark.parametrize("seed", [{}, {"seed": 1.5}])
def test_noise_is_drawn_on_each_call(
    tmp_path, hybridized, op, inputs, attributes, dtype, moments, seed
):
    od.seed(0)
    block = load(tmp_path, one_node(op, *inputs, **attributes, **seed)).hybridize(hybridized)
    draws = [results(block, *inputs)[0] for _ in range(3)]
    assert (draws[0].dtype, draws[0].size) == (dtype, COUNT)
    values = np.float64(draws).reshape(3, -1)
    assert (values.mean(), values.std()) == pytest.approx(moments, abs=moments[1] / 50)
    neighbours = np.corrcoef([*values, np.roll(values[0], 1)]) - np.eye(4)
    assert abs(neighbours).max() < 0.04


@CASES
def test_a_seed_alone_decides_the_noise(tmp_path, op, inputs, attributes, dtype, moments):
    def draws(seed, hybridized):
        block = load(tmp_path, one_node(op, *inputs, seed=seed, **attributes))
        block.hybridize(hybridized)
        return np.float64([results(block, *inputs) for _ in range(3)])

    np.testing.assert_allclose(draws(1.0, True), draws(1.0, False), atol=1e-5)
    assert (draws(1.0, True) != draws(2.0, True)).any()


def test_each_trip_of_a_loop_draws_anew(tmp_path, hybridized):
    source = """g () => (float[3, 4] y) <int64 n = {3}> {
      y = Loop (n) <body = b (int64 i, bool c) => (bool d, float[4] r) {
        d = Identity (c)    r = RandomUniform <shape = [4], seed = 7.0> ()
      }>
    }"""
    (y,) = results(load(tmp_path, source).hybridize(hybridized))
    assert len(np.unique(y)) == 12


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the device lacks some kernels
def test_a_seed_gives_the_same_noise_on_a_device(tmp_path, policy, build):
    policy(f"plugins.paths = ['{build / 'test-plugins/late.so'}']")
    model = one_node("RandomUniformLike", LIKE, seed=1.0)
    there = load(tmp_path, model)(od.array(LIKE, device="late"))
    np.testing.assert_array_equal(there.numpy(), results(load(tmp_path, model), LIKE)[0])
