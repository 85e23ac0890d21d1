"""What is loaded is whole and is what was saved, or else an error says why not."""

import json
import re
import struct
import subprocess
import threading

import numpy as np
import onnx
import pytest
from onnx_models import parse

import opdock as od


def safetensors(path, tensors, metadata):
    """As the format's own library writes them. Names may be bytes."""
    entries, data = [b'"__metadata__":' + json.dumps(metadata).encode()], b""
    for name, values in tensors.items():
        body = np.float32(values).tobytes()
        offsets = [len(data), len(data := data + body)]
        entry = {"dtype": "F32", "shape": np.shape(values), "data_offsets": offsets}
        key = b'"%s"' % name if isinstance(name, bytes) else json.dumps(name).encode()
        entries.append(key + b":" + json.dumps(entry).encode())
    header = b"{" + b",".join(entries) + b"}"
    path.write_bytes(struct.pack("<Q", len(header)) + header + data)
    return path


def pair(dtype="float32", tied=False):
    net = od.Block()
    net.a = od.zeros(2, dtype=dtype)
    net.b = net.a if tied else od.zeros(2, dtype=dtype)
    return net


def test_a_tensor_and_metadata_of_one_name_are_both_kept(tmp_path):
    loaded = od.load_tensors(safetensors(tmp_path / "f", {"w": [1, 2]}, {"w": "note", "v": "w"}))
    od.save_tensors(tmp_path / "again", loaded)
    for each in loaded.copy(), od.load_tensors(tmp_path / "again"):
        assert (each.pop("w").tolist(), each) == ([1, 2], {"__metadata__.w": "note", "v": "w"})
    assert b'"w":"note"' in (tmp_path / "again").read_bytes()

    trainer = od.Trainer(pair(), "sgd")
    trainer.save(tmp_path / "checkpoint", loaded)
    extra = trainer.load(tmp_path / "checkpoint")
    assert (extra["w"].tolist(), extra["__metadata__.w"]) == ([1, 2], "note")


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("metadata", [{"b": "a"}, {"b": "a", "a": "a", "format": "pt"}])
def test_a_weight_that_the_metadata_ties_to_another_is_loaded(tmp_path, tied, metadata):
    path = safetensors(tmp_path / "f", {"a": [1, 2]}, metadata)
    from_file, from_map = pair(tied=tied), pair(tied=tied)
    from_file.load_parameters(path)
    from_map.set_parameters(od.load_tensors(path))
    for net in from_file, from_map:
        assert net.a.tolist() == net.b.tolist() == [1, 2]
        with od.record():
            y = net.a.sum() + 2 * net.b.sum()
        y.backward()
        assert net.a.grad.tolist() == [3 if tied else 1] * 2


def test_tied_parameters_take_one_value():
    net = pair(tied=True)
    net.set_parameters({"b": [1.0, 2.0]})
    with pytest.raises(ValueError, match="tied, but given different values: a and b"):
        net.set_parameters({"a": [3.0, 4.0], "b": [3.0, 5.0]})
    assert net.a.tolist() == net.b.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("wide", "narrow", "fits", "overflows"),
    [
        ("float32", "float16", 65519, 65520),
        ("bfloat16", "float16", 65280, -1e6),
        ("float32", "bfloat16", 3.39e38, 3.4e38),
        ("float64", "float32", -3.4028235e38, 1e39),
    ],
)
def test_no_finite_value_is_loaded_as_infinity(tmp_path, wide, narrow, fits, overflows):
    source, net = pair(wide), pair(narrow)
    source.a, source.b = od.array([np.inf, np.nan], wide), od.array([1, fits], wide)
    net.set_parameters(source.parameters())
    assert np.isinf(net.a[0].item()) and np.isfinite(net.b[1].item())

    source.a, source.b = od.ones(2, dtype=wide), od.array([1, overflows], wide)
    source.save_parameters(tmp_path / "parameters")
    od.Trainer(source, "sgd").save(tmp_path / "checkpoint")
    for load in (
        lambda: net.set_parameters(source.parameters()),
        lambda: net.set_parameters({"a": [1.0, 1.0], "b": [1.0, float(overflows)]}),
        lambda: net.load_parameters(tmp_path / "parameters"),
        lambda: od.Trainer(net, "sgd").load(tmp_path / "checkpoint"),
    ):
        with pytest.raises(ValueError, match=f"too large.*: b has .* which {narrow} cannot hold"):
            load()
        assert np.isinf(net.a[0].item())


def test_nor_is_an_optimizers_moment(tmp_path):
    source = pair("float64")
    trainer = od.Trainer(source, "adamw")
    source.a.grad = od.full(2, 1e30, dtype="float64")
    trainer.step()
    trainer.save(tmp_path / "checkpoint")
    with pytest.raises(ValueError, match="a moment of a has .* which float32 cannot hold"):
        od.Trainer(pair(), "adamw").load(tmp_path / "checkpoint")


def test_integers_are_never_cast():
    with pytest.raises(ValueError, match=r"a is int64 \(2\) but must be int8"):
        pair("int8").set_parameters({"a": [1, 300]}, allow_missing=True)


def test_names_reach_no_message_raw(tmp_path):
    with pytest.raises(ValueError, match="not UTF-8"):
        od.load_tensors(safetensors(tmp_path / "f", {b"\xe9\xff\x80": [1]}, {}))
    path = safetensors(tmp_path / "f", {"é\x1b[2J": [1], "\x9b2J": [1]}, {})
    with pytest.raises(ValueError, match=r"extra: é\\u001b\[2J, \\u009b2J"):
        pair().load_parameters(path, allow_missing=True)


def wav(samples, rate=48000, dtype="<f4"):
    data, size = np.asarray(samples, dtype).tobytes(), np.dtype(dtype).itemsize
    header = struct.pack("<IHHIIHH", 16, 3, 1, rate, rate * size, size, 8 * size)
    body = b"WAVEfmt " + header + b"data" + struct.pack("<I", len(data)) + data
    return b"RIFF" + struct.pack("<I", len(body)) + body


@pytest.fixture
def stream(build, tmp_path):
    """Streams a model on files in the folder. Gives its error, after which nothing is written."""

    def run(model, frames=16, **inputs):
        onnx.save(parse(model), tmp_path / "m.onnx")
        words = ["stream", "m.onnx", f"--frames={frames}", "--output-dir=out", "--no-real-time"]
        for name, file in inputs.items():
            words += [f"--input={name}={file}", f"--time-axis={name}=1"]
        done = subprocess.run([build / "bin/opdock", *words], cwd=tmp_path, capture_output=True)
        assert done.returncode == (1 if done.stderr else 0)
        return done.stderr.decode()

    return run


NEGATE = "g (float[1, T] x) => (float[1, T] y) { y = Neg (x) }"
BOTH = "g (float[1, T] a, float[1, U] b) => (float[1, T] y, float[1, U] z) {y = Neg(a) z = Neg(b)}"


@pytest.mark.parametrize(
    ("name", "contents", "cause"),
    [
        ("b.wav", wav(np.zeros(96), 16000), "sample rate of 16000 Hz, but a.wav of 48000 Hz"),
        ("b.wav", wav(np.zeros(32), 16000), "sample rate of 16000 Hz, but a.wav of 48000 Hz"),
        ("b.wav", wav(np.zeros(48)), "b.wav has 48 frames, but a.wav has 96"),
        ("b.wav", wav(np.zeros(96))[:-1], "b.wav: it is cut short"),
        ("b.wav", wav(np.zeros(96))[:44], "b.wav: it is cut short"),
        ("b.wav", wav(np.full(96, 1e39), dtype="<f8"), "which float32 cannot hold"),
        ("b.npy", np.zeros((1, 95), "f4"), '"b" has 95 frames and "a" has 96'),
    ],
    ids=["rate", "rate at one duration", "length", "cut", "no data", "too large", "short array"],
)
def test_signals_that_are_not_in_step_or_not_whole(stream, tmp_path, name, contents, cause):
    (tmp_path / "a.wav").write_bytes(wav(np.zeros(96)))
    path = tmp_path / name
    path.write_bytes(contents) if isinstance(contents, bytes) else np.save(path, contents)
    assert cause in stream(BOTH, a="a.wav", b=name)
    assert not (tmp_path / "out").exists()
    assert stream(BOTH, a="a.wav", b="a.wav") == ""


def test_a_sound_that_float16_cannot_hold(stream, tmp_path):
    (tmp_path / "x.wav").write_bytes(wav(np.full(32, 1e6)))
    assert "(float16 1x?) cannot hold" in stream(NEGATE.replace("float", "float16"), x="x.wav")


@pytest.mark.parametrize("as_json", [False, True])
def test_the_command_prints_no_raw_bytes(build, tmp_path, as_json):
    onnx.save(parse(NEGATE), tmp_path / "m.onnx")
    np.save(tmp_path / "x.npy", np.zeros((1, 4), "f4"))
    raw = b"\xe9\xff\xc2\x9b\x7f\x1b"
    (tmp_path / "x.npy").write_bytes(
        (tmp_path / "x.npy").read_bytes().replace(b"<f4', ", raw + b"'")
    )
    words = ["run", "m.onnx", "--input=x=x.npy", "--output-dir=out", *["--json"] * as_json]
    done = subprocess.run([build / "bin/opdock", *words], cwd=tmp_path, capture_output=True)
    assert r"dtype '\xe9\xff\xc2\x9b\x7f\x1b'" in done.stderr.decode()
    assert done.stdout.decode().replace("\n", "").isprintable()


@pytest.fixture
def rewritten():
    """Starts to copy two versions over a file in turn, as `cp` does."""
    done, threads = threading.Event(), []

    def rewrite(path, versions):
        while not done.wait(0.002):
            versions.reverse()
            path.write_bytes(versions[0])

    def start(path, versions):
        path.write_bytes(versions[0])
        threads.append(threading.Thread(target=rewrite, args=(path, versions)))
        threads[-1].start()

    yield start
    done.set()
    for thread in threads:
        thread.join()


def test_tensors_that_change_while_they_load_are_no_mixture(tmp_path, rewritten):
    versions = [
        safetensors(
            tmp_path / "f", {str(i): np.full(4000, value) for i in range(50)}, {}
        ).read_bytes()
        for value in (1, 2)
    ]
    rewritten(tmp_path / "f", versions)
    for _ in range(300):
        try:
            loaded = od.load_tensors(tmp_path / "f")
        except ValueError as error:
            assert re.search("changed while it was read|short|follow the header", str(error))
        else:
            assert np.ptp(od.stack(list(loaded.values())).numpy()) == 0


def test_a_file_that_takes_anothers_name_disturbs_no_load(tmp_path):
    def save(value):
        od.save_tensors(tmp_path / "f", {str(i): od.full(4000, value) for i in range(50)})

    save(0.0)
    saver = threading.Thread(target=lambda: [save(float(value)) for value in range(20)])
    saver.start()
    while saver.is_alive():
        assert np.ptp(od.stack(list(od.load_tensors(tmp_path / "f").values())).numpy()) == 0


@pytest.mark.parametrize("name", ["x.npy", "x.wav"])
def test_an_input_that_changes_while_it_loads_is_no_mixture(stream, tmp_path, rewritten, name):
    versions = []
    for value in 0.25, 0.5:
        np.save(tmp_path / "x.npy", samples := np.full((1, 2**18), value, "f4"))
        versions.append(wav(samples) if name == "x.wav" else (tmp_path / name).read_bytes())
    rewritten(tmp_path / name, versions)
    for _ in range(8):
        if error := stream(NEGATE, frames=2**16, x=name):
            assert error.startswith(f"opdock: {name}: ")
        else:
            assert np.ptp(np.load(tmp_path / "out/y.npy")) == 0
