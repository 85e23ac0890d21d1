"""resize, and ONNX's Resize and Upsample, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper
from onnx_models import expected, load, one_node, results

import opdock as od

pytestmark = pytest.mark.filterwarnings("error")  # a model that fell back to eager calls would warn
X = np.random.default_rng(0).uniform(-1, 1, (2, 11, 10, 23)).astype(np.float32)
COORDINATES = ["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"]


@pytest.fixture
def compare(tmp_path):
    def run(op, opset, constants, **attributes):
        node = helper.make_node(op, ["x", *constants], ["y"], **attributes)
        graph = helper.make_graph(
            [node],
            "resize",
            [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, X.shape)],
            [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
            [numpy_helper.from_array(value, name) for name, value in constants.items() if name],
        )
        path = tmp_path / "model.onnx"
        imports = [helper.make_opsetid("", opset)]
        onnx.save(helper.make_model(graph, opset_imports=imports, ir_version=9), path)
        model = od.load(path)
        given = [model(od.array(X).to(layout=tag)) for tag in ("nchw", "nhwc", "nChw8c")]
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        (wanted,) = ort.InferenceSession(path, options).run(None, {"x": X})
        for y in given:
            np.testing.assert_allclose(y.numpy(), wanted, 0, 1e-5, strict=True)

    return run


def by_sizes(*sizes):
    return {"roi": np.float32([]), "scales": np.float32([]), "sizes": np.int64([2, 11, *sizes])}


def by_scales(*scales):
    return {"": None, "scales": np.float32([1, 1, *scales])}


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize("sizes", [(20, 46), (7, 51), (10, 9), (17, 23)])
def test_sizes(compare, mode, coordinates, sizes):
    compare("Resize", 11, by_sizes(*sizes), mode=mode, coordinate_transformation_mode=coordinates)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "half_pixel_symmetric", "asymmetric"])
@pytest.mark.parametrize("scales", [(2, 2), (1.75, 0.6)])
def test_scales(compare, mode, coordinates, scales):
    compare("Resize", 19, by_scales(*scales), mode=mode, coordinate_transformation_mode=coordinates)


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_rounding(compare, rounding):
    options = dict(nearest_mode=rounding, coordinate_transformation_mode="asymmetric")
    compare("Resize", 13, by_scales(2, 0.6), **options)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialias(compare, mode):
    compare("Resize", 18, by_sizes(4, 7), mode=mode, antialias=1, exclude_outside=1)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_older_opsets(compare, mode):
    compare("Upsample", 7, {}, mode=mode, scales=[1.0, 1.0, 2.0, 3.0])
    compare("Upsample", 9, {"scales": np.float32([1, 1, 1.5, 2])}, mode=mode)
    compare("Resize", 10, {"scales": np.float32([1, 1, 0.6, 2])}, mode=mode)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("scales", [(1.75, 0.6), (1.05, 1.5)])
def test_aligned_corners_are_those_of_the_rounded_size(compare, mode, scales):
    options = dict(mode=mode, coordinate_transformation_mode="align_corners")
    compare("Resize", 19, by_scales(*scales), **options)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_scale_does_not_move_aligned_corners(dtype):
    def resized(count, **attributes):
        x = np.arange(count, dtype=dtype)
        return od.ops.resize(x, coordinates="align_corners", **attributes).tolist()

    assert resized(3, sizes=4, scales=1.5, mode="linear") == pytest.approx([0, 2 / 3, 4 / 3, 2])
    assert resized(5, sizes=5, scales=1.1) == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32", "int64"])
def test_integers_are_interpolated_rounded_and_saturated(tmp_path, hybridized, dtype):
    def resized(op, values, *more, **attributes):
        inputs = np.array(values, dtype), *more, np.float32([2])
        block = load(tmp_path, one_node(op, inputs[0], constants=inputs[1:], **attributes))
        (y,) = results(block.hybridize(hybridized), inputs[0])
        assert y.dtype == dtype
        return y.tolist()

    no_region = np.float32([])
    assert resized("Resize", [0, 100], no_region, mode="linear") == [0, 25, 75, 100]
    assert resized("Resize", [0, 3], no_region, mode="linear") == [0, 1, 2, 3]
    assert resized("Upsample", [0, 100], mode="linear", opset=9) == [0, 50, 100, 100]
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    overshot = resized("Resize", [low, high], no_region, mode="cubic")
    assert (overshot[0], overshot[-1]) == (low, high)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize(
    ("shape", "sizes", "antialias"),
    [
        ((2, 2, 5), (3, 70_001), False),
        ((1, 5, 3), (70_001, 2), False),
        ((2, 2, 50_000), (2, 900), True),
        ((1, 1, 70_000), (1, 3), True),
    ],
)
def test_long_axes_are_done_in_pieces(mode, shape, sizes, antialias):
    x = np.random.default_rng(0).uniform(-1, 1, (1, *shape)).astype(np.float32)
    constants = np.float32([]), np.float32([]), np.int64([1, shape[0], *sizes])
    options = dict(mode=mode, antialias=antialias and mode != "nearest")
    y = od.resize(x, sizes, **options).numpy()
    last = od.resize(od.array(x).to(layout="nhwc"), sizes, **options).numpy()
    np.testing.assert_allclose(last, y, 0, 1e-6)
    np.testing.assert_allclose(od.resize(x.astype("f8"), sizes, **options).numpy(), y, 0, 1e-6)
    if mode != "nearest":  # which element is nearest hangs on ONNX Runtime's float32
        model = one_node("Resize", x, constants=constants, opset=19, **options)
        np.testing.assert_allclose(y, expected(model, x)[0], 0, 1e-4)


@pytest.mark.parametrize(
    "call",
    [
        "od.resize(np.ones(4, 'f4'), 4_000_000, mode='cubic')",
        "od.resize(np.ones((4, 1), 'f4'), (4_000_000, 1), mode='cubic')",
        "od.resize(np.ones(4, 'f8'), 2_000_000, mode='cubic')",
        "od.resize(np.ones(4, 'i4'), 4_000_000)",
        "od.resize(np.ones(4_000_000, 'f4'), 1, mode='cubic', antialias=True)",
    ],
)
def test_tables_take_no_more_than_the_operands(measure_memory, call):
    grown = measure_memory(f"""
        import re, numpy as np, opdock as od
        def peak():
            return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) >> 10
        od.configure(text="memory.limit_megabytes = 64")
        od.resize(np.ones(4, "f4"), 8, mode="cubic").numpy()
        before = peak()
        y = {call}
        print(peak() - before)
        assert abs(y.numpy() - 1).max() < 1e-4
    """)
    assert int(grown) < 64


def test_what_is_wrong_or_unsupported_is_refused(compare):
    with pytest.raises(Exception, match="tf_crop_and_resize are not supported"):
        compare("Resize", 13, by_scales(2, 2), coordinate_transformation_mode="tf_crop_and_resize")
    with pytest.raises(ValueError, match="cannot be scaled by -2"):
        compare("Resize", 13, by_scales(2, -2))
    with pytest.raises(ValueError, match="it has 3 scales"):
        compare("Resize", 13, by_scales(2))
    with pytest.raises(ValueError, match="cannot be resized to -1"):
        od.resize(X, (-1, 3))
    with pytest.raises(ValueError, match="must be one of nearest, linear, cubic"):
        od.resize(X, 3, mode="area")


@pytest.mark.parametrize("layout", ["nchw", "nhwc", "nChw8c"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_the_kernel_keeps_the_layout_and_matches_the_decomposition(layout, mode, counted):
    x = od.array(X).to(layout=layout)
    with od.explain() as records:
        y = od.resize(x, (61, 97), mode=mode)
    assert [(record["op"], record["backend"]) for record in records] == [("resize", "simd")]
    assert (str(y.layout), counted("reorders")) == (layout, 0)
    decomposed = od.resize(X.astype(np.float64), (61, 97), mode=mode)
    np.testing.assert_allclose(y.numpy(), decomposed.numpy(), 0, 1e-6)


def test_nearest_takes_any_dtype_and_axes():
    labels = np.arange(24).reshape(2, 3, 4)
    y = od.resize(labels, (6, 4), axis=(1, 0))
    np.testing.assert_array_equal(y.numpy(), labels.repeat(2, 0).repeat(2, 1), strict=True)
    assert od.resize(labels, 0).shape == (2, 3, 0)


def test_each_axis_has_its_own_scale_and_calls_that_differ_in_one_share_no_plan():
    def resized(**attributes):
        x = od.arange(6).reshape(2, 3)
        return od.ops.resize(x, coordinates="asymmetric", rounding="floor", **attributes).tolist()

    assert resized(sizes=(2, 4), scales=(0, 0.0)) == [[0, 0, 1, 2], [3, 3, 4, 5]]
    assert resized(sizes=(2, 4), scales=(0, 1.6)) == [[0, 0, 1, 1], [3, 3, 4, 4]]
    assert resized(sizes=(4, 2), axes=(1, 0), scales=(1.6, 1)) == [[0, 0, 1, 1], [3, 3, 4, 4]]
    assert (
        resized(sizes=6, scales=2) == resized(sizes=6, scales=[2]) == resized(sizes=6, scales=2.0)
    )
    with pytest.raises(ValueError, match="scales must have an entry for each"):
        resized(sizes=(2, 4), scales=1.6)
    with pytest.raises(ValueError, match="a scale of 2.0* does not take axis 1"):
        resized(sizes=4, scales=2)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("layout", ["nchw", "nhwc", "nChw8c"])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_a_tap_of_weight_zero_spreads_nothing(poison, mode, layout, dtype):
    x = X.astype(dtype)
    x[:, :, 4, 7] = poison
    doubled = od.resize(
        od.array(x).to(layout=layout), (19, 45), mode=mode, coordinates="align_corners"
    )
    np.testing.assert_allclose(doubled.numpy()[:, :, ::2, ::2], x, 0, 1e-6)
