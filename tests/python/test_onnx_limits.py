"""A small ONNX file cannot make loading take much memory or time."""

import numpy as np
import onnx
import pytest
from onnx_models import assert_agrees, load, noise, one_node, parse, results

import opdock as od

# Views of 2^16 and 2^32 elements, which take no memory until something is computed from them.
HUGE = """
    n = Constant <value_int = 4294967296> ()    zero = Constant <value_int = 0> ()
    one = Constant <value_int = 1> ()           long = Constant <value_ints = [4294967296]> ()
    pair = Constant <value_floats = [1.0, 2.0]> ()
    tall = Constant <value_ints = [65536, 1]> ()  wide = Constant <value_ints = [1, 65536]> ()
    column = ConstantOfShape (tall)             row = ConstantOfShape (wide)
    line = ConstantOfShape (long)               indices = Expand (zero, long)
"""


@pytest.fixture(autouse=True)
def little_memory(policy):
    policy("memory.limit_megabytes = 256")


def field(number, body):
    """A protobuf field of bytes."""
    length, size = len(body), bytearray()
    while length >= 0x80:
        size.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([number << 3 | 2, *size, length]) + body


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Exp (line)",
        "y = Add (column, row)",
        "y = MatMul (column, row)",
        "y = Gemm (column, row)",
        "y = Concat <axis = 0> (line, line)",
        "y = Range (zero, n, one)",
        "y = Tile (pair, long)",
        "y = OneHot (zero, n, pair)",
        "y = HannWindow (n)",
        "y = SplitToSequence (line)",
        "pads = Concat <axis = 0> (long, long) y = Pad (pair, pads)",
        'y = Resize (pair, "", "", long)',
        "picks = Expand (zero, wide) y = Gather (row, picks)",
        "y = GatherND (x, indices)",
        "y = BatchNormalization (x, line, line, line, line)",
        "y = BatchNormalization (x, column, row, row, row)",
        "none = Constant <value_ints = [0, 4294967296]> () empty = ConstantOfShape (none)"
        " axis = Constant <value_ints = [0]> () y = ReduceSum (empty, axis)",
    ],
)
def test_a_huge_constant_waits_for_a_call(tmp_path, counted, nodes):
    block = load(tmp_path, f"g (float[1] x) => (float[N] y) {{ {HUGE} {nodes} }}")
    assert [port.name for port in block.outputs] == ["y"]
    assert counted("bytes_in_use") < 4096


def test_constants_that_double_stop_being_folded_and_stay_right(tmp_path, counted):
    def doubling(count):
        nodes = " ".join(f"c{i + 1} = Concat <axis = 0> (c{i}, c{i})" for i in range(count))
        nodes += f" y = ReduceSum <keepdims = 0> (c{count})"
        return f"g () => (float y) {{ c0 = Constant <value_floats = [1.0]> () {nodes} }}"

    block = load(tmp_path, doubling(40))
    assert counted("bytes_in_use") < 64 << 20
    with pytest.raises(MemoryError):
        block()
    del block
    assert results(load(tmp_path, doubling(23))) == [2**23]


def test_a_sparse_tensor_is_refused_whatever_it_claims(tmp_path):
    values, indices = map(onnx.numpy_helper.from_array, (np.float32([1]), np.int64([0])), "wi")
    sparse = onnx.helper.make_sparse_tensor(values, indices, [1 << 40])
    stored = parse("g (float[1] x) => (float[N] y) { y = Add (x, w) }")
    stored.graph.sparse_initializer.append(sparse)
    constant = parse("g () => (float[N] y) { y = Constant () }")
    constant.graph.node[0].attribute.append(onnx.helper.make_attribute("sparse_value", sparse))
    for model in stored, constant:
        with pytest.raises(NotImplementedError, match="sparse"):
            load(tmp_path, model)


def test_tensors_may_share_external_data_but_not_without_end(tmp_path):
    def sharing(count):
        names = [f"w{i}" for i in range(count)]
        model = parse(f"g () => (float[N] y) {{ y = Sum ({', '.join(names)}) }}")
        for name in names:
            tensor = model.graph.initializer.add(name=name, data_type=1, dims=[1 << 18])
            tensor.data_location = onnx.TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="data")
        return model

    np.ones(1 << 18, np.float32).tofile(tmp_path / "data")
    assert results(load(tmp_path, sharing(3)))[0][0] == 3
    with pytest.raises(NotImplementedError, match="tensors take more than 64 MiB and 16 times"):
        load(tmp_path, sharing(1000))


@pytest.mark.parametrize(
    ("levels", "leaf"),
    [(40, "b = Neg (a)"), (14, f"b = Constant <value_ints = {[0] * 10000}> ()")],
    ids=["nodes", "attributes"],
)
def test_functions_do_not_unfold_without_end(tmp_path, levels, leaf):
    head = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    functions = [
        f"{head} F{i} (a) => (b) {{ c = local.F{i + 1} (a) b = local.F{i + 1} (c) }}"
        for i in range(levels)
    ] + [f"{head} F{levels} (a) => (b) {{ {leaf} }}"]
    with pytest.raises(NotImplementedError, match="more than 64 MiB and 16 times"):
        load(tmp_path, "g (float[1] x) => (float[1] y) { y = local.F0 (x) }" + "".join(functions))


@pytest.mark.parametrize(
    ("graph", "words"),
    [
        (lambda: field(1, field(4, b"A")) * (2**20 + 1), "more than 1048576 nodes"),
        (lambda: field(5, b"") * 2**22, "more than 4194304 attributes, initializers"),
        (lambda: field(1, field(5, b"") * 257), "more than 256 attributes"),
    ],
)
def test_too_many_parts_are_refused(tmp_path, graph, words):
    (tmp_path / "model.onnx").write_bytes(field(7, graph()))
    with pytest.raises(NotImplementedError, match=words):
        od.load(tmp_path / "model.onnx")


def test_a_file_larger_than_protobuf_allows_is_not_read(tmp_path):
    with open(tmp_path / "model.onnx", "wb") as file:
        file.truncate(2**31)  # a hole, which takes no disk
    with pytest.raises(NotImplementedError, match="2147483647 bytes; save the weights as external"):
        od.load(tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ('y = Resize (pair, "", "", long)', "the limit is 67108864"),
        (
            "shape = Constant <value_ints = [1, 1, 2, 2]> () image = ConstantOfShape (shape)"
            " size = Constant <value_ints = [1, 4]> () boxes = ConstantOfShape (size)"
            " sample = Constant <value_ints = [0]> ()"
            " y = RoiAlign <output_height = 4294967296> (image, boxes, sample)",
            "more than 16777216 weights",
        ),
        (
            f"shape = Constant <value_ints = {[1] * 22}> () image = ConstantOfShape (shape)"
            f" size = Constant <value_ints = {[1] * 21 + [20]}> () grid = ConstantOfShape (size)"
            " y = GridSample (image, grid)",
            "along 20 axes",
        ),
    ],
    ids=["Resize", "RoiAlign", "GridSample"],
)
def test_a_call_builds_no_huge_table_outside_the_memory_limit(tmp_path, nodes, words):
    block = load(tmp_path, f"g () => (float[N] y) {{ {HUGE} {nodes} }}")
    with pytest.raises(NotImplementedError, match=words):
        block()


def test_tables_count_against_the_memory_limit(run_script, tmp_path):
    model = (
        "given('RoiAlign', np.ones((1, 1, 4096, 1), 'f4'), np.float32([[0, 0, 1, 4096]]),"
        " np.int64([0]), output_height=4096)"
    )
    grown = run_script(f"""
        import pathlib, re, numpy as np, opdock as od, pytest
        from onnx_models import load, one_node
        def peak():
            return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) >> 10
        def given(op, *inputs, **attributes):
            return one_node(op, *inputs, **attributes), map(od.array, inputs)
        model, inputs = {model}
        block = load(pathlib.Path({str(tmp_path)!r}), model).hybridize(False)
        od.configure(text="memory.limit_megabytes = 16")
        before = peak()
        with pytest.raises(MemoryError):
            block(*inputs)
        print(peak() - before)
    """)
    assert int(grown) < 48


@pytest.mark.filterwarnings("ignore:.*eagerly:RuntimeWarning")
def test_a_regions_table_is_made_in_pieces(tmp_path):
    inputs = noise(1, 1, 512, 2), np.float32([[0, 0, 2, 512]]), np.int64([0])
    model = one_node("RoiAlign", *inputs, output_height=256, opset=16)
    assert_agrees(load(tmp_path, model), model, *inputs)


@pytest.mark.parametrize(
    "nodes",
    [
        "y = Range (zero, n, one)",
        'pads = Concat <axis = 0> (long, long) y = Pad <mode = "edge"> (pair, pads)',
    ],
)
def test_lists_of_indices_keep_to_the_memory_limit(tmp_path, policy, nodes):
    policy("memory.limit_megabytes = 256\nplugins.disable = ['simd']")
    block = load(tmp_path, f"g () => (float[N] y) {{ {HUGE} {nodes} }}")
    with pytest.raises(MemoryError, match="limit"):
        block()
