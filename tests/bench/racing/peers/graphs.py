# mypy: disable-error-code="import-not-found,import-untyped"
"""The rows as ONNX models, whose inputs are x0, x1, ... and whose output is y."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from racing.peers.work import Array, Work


def model(nodes: list[Any], shapes: Sequence[Any], **constants: Array) -> bytes:
    graph = helper.make_graph(
        nodes,
        "row",
        [
            helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, s)
            for i, s in enumerate(shapes)
        ],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    made = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return bytes(made.SerializeToString())


def ring(work: Work) -> bytes:
    x, weight, bias = work.inputs
    nodes = [
        helper.make_node(
            "Conv", ["x0", "weight", "bias"], ["column"], dilations=(1, work.dilation)
        ),
        helper.make_node("Concat", ["x0", "column"], ["longer"], axis=3),
        helper.make_node("Slice", ["longer", "begin", "end", "axis"], ["y"]),
    ]
    return model(nodes, [x.shape], weight=weight, bias=bias, begin=[1], end=[1 << 30], axis=[3])


def identity(work: Work) -> bytes:
    return model([helper.make_node("Identity", ["x0"], ["y"])], [work.inputs[0].shape])


def stack(work: Work) -> bytes:
    """Samples lie end to end in a batch, so one Concat does it, without an Unsqueeze for each."""
    nodes = [
        helper.make_node("Concat", [f"x{i}" for i in range(len(work.inputs))], ["joined"], axis=0),
        helper.make_node("Reshape", ["joined", "shape"], ["y"]),
    ]
    return model(nodes, [sample.shape for sample in work.inputs], shape=work.expected.shape)


def add(work: Work) -> bytes:
    return model([helper.make_node("Add", ["x0", "x1"], ["y"])], [x.shape for x in work.inputs])


def reduce(work: Work) -> bytes:
    node = helper.make_node("ReduceSum", ["x0", "axes"], ["y"], keepdims=0)
    return model([node], [work.inputs[0].shape], axes=work.axes)


def append(work: Work) -> bytes:
    row = work.inputs[0].shape
    node = helper.make_node("Concat", ["x0", "x1"], ["y"], axis=2)
    return model([node], [(*row[:2], "length", *row[3:]), row])
