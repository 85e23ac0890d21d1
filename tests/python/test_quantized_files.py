"""Files as ONNX Runtime's quantizers write them."""

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnx_models import Nibbles, Stored, expected, load, node_of, noise, parse, results
from onnxruntime import quantization

import opdock as od

IMAGES = [noise(8, 3, 16, 16)[i : i + 1] for i in range(8)]


def with_weights(source, **shapes):
    model = parse(source)
    for name, shape in shapes.items():
        values = noise(*shape) / np.sqrt(np.prod(shape[1:]), dtype="f")
        model.graph.initializer.append(Stored(values).initializer(name))
    return model


NETWORK = with_weights(
    """g (float[1, 3, 16, 16] x) => (float[1, 10] y) {
        a = Conv <pads = [1, 1, 1, 1]> (x, first, bias)  b = Relu (a)
        c = Conv <pads = [1, 0, 1, 2], strides = [2, 2]> (b, second, bias)  d = Relu (c)
        e = Conv <pads = [2, 2, 2, 2], dilations = [2, 2]> (d, third)  f = Add (e, d)
        g = MaxPool <kernel_shape = [2, 2]> (f)
        h = Conv <group = 20> (g, depthwise)
        i = GlobalAveragePool (h)  j = Flatten (i)  y = Gemm <transB = 1> (j, head, shift) }""",
    first=(20, 3, 3, 3),
    second=(20, 20, 3, 3),
    third=(20, 20, 3, 3),
    depthwise=(20, 1, 3, 3),
    head=(10, 20),
    bias=(20,),
    shift=(10,),
)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self.feeds = iter({"x": x} for x in IMAGES)

    def get_next(self):
        return next(self.feeds, None)


def error_of(got, right):
    return np.linalg.norm(np.subtract(got, right)) / np.linalg.norm(right)


def kernels_of(block, *inputs):
    block(*inputs)
    with od.explain() as records:
        block(*inputs)
    return [(each["op"], each["kernel"]) for each in records if each["how"] == "kernel"]


@pytest.mark.parametrize("per_channel", [False, True])
@pytest.mark.parametrize("activations", ["QUInt8", "QInt8"])
@pytest.mark.parametrize("style", ["QDQ", "QOperator"])
def test_a_static_network(tmp_path, hybridized, style, activations, per_channel):
    path = tmp_path / "int8.onnx"
    onnx.save(NETWORK, tmp_path / "float.onnx")
    quantization.quantize_static(
        tmp_path / "float.onnx",
        path,
        Calibration(),
        quantization.QuantFormat[style],
        activation_type=quantization.QuantType[activations],
        per_channel=per_channel,
        reduce_range=True,  # or ONNX Runtime's sums saturate on some CPUs
    )
    block = od.load(path).hybridize(hybridized)
    ours, theirs, right = (
        [run(x) for x in IMAGES]
        for run in (
            lambda x: results(block, x),
            lambda x: expected(onnx.load(path), x),
            lambda x: expected(NETWORK, x),
        )
    )
    assert error_of(ours, theirs) < 0.01
    assert error_of(ours, right) < 1.2 * error_of(theirs, right)
    if hybridized:
        # Each layer takes the bytes that the last one's epilogue wrote.
        layers = [op for op, _ in kernels_of(block, IMAGES[0]) if op != "copy"]
        between = ["simd.byte_steps", "simd.byte_max_pool"]
        assert layers[:6] == ["quantize", *["simd.quantized_conv"] * 3, *between]


@pytest.mark.parametrize("scale", [0.5, -0.25])
@pytest.mark.parametrize("ceil_mode", [False, True])
@pytest.mark.parametrize("shape", [(2, 70, 11), (1, 3, 8, 9), (2, 5, 4, 2, 7)])
@pytest.mark.parametrize("dtypes", [("uint8", "uint8"), ("int8", "int8"), ("int8", "uint8")])
def test_bytes_are_pooled_as_their_floats_would_be(dtypes, shape, ceil_mode, scale):
    class Pool(od.Block):
        def forward(self, q):
            x = od.ops.dequantize(q, scale, 3.0)
            y = od.ops.max_pool(x, window=3, stride=2, padding=1, ceil_mode=ceil_mode)
            return od.ops.quantize(y, 0.5, 3.0, dtype=getattr(od, dtypes[1]))

    q = od.array(np.random.default_rng(0).integers(0, 256, shape).astype(dtypes[0]))
    block = Pool().hybridize()
    assert ("simd.byte_max_pool", "bytes") in kernels_of(block, q)
    np.testing.assert_array_equal(block(q).numpy(), Pool()(q).numpy(), strict=True)


def test_a_dynamic_network(tmp_path, hybridized):
    onnx.save(NETWORK, tmp_path / "float.onnx")
    path = tmp_path / "int8.onnx"
    quantization.quantize_dynamic(
        tmp_path / "float.onnx", path, weight_type=quantization.QuantType.QUInt8
    )
    ours = results(od.load(path).hybridize(hybridized), IMAGES[0])
    assert error_of(ours, expected(onnx.load(path), IMAGES[0])) < 0.01


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize(("dtype", "low"), [("i1", -8), ("u1", 0)])
@pytest.mark.parametrize(("kind", "precision"), [(Nibbles, "int4"), (Stored, "int8")])
def test_weights_in_blocks_are_read_as_they_are(tmp_path, rows, dtype, low, kind, precision):
    random = np.random.default_rng(0)
    q, zeros = (kind(random.integers(low, low + 16, (n, 21), dtype)) for n in (96, 3))
    model, _ = node_of("DequantizeLinear", q, Stored(noise(3, 21)), zeros, axis=0, block_size=32)
    product = parse("g (float[n, 96] x) => (float[n, 21] y) { y = MatMul (x, y0) }").graph
    model.graph.node.extend(product.node)
    model.graph.input.extend(product.input)
    model.graph.output[0].CopyFrom(product.output[0])
    block, x = load(tmp_path, model), noise(rows, 96)
    assert error_of(results(block, x), expected(model, x)) < 1e-6
    assert kernels_of(block, x) == [("quantized_matmul", precision)]


def test_minilm_is_as_near_to_its_original_as_in_onnx_runtime():
    original, path = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")
        for name in ("model", "model_quantized")
    )
    block = od.load(path)
    ours, theirs, right = [], [], []
    for length in 7, 40, 33:
        tokens = np.random.default_rng(length).integers(1000, 30000, (1, length))
        inputs = tokens, np.ones_like(tokens), np.zeros_like(tokens)
        ours.append(results(block, *inputs)[0][0])
        theirs.append(expected(onnx.load(path), *inputs)[0][0])
        right.append(expected(onnx.load(original), *inputs)[0][0])
    ours, theirs, right = map(np.concatenate, (ours, theirs, right))
    assert error_of(ours, right) < 1.2 * error_of(theirs, right)
    assert [kernel for _, kernel in kernels_of(block, *inputs)].count("integers") == 36
