"""Writes a seed for the ONNX fuzzer from each small node test of the onnx package.

Usage: node_seeds.py FOLDER
"""

import sys
from pathlib import Path

import onnx
from onnx.backend.test.loader import load_model_tests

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


def main() -> None:
    """Fills the folder that the command line names."""
    for case in load_model_tests(kind="node"):
        if case.model_dir and len(seed := seed_from(Path(case.model_dir))) <= LONGEST:
            Path(sys.argv[1], case.name).write_bytes(seed)


if __name__ == "__main__":
    main()
