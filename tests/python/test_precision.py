"""Weights that are narrowed as they are packed: for nothing, or as [precision] asks."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from onnx_models import noise

import opdock as od

pytestmark = pytest.mark.filterwarnings("error")

WEIGHT = noise(320, 259)
AS_BFLOAT16 = (WEIGHT.view("u4") & 0xFFFF0000).view("f")
AS_FLOAT16 = WEIGHT.astype("f2").astype("f")


class Layer(od.Block):
    def __init__(self, weight):
        super().__init__()
        self.weight = od.array(weight)
        self.hybridize()

    def forward(self, x):
        return od.relu(x @ self.weight)


def run(layer, x):
    """The result, and the kernel of the product."""
    layer(x)
    with od.explain() as records:
        y = layer(x).numpy()
    (kernel,) = (each["kernel"] for each in records if each["how"] == "kernel")
    return y, kernel


def error_of(y, x, weight):
    right = np.maximum(x.astype("f8") @ weight, 0)
    return np.linalg.norm(y - right) / np.linalg.norm(right)


@pytest.mark.parametrize("rows", [1, 3, 50])
@pytest.mark.parametrize(("weight", "name"), [(AS_BFLOAT16, "bfloat16"), (AS_FLOAT16, "float16")])
def test_exact_weights_are_packed_in_16_bits(rows, weight, name):
    layer, x = Layer(weight), noise(rows, 320)
    y, kernel = run(layer, x)
    assert kernel == name
    assert error_of(y, x, weight) < 1e-6
    np.testing.assert_array_equal(layer.parameters()["weight"].numpy(), weight, strict=True)


@pytest.mark.parametrize("odd", [1 + 2**-12, 2**-30 * (1 + 2**-9), 2**17 * (1 + 2**-9)])
def test_one_inexact_weight_keeps_them_wide(odd):
    weight = AS_FLOAT16.copy()
    weight[-1, -1] = odd
    assert "16" not in run(Layer(weight), noise(1, 320))[1]


def test_new_weights_that_are_not_exact_are_not_rounded():
    layer, x = Layer(AS_BFLOAT16), noise(2, 320)
    assert run(layer, x)[1] == "bfloat16"
    layer.set_parameter("weight", WEIGHT)
    assert error_of(layer(x).numpy(), x, WEIGHT) < 1e-6


@pytest.mark.parametrize("rows", [1, 50])
@pytest.mark.parametrize(
    ("setting", "name", "error"),
    [
        ('weights = "bfloat16"', "bfloat16", 0.003),
        ('weights = "int8"', "int8", 0.01),
        ('weights = "int4"', "int4", 0.1),
        ('compute = "int8"', "integers", 0.015),
    ],
)
def test_the_policy_narrows_weights(policy, tmp_path, rows, setting, name, error):
    policy(f"[precision]\n{setting}")
    layer, x = Layer(WEIGHT), noise(rows, 320)
    y, kernel = run(layer, x)
    assert kernel == name
    assert error / 5 < error_of(y, x, WEIGHT) < error
    layer.save_parameters(tmp_path / "saved.safetensors")
    other = Layer(0 * WEIGHT)
    other.load_parameters(tmp_path / "saved.safetensors")
    np.testing.assert_array_equal(other.weight.numpy(), WEIGHT)


@pytest.mark.parametrize("setting", ['weights = "int8"', 'weights = "int4"', 'compute = "int8"'])
def test_nan_reaches_only_what_it_would_in_floats(policy, setting):
    policy(f"[precision]\n{setting}")
    x, weight = noise(3, 320), WEIGHT.copy()
    x[1, 7] = weight[5, 9] = np.nan
    np.testing.assert_array_equal(np.isnan(Layer(weight)(x).numpy()), np.isnan(x @ weight))


def test_computing_in_bfloat16_uses_the_cpus_instructions_if_it_has_them(policy):
    net = od.nn.Sequential(
        od.nn.Conv2d(64, 1), od.nn.ReLU(), od.nn.Flatten(), od.nn.Dense(32), od.nn.ReLU()
    )
    x = noise(8, 192, 12, 12)
    right = net(x).numpy()
    policy('[precision]\ncompute = "bfloat16"\n[dispatch]\nprefer = ["simd"]')
    net.hybridize()(x)
    with od.explain() as records:
        y = net(x).numpy()
    assert 1e-4 < np.linalg.norm(y - right) / np.linalg.norm(right) < 0.01
    has_them = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    assert sum(each["kernel"] == "bfloat16_products" for each in records) == 2 * has_them


def test_winograds_weights_are_in_memory_once(policy):
    policy('[dispatch]\nprefer = ["simd"]')
    weight, layer = noise(128, 128, 3, 3), od.nn.Conv2d(128, 3, padding=1, bias=False)
    layer.set_parameter("weight", weight)
    net = od.nn.Sequential(layer, od.nn.ReLU()).hybridize()
    assert run(net, od.array(noise(1, 128, 56, 56)).to(layout="nhwc"))[1] == "winograd"
    packed_alone = bytes_in_use()
    np.testing.assert_array_equal(layer.weight.numpy(), weight)
    assert bytes_in_use() - packed_alone >= weight.nbytes


def bytes_in_use():
    return od.counters()["bytes_in_use"]


@pytest.mark.parametrize(("weight", "share"), [(WEIGHT, 1), (AS_BFLOAT16, 0.5), (AS_FLOAT16, 0.5)])
def test_a_weight_is_in_memory_once(tmp_path, weight, share):
    x, weight = noise(50, 320), np.tile(weight, 16)
    Layer(weight)(x)  # the thread's own memory grows
    before = bytes_in_use()
    layer = Layer(weight)
    for rows in 50, 1, 7:
        assert error_of(layer(x[:rows]).numpy(), x[:rows], weight) < 1e-6
    layer.save_parameters(tmp_path / "saved.safetensors")
    assert bytes_in_use() - before < 1.25 * share * weight.nbytes
    other = Layer(0 * weight)
    other.load_parameters(tmp_path / "saved.safetensors")
    np.testing.assert_array_equal(other.weight.numpy(), weight)
    del layer, other
    assert bytes_in_use() - before < weight.nbytes / 10


@pytest.mark.parametrize("precision", ["int8", "int4"])
@pytest.mark.parametrize(("weight", "share"), [(WEIGHT, 1), (AS_BFLOAT16, 0.5), (AS_FLOAT16, 0.5)])
def test_the_original_of_a_quantized_weight_is_kept_in_the_bits_that_hold_it(
    policy, precision, weight, share
):
    policy(f'[precision]\nweights = "{precision}"')
    x, weight = noise(50, 320), np.tile(weight, 16)
    Layer(weight)(x)  # the thread's own memory grows
    before = bytes_in_use()
    layer = Layer(weight)
    for rows in 50, 1, 7:
        layer(x[:rows])
    assert bytes_in_use() - before < (share + 0.35) * weight.nbytes
    policy("")
    assert error_of(layer(x).numpy(), x, weight) < 1e-6
    np.testing.assert_array_equal(layer.weight.numpy(), weight)


@pytest.mark.parametrize("weight", [WEIGHT, AS_BFLOAT16], ids=["wide", "narrow"])
@pytest.mark.parametrize(
    "use",
    [
        lambda layer: layer.weight.numpy(),
        lambda layer: np.from_dlpack(layer.weight),
        lambda layer: (layer.weight.T * 1).T.numpy(),
        lambda layer: pickle.loads(pickle.dumps(layer)).weight.numpy(),
        lambda layer: od.configure(text='plugins.disable = ["simd"]') or layer.weight.numpy(),
    ],
)
def test_any_use_finds_the_original_weights(policy, weight, use):
    layer, x = Layer(weight), noise(50, 320)
    layer(x)
    np.testing.assert_array_equal(use(layer), weight)
    assert error_of(layer(x).numpy(), x, weight) < 1e-6


def test_weights_can_be_read_while_another_thread_packs_them():
    x = noise(50, 320)
    with ThreadPoolExecutor(3) as pool:
        for _ in range(30):
            layer = Layer(AS_BFLOAT16)
            calls = [pool.submit(layer, x[:rows]) for rows in (50, 1)]
            np.testing.assert_array_equal(pool.submit(layer.weight.numpy).result(), AS_BFLOAT16)
            for call, rows in zip(calls, (50, 1), strict=True):
                assert error_of(call.result().numpy(), x[:rows], AS_BFLOAT16) < 1e-6


def test_a_table_that_is_also_a_products_weight_is_not_kept_wide():
    class Tied(Layer):
        def forward(self, tokens):
            return self.weight[tokens] @ self.weight.T

    before, tokens = bytes_in_use(), np.array([3, 319])
    tied = Tied(AS_BFLOAT16)
    np.testing.assert_allclose(tied(tokens).numpy(), AS_BFLOAT16[tokens] @ AS_BFLOAT16.T, atol=1e-3)
    assert bytes_in_use() - before < 1.25 * AS_BFLOAT16.nbytes
    np.testing.assert_array_equal(tied.weight.numpy(), AS_BFLOAT16)


def test_training_keeps_full_precision(policy):
    policy('[precision]\nweights = "int4"')
    layer, x = Layer(WEIGHT).attach_grad(), noise(4, 320)
    with od.record():
        y = layer(x)
    assert error_of(y.numpy(), x, WEIGHT) < 1e-6


@pytest.mark.parametrize("setting", ['weights = "int4"', 'compute = "int8"'])
def test_a_stream_takes_narrow_weights_in_real_time(policy, setting):
    policy(f"[precision]\n{setting}")
    layer, x = Layer(WEIGHT), noise(11, 320)
    stream = layer.stream(x[:4], time_axis=0)
    pushed = np.concatenate([stream(x[i : i + 4]).numpy() for i in range(0, 11, 4)])
    np.testing.assert_allclose(pushed, layer(x).numpy(), atol=1e-4)
    assert error_of(pushed, x, WEIGHT) > 1e-3


def test_a_precision_that_does_not_exist_is_refused(policy):
    with pytest.raises(ValueError, match='"int3" is not a value of "weights"'):
        policy('[precision]\nweights = "int3"')
