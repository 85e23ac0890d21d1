"""If, Loop, Scan and local functions in ONNX models."""

import numpy as np
import onnx
import pytest
from onnx_models import assert_agrees, load, noise, parse, results

pytestmark = pytest.mark.filterwarnings("error")

NESTED = """g (float[N] x, int64 rate) => (float[N] y) <float[1] w = {3}> {
  fast = Constant <value_int = 16000> ()
  is_fast = Equal (rate, fast)
  y = If (is_fast) <
    then_branch = a () => (float[N] r) {
      size = Size (x)
      two = Constant <value_int = 2> ()
      is_pair = Equal (size, two)
      r = If (is_pair) <then_branch = b () => (float[N] s) { s = Mul (late, w) },
                        else_branch = c () => (float[N] s) { s = Add (x, late) }>
    },
    else_branch = d () => (float[N] r) <float[1] v = {5}> { r = Sub (x, v) }>
  late = Relu (x)
}"""


def test_branches_nest_and_see_outer_names(tmp_path, hybridized):
    block = load(tmp_path, NESTED).hybridize(hybridized)
    for x, rate, y in [
        ([-1, 2], 16000, [0, 6]),
        ([-1, 2, 3], 16000, [-1, 4, 6]),
        ([-1, 2], 8000, [-6, -3]),
    ]:
        assert results(block, np.float32(x), np.array(rate))[0].tolist() == y


def test_a_condition_on_an_integer_input_joins_the_guard(tmp_path, counted):
    block = load(tmp_path, NESTED)
    for rate, y in [(16000, [3, 3]), (8000, [-4, -4])] * 3:
        assert results(block, np.ones(2, np.float32), np.array(rate))[0].tolist() == y
    assert counted("traces") == 2


def test_a_branch_reads_the_current_parameter(tmp_path):
    block = load(tmp_path, NESTED)
    inputs = np.ones(2, np.float32), np.array(16000)
    results(block, *inputs)
    block.set_parameter("w", np.float32([7]))
    assert results(block, *inputs)[0].tolist() == [7, 7]


def branching(then_nodes):
    return f"""g (bool c, float[2] x) => (float[2] y) {{
      [choose] y = If (c) <then_branch = a () => (float[2] r) {{ {then_nodes} }},
                           else_branch = b () => (float[2] r) {{ r = Neg (x) }}>
    }}"""


@pytest.mark.parametrize("operand", ["x", "shape"])
def test_a_branch_that_does_not_fit_fails_only_when_taken(tmp_path, operand):
    nodes = f"shape = Constant <value_ints = [7]> () [bad] r = Reshape ({operand}, shape)"
    block = load(tmp_path, branching(nodes))
    assert results(block, np.array(False), np.float32([1, 2]))[0].tolist() == [-1, -2]
    with pytest.raises(ValueError, match=r'If node "choose": Reshape node "bad"'):
        results(block, np.array(True), np.float32([1, 2]))


def test_a_condition_on_floats_chooses_between_plans(tmp_path, counted):
    model = parse("""g (float[2] x) => (float[2] y) <float zero = {0}> {
      total = ReduceSum <keepdims = 0> (x)
      c = Greater (total, zero)
      y = If (c) <then_branch = a () => (float[2] r) { r = Exp (x) },
                  else_branch = b () => (float[2] r) { r = Neg (x) }>
    }""")
    block = load(tmp_path, model)
    for second in 2, -2, 3, -3:
        assert_agrees(block, model, np.float32([1, second]))
    assert counted("traces") == 3  # the model, and each branch


@pytest.mark.parametrize(
    ("nodes", "error", "words"),
    [
        ("[bad] r = Relu (z)", ValueError, 'then_branch: Relu node "bad": "z" is undefined'),
        ("r = Relu (s) s = Abs (r)", ValueError, "then_branch: .*cycle"),
        ("r = Relu (y)", ValueError, "cycle"),
        ("[bad] r = Softmax <axis = 1.0> (x)", ValueError, '"bad": .*must be an integer'),
        ("[bad] r = Relu <leak = 1> (x)", NotImplementedError, '"bad": attribute "leak"'),
        ("s = Relu (x)", ValueError, 'output "r": "r" is undefined'),
    ],
)
def test_an_invalid_branch_is_refused_at_load(tmp_path, nodes, error, words):
    with pytest.raises(error, match=f'If node "choose": .*{words}'):
        load(tmp_path, branching(nodes))


def test_a_branch_cannot_read_outside_the_folder(tmp_path):
    model = parse(branching("r = Add (x, w)"))
    weight = model.graph.node[0].attribute[0].g.initializer.add(name="w", data_type=1, dims=[2])
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="../w.bin")
    (tmp_path / "w.bin").write_bytes(bytes(8))
    (tmp_path / "inner").mkdir()
    with pytest.raises(ValueError, match=r'"choose": .*"w": .*outside the model'):
        load(tmp_path / "inner", model)


@pytest.mark.parametrize("trips", [0, 2, 9])
def test_a_loop_ends_by_its_count_or_its_condition(tmp_path, hybridized, trips):
    model = parse("""g (int64 n, float[2] x) => (float[2] y, float[T, 2] all)
        <bool go = {1}, int64 last = {3}> {
      y, all = Loop (n, go, x) <body = b (int64 i, bool c, float[2] s)
          => (bool more, float[2] next, float[2] seen) {
        more = Less (i, last)
        next = Add (s, x)
        seen = Tanh (next)
      }>
    }""")
    assert_agrees(load(tmp_path, model).hybridize(hybridized), model, np.array(trips), noise(2))


def test_a_loop_with_only_a_count_takes_no_outer_value_for_its_condition(tmp_path, hybridized):
    model = parse("""g (int64 n, float[2] x) => (float[T, 2] all) {
      all = Loop (n, "") <body = b (int64 i, bool c) => (bool more, float[2] seen) {
        more = Identity (c)
        seen = Tanh (x)
      }>
    }""")
    assert_agrees(load(tmp_path, model).hybridize(hybridized), model, np.array(3), noise(2))


def test_a_scan_follows_its_axes_and_directions(tmp_path, hybridized):
    model = parse("""g (float[2] first, float[2, 4] x) => (float[2] y, float[2, 4] all) {
      y, all = Scan (first, x) <num_scan_inputs = 1, scan_input_axes = [1],
          scan_input_directions = [1], scan_output_axes = [-1], scan_output_directions = [1],
          body = b (float[2] s, float[2] e) => (float[2] next, float[2] seen) {
        next = Sub (e, s)
        seen = Mul (next, first)
      }>
    }""")
    assert_agrees(load(tmp_path, model).hybridize(hybridized), model, noise(2), noise(2, 4))


def function(source):
    return '<domain: "local", opset_import: ["": 21, "local": 1]>' + source


FUNCTIONS = function("""Leak <slope: float = 0.5> (a, low) => (b) {
  leaked = LeakyRelu <alpha: float = @slope> (a)
  b = Clip (leaked, low)
}""") + function("""Twice <first> (a) => (b) {
  once = local.Leak <slope: float = @first> (a)
  b = local.Leak (once)
}""")


def calling(nodes, functions=FUNCTIONS):
    return f"g (float[1] x) => (float[1] y) <float low = {{-1}}> {{ {nodes} }} {functions}"


@pytest.mark.parametrize(
    ("nodes", "y"),
    [
        ("y = local.Leak (x)", -8),
        ("y = local.Leak (x, low)", -1),
        ("y = local.Twice <first = 0.25> (x)", -2),
        ("y = local.Twice (x)", -4),
        ("a = local.Twice (x) y = local.Twice (a)", -1),
    ],
)
def test_functions_take_attributes_defaults_and_optional_inputs(tmp_path, nodes, y):
    assert results(load(tmp_path, calling(nodes)), np.float32([-16]))[0].tolist() == [y]


@pytest.mark.parametrize(
    ("body", "error", "words"),
    [
        ("b = local.F (a)", ValueError, 'function "F" calls itself'),
        ("[bad] b = Relu (x)", ValueError, '"bad": "x" is undefined'),
        ("b = LeakyRelu <alpha: float = @gone> (a)", ValueError, '"gone"'),
        ("b = Relu (c) c = Relu (b)", ValueError, "cycle"),
    ],
)
def test_an_invalid_function_is_refused(tmp_path, body, error, words):
    with pytest.raises(error, match=f'F node "call": .*{words}'):
        load(tmp_path, calling("[call] y = local.F (x)", function(f"F (a) => (b) {{ {body} }}")))


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ("y = local.Leak <steep = 1.0> (x)", 'no attribute "steep"'),
        ("y = local.Leak <slope = 1> (x)", "must be a float"),
        ("y = local.Leak (x, x, x)", "3 inputs"),
        ("y = LeakyRelu <alpha: float = @slope> (x)", "outside any function"),
    ],
)
def test_an_invalid_call_is_refused(tmp_path, nodes, words):
    with pytest.raises(ValueError, match=f'"call": .*{words}'):
        load(tmp_path, calling("[call] " + nodes))


def test_an_error_in_a_function_names_its_call(tmp_path):
    body = function("F (a) => (b) { [bad] b = Softmax <axis = 3> (a) }")
    block = load(tmp_path, calling("[call] y = local.F (x)", body))
    with pytest.raises((ValueError, IndexError), match='F node "call": Softmax node "bad"'):
        results(block, noise(1))


def test_an_unsupported_operator_in_a_function_is_listed(tmp_path):
    with pytest.raises(NotImplementedError, match=r"unsupported operators: local\.Gone"):
        load(tmp_path, calling("y = local.F (x)", function("F (a) => (b) { b = local.Gone (a) }")))


def test_a_long_chain_of_calls_is_refused(tmp_path):
    chain = "".join(function(f"F{i} (a) => (b) {{ b = local.F{i + 1} (a) }}") for i in range(99))
    chain += function("F99 (a) => (b) { b = Relu (a) }")
    with pytest.raises(ValueError, match="nested more than 64 deep"):
        load(tmp_path, calling("y = local.F0 (x)", chain))
