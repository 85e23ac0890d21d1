"""ONNX's scatters and gathers, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx_models import assert_agrees, load, noise, results

import opdock as od

X = noise(4, 5, 6)


def indexing(op, indices, updates=None, opset=18, **attributes):
    """A model whose indices are constant, and its inputs."""
    inputs = {"x": X} if updates is None else {"x": X, "u": noise(*updates)}
    info = onnx.helper.make_tensor_value_info
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(op, ["x", "i", *list(inputs)[1:]], ["y"], **attributes)],
        "indexing",
        [info(name, onnx.TensorProto.FLOAT, x.shape) for name, x in inputs.items()],
        [info("y", onnx.TensorProto.FLOAT, None)],
        [onnx.numpy_helper.from_array(np.array(indices, np.int64), "i")],
    )
    opsets = [onnx.helper.make_opsetid("", opset)]
    return onnx.helper.make_model(graph, opset_imports=opsets, ir_version=10), inputs.values()


def kernels(folder, *arguments, **attributes):
    """Checks the model, and gives the operators that it runs."""
    model, inputs = indexing(*arguments, **attributes)
    block = load(folder, model)
    assert_agrees(block, model, *inputs)
    tensors = [od.array(x) for x in inputs]
    with od.explain() as records:
        block(*tensors)
    return [each["op"] for each in records]


def grid(*axes):
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1)


BOXES = [
    [[2]],
    [1, 3],
    grid([1, 3], [0, 1, 2]),
    grid([2], [1, 4], range(6)),
    grid([0, 1], [3])[:, 0],
]
OTHERS = [[[3], [0], [1]], [[-1, -2]], [[0, 0], [1, 1]], grid([0, 1], [2, 3]).swapaxes(0, 1)]


def selection(indices):
    return X[tuple(np.moveaxis(np.array(indices), -1, 0))].shape


@pytest.mark.parametrize("indices", BOXES)
def test_indices_that_fill_a_box_are_a_slice(tmp_path, indices):
    assert kernels(tmp_path, "ScatterND", indices, selection(indices)) == ["slice_update"]
    assert kernels(tmp_path, "GatherND", indices) == []


@pytest.mark.parametrize("indices", OTHERS)
def test_other_coordinates(tmp_path, indices):
    assert "scatter" in kernels(tmp_path, "ScatterND", indices, selection(indices))
    assert "gather" in kernels(tmp_path, "GatherND", indices)


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_repeated_indices_are_combined(tmp_path, reduction):
    kernels(tmp_path, "ScatterND", [[1], [1], [3]], (3, 5, 6), reduction=reduction)
    kernels(
        tmp_path, "ScatterElements", [[[1, 1, -5]]] * 2, (2, 1, 3), axis=-1, reduction=reduction
    )


def test_batches_and_elements(tmp_path):
    random = np.random.default_rng(0)
    kernels(tmp_path, "GatherND", random.integers(-5, 5, (4, 3, 2)), batch_dims=1)
    kernels(tmp_path, "GatherND", random.integers(0, 6, (4, 5, 1)), batch_dims=2)
    kernels(tmp_path, "GatherElements", random.integers(-5, 5, (3, 7, 2)), axis=1)
    kernels(tmp_path, "Scatter", [[[3, 0], [1, 2]]], (1, 2, 2), opset=10)


@pytest.mark.parametrize(
    ("indices", "wanted"),
    [
        ([[2]], []),
        ([0, 2, 4], []),
        (np.add.outer(range(2), range(4)), ["stack"]),
        (np.add.outer(range(0, 3), range(0, 3, 2)), ["stack"]),
        ([0, 2, 3], ["gather"]),
        ([1, 1], ["gather"]),
    ],
)
def test_evenly_spaced_indices_are_windows(tmp_path, indices, wanted):
    assert kernels(tmp_path, "Gather", indices, axis=1) == wanted


@pytest.mark.parametrize(
    ("op", "indices", "updates"),
    [
        ("ScatterND", [[3], [4]], (2, 5, 6)),
        ("GatherND", [[3], [4]], None),
        ("Gather", [3, 4], None),
    ],
)
def test_a_box_outside_the_tensor_is_an_error(tmp_path, op, indices, updates):
    model, inputs = indexing(op, indices, updates)
    with pytest.raises(IndexError, match="index 4 is out of range"):
        results(load(tmp_path, model), *inputs)
