"""Small ONNX models from text, and ONNX Runtime to compare with."""

from dataclasses import dataclass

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


@dataclass
class Stored:
    """An operand that is an initializer."""

    array: np.ndarray

    def initializer(self, name):
        return onnx.numpy_helper.from_array(np.asarray(self.array), name)


class Nibbles(Stored):
    def initializer(self, name):
        kind = onnx.TensorProto.INT4 if self.array.dtype == "i1" else onnx.TensorProto.UINT4
        narrow = self.array.astype(onnx.helper.tensor_dtype_to_np_dtype(kind))
        return onnx.numpy_helper.from_array(narrow, name)


def node_of(op, *operands, domain="", outputs=1, **attributes):
    """A model of one node, and its inputs: those operands that are neither Stored nor None."""
    names = ["" if each is None else f"x{i}" for i, each in enumerate(operands)]
    named = {name: each for name, each in zip(names, operands, strict=True) if name}
    given = {name: each for name, each in named.items() if not isinstance(each, Stored)}
    outputs = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
    model = one_node(op, *given.values(), opset=21)
    graph = model.graph
    graph.node[0].CopyFrom(
        onnx.helper.make_node(op, names, outputs, "it", domain=domain, **attributes)
    )
    for port, name in zip(graph.input, given, strict=True):
        port.name = name
    graph.initializer.extend(named[name].initializer(name) for name in named if name not in given)
    del graph.output[:]
    graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, filter(None, outputs)))
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return model, list(given.values())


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
