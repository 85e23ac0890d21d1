"""Writes a seed for the ONNX fuzzer from each small node test of the onnx package, and for each of
ONNX Runtime's operators that the manual lists.

Usage: node_seeds.py FOLDER
"""

import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests
from onnxruntime.capi.onnxruntime_pybind11_state import (  # type: ignore[import-untyped]
    get_all_operator_schema,
)

LONGEST = 2048


def seed_from(folder: Path) -> bytes:
    """The test's model, with every input but the first stored in it, where it can be mutated."""
    model = onnx.load(folder / "model.onnx")
    graph = model.graph
    for index, port in list(enumerate(graph.input))[1:]:
        if port.type.HasField("tensor_type"):
            tensor = onnx.load_tensor(folder / f"test_data_set_0/input_{index}.pb")
            tensor.name = port.name
            graph.initializer.append(tensor)
            graph.input.remove(port)
    # What the reader passes over would only draw mutations away.
    for port in graph.output:
        port.ClearField("type")
    graph.ClearField("name")
    model.ClearField("producer_name")
    return bytes(model.SerializeToString())


def runtime_seed(schema: Any) -> bytes:
    """One node with all its operands and its required attributes. Mutation makes them fit."""
    helper = onnx.helper
    names = [f"x{i}" for i in range(len(schema.inputs))]
    stored = [
        onnx.numpy_helper.from_array(np.ones((2, 1, 8), dtype_of(formal.types)), name)
        for name, formal in zip(names[1:], schema.inputs[1:], strict=True)
    ]
    examples = {"INT": 16, "INTS": [2], "FLOAT": 1.0}
    required = {name: each.type.name for name, each in schema.attributes.items() if each.required}
    attributes: dict[str, Any] = {
        name: examples[kind] for name, kind in required.items() if kind in examples
    }
    node = helper.make_node(schema.name, names, ["y"], domain=schema.domain, **attributes)
    dtype = helper.np_dtype_to_tensor_dtype(dtype_of(schema.inputs[0].types))
    x = helper.make_tensor_value_info("x0", dtype, (2, 1, 16))
    graph = helper.make_graph([node], "", [x], [helper.make_empty_tensor_value_info("y")], stored)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid(schema.domain, 1)]
    return bytes(helper.make_model(graph, opset_imports=opsets).SerializeToString())


def dtype_of(types: set[str]) -> np.dtype[Any]:
    known = {"uint8": "u1", "float": "f4", "int32": "i4", "int64": "i8", "bool": "?"}
    return np.dtype(
        next((code for name, code in known.items() if f"tensor({name})" in types), "f4")
    )


def main() -> None:
    """Fills the folder that the command line names."""
    for case in load_model_tests(kind="node"):
        if case.model_dir and len(seed := seed_from(Path(case.model_dir))) <= LONGEST:
            Path(sys.argv[1], case.name).write_bytes(seed)
    manual = (Path(__file__).parents[2] / "docs/onnx.md").read_text()
    listed = re.findall(r"\w+", manual.split("| Written by |")[1].split("\n\n")[0])
    for schema in get_all_operator_schema():
        if schema.domain == "com.microsoft" and schema.name in listed:
            Path(sys.argv[1], schema.name).write_bytes(runtime_seed(schema))


if __name__ == "__main__":
    main()
