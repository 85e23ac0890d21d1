"""The operators of the domain com.microsoft, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx_models import Nibbles, Stored, expected, load, node_of, noise, results

pytestmark = pytest.mark.filterwarnings("error")


def whole(dtype, *shape, low=None, high=None):
    limits = np.iinfo(dtype)
    low, high = limits.min if low is None else low, limits.max if high is None else high
    return np.random.default_rng(shape).integers(low, high, shape, dtype, endpoint=True)


def scales(*shape):
    return Stored(np.random.default_rng(shape).uniform(0.01, 0.03, shape).astype("f"))


def weights(*shape):
    return Stored(noise(*shape) / np.float32(4))


@pytest.fixture
def agrees(tmp_path, hybridized):
    """Integers may be one step apart, where a result lies between two."""

    def check(op, *inputs, accuracy=1e-5, **attributes):
        model, given = node_of(op, *inputs, domain="com.microsoft", **attributes)
        block = load(tmp_path, model).hybridize(hybridized)
        for ours, theirs in zip(results(block, *given), expected(model, *given), strict=True):
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            if ours.dtype.itemsize == 1:
                apart = np.abs(ours.astype(int) - theirs)
                assert apart.max() <= 1
                assert apart.mean() < 0.02
            else:
                np.testing.assert_allclose(ours, theirs, atol=accuracy * np.abs(theirs).max())

    return check


def packed_weights(terms, columns, bits, block, zero):
    blocks = -(-terms // block)
    zeros = {
        None: None,
        "packed": Stored(whole("u1", columns, -(-blocks * bits // 8))),
        "float": Stored(whole("u1", columns, blocks, high=15).astype("f")),
    }[zero]
    inputs = [Stored(whole("u1", columns, blocks, block * bits // 8)), scales(columns, blocks)]
    return [*inputs, zeros], {"K": terms, "N": columns, "bits": bits, "block_size": block}


@pytest.mark.parametrize("rows", [1, 3, 29])
@pytest.mark.parametrize(
    ("terms", "bits", "block", "zero"),
    [
        (64, 4, 16, None),
        (96, 4, 32, "packed"),
        (100, 4, 64, "packed"),
        (1024, 4, 256, None),
        (96, 4, 32, "float"),
        (96, 8, 32, "packed"),
        (256, 8, 128, None),
    ],
)
def test_matmul_n_bits(agrees, rows, terms, bits, block, zero):
    inputs, attributes = packed_weights(terms, 37, bits, block, zero)
    agrees("MatMulNBits", noise(1, rows, terms), *inputs, None, weights(37), **attributes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bits": 2}, "weights of 2 bits are not supported"),
        ({"block_size": 24}, "not a power of two"),
        ({"N": 9}, r"the weights have shape \(8, 2, 16\), but 64 by 9 weights"),
        ({1: scales(8, 3)}, r"the scales have shape \(8, 3\).* need \(8, 2\)"),
        ({2: Stored(whole("u1", 8, 2))}, r"the zero points have shape \(8, 2\).* need \(8, 1\)"),
    ],
)
def test_packed_weights_that_do_not_fit_are_refused(tmp_path, change, message):
    inputs, attributes = packed_weights(64, 8, 4, 32, "packed")
    for key, value in change.items():
        (inputs if isinstance(key, int) else attributes)[key] = value
    model, given = node_of(
        "MatMulNBits", noise(1, 64), *inputs, domain="com.microsoft", **attributes
    )
    with pytest.raises((ValueError, NotImplementedError), match=f'"it".*{message}'):
        results(load(tmp_path, model), *given)


def test_a_dtype_that_we_lack_is_named(tmp_path):
    model, _ = node_of("DequantizeLinear", Stored(whole("u1", 4)), scales())
    model.graph.initializer[0].data_type = onnx.TensorProto.FLOAT8E4M3FN
    with pytest.raises(
        (ValueError, NotImplementedError), match="floats of 8 bits are not supported"
    ):
        load(tmp_path, model)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("kind", ["int4", "uint4", "packed", "bytes"])
def test_gather_block_quantized(agrees, kind, has_zeros):
    if kind.endswith("int4"):
        limits = {"low": -8, "high": 7} if kind == "int4" else {"high": 15}
        dtype = "i1" if kind == "int4" else "u1"
        table, zeros = (Nibbles(whole(dtype, 9, length, **limits)) for length in (64, 4))
    else:
        share = 2 if kind == "packed" else 1
        table, zeros = (Stored(whole("u1", 9, length // share)) for length in (64, 4))
    inputs = table, np.array([[8, 0, -2]]), scales(9, 4), zeros if has_zeros else None
    agrees("GatherBlockQuantized", *inputs, block_size=16, bits=8 if kind == "bytes" else 4)


def quantized(dtype, *shape, scale=0.05, zero=3):
    return whole(dtype, *shape), *factors(dtype, scale, zero)


def factors(dtype, scale=0.0713, zero=5):
    return Stored(np.float32(scale)), Stored(np.array(zero, dtype))


def narrow_matrix(*shape, columns=None):
    """Within 7 bits, beyond which ONNX Runtime's sums saturate on some CPUs."""
    count = () if columns is None else (columns,)
    return (
        Stored(whole("i1", *shape, low=-63, high=63)),
        scales(*count),
        Stored(np.zeros(count, "i1")),
    )


@pytest.mark.parametrize("dtype", ["u1", "i1"])
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("QLinearSigmoid", {}),
        ("QLinearLeakyRelu", {"alpha": 0.2}),
        ("QLinearGlobalAveragePool", {}),
        ("QLinearGlobalAveragePool", {"channels_last": 1}),
        ("QLinearAveragePool", {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}),
        ("QLinearAveragePool", {"kernel_shape": [2, 2], "strides": [2, 2], "channels_last": 1}),
    ],
)
def test_qlinear_operators_of_one_operand(agrees, dtype, op, attributes):
    agrees(op, *quantized(dtype, 2, 7, 6, 5), *factors(dtype), **attributes)


@pytest.mark.parametrize("opset", [11, 13])
def test_qlinear_softmax(agrees, opset):
    x = quantized("u1", 4, 7, 3, scale=0.02)
    agrees("QLinearSoftmax", *x, *factors("u1", 1 / 256, 0), axis=1, opset=opset)


@pytest.mark.parametrize("dtype", ["u1", "i1"])
def test_qlinear_operators_of_several_operands(agrees, dtype):
    a, b = quantized(dtype, 6, 5, 9), quantized(dtype, 5, 1, scale=0.031, zero=9)
    agrees("QLinearAdd", *a, *b, *factors(dtype))
    agrees("QLinearMul", *a, *b, *factors(dtype, 0.21))
    agrees("QLinearWhere", noise(6, 1, 9) > 0, *a, *b, *factors(dtype))
    agrees("QLinearConcat", *factors(dtype), *a, *quantized(dtype, 6, 2, 9, zero=0), axis=1)


@pytest.mark.parametrize("transposed", [0, 1])
@pytest.mark.parametrize("result", [(), factors("u1", 1.3, 120)])
def test_qgemm(agrees, transposed, result):
    b = narrow_matrix(*((21, 40) if transposed else (40, 21)), columns=21)
    bias = Stored(whole("i4", 21, low=-999, high=999))
    agrees("QGemm", *quantized("u1", 9, 40), *b, bias, *result, transB=transposed, alpha=0.5)


@pytest.mark.parametrize("columns", [None, 21])
def test_products_that_give_floats(agrees, columns):
    b, scale, zero = narrow_matrix(40, 21, columns=columns)
    agrees("DynamicQuantizeMatMul", noise(2, 5, 40), b, scale, zero, weights(21))
    a, a_scale, a_zero = quantized("u1", 2, 5, 40)
    agrees("MatMulIntegerToFloat", a, b, a_scale, scale, a_zero, zero, weights(21))


@pytest.mark.parametrize("direction", ["forward", "bidirectional"])
def test_dynamic_quantize_lstm(agrees, direction):
    ways = 1 + (direction != "forward")
    w, r = (narrow_matrix(ways, terms, 32)[0] for terms in (5, 8))
    each = Stored(np.full(ways, 0.005, "f")), Stored(np.zeros(ways, "i1"))
    inputs = noise(6, 2, 5), w, r, weights(ways, 64), *[None] * 4, *each, *each
    # ONNX Runtime also rounds the inputs and the states.
    agrees(
        "DynamicQuantizeLSTM", *inputs, outputs=3, hidden_size=8, direction=direction, accuracy=0.02
    )


def test_activations(agrees):
    x = 3 * noise(2, 5, 19)
    agrees("Gelu", x)
    agrees("BiasGelu", x, weights(19))
    agrees("FastGelu", x)
    agrees("FastGelu", x, weights(19))
    agrees("QuickGelu", x, alpha=1.5)


@pytest.mark.parametrize(
    ("activation", "numbers"),
    [
        ("Relu", []),
        ("Tanh", []),
        ("LeakyRelu", [0.1]),
        ("HardSigmoid", [0.2, 0.5]),
        ("Clip", [0, 1]),
    ],
)
def test_fused_conv(agrees, activation, numbers):
    attributes = {"activation_params": [float(each) for each in numbers]} if numbers else {}
    inputs = noise(1, 3, 6, 6), weights(4, 3, 3, 3), weights(4), noise(1, 4, 6, 6)
    agrees("FusedConv", *inputs, pads=[1] * 4, activation=activation, **attributes)


def test_fused_products(agrees):
    agrees("FusedGemm", noise(3, 5), weights(5, 7), weights(7), activation="Sigmoid")
    agrees("FusedMatMul", noise(2, 5, 3), noise(2, 7, 5), transA=1, transB=1, alpha=0.25)
    agrees("FusedMatMul", noise(3, 2, 5), noise(5, 2, 7), transBatchA=1, transBatchB=1)


def test_norms(agrees, tmp_path):
    x, skip, scale, shift = noise(2, 5, 16), noise(2, 5, 16)[::-1].copy(), weights(16), weights(16)
    outputs = ["y", "", "", "sum"]
    agrees("SkipLayerNormalization", x, skip, scale, shift, weights(16), outputs=outputs)
    agrees("SkipLayerNormalization", x, noise(1, 5, 16), scale, epsilon=0.1)
    agrees("SkipSimplifiedLayerNormalization", x, skip, scale, shift, outputs=outputs)
    model, given = node_of("SimplifiedLayerNormalization", x, scale, epsilon=0.1)
    np.testing.assert_allclose(
        results(load(tmp_path, model), *given), expected(model, *given), atol=1e-6
    )


@pytest.mark.parametrize("has_positions", [False, True])
def test_embed_layer_normalization(agrees, has_positions):
    words, kinds = whole("i4", 2, 5, low=0, high=8), whole("i4", 2, 5, low=0, high=1)
    tables = weights(9, 16), weights(7, 16), weights(2, 16), weights(16), weights(16)
    mask = np.int32([[1, 1, 1, 1, 1], [1, 1, 1, 0, 0]])
    positions = whole("i4", 2, 5, low=0, high=6) if has_positions else None
    agrees("EmbedLayerNormalization", words, kinds, *tables, mask, positions, outputs=3)


MASKS = {
    "none": None,
    "ends": np.int32([5, 3]),
    "ends_and_starts": np.int32([5, 4, 0, 1]),
    "keys": np.int32([[1, 1, 0, 1, 1], [1, 1, 1, 0, 0]]),
    "pairs": np.int32(np.tril(np.ones((2, 5, 5)))),
}


@pytest.mark.parametrize("mask", MASKS)
def test_attention(agrees, mask):
    agrees("Attention", noise(2, 5, 16), weights(16, 48), weights(48), MASKS[mask], num_heads=2)


def test_attention_with_options(agrees):
    x, bias = noise(2, 5, 16), noise(1, 2, 5, 5)
    inputs = x, weights(16, 40), weights(40), None, None, bias
    agrees("Attention", *inputs, num_heads=2, qkv_hidden_sizes=[16, 16, 8], scale=0.2)
    inputs = x, weights(16, 48), weights(48), None, noise(2, 2, 2, 3, 8)
    agrees("Attention", *inputs, num_heads=2, unidirectional=1, outputs=2)
    a, a_scale, a_zero = quantized("u1", 2, 5, 16, scale=0.01, zero=128)
    b, scale, zero = narrow_matrix(16, 48, columns=48)
    agrees(
        "QAttention", a, b, weights(48), a_scale, scale, MASKS["keys"], a_zero, zero, num_heads=2
    )


def test_multi_head_attention(agrees):
    q, k, v = noise(2, 3, 16), noise(2, 5, 16), noise(2, 5, 24)
    agrees(
        "MultiHeadAttention", q, k, v, weights(56), MASKS["keys"], noise(2, 1, 3, 5), num_heads=2
    )
    agrees("MultiHeadAttention", q, noise(2, 2, 5, 8), -noise(2, 2, 5, 8), num_heads=2)
    past = noise(2, 2, 4, 8), -noise(2, 2, 4, 8)
    inputs = q, -q, q * q, None, None, None, *past
    agrees("MultiHeadAttention", *inputs, num_heads=2, unidirectional=1, outputs=3)


def tables(pairs):
    angles = np.arange(12, dtype="f")[:, None] * np.linspace(1, 0.1, pairs, dtype="f")
    return Stored(np.cos(angles)), Stored(np.sin(angles))


@pytest.mark.parametrize(
    "attributes",
    [{}, {"local_window_size": 2}, {"do_rotary": 1}, {"do_rotary": 1, "rotary_interleaved": 1}],
)
@pytest.mark.parametrize(
    ("past", "fresh", "is_packed"), [(0, 5, 0), (6, 1, 0), (6, 1, 1), (3, 2, 0)]
)
def test_group_query_attention(agrees, attributes, past, fresh, is_packed):
    q, k = noise(1, fresh, 64), noise(1, fresh, 32)
    operands = (np.concatenate([q, k, k * k], -1), None, None) if is_packed else (q, k, k * k)
    cache = noise(1, 2, past, 16), -noise(1, 2, past, 16)
    lengths = np.int32([past + fresh - 1]), np.array(past + fresh, "i4")
    inputs = *operands, *cache, *lengths, *(tables(8) if "do_rotary" in attributes else ())
    agrees("GroupQueryAttention", *inputs, num_heads=4, kv_num_heads=2, outputs=3, **attributes)


def test_group_query_attention_on_caches_of_different_lengths(tmp_path, hybridized):
    q, k, cache = noise(2, 1, 64), noise(2, 1, 32), noise(2, 2, 8, 16)
    inputs = q, k, k * k, cache, -cache, np.int32([5, 2]), np.array(6, "i4"), *tables(8)
    attributes = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "outputs": 3}
    model, given = node_of("GroupQueryAttention", *inputs, domain="com.microsoft", **attributes)
    ours = results(load(tmp_path, model).hybridize(hybridized), *given)
    theirs = expected(model, *given)
    np.testing.assert_allclose(ours[0], theirs[0], atol=1e-5)
    for sample, length in enumerate([6, 3]):
        for one, other in zip(ours[1:], theirs[1:], strict=True):
            np.testing.assert_allclose(
                one[sample, :, :length], other[sample, :, :length], atol=1e-5
            )


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(agrees, interleaved):
    positions = whole("i8", 2, 3, low=0, high=11)
    agrees("RotaryEmbedding", noise(2, 3, 32), positions, *tables(8), interleaved=interleaved)
    agrees(
        "RotaryEmbedding", noise(2, 2, 3, 16), np.array([4]), *tables(8), interleaved=interleaved
    )
    partly = {"num_heads": 2, "rotary_embedding_dim": 8, "interleaved": interleaved}
    agrees("RotaryEmbedding", noise(2, 3, 32), positions, *tables(4), **partly)
