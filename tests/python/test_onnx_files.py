"""What an ONNX file may hold or be, and what may happen to it while it loads."""

import gzip
import os
import pickle

import numpy as np
import onnx
import pytest
from onnx_models import load, noise, parse, results

import opdock as od
import opdock.onnx_backend as backend

X = np.float32([1, 2])


@pytest.mark.parametrize(
    ("contents", "words"),
    [
        (b"", "empty"),
        (bytes(4096), "zeros"),
        (b"\n\n<!DOCTYPE html>\n<html></html>", "an HTML page"),
        (b"\xef\xbb\xbf<HTML><p>caf\xc3\xa9", "an HTML page"),
        (b'<?xml version="1.0"?><Error>AccessDenied</Error>', "XML"),
        (b'{"error": "Invalid username or password."}', "JSON"),
        (b"Entry not found", "text"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:", "a Git LFS pointer"),
        (b"PK\3\4\0\0\x08\x08", "a zip archive, such as a PyTorch checkpoint"),
        (pickle.dumps({}, 2), "a pickle"),
        (gzip.compress(b"model", mtime=0), "a gzip archive"),
        (b'\x08\1\0\0\0\0\0\0{"w":', "a safetensors file"),
        (b"GGUF\3\0\0\0", "a GGUF model"),
        (b"\x1c\0\0\0TFL3", "a TensorFlow Lite model"),
        (b"ir_version: 10\ngraph {", "a model written as text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_another_kind_of_file_is_named(tmp_path, contents, words):
    (tmp_path / "model.onnx").write_bytes(contents)
    with pytest.raises(ValueError, match=f"model.onnx: it is {words}.*not an ONNX model; "):
        od.load(tmp_path / "model.onnx")


def load_renamed(folder, source, names):
    """Puts any bytes in place of names of the same length."""
    contents = parse(source).SerializeToString()
    for name, replacement in names.items():
        contents = contents.replace(name, replacement)
    (folder / "model.onnx").write_bytes(contents)
    return od.load(folder / "model.onnx")


@pytest.mark.parametrize(
    "bad", [b"\xe9\xff\x80", b"\xed\xa0\x80", b"\xe0\x80\x80", b"\xf0\x9f\x98"]
)
def test_names_that_are_not_utf8_stay_usable_and_apart(tmp_path, bad):
    source = """g (float[2] iAAA, float[2] iBBB) => (float[2] oAAA, float[2] oBBB)
        <float[2] AAA = {3, 4}, float[2] BBB = {5, 6}> {
      oAAA = Mul (iAAA, AAA)    oBBB = Mul (iBBB, BBB)
    }"""
    block = load_renamed(tmp_path, source, {b"AAA": bad, b"BBB": b"\xfe\xfe\xfe"})
    stem = "\ufffd" * 3
    assert list(block.parameters()) == [stem, f"{stem}_2"]
    assert [port.name for port in block.outputs] == [f"o{stem}", f"o{stem}_2"]
    block.save_parameters(tmp_path / "saved.safetensors")
    block.load_parameters(tmp_path / "saved.safetensors")
    with od.explain() as records:
        given = block(**{port.name: od.array(X) for port in block.inputs})
    assert [y.tolist() for y in given] == [[3, 8], [5, 12]]
    assert f"o{stem}" in [record["label"] for record in records]


@pytest.mark.parametrize(
    "node",
    [
        "y = AAAAAA (x)",
        "y = AAAAAA.Op (x)",
        "y = Neg (AAAAAA)",
        "y = Neg <AAAAAA = 1> (x)",
        "AAAAAA = Neg (x, x) y = Neg (x)",
        'y = Gelu <approximate = "AAAAAA"> (x)',
    ],
)
def test_a_message_escapes_the_files_text(tmp_path, node):
    source = f"g (float[2] x) => (float[2] y) {{ {node} }}"
    with pytest.raises((ValueError, NotImplementedError), match=r"\\x1b\\xff\\xc2\\x9bé"):
        load_renamed(tmp_path, source, {b"AAAAAA": b"\x1b\xff\xc2\x9b\xc3\xa9"})


def test_an_output_may_be_listed_twice(tmp_path, hybridized):
    model = parse("""g (float[2] x) => (float[2] y, float[2] y, float[2] y_2) {
      y = Neg (x)    y_2 = Relu (y)
    }""")
    block = load(tmp_path, model).hybridize(hybridized)
    assert [port.name for port in block.outputs] == ["y", "y_3", "y_2"]
    assert [y.tolist() for y in results(block, X)] == [[-1, -2], [-1, -2], [0, 0]]
    assert len(backend.run_model(model, X)) == 3


def test_tools_own_attributes_are_passed_over(tmp_path):
    source = """g (float[2] x) => (float[2] y) { y = local.F <__note = "a"> (x) }
        <domain: "local", opset_import: ["": 21]> F (a) => (b) { b = Neg <__x = 1> (a) }"""
    assert results(load(tmp_path, source), X)[0].tolist() == [-1, -2]


def test_a_large_tensor_in_a_function_serves_each_call(tmp_path):
    model = parse("""g () => (float[N] y) { a = local.F () b = local.F () y = Add (a, b) }
        <domain: "local", opset_import: ["": 21]> F () => (c) { c = Constant () }""")
    value = onnx.numpy_helper.from_array(noise(100_000))
    model.functions[0].node[0].attribute.append(onnx.helper.make_attribute("value", value))
    np.testing.assert_array_equal(results(load(tmp_path, model))[0], 2 * noise(100_000))


@pytest.mark.parametrize(
    "norm",
    [
        "n = BatchNormalization (x, scale, bias, mean, var)",
        "m = Identity (mean) v = Cast <to = 1> (var) n = BatchNormalization (x, scale, bias, m, v)",
        "n = local.Norm (x, scale, bias, mean, var)",
        """n = If (yes) <else_branch = b () => (float[3, 2] e) { e = Neg (x) },
             then_branch = a () => (float[3, 2] t) {
               t = BatchNormalization (x, scale, bias, mean, var) }>""",
    ],
)
def test_only_weights_are_trained(tmp_path, hybridized, norm):
    source = f"""g (float[3, 2] x) => (float[3, 2] y)
        <float[2] scale = {{1, 2}}, float[2] bias = {{0, 1}}, float[2] mean = {{1, 1}},
         float[2] var = {{2, 3}}, float high = {{0.5}}, float[2] running_mean = {{1, 1}},
         bool yes = {{1}}> {{ {norm} c = Clip (n, "", high) y = Sub (c, running_mean) }}
        <domain: "local", opset_import: ["": 21]>
        Norm (a, s, b, m, v) => (c) {{ c = BatchNormalization (a, s, b, m, v) }}"""
    block = load(tmp_path, source).hybridize(hybridized)
    before = {name: value.tolist() for name, value in block.parameters().items()}
    block.attach_grad()
    trainer = od.Trainer(block, "sgd", lr=0.1)
    with od.record():
        loss = block(od.array(noise(3, 2) * 3)).sum()
    loss.backward()
    trainer.step()
    moved = {name for name, value in block.parameters().items() if value.tolist() != before[name]}
    assert (moved, len(before)) == ({"scale", "bias"}, 6)


def save_filled(folder, value, count, elements, is_external):
    """A model whose outputs are `count` tensors full of `value`."""
    names = [f"w{i}" for i in range(count)]
    outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in names]
    weights = [onnx.numpy_helper.from_array(np.full(elements, value, "f4"), name) for name in names]
    model = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], outputs, weights))
    folder.mkdir()
    onnx.save(model, folder / "model.onnx", save_as_external_data=is_external, location="data")


@pytest.mark.parametrize("name", ["model.onnx", "data"])
@pytest.mark.parametrize(
    "how", ["copyfile(source, target)", "copyfile(source, 'new'); replace('new', target)"]
)
def test_a_file_that_changes_gives_an_error_or_a_whole_model(tmp_path, run_script, name, how):
    for value, folder in enumerate(["a", "b"]):
        save_filled(tmp_path / folder, value, 16, 1 << 16, name == "data")
    writer = f"""
from itertools import cycle; from os import replace; from shutil import copyfile
from time import sleep
target = 'live/{name}'
for turn, source in enumerate(cycle(['b/{name}', 'a/{name}'])):
    {how}; print(flush=True); sleep(turn % 8 / 500)
"""
    run_script(f"""
        import os, shutil, subprocess, sys, numpy as np, opdock as od
        os.chdir({str(tmp_path)!r})
        shutil.copytree("a", "live")
        writer = subprocess.Popen([sys.executable, "-c", {writer!r}], stdout=subprocess.PIPE)
        try:
            for _ in range(60):
                writer.stdout.readline()
                try:
                    model = od.load("live/model.onnx")
                except ValueError:
                    continue
                values = np.stack([y.numpy() for y in model()])
                assert values.min() == values.max()
        finally:
            writer.kill()
    """)


@pytest.mark.parametrize("is_external", [False, True])
def test_a_model_is_not_held_twice_while_it_loads(tmp_path, measure_memory, is_external):
    save_filled(tmp_path / "m", 1, 32, 1 << 19, is_external)
    grown = measure_memory(f"""
        import re, opdock as od
        def peak():
            return int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) >> 10
        od.ones(1).numpy()
        before = peak()
        model = od.load({str(tmp_path / "m/model.onnx")!r})
        print(peak() - before)
        open({str(tmp_path / "m" / ("data" if is_external else "model.onnx"))!r}, "w").close()
        assert all(y.numpy().min() == 1 for y in model())
    """)
    assert int(grown) < 96


@pytest.fixture
def old_file(tmp_path):
    """Its weights, which are of every size, are read only as they are decoded."""
    rng = np.random.default_rng(0)
    weights = [rng.standard_normal(size, np.float32) for size in (3, 4095, 4096, 70_000, 4100, 1)]
    names = [f"w{i}" for i in range(len(weights))]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Concat", ["x", *names], ["y"], axis=0)],
        "weights",
        [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [2])],
        [onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, [None])],
        list(map(onnx.numpy_helper.from_array, weights, names)),
    )
    path = tmp_path / "old.onnx"
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)]), path)
    os.utime(path, (0, 0))
    return path, np.concatenate([X, *weights])


def test_an_old_file_loads_whole(old_file):
    path, expected = old_file
    np.testing.assert_array_equal(od.load(path)(od.array(X)).numpy(), expected)


@pytest.mark.parametrize("size", [100, 20_000, 200_000, 329_000])
def test_an_old_file_that_was_cut_is_refused(old_file, size):
    path, _ = old_file
    os.truncate(path, size)
    os.utime(path, (0, 0))
    with pytest.raises(ValueError, match="truncated"):
        od.load(path)
