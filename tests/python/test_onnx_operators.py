"""Forms of ONNX operators that the node tests leave out, against ONNX Runtime or NumPy."""

import warnings

import numpy as np
import onnx_models
import pytest
from onnx_models import assert_agrees, load, noise, one_node, parse, results

import opdock as od

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def agrees(tmp_path):
    def check(op, *inputs, **attributes):
        model = one_node(op, *inputs, **attributes)
        assert_agrees(load(tmp_path, model), model, *inputs)

    return check


@pytest.fixture
def run(tmp_path):
    def compute(op, *inputs, hybridized=False, **attributes):
        block = load(tmp_path, one_node(op, *inputs, **attributes)).hybridize(hybridized)
        return results(block, *inputs)[0]

    return compute


def octets(dtype, *shape):
    return np.random.default_rng(shape).integers(0, 256, shape).astype(dtype)


EXTREMES = np.float32([-np.inf, -1e30, -90, -1, -1e-9, 0, 1e-9, 0.5, 1, 1.001, 90, 1e30, np.inf])


@pytest.mark.parametrize(
    ("op", "oracle"),
    [
        ("Asinh", np.arcsinh),
        ("Acosh", np.arccosh),
        ("Atanh", np.arctanh),
        ("Softplus", lambda x: np.logaddexp(x, 0)),
        ("Elu", lambda x: np.where(x > 0, x, np.expm1(x))),
    ],
)
def test_functions_are_accurate_at_the_extremes(run, op, oracle):
    with np.errstate(all="ignore"):
        expected = oracle(EXTREMES.astype(np.float64))
    np.testing.assert_allclose(run(op, EXTREMES), expected, rtol=1e-5, atol=1e-37)


@pytest.mark.parametrize(("op", "slope"), [("Elu", 1), ("Celu", 1), ("Softplus", 0.5)])
def test_a_smooth_activation_has_its_slope_at_zero(tmp_path, op, slope):
    zeros = np.zeros(1, np.float32)
    block, x = load(tmp_path, one_node(op, zeros)), od.array(zeros)
    x.attach_grad()
    with od.record():
        y = block(x)
    y.backward(od.ones_like(y))
    np.testing.assert_allclose(x.grad.numpy(), [slope], rtol=1e-6)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("ij,jk,kl->li", [(2, 3), (3, 4), (4, 5)]),
        ("...ij,...jk", [(5, 1, 2, 3), (4, 3, 2)]),
        ("i...j,j->...i", [(2, 3, 4, 5), (5,)]),
        ("iji,jj->ij", [(2, 3, 2), (3, 3)]),
        ("iii", [(3, 3, 3)]),
        ("ba, cB", [(2, 3), (4, 5)]),
        ("ij,ij->", [(2, 1), (2, 3)]),
        ("i,i,i->i", [(3,), (1,), (3,)]),
        (",i->i", [(), (3,)]),
        ("ij,jk", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(run, equation, shapes):
    operands = [noise(*shape) for shape in shapes]
    expected = np.einsum(equation, *operands)
    given = run("Einsum", *operands, equation=equation)
    np.testing.assert_allclose(given, expected, rtol=1e-4, atol=1e-5, strict=True)


def test_long_integer_products_are_exact(run):
    a, b = octets(np.uint8, 3, 5000) | 128, octets(np.uint8, 5000, 4) | 128
    zeros = np.uint8([1, 2, 3]), np.uint8([0, 1, 2, 3])
    expected = (a.astype(np.int32) - zeros[0][:, None]) @ (b.astype(np.int32) - zeros[1])
    np.testing.assert_array_equal(run("MatMulInteger", a, b, *zeros), expected, strict=True)


@pytest.mark.parametrize("groups", [1, 2])
def test_long_integer_convolutions_are_exact(run, groups):
    x, w = octets(np.uint8, 1, 128 * groups, 12, 12) | 128, octets(np.uint8, 16, 128, 3, 3) | 128
    expected = run("Conv", x.astype(np.float64), w.astype(np.float64), group=groups)
    np.testing.assert_array_equal(run("ConvInteger", x, w, group=groups), expected)


@pytest.mark.parametrize("disabled", [[], ["onednn"], ["simd"], ["simd", "onednn"]])
@pytest.mark.parametrize(
    ("image", "filters", "options"),
    [
        ((1, 16, 12, 12), (16, 16, 3, 3), {"pads": [1, 1, 1, 1]}),
        ((2, 24, 28, 28), (32, 24, 3, 3), {"auto_pad": "SAME_LOWER"}),
        ((1, 300, 5, 6), (4, 300, 2, 3), {"strides": [2, 1], "pads": [0, 1, 1, 0]}),
        ((1, 600, 4), (4, 300, 1), {"group": 2}),
        ((2, 6, 9, 9), (6, 1, 3, 3), {"group": 6, "pads": [1, 1, 1, 1]}),
        ((1, 2, 400), (2, 1, 300), {"group": 2, "strides": [7]}),
        ((1, 6, 6, 7, 8), (4, 3, 2, 3, 2), {"group": 2, "dilations": [2, 1, 3]}),
    ],
)
def test_integer_convolutions_are_exact_whatever_the_kernel(
    tmp_path, policy, hybridized, disabled, image, filters, options
):
    policy(f"plugins.disable = {disabled}")
    for least in 255, 128:
        x, w = octets(np.uint8, *image) | least, octets(np.uint8, *filters) | least
        model = one_node("ConvInteger", x, constants=[w], **options)
        (y,) = results(load(tmp_path, model).hybridize(hybridized), x)
        np.testing.assert_array_equal(y, onnx_models.expected(model, x)[0], strict=True)


def test_long_integers_are_not_computed_as_floats(run, hybridized):
    def compute(op, *inputs, **attributes):
        return run(op, *inputs, hybridized=hybridized, **attributes).tolist()

    odd = 2**24 + 1
    a, one = np.int32([[odd]]), np.int32([[1]])
    assert compute("Gemm", a, one, a, alpha=3.0, beta=-1.0) == [[2 * odd]]
    assert compute("Gemm", a, one * 2, alpha=0.5) == [[odd]]
    rows = np.int64([[2**62 + 1, 2**62 + 3, 2**62 + 6], [-7, 0, 0], [-3, -3, -3]])
    assert compute("ReduceMean", rows, np.int64([1]), keepdims=0) == [2**62 + 3, -2, -3]
    assert compute("DequantizeLinear", a, np.float32(2), np.int32(odd - 1)) == [[2]]


@pytest.mark.parametrize("base", ["float16", "float32", "float64"])
@pytest.mark.parametrize(
    "odd",
    [
        np.int16(2049),
        np.int32(2**24 + 1),
        np.int64(2049),
        np.int64(-(2**53) - 1),
        np.uint64(2**64 - 1),
    ],
)
@pytest.mark.parametrize("is_constant", [False, True])
def test_an_exponent_keeps_its_parity(tmp_path, hybridized, base, odd, is_constant):
    inputs = [np.array([-1, -1, 1], base), np.array([odd, odd - 1, odd])]
    constants = [inputs.pop()] if is_constant else []
    model = one_node("Pow", *inputs, constants=constants)
    (y,) = results(load(tmp_path, model).hybridize(hybridized), *inputs)
    np.testing.assert_array_equal(y, np.array([-1, 1, 1], base), strict=True)


def test_statistics_that_are_not_spatial(agrees, run):
    x, statistics = noise(2, 3, 4), [noise(3, 4), noise(3, 4) + 1, -noise(3, 4), abs(noise(3, 4))]
    agrees("BatchNormalization", x, *statistics, spatial=0, opset=8)
    by_channel = [each[:, 0].copy() for each in statistics]
    np.testing.assert_array_equal(
        run("BatchNormalization", x, *by_channel, spatial=0, opset=7),
        run("BatchNormalization", x, *by_channel, opset=7),
    )


def test_quantized_convolution_with_scales_per_channel(agrees):
    x = octets(np.uint8, 1, 2, 5, 5) // 8, np.float32(0.5), np.uint8(9)
    w = octets(np.int8, 3, 2, 3, 3) // 8, np.float32([0.013, 0.027, 0.041]), np.int8([0, 0, 0])
    y = np.float32(0.25), np.uint8(100)
    agrees("QLinearConv", *x, *w, *y, np.int32([5, -70, 300]), pads=[1, 1, 1, 1])


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["linear", "nearest", "cubic"])
@pytest.mark.parametrize("align", [0, 1])
def test_grid_sample(agrees, mode, padding, align):
    grid = noise(2, 6, 7, 2)
    if mode == "cubic" and padding == "border":  # outside, ONNX Runtime and PyTorch disagree
        grid = np.tanh(grid)
    options = {"mode": mode, "padding_mode": padding, "align_corners": align}
    agrees("GridSample", noise(2, 3, 4, 5), grid, opset=20, **options)


@pytest.mark.parametrize("length", [7, 12, 16, 5000])
def test_fourier_transforms(run, length):
    x, size = noise(2, 12, 2), np.array(length)
    signal = x[..., 0] + 1j * x[..., 1]
    for inputs, options, expected in [
        (x, {}, np.fft.fft(signal, length)),
        (x, {"inverse": 1}, np.fft.ifft(signal, length)),
        (x[..., :1], {"onesided": 1}, np.fft.rfft(signal.real, length)),
        (x, {"onesided": 1, "inverse": 1}, np.fft.irfft(signal, length)),
    ]:
        y = run("DFT", inputs, size, **options)
        np.testing.assert_allclose(y @ np.array([1, 1j])[: y.shape[-1]], expected, atol=1e-5)


def test_forms_of_older_opsets(agrees):
    agrees("TopK", noise(3, 5), k=2, outputs=2, opset=9)
    agrees("Hardmax", noise(2, 3, 4), axis=1, opset=11)
    agrees("GlobalLpPool", noise(2, 3, 4, 5), p=3, opset=18)
    agrees("ReduceLogSumExp", noise(2, 3) * 100, axes=[1], opset=13)


def test_forms_of_several_axes(agrees):
    agrees("ReverseSequence", noise(2, 4, 3), np.int64([3, 1]), batch_axis=0, time_axis=1)
    agrees("Tile", noise(1, 3, 1), np.int64([2, 1, 4]))
    agrees("LpPool", noise(1, 2, 8), kernel_shape=[3], strides=[2], ceil_mode=1, opset=18)
    agrees("STFT", noise(2, 50, 1), np.array(7), noise(16))


@pytest.mark.parametrize("options", [{}, {"ceil_mode": 1, "storage_order": 1}])
def test_max_pool_gives_its_indices(agrees, options):
    window = {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 1, 1], "dilations": [1, 2]}
    agrees("MaxPool", noise(2, 3, 8, 9).round(), outputs=2, opset=19, **window, **options)


def test_col2im_with_a_ragged_edge(agrees):
    shapes = np.int64([6, 7]), np.int64([3, 2])
    agrees("Col2Im", noise(2, 12, 6), *shapes, strides=[2, 3], pads=[0, 1, 0, 0], opset=18)


def test_operators_whose_work_depends_on_data_do_not_warn(agrees):
    warnings.simplefilter("error")
    agrees("Unique", noise(2, 30).round(), axis=1, sorted=0, outputs=4, opset=18)
    limits = np.int64([9]), np.float32([0.2]), np.float32([-0.5])
    agrees("NonMaxSuppression", noise(2, 40, 4), noise(2, 3, 40), *limits, opset=18)
    regions = np.float32([[1, 2, 15, 9], [-9, -9, 4, 30], [5, 5, 5.2, 5.1]]), np.int64([1, 0, 1])
    size = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5}
    for options in [{"opset": 10}, {"opset": 16}, {"opset": 16, "sampling_ratio": 2}]:
        agrees("RoiAlign", noise(2, 3, 8, 9), *regions, **size, **options)


def test_a_range_counts_large_integers_exactly(run):
    bounds = np.array(2**60 + 7), np.array(2**60), np.array(-3)
    assert (run("Range", *bounds) - 2**60).tolist() == [7, 4, 1]


def test_floats_that_decide_shapes_are_not_parameters(tmp_path):
    model = parse("""g (int64[2] x) => (float[2, 3] y)
        <float start = {1}, float limit = {4}, float depth = {3}, float[2] values = {0, 2}> {
      ramp = Range (start, limit, start)
      hot = OneHot (x, depth, values)
      y = Mul (hot, ramp)
    }""")
    block = load(tmp_path, model)
    assert results(block, np.int64([2, 0]))[0].tolist() == [[0, 0, 6], [2, 0, 0]]
    assert list(block.parameters()) == ["values"]


def test_sequences_inside_a_graph(tmp_path, hybridized):
    model = parse("""g (float[5, 2] x) => (float[N, 2] y, float[1, 2] last, int64 n)
        <int64 two = {2}, int64 back = {-1}, int64 front = {0}> {
      parts = SplitToSequence (x, two)
      last = SequenceAt (parts, back)
      shorter = SequenceErase (parts)
      n = SequenceLength (shorter)
      longer = SequenceInsert (shorter, last, front)
      y = ConcatFromSequence <axis = 0> (longer)
    }""")
    assert_agrees(load(tmp_path, model).hybridize(hybridized), model, noise(5, 2))


def test_a_transformers_shape_arithmetic_runs_no_kernel(tmp_path, counted):
    model = parse("""g (float[B, T] x) => (float[B, T] y)
        <int64 zero = {0}, int64 one = {1}, int64[1] open = {-1}, int64[1] first = {0}> {
      shape = Shape (x)
      steps = Gather (shape, one)
      positions = Range (zero, steps, one)
      batch = Gather (shape, first)
      wanted = Concat <axis = 0> (batch, open)
      rank = Shape (wanted)
      ones = ConstantOfShape <value = int64[1] {1}> (rank)
      opens = Neg (ones)
      is_open = Equal (wanted, opens)
      target = Where (is_open, ones, wanted)
      all = Expand (positions, target)
      floats = Cast <to = 1> (all)
      y = Add (x, floats)
    }""")
    block = load(tmp_path, model)
    for shape in [(2, 5), (3, 100)]:
        assert_agrees(block, model, noise(*shape))
    with od.explain() as records:
        results(block, noise(4, 7))
    assert [record["op"] for record in records] == ["arange", "cast", "add"]
    assert counted("traces") == 1


X = noise(2, 3)


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "words"),
    [
        ("Einsum", [X], {"equation": "i1"}, "stray '1'"),
        ("Einsum", [X], {"equation": "ij->k"}, "'k'"),
        ("Einsum", [X], {"equation": "i,j"}, "2 operands"),
        ("Einsum", [X], {"equation": "ijk"}, "at least 3"),
        ("Einsum", [X], {"equation": "ii"}, "no diagonal"),
        ("Einsum", [X, X], {"equation": "ij,jk"}, "extents 3 and 2"),
        ("Range", [np.array(0)] * 3, {}, "does not end"),
        ("TopK", [X, np.array([4])], {"outputs": 2}, "no top 4"),
        ("Tile", [X, np.array([2])], {}, "at most 1"),
        ("DepthToSpace", [noise(1, 3, 2, 2)], {"blocksize": 2}, "no multiple of 4"),
        ("DepthToSpace", [X], {"blocksize": 0}, "blocksize"),
        ("DepthToSpace", [X], {"blocksize": 1, "mode": "RDC"}, "one of DCR, CRD"),
        ("QuantizeLinear", [X, noise(2)], {}, r"shape \(3\)"),
        ("Attention", [noise(1, 2, 4)] * 3, {}, "0 heads"),
        ("Attention", [noise(1, 3, 2, 4), *[noise(1, 2, 2, 4)] * 2], {}, "cannot share"),
        ("SequenceLength", [X], {}, "not a sequence"),
        ("DFT", [noise(4, 3)], {}, "must have 1 or 2 parts"),
        ("RandomUniformLike", [np.int32([1])], {}, '"dtype" must name a float'),
        ("Multinomial", [noise(2, 0)], {}, "no class"),
        ("ConvInteger", [octets("u1", 1, 2, 2), octets("u1", 1, 2, 3)], {}, "the window spans 3"),
        ("ConvInteger", [octets("u1", 1, 3, 5), octets("u1", 1, 2, 3)], {}, "its axis 1 must be 3"),
        ("Elu", [np.int32([1])], {}, "not a float"),
    ],
)
def test_a_mistake_names_its_node_and_cause(run, op, inputs, attributes, words):
    errors = ValueError, TypeError, NotImplementedError
    with pytest.raises(errors, match=f'{op} node "it": .*{words}'):
        run(op, *inputs, **attributes)
