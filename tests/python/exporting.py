"""Exports a block, and holds the file against it in ONNX Runtime and in Opdock."""

import numpy as np
import onnx
import onnxruntime

import opdock as od

TOLERANCES = {"float16": 2e-3, "float32": 2e-5, "float64": 1e-9}


class Function(od.Block):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


def leaves(value):
    """The arrays in a nested value, depth first."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [leaf for item in value for leaf in leaves(item)]
    if isinstance(value, od.Tensor):
        return [value.numpy()]
    return [value] if isinstance(value, np.ndarray) else []


def assert_same(got, expected, runner):
    assert len(got) == len(expected), runner
    for actual, wanted in zip(got, expected, strict=True):
        if wanted.dtype.kind != "f":
            np.testing.assert_array_equal(actual, wanted, runner, strict=True)
            continue
        tolerance = TOLERANCES[wanted.dtype.name]
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(
            actual, wanted, tolerance, tolerance * float(scale), err_msg=runner, strict=True
        )


class Exported:
    def __init__(self, block, path, /, *args, **kwargs):
        self.block, self.path = block, path
        block.export(path, *args, **kwargs)
        self.model = onnx.load(path)
        onnx.checker.check_model(self.model, full_check=True)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self.session = onnxruntime.InferenceSession(str(path), options)
        self.inputs = {port.name: port.shape for port in self.session.get_inputs()}
        self.outputs = {port.name: port.shape for port in self.session.get_outputs()}
        self.types = [node.op_type for node in self.model.graph.node if node.op_type != "Constant"]

    def run(self, *arrays):
        return self.session.run(None, dict(zip(self.inputs, arrays, strict=True)))

    def check(self, /, *args, **kwargs):
        expected = leaves(self.block(*args, **kwargs))
        arrays = leaves([args, kwargs])
        assert_same(self.run(*arrays), expected, "ONNX Runtime")
        assert_same(leaves(od.load(self.path)(*arrays)), expected, "Opdock")
        return self


def round_trip(block, folder, /, *args, **kwargs):
    block = block if isinstance(block, od.Block) else Function(block)
    return Exported(block, folder / "model.onnx", *args, **kwargs).check(*args, **kwargs)
