"""Files as people really save them give the same result, or a message that names the cause."""

import json
import struct
import subprocess
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from onnx_models import noise, parse

import opdock as od

POLICY = """# Réglages
[dispatch]
prefer = ["reference"]
[[rule]]
op = "relu"
dtype = "float32"
device = "cpu"
backend = "simd"
"""
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"
X = noise(2, 3, 8)
# Multiples of 2^-7, which every depth of sound holds exactly.
SOUND = np.arange(-64, 64).reshape(1, 2, 64) / 128


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "Mes modèles (copie) 模型").mkdir()
    onnx.save(
        parse("g (float[N, C, T] x) => (float[N, C, T] y) { y = Neg (x) }"), path / "é m.onnx"
    )
    return path


@pytest.fixture
def opdock(build, folder):
    """Runs a subcommand on the folder's model, in an ASCII locale, and gives its report."""

    def run(name, *arguments):
        command = [build / "bin/opdock", name, folder / "é m.onnx", "--json", *map(str, arguments)]
        environment = {"LC_ALL": "C", "PATH": "/usr/local/bin:/usr/bin:/bin"}
        done = subprocess.run(command, capture_output=True, cwd=folder, env=environment)
        report = json.loads(done.stdout.decode())
        assert done.returncode == ("error" in report)
        return report

    return run


@pytest.fixture(params=["run", "stream"])
def negate(request, opdock):
    options = ["--time-axis=2", "--frames=4"] if request.param == "stream" else []
    return lambda file: opdock(request.param, f"--input=x={file}", "--output-dir=à b", *options)


def backends(opdock, folder, policy):
    onnx.save(
        parse("g (float[4] x) => (float[4] y) { a = Relu (x) y = Exp (a) }"), folder / "é m.onnx"
    )
    (folder / "ma règle.TOML").write_bytes(policy)
    report = opdock("explain", "--policy=ma règle.TOML")
    return report.get("error") or [record["backend"] for record in report["operators"]]


@pytest.mark.parametrize(
    "policy",
    [
        POLICY.encode(),
        POLICY.encode("utf-8-sig"),
        POLICY.replace("\n", "\r\n").encode("utf-8-sig"),
        POLICY.replace("\n", " \t\n").rstrip().encode(),
        POLICY.replace('"simd"', '" SIMD"').replace('"reference"', '"Reference "').encode(),
        POLICY.replace('"float32"', '"Float32"').replace('"cpu"', '"CPU"').encode(),
        POLICY.replace('"relu"', '" relu "').encode(),
    ],
)
def test_a_policy_means_the_same_however_it_is_typed(opdock, folder, policy):
    assert backends(opdock, folder, policy) == ["simd", "reference"]


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        (POLICY.encode("utf-16"), "UTF-16"),
        (POLICY.encode("utf-16-be"), "UTF-16"),
        (POLICY.encode("cp1252"), "utf-8"),
        (POLICY.replace("[dispatch]", "[Dispatch]").encode(), 'did you mean "dispatch"?'),
        (POLICY.replace('"relu"', '"ReLU"').encode(), 'did you mean "relu"?'),
        (POLICY.replace('"cpu"', '"cpu\u00a0"').encode(), ":7: "),
        (b'plugins.disable = ["cuda, onednn"]', "is not a name"),
        (b'plugins.disable = ["onednn.so"]', "is not a name"),
        (b'plugins.paths = ["a\\u0000b"]', "zero byte"),
    ],
)
def test_a_policy_that_cannot_be_followed_says_why(opdock, folder, policy, cause):
    error = backends(opdock, folder, policy)
    assert "ma règle.TOML" in error and cause in error


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize(("dtype", "order"), [("<f4", "C"), ("<f4", "F"), (">f4", "F")])
def test_an_array_is_read_however_numpy_wrote_it(negate, folder, version, dtype, order):
    with open(folder / "x é.npy", "wb") as file:
        np.lib.format.write_array(file, X.astype(dtype, order), (version, 0))
    (output,) = negate("x é.npy")["outputs"]
    assert output["file"] == "à b/y.npy"
    np.testing.assert_array_equal(np.load(folder / output["file"]), -X, strict=True)


@pytest.mark.parametrize(
    ("save", "cause"),
    [
        (
            lambda file: np.save(file, X.astype("f8")),
            "float64 2x3x8; nothing is converted, so save",
        ),
        (lambda file: np.save(file, X.astype("c8")), "dtype '<c8' is not supported"),
        (lambda file: np.save(file, np.array([{"x": X}])), "dtype '|O' is not supported"),
        (lambda file: np.savez(file, x=X), "archive, such as .npz"),
        (lambda file: np.savetxt(file, X[0]), "not a .npy file"),
        (lambda file: file.write(b"\x93NUMPY\2\0\xff\xff\xff\xff"), "more than 65535 bytes"),
    ],
)
def test_another_kind_of_array_is_named(negate, folder, save, cause):
    with open(folder / "x é.npy", "wb") as file:
        save(file)
    error = negate("x é.npy")["error"]
    assert "x é.npy" in error and cause in error
    assert not (folder / "à b").exists()


def wav(kind, bits, extensible=False, claimed=None):
    """SOUND as integers (kind 1) or floats (kind 3), after a chunk such as editors add."""
    frames = SOUND[0].T.copy()
    if kind == 3:
        data = frames.astype(f"<f{bits // 8}").tobytes()
    elif bits == 8:
        data = (frames * 128 + 128).astype("u1").tobytes()
    else:
        data = (frames * 2**31).astype("<i4").view("u1").reshape(-1, 4)[:, -bits // 8 :].tobytes()
    tag, size = 0xFFFE if extensible else kind, bits // 4
    header = struct.pack("<HHIIHH", tag, 2, 48000, 48000 * size, size, bits)
    if extensible:
        header += struct.pack("<HHIH", 22, bits, 3, kind)
        header += bytes.fromhex("000000001000800000aa00389b71")

    def chunk(name, body, length=None):
        return name + struct.pack("<I", length or len(body)) + body

    chunks = chunk(b"fmt ", header) + chunk(b"JUNK", bytes(28)) + chunk(b"data", data, claimed)
    return chunk(b"RIFF", b"WAVE" + chunks, claimed)


def stream_sound(opdock, folder, contents):
    (folder / "prise n°1.Wav").write_bytes(contents)
    options = "--time-axis=2", "--frames=16", "--output-dir=out"
    return opdock("stream", "--input=x=prise n°1.Wav", *options)


@pytest.mark.parametrize("extensible", [False, True])
@pytest.mark.parametrize(("kind", "bits"), [(1, 8), (1, 16), (1, 24), (1, 32), (3, 32), (3, 64)])
def test_a_sound_is_the_same_at_any_depth(opdock, folder, kind, bits, extensible):
    assert stream_sound(opdock, folder, wav(kind, bits, extensible))["pushes"] == 4
    np.testing.assert_array_equal(np.load(folder / "out/y.npy"), -SOUND)


def test_a_sound_written_to_a_pipe_is_as_long_as_its_file_not_its_header(opdock, folder):
    assert stream_sound(opdock, folder, wav(1, 16, claimed=2**32 - 1))["pushes"] == 4
    np.testing.assert_array_equal(np.load(folder / "out/y.npy"), -SOUND)


def test_a_sound_is_not_rounded_to_silence_for_an_input_of_integers(opdock, folder):
    model = parse("g (int16[1, 2, T] x) => (int16[1, 2, T] y) { y = Neg (x) }")
    onnx.save(model, folder / "é m.onnx")
    assert "a sound gives floats" in stream_sound(opdock, folder, wav(1, 16))["error"]


def test_weights_are_found_by_any_path(folder):
    model = parse("g (float[2] x) => (float[2] y) { y = Add (x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([1, 2]), "w"))
    path = folder / "Modèle.ONNX"
    onnx.save(model, path, save_as_external_data=True, location="poids é", size_threshold=0)
    block = od.load(path)
    block.save_parameters(folder / "poids à moi.safetensors")
    assert od.load_tensors(folder / "poids à moi.safetensors")["w"].tolist() == [1, 2]


def test_what_stands_in_for_a_model_or_its_tensors_is_named(folder):
    (folder / "m.onnx").write_bytes(LFS_POINTER)
    np.savez(folder / "w.npz", x=X)
    for read, name, cause in [
        (od.load, "m.onnx", "Git LFS pointer"),
        (od.load_tensors, "m.onnx", "Git LFS pointer"),
        (od.load_tensors, "w.npz", "archive"),
    ]:
        with pytest.raises(ValueError, match=f"{name}: .*{cause}"):
            read(folder / name)


@pytest.mark.parametrize(
    "name",
    ['a"}], "b": [{"', "<script>&amp;</script>", '"]; a -> b [URL="c', "../../up\\", "é\n\x1b"],
)
def test_a_name_stays_text(opdock, folder, name):
    model = parse("g (float[4] x) => (float[4] y) { y = Exp (x) }")
    node, output = model.graph.node[0], model.graph.output[0]
    node.name = node.output[0] = output.name = name
    onnx.save(model, folder / "é m.onnx")

    report = opdock("explain", "--graph=plan.svg")
    assert report["operators"][0]["label"] == report["outputs"][0]["name"] == name
    texts = [each.text for each in ElementTree.parse(folder / "plan.svg").iterfind(".//{*}text")]
    assert texts.count(name.replace("\n", r"\x0a").replace("\x1b", r"\x1b")) == 2

    opdock("bench", "--seconds=0.01", "--trace=trace.json")
    events = json.loads((folder / "trace.json").read_text("utf-8"))["traceEvents"]
    assert name in [event["args"]["label"] for event in events]

    np.save(folder / "x.npy", np.zeros(4, "f4"))
    before = set(folder.parent.rglob("*"))
    (written,) = opdock("run", "--input=x=x.npy", "--output-dir=out")["outputs"]
    assert set(folder.parent.rglob("*")) - before == {folder / "out", folder / written["file"]}
    assert (folder / written["file"]).parent == folder / "out"
