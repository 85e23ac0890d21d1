"""opdock.onnx_backend, and the node tests that the onnx package ships."""

from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner
from onnx_models import expected, parse

import opdock.onnx_backend as backend

# Raise it as operators are added, so that none slips back into being refused.
LEAST_PASSES = 1444

# onnx 1.22 aligns the corners of the size before it is rounded, unlike PyTorch and ONNX Runtime.
CORNERS = [f"test_resize_downsample_scales_{mode}_align_corners" for mode in ("linear", "cubic")]
# The files have rounding errors of 2e-7 where the result is 0, and allow 1e-7.
INVERSES = ["test_dft_inverse", "test_dft_inverse_opset19"]
# These hold one draw of NumPy's generator. test_onnx_random.py checks the distribution.
DRAWS = [
    f"test_bernoulli{kind}{form}" for kind in ("", "_double", "_seed") for form in ("", "_expanded")
]


def arrays(folder, kind):
    count = len(list(folder.glob(f"{kind}_*.pb")))
    stored = (onnx.load_tensor(folder / f"{kind}_{i}.pb") for i in range(count))
    return [onnx.numpy_helper.to_array(tensor) for tensor in stored]


def check(case, hybridized):
    folder = Path(case.model_dir)
    model = onnx.load(folder / "model.onnx")
    prepared = backend.prepare(model)
    prepared.block.hybridize(hybridized)
    data = folder / "test_data_set_0"
    inputs = arrays(data, "input")
    results = prepared.run(inputs)
    outputs = arrays(data, "output")
    if case.name in DRAWS:
        assert (results[0].dtype, results[0].shape) == (outputs[0].dtype, outputs[0].shape)
        assert np.isin(results[0], [0, 1]).all()
        return
    if case.name in CORNERS:
        outputs = expected(model, *inputs)
    if case.name in INVERSES:
        exact = np.fft.ifft(inputs[0] @ np.array([1, 1j]), axis=1)
        outputs = [np.stack([exact.real, exact.imag], -1).astype("f")]
    Runner.assert_similar_outputs(outputs, results, case.rtol, case.atol)


@pytest.mark.filterwarnings("ignore:.*eagerly:RuntimeWarning")
def test_each_node_test_passes_or_is_refused(hybridized):
    passes, faults = 0, []
    for case in load_model_tests(kind="node"):
        try:
            check(case, hybridized)
            passes += case.name not in CORNERS + DRAWS + INVERSES
        except NotImplementedError:
            continue
        except Exception as error:
            faults.append(f"{case.name}: {type(error).__name__}: {' '.join(str(error).split())}")
    assert not faults, "\n".join(fault[:300] for fault in sorted(faults))
    assert passes >= LEAST_PASSES


MODEL = parse(
    "g (float[2] a, float[2] b) => (float[2] y, float[2] z) { y = Sub (a, b) z = Neg (a) }"
)
A, B = np.float32([5, 7]), np.float32([1, 2])


@pytest.mark.parametrize("inputs", [[A, B], {"b": B, "a": A}])
def test_inputs_and_outputs_go_by_position_or_name(inputs):
    results = backend.run_model(MODEL, inputs)
    assert results[0].tolist() == results["y"].tolist() == [4, 5]
    assert results["z"].tolist() == [-5, -7]


def test_one_node_runs_without_a_model():
    node = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert backend.run_node(node, [A, np.float32(6)])[0].tolist() == [5, 6]
    node = onnx.helper.make_node("Clip", ["x"], ["y"], max=6.0)
    assert backend.run_node(node, [A], opset_version=10)[0].tolist() == [5, 6]


def test_it_tells_what_it_can_run():
    assert backend.supports_device("CPU")
    assert backend.is_compatible(MODEL)
    assert not backend.is_compatible(MODEL, "CUDA:0")
    assert not backend.is_compatible(parse("g (string[1] x) => (string[1] y) { y = Identity (x) }"))


def test_importing_opdock_leaves_onnx_alone(run_script):
    assert run_script("import sys, opdock; print('onnx' in sys.modules)") == "False\n"
