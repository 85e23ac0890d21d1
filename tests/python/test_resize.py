"""resize, and ONNX's Resize and Upsample, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import helper, numpy_helper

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
        results = [model(od.array(X).to(layout=tag)) for tag in ("nchw", "nhwc", "nChw8c")]
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        (expected,) = ort.InferenceSession(path, options).run(None, {"x": X})
        for y in results:
            np.testing.assert_allclose(y.numpy(), expected, 0, 1e-5, strict=True)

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
