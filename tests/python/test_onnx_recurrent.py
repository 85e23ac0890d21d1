"""ONNX's LSTM, GRU and RNN, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from onnx_models import assert_agrees, expected, load, noise, results

import opdock as od

GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}
STEPS, BATCH, FEATURES, HIDDEN = 5, 3, 4, 6


def recurrence(op, given="", lengths=(5, 2, 4), **attributes):
    """A model with the optional inputs in `given`, and inputs for it."""
    directions = 2 if attributes.get("direction") == "bidirectional" else 1
    width = GATES[op] * HIDDEN
    inputs = {
        "x": noise(STEPS, BATCH, FEATURES),
        "w": noise(directions, width, FEATURES) / 2,
        "r": noise(directions, width, HIDDEN) / 2,
        "b": noise(directions, 2 * width),
        "l": np.array(lengths, np.int32),
        "h": noise(directions, BATCH, HIDDEN),
        "c": noise(directions, BATCH, HIDDEN) * -2,
        "p": noise(directions, 3 * HIDDEN),
    }
    names = [name * (name in "xwr" + given) for name in inputs][: 8 if op == "LSTM" else 6]
    outputs = ["y", "last_h", "last_c"][: 3 if op == "LSTM" else 2]
    info, element = onnx.helper.make_tensor_value_info, onnx.helper.np_dtype_to_tensor_dtype
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(op, names, outputs, hidden_size=HIDDEN, **attributes)],
        "recurrence",
        [info(name, element(inputs[name].dtype), None) for name in names if name],
        [info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
    )
    opset = [onnx.helper.make_opsetid("", 14)]
    model = onnx.helper.make_model(graph, opset_imports=opset, ir_version=10)
    return model, [inputs[name] for name in names if name]


def check(folder, *arguments, **attributes):
    model, inputs = recurrence(*arguments, **attributes)
    assert_agrees(load(folder, model), model, *inputs)


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("given", ["", "bhc", "blhc", "bhcp"])
def test_directions_and_optional_inputs(tmp_path, op, direction, given):
    check(tmp_path, op, given, direction=direction)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("GRU", {"linear_before_reset": 1}),
        ("GRU", {"linear_before_reset": 1, "clip": 0.7}),
        ("GRU", {"activations": ["Softsign", "Relu"]}),
        ("LSTM", {"clip": 0.5}),
        ("LSTM", {"input_forget": 1}),
        ("RNN", {"activations": ["Softplus"]}),
        *[
            (op, {"activations": names, "activation_alpha": [0.3, 0.6], "activation_beta": [0.4]})
            for op, names in [
                ("LSTM", ["HardSigmoid", "Elu", "Tanh"]),
                ("GRU", ["Sigmoid", "Affine"]),
            ]
        ],
    ],
)
def test_attributes(tmp_path, op, attributes):
    check(tmp_path, op, "bhc", **attributes)


@pytest.mark.parametrize("op", GATES)
def test_the_batch_may_come_first(tmp_path, op):
    model, inputs = recurrence(op, "bhc", direction="bidirectional")
    y, *states = expected(model, *inputs)
    model, _ = recurrence(op, "bhc", direction="bidirectional", layout=1)
    swapped = [x if i in (1, 2, 3) else x.swapaxes(0, 1) for i, x in enumerate(inputs)]
    wanted = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    for ours, theirs in zip(results(load(tmp_path, model), *swapped), wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, 1e-4, 1e-5, strict=True)


def test_whole_sequences_take_one_kernel(tmp_path):
    model, inputs = recurrence("LSTM", "blhc", lengths=[STEPS] * BATCH)
    block = load(tmp_path, model)
    results(block, *inputs)
    with od.explain() as records:
        results(block, *inputs)
    assert [each["op"] for each in records if each["op"] != "copy"] == ["lstm"]


def test_mistakes_are_named(tmp_path):
    with pytest.raises(Exception, match='"activations" has the unknown value "swish"'):
        load(tmp_path, recurrence("GRU", activations=["Sigmoid", "Swish"])[0])
    model, inputs = recurrence("GRU", "l", lengths=(1, 6, 2))
    with pytest.raises(ValueError, match=r"sequence_lens \(1, 6, 2\) do not go with 5 steps"):
        results(load(tmp_path, model), *inputs)
