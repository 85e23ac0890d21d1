"""Small ONNX models from text, and ONNX Runtime to compare with."""

import numpy as np
import onnx
import onnxruntime

import opdock as od


def parse(source, opset=21):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    return onnx.parser.parse_model(header + source)


def one_node(op, *inputs, opset=23, outputs=1, constants=(), **attributes):
    helper = onnx.helper
    names = [f"x{i}" for i in range(len(inputs))]
    stored = [onnx.numpy_helper.from_array(each, f"c{i}") for i, each in enumerate(constants)]
    given = [f"y{i}" for i in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names + [each.name for each in stored], given, "it", **attributes)],
        "g",
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in zip(names, inputs, strict=True)
        ],
        [helper.make_empty_tensor_value_info(name) for name in given],
        stored,
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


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
