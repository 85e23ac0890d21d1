"""Models of 16-bit floats are computed in float32, and rounded at their outputs and at a Cast."""

import numpy as np
import onnx
import pytest
from onnx_models import load, noise, one_node, parse, results

import opdock as od

pytestmark = pytest.mark.filterwarnings("error")


def half(*values):
    return np.float16(values)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("ReduceL2", [half(300, 400)], {}),
        ("ReduceLogSum", [half(60000, 60000)], {}),
        ("Mean", [half(60000), half(60000)], {}),
        ("Sum", [half(60000), half(60000), half(-60000)], {}),
        ("GlobalLpPool", [half([[300, 400]])], {}),
        ("LpPool", [half([[300, 400]])], {"kernel_shape": [2]}),
        ("LRN", [half([[[300]], [[400]]])], {"size": 3}),
        ("BatchNormalization", [half([100.5]), half(1), half(0), half(100), half(0.09)], {}),
        ("Gemm", [half([300]), half([400]), half([1])], {"alpha": 0.01}),
        ("Einsum", [half(300), half(400), half(0.01)], {"equation": "i,i,i->i"}),
        ("CumProd", [half(300, 400, 0.01), np.array(0)], {"opset": 26}),
        ("RMSNormalization", [half([300, 400]), half(1, 2)], {}),
        ("Conv", [half([[300, 400]]), half([[300, -200]]), half(1)], {}),
        ("LSTM", [half([[0.5]], [[2]]), *[noise(1, 4, 1).astype("f2")] * 2], {"hidden_size": 1}),
    ],
)
def test_an_operator_rounds_once(tmp_path, hybridized, op, inputs, attributes):
    def compute(operands):
        block = load(tmp_path, one_node(op, *operands, **attributes)).hybridize(hybridized)
        return results(block, *operands)[0]

    wide = compute([x.astype("f4") if x.dtype == "f2" else x for x in inputs])
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(compute(inputs), wide.astype("f2"), strict=True)


def test_constant_statistics_are_merged_in_float32(tmp_path, hybridized):
    model = one_node("BatchNormalization", half([100.5]))
    for name, value in zip("sbmv", [1, 0, 100, 0.09], strict=True):
        value = onnx.numpy_helper.from_array(half(value))
        model.graph.node[0].input.append(name)
        model.graph.node.append(onnx.helper.make_node("Constant", [], [name], value=value))
    (y,) = results(load(tmp_path, model).hybridize(hybridized), half([100.5]))
    assert y.item() == pytest.approx(1.666, abs=1e-3)


SQUARE = '<domain: "local", opset_import: ["": 21]> Square (a) => (b) { b = Mul (a, a) }'


# Each gives s, the square of x.
@pytest.mark.parametrize(
    "nodes",
    [
        "s = Mul (x, x)",
        "s = local.Square (x)",
        "m = Mul (x, x) j = Concat <axis = 0> (m, x) s = Gather (j, both)",
        "m = Mul (x, x) q = SequenceConstruct (x, m) s = SequenceAt (q, one)",
        """s = If (yes) <then_branch = a () => (float16[2] t) { t = Mul (x, x) },
                         else_branch = b () => (float16[2] e) { e = Neg (x) }>""",
        """s = Loop (one, yes, x) <body = b (int64 i, bool c, float16[2] v)
               => (bool d, float16[2] u) { d = Identity (c) u = Mul (v, x) }>""",
        """s = Scan (x) <num_scan_inputs = 1,
               body = b (float16 v) => (float16 u) { u = Mul (v, v) }>""",
    ],
)
@pytest.mark.parametrize("is_declared", [True, False])
def test_a_result_between_nodes_may_pass_the_range(tmp_path, hybridized, nodes, is_declared):
    model = parse(f"""g (float16[2] x) => (float16[2] y, float16[2] s)
        <int64 one = {{1}}, bool yes = {{1}}, int64[2] both = {{0, 1}}> {{ {nodes} y = Sqrt (s) }}
        {SQUARE}""")
    for output in [] if is_declared else model.graph.output:
        output.ClearField("type")
    y, s = results(load(tmp_path, model).hybridize(hybridized), half(300, 3))
    np.testing.assert_array_equal(y, half(300, 3), strict=True)
    np.testing.assert_array_equal(s, half(np.inf, 9), strict=True)


def test_a_cast_rounds_to_its_target(tmp_path, hybridized):
    block = load(
        tmp_path,
        """g (float[2] x) => (float[2] y, float[2] like, float[2] square) {
          h = Cast <to = 10> (x)    y = Cast <to = 1> (h)
          m = Mul (h, h)            square = Cast <to = 1> (m)
          l = CastLike (x, m)       like = Cast <to = 1> (l)
        }""",
    ).hybridize(hybridized)
    y, like, square = (each.tolist() for each in results(block, np.float32([2049, 1e5])))
    assert y == like == [2048, np.inf]
    assert square == [2048**2, np.inf]


def test_bfloat16_keeps_small_terms(tmp_path, hybridized):
    source = "g (bfloat16[1] x, bfloat16[1] d) => (bfloat16[1] y) { s = Add (x, d) y = Sub (s, x) }"
    block = load(tmp_path, source).hybridize(hybridized)
    y = block(od.array([1024], od.bfloat16), od.array([1], od.bfloat16))
    assert (y.dtype, y.tolist()) == (od.bfloat16, [1])


def test_results_whose_dtype_is_not_the_first_inputs(tmp_path):
    x, single = half([1, 2]), np.float32([1, 2])

    def dtypes(op, *inputs, **attributes):
        given = results(load(tmp_path, one_node(op, *inputs, **attributes)), *inputs)
        return [y.dtype.name for y in given]

    assert dtypes("LayerNormalization", x, x[0], outputs=3) == ["float16", "float32", "float32"]
    assert dtypes("RMSNormalization", x, single) == ["float32"]
    assert dtypes("EyeLike", x) == dtypes("RandomUniformLike", x) == ["float16"]
    assert dtypes("EyeLike", x, dtype=1) == dtypes("RandomNormalLike", x, dtype=1) == ["float32"]
    assert dtypes("OneHot", single, constants=[np.array(3), x[0]]) == ["float16"]
    assert dtypes("DequantizeLinear", np.int8([1]), half(2)) == ["float16"]
    assert dtypes("DequantizeLinear", np.int8([1]), half(2), output_dtype=1) == ["float32"]


@pytest.mark.parametrize(
    ("op", "shape", "weight"),
    [("MatMul", (8, 64), (64, 64)), ("Gemm", (8, 64), (64, 64)), ("Conv", (1, 8, 9), (8, 8, 3))],
)
def test_weights_keep_their_dtype_and_are_converted_once(tmp_path, hybridized, op, shape, weight):
    x, w = noise(*shape).astype("f2"), noise(*weight).astype("f2")
    block = load(tmp_path, one_node(op, x, constants=[w])).hybridize(hybridized)
    (first,) = results(block, x)
    with od.explain() as records:
        results(block, x)
    assert [record["op"] for record in records].count("cast") <= 2  # of the input and the result
    block.save_parameters(tmp_path / "saved.safetensors")
    saved = od.load_tensors(tmp_path / "saved.safetensors")
    assert saved["c0"].dtype == block.parameters()["c0"].dtype == od.float16
    block.set_parameter("c0", od.array(-w))
    np.testing.assert_array_equal(results(block, x)[0], -first)


def test_a_16_bit_weight_gets_its_gradient(tmp_path, hybridized):
    block = load(tmp_path, one_node("Mul", half(3), constants=[half(2)])).hybridize(hybridized)
    block.attach_grad()
    with od.record():
        y = block(od.array(half(3)))
    y.backward()
    np.testing.assert_array_equal(block.parameter("c0").grad.numpy(), half(3), strict=True)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # the device lacks some kernels
def test_on_a_device_each_node_rounds_once(tmp_path, policy, build, hybridized):
    policy(f"plugins.paths = ['{build / 'test-plugins/late.so'}']")
    source = """g (float16[2] x) => (float16[1] norm, float16[2] root) {
      norm = ReduceL2 (x)    square = Mul (x, x)    root = Sqrt (square)
    }"""
    norm, root = load(tmp_path, source).hybridize(hybridized)(od.array(half(300, 4), device="late"))
    assert (norm.dtype, norm.tolist(), root.tolist()) == (od.float16, [300], [np.inf, 4])
