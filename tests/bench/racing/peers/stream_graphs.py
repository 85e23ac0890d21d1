# mypy: disable-error-code="import-not-found,import-untyped"
"""The audio models, as one would prepare them by hand for a peer."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from racing.peers.work import Array, Pushes


@dataclass(frozen=True)
class Step:
    """A model of one push. Its inputs are the chunk and the state; its outputs match them."""

    model: bytes
    inputs: list[str]
    outputs: list[str]
    state: list[Array]


def declared(name: str, shape: Any) -> Any:
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def set_ports(graph: Any, inputs: Mapping[str, Any], outputs: Mapping[str, Any]) -> None:
    """Both map names to shapes."""
    del graph.input[:], graph.output[:], graph.value_info[:]
    graph.input.extend(declared(*port) for port in inputs.items())
    graph.output.extend(declared(*port) for port in outputs.items())


def set_nodes(graph: Any, nodes: list[Any]) -> None:
    del graph.node[:]
    graph.node.extend(nodes)


def add_constants(graph: Any, constants: Mapping[str, Array]) -> None:
    for name, value in constants.items():
        graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))


def add_caches(graph: Any, axis: int) -> dict[str, Array]:
    """Gives each convolution of a causal network a cache NAME, whose next value is NAME.next.

    The slices that aligned the residual paths with the shortened signal go.
    """
    weights = {each.name: each.dims for each in graph.initializer}
    caches: dict[str, Array] = {}
    nodes: list[Any] = []
    for node in graph.node:
        if node.op_type == "Slice":
            node = helper.make_node("Identity", node.input[:1], node.output)
        elif node.op_type == "Conv" and weights[node.input[1]][2] > 1:
            _, channels, taps = weights[node.input[1]]
            history = (taps - 1) * helper.get_node_attr_value(node, "dilations")[0]
            name = f"cache{len(caches)}"
            caches[name] = np.zeros((1, channels, history), np.float32)
            cut = {f"{name}.begin": [-history], f"{name}.end": [1 << 30], f"{name}.axis": [axis]}
            add_constants(graph, cut)
            nodes += [
                helper.make_node("Concat", [name, node.input[0]], [f"{name}.window"], axis=axis),
                helper.make_node("Slice", [f"{name}.window", *cut], [f"{name}.next"]),
            ]
            node.input[0] = f"{name}.window"
        nodes.append(node)
    set_nodes(graph, nodes)
    return caches


def take_branches(model: Any, feed: Mapping[str, Array]) -> None:
    """Replaces each If with the branch that these inputs take. Only ONNX Runtime loads them."""
    graph = model.graph
    opsets = {each.domain: each.version for each in model.opset_import}
    while "If" in (kinds := [node.op_type for node in graph.node]):
        at = kinds.index("If")
        before, choice, after = graph.node[:at], graph.node[at], graph.node[at + 1 :]
        start = helper.make_graph(before, "start", graph.input, [], graph.initializer)
        (holds,) = ReferenceEvaluator(start, opsets).run(list(choice.input), dict(feed))
        branch = helper.get_node_attr_value(choice, "then_branch" if holds else "else_branch")
        graph.initializer.extend(branch.initializer)
        results = [
            helper.make_node("Identity", [inner.name], [outer])
            for inner, outer in zip(branch.output, choice.output, strict=True)
        ]
        set_nodes(graph, [*before, *branch.node, *results, *after])


def drop_unused(graph: Any) -> None:
    used = {port.name for port in graph.output}
    kept = []
    for node in reversed(graph.node):
        if used.intersection(node.output):
            used.update(filter(None, node.input))
            kept.append(node)
    set_nodes(graph, kept[::-1])
    constants = [each for each in graph.initializer if each.name in used]
    del graph.initializer[:]
    graph.initializer.extend(constants)


def step(work: Pushes) -> Step:
    """The model with its shapes and constant inputs fixed, and explicit state if it had none."""
    model = onnx.load(work.model)
    graph = model.graph
    signal, result = graph.input[0].name, graph.output[0].name
    others = {port.name: work.given[port.name] for port in graph.input[1:]}
    state = {name: others.pop(name) for name in work.state}
    following = list(work.state.values())
    if not state and not work.by_windows:
        state = add_caches(graph, work.axis)
        following = [f"{name}.next" for name in state]
    add_constants(graph, others)
    shapes = [value.shape for value in state.values()]
    inputs = dict(zip([signal, *state], [work.inputs[0].shape, *shapes], strict=True))
    outputs = dict(zip([result, *following], [work.result_shape, *shapes], strict=True))
    set_ports(graph, inputs, outputs)
    take_branches(model, {signal: work.inputs[0], **state})
    drop_unused(graph)
    return Step(model.SerializeToString(), list(inputs), list(outputs), list(state.values()))


def whole_signal(work: Pushes) -> bytes:
    """The model for a signal of S frames, which starts from the first state and gives none."""
    model = onnx.load(work.model)
    graph = model.graph
    add_constants(graph, {port.name: work.given[port.name] for port in graph.input[1:]})
    shape = ["S" if axis == work.axis else n for axis, n in enumerate(work.inputs[0].shape)]
    set_ports(graph, {graph.input[0].name: shape}, {graph.output[0].name: None})
    return bytes(model.SerializeToString())


def keeps_rate_at_any_length(work: Pushes) -> bool:
    """Whether the model leaves its time axis open, and gives a frame for each frame."""
    time = onnx.load(work.model).graph.input[0].type.tensor_type.shape.dim[work.axis]
    return not time.dim_value and work.result_shape[work.axis] == work.inputs[0].shape[work.axis]
