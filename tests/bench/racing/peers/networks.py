# mypy: disable-error-code="import-not-found,import-untyped"
"""Fills a folder with model.onnx, random input0.npy, ..., and ONNX Runtime's result, expected.npy.

Usage: FOLDER SOURCE. The source is an ONNX file; or a text encoder on the Hugging Face hub, as
OWNER/NAME; or one of architectures.py; or one of the onnx package's light networks, which
have an architecture but no weights.
"""

import math
import sys
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper

from racing.peers.architectures import ARCHITECTURES, built_network
from racing.peers.work import Array, noise

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
PRODUCTS = ("Conv", "Gemm")
TOKENS = 128
SPREAD_OF_SCORES = 2  # a softmax of these is neither flat nor all in one class


def sentence() -> list[Array]:
    """Token ids, their mask and their types."""
    tokens = np.random.default_rng(0).integers(1000, 30000, (1, TOKENS))
    return [tokens, np.ones_like(tokens), np.zeros_like(tokens)]


def evaluate(model: Any, output: str | None = None) -> tuple[list[Array], Array]:
    """Seeded inputs, and what the model makes of them."""
    if output:
        model = onnx.load_from_string(model.SerializeToString())
        model.graph.output[0].CopyFrom(helper.make_empty_tensor_value_info(output))
    session = ort.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    ports = session.get_inputs()
    inputs = sentence() if ports[0].name == "input_ids" else [noise(tuple(ports[0].shape))]
    feed = {port.name: x for port, x in zip(ports, inputs, strict=True)}
    return inputs, session.run(None, feed)[0]


def draw(op: str, operand: int, shape: tuple[int, ...], seed: int) -> Array:
    """Values with which that operand leaves the size of the activations about as it is."""
    uniform = noise(shape, seed)
    if op in PRODUCTS and operand == 1:
        return uniform * math.sqrt(6 * shape[0] / uniform.size)  # He's initialization
    scales = (op, operand) in (("BatchNormalization", 1), ("BatchNormalization", 4), ("Mul", 1))
    return 1 + uniform / 4 if scales else uniform / 10


def random_weights(graph: Any) -> dict[str, Array]:
    """A light network stands in for each large weight with a ConstantOfShape."""
    constants = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    shapes = {name: value.shape for name, value in constants.items() if value.dtype == np.float32}
    sources = {}
    weights: dict[str, Array] = {}
    for node in graph.node:
        if node.op_type == "ConstantOfShape":
            shapes[node.output[0]] = tuple(constants[node.input[0]].tolist())
        elif node.op_type in ("Unsqueeze", "Reshape") and node.input[0] in shapes:
            sources[node.output[0]] = node.input[0]
        else:
            for operand, used in enumerate(node.input):
                if (name := sources.get(used, used)) in shapes:
                    weights[name] = draw(node.op_type, operand, shapes[name], len(weights) + 1)
    return weights


def with_weights(light: Any, weights: dict[str, Array]) -> Any:
    graph = light.graph
    nodes = [node for node in graph.node if node.op_type != "ConstantOfShape"]
    used = {name for node in nodes for name in node.input}
    constants = [each for each in graph.initializer if each.name in used - weights.keys()]
    constants += [numpy_helper.from_array(value, name) for name, value in weights.items()]
    # A weight that is also an input could be overridden, so no runtime might fold it.
    listed = {each.name for each in graph.initializer}
    inputs = [each for each in graph.input if each.name not in listed]
    filled = helper.make_graph(nodes, graph.name, inputs, graph.output, constants)
    return helper.make_model(filled, opset_imports=light.opset_import, ir_version=4)


def light_network(name: str) -> Any:
    light = onnx.load(LIGHT / f"light_{name}.onnx")
    weights = random_weights(light.graph)
    last = [node for node in light.graph.node if node.op_type in PRODUCTS][-1]
    _, scores = evaluate(with_weights(light, weights), last.output[0])
    for operand in weights.keys() & last.input:
        weights[operand] *= SPREAD_OF_SCORES / scores.std()
    return with_weights(light, weights)


def main(folder: Path, source: str) -> None:
    if "/" in source and not source.endswith(".onnx"):
        source = huggingface_hub.hf_hub_download(source, "onnx/model.onnx")
    make = built_network if source in ARCHITECTURES else light_network
    model = onnx.load(source) if source.endswith(".onnx") else make(source)
    inputs, expected = evaluate(model)
    if not np.isfinite(expected).all() or expected.std() == 0:
        sys.exit(f"{source} gives a result that is constant or not finite")
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    for i, x in enumerate(inputs):
        np.save(folder / f"input{i}.npy", x)
    np.save(folder / "expected.npy", expected)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
