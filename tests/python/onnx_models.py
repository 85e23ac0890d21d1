"""Small ONNX models from text, and ONNX Runtime to compare with."""

import numpy as np
import onnx
import onnxruntime

import opdock as od


def parse(source, opset=21):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    return onnx.parser.parse_model(header + source)


def load(folder, model):
    onnx.save(parse(model) if isinstance(model, str) else model, folder / "model.onnx")
    return od.load(folder / "model.onnx")


def results(block, *inputs):
    given = block(*map(od.array, inputs))
    return [y.numpy() for y in (given if isinstance(given, tuple) else [given])]


def expected(model, *inputs):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    names = [port.name for port in model.graph.input]
    return session.run(None, dict(zip(names, map(np.asarray, inputs), strict=True)))


def assert_agrees(block, model, *inputs):
    for ours, theirs in zip(results(block, *inputs), expected(model, *inputs), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5, strict=True)


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)
