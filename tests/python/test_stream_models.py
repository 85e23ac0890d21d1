"""The audio models as streams: from Python, from the command and from the C sample."""

import json
import subprocess
import wave

import numpy as np
import onnx
import pytest
from onnx_models import parse

import opdock as od

# The time axis, the frames of the largest push, and the state.
STREAMS = {
    "guitar-tcn": (2, 200, {}),
    "firered-vad": (1, 12, {"caches_in": "caches_out"}),
    "gtcrn": (2, 3, {f"{name}_cache": f"{name}_cache_out" for name in ("conv", "tra", "inter")}),
    "silero-vad": (1, 576, {"state": "stateN"}),
}


def arrays(folder):
    return {path.stem: np.load(path) for path in folder.glob("*.npy")}


def assert_right(got, expected):
    assert got.keys() == expected.keys()
    for name, values in expected.items():
        assert got[name].shape == values.shape, name
        assert abs(got[name] - values).max() <= 1e-4 * abs(values).max(), name


def command(build, *arguments):
    done = subprocess.run(
        [build / "bin/opdock", "stream", "--json", *map(str, arguments)], capture_output=True
    )
    return done.returncode, json.loads(done.stdout)


@pytest.mark.parametrize("name", STREAMS)
def test_chunks_of_any_size_give_the_expected_outputs(name, models):
    axis, most, state = STREAMS[name]
    model, inputs = od.load(models / name / "model.onnx"), arrays(models / name / "inputs")
    signal = inputs[model.inputs[0].name]
    examples = inputs | {model.inputs[0].name: signal.take(range(most), axis)}
    stream = model.stream(examples, time_axis=axis, state=state)
    granule, random = stream.report()["granule"], np.random.default_rng(1)
    ends = np.cumsum(granule * random.integers(0, most // granule + 1, signal.shape[axis]))
    chunks = np.split(signal, ends[ends < signal.shape[axis]], axis)
    pieces = [stream(chunk).numpy() for chunk in chunks]
    got = {output: stream.state[f"state.{given}"].numpy() for given, output in state.items()}
    got[model.outputs[0].name] = np.concatenate([*pieces, stream.flush().numpy()], axis)
    assert_right(got, arrays(models / name / "expected"))


def test_a_model_of_fixed_size_that_pads_along_time_gets_that_history(tmp_path):
    def stream(node):
        ports = "(float[1, 1, 8] x, float[1] s) => (float[1, 1, 8] y, float[1] next)"
        onnx.save(parse(f"g {ports} {{ y = {node} next = Neg (s) }}"), tmp_path / "m.onnx")
        examples = od.zeros((1, 1, 16)), od.zeros(1)
        return od.load(tmp_path / "m.onnx").stream(*examples, time_axis=2, state={"s": "next"})

    pooled = stream("MaxPool <kernel_shape = [3], pads = [2, 0]> (x)")
    assert pooled(-od.arange(16.0).reshape(1, 1, 16)).tolist() == [[[0, 0, *range(0, -14, -1)]]]
    assert stream("Softmax (x)")(od.zeros((1, 1, 16))).tolist() == [[[1 / 8] * 16]]


def test_buffers_that_a_model_packs_become_rings(models):
    model = od.load(models / "firered-vad/model.onnx")
    state = {"caches_in": "caches_out"}
    stream = model.stream(od.zeros((1, 1, 80)), od.zeros((8, 1, 128, 19)), time_axis=1, state=state)
    assert stream.report()["rings"] == 8


@pytest.mark.parametrize("name", STREAMS)
def test_the_command_gives_the_expected_outputs(name, models, build, tmp_path):
    axis, most, state = STREAMS[name]
    status, report = command(
        build,
        models / name / "model.onnx",
        *(f"--input={path.stem}={path}" for path in (models / name / "inputs").iterdir()),
        *(f"--state={given}={output}" for given, output in state.items()),
        *("--time-axis", axis, "--frames", most, "--output-dir", tmp_path),
    )
    assert status == 0, report
    assert_right(arrays(tmp_path), arrays(models / name / "expected"))


@pytest.fixture
def guitar(models, tmp_path):
    """The model, a 16-bit recording, and what a primed stream makes of that."""
    model = models / "guitar-tcn/model.onnx"
    samples = (np.load(model.parent / "inputs/input.npy")[0, 0, :5000] * 32767).astype("<i2")
    with wave.open(str(tmp_path / "dry sound.WAV"), "wb") as file:
        file.setparams((1, 2, 44100, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    padded = np.pad(samples / np.float32(32768), (13332, 0))
    return model, tmp_path / "dry sound.WAV", od.load(model)(padded[None, None]).numpy().ravel()


def floats_in(path):
    contents = path.read_bytes()
    return np.frombuffer(contents[contents.index(b"data") + 8 :], "<f4")


def test_the_command_reads_and_writes_sound(guitar, build, tmp_path):
    model, dry, wet = guitar
    options = "--time-axis", 2, "--frames", 64, "--prime", "--output-dir", tmp_path / "out"
    status, report = command(build, model, f"--input=input={dry}", *options)
    assert (status, report["delay"], report["pushes"]) == (0, 0, 79)
    assert_right({"wet": floats_in(tmp_path / "out/output.wav")}, {"wet": wet})


def test_the_c_sample_runs_the_effect(guitar, build, tmp_path):
    model, dry, wet = guitar
    subprocess.run([build / "bin/sample_stream", model, dry, tmp_path / "wet.wav"], check=True)
    assert_right({"wet": floats_in(tmp_path / "wet.wav")}, {"wet": wet})


def test_the_command_names_mistakes_and_writes_nothing(models, build, tmp_path):
    folder = models / "firered-vad"
    (tmp_path / "noise.wav").write_bytes(b"RIFF but no more")
    feat, out = f"--input=feat={folder}/inputs/feat.npy", tmp_path / "out"
    state = "--state=caches_in=caches_out"
    for arguments, expected, message in [
        ((feat, "--state=caches_in=cache", "--time-axis=1"), 1, "outputs are probs, caches_out"),
        ((feat, "--time-axis=1"), 1, 'needs an --input for "caches_in"'),
        ((feat, state, "--time-axis=3"), 1, "the time axis is 3"),
        ((feat, state, "--time-axis=one"), 2, '"one" is not A or NAME=A'),
        ((f"--input=feat={tmp_path}/noise.wav", state, "--time-axis=1"), 1, "noise.wav: "),
    ]:
        options = "--frames", 4, "--output-dir", out
        status, report = command(build, folder / "model.onnx", *arguments, *options)
        assert status == expected and message in report["error"]
    assert not out.exists()


@pytest.mark.parametrize("name", ["nam-a1", "nam-a2-lite", "guitar-tcn"])
def test_a_primed_effect_does_not_thump(name, models):
    stream = od.load(models / name / "model.onnx").stream(od.zeros((1, 1, 64)), time_axis=2)
    stream.prime()
    assert np.ptp(stream(od.zeros((1, 1, 8192))).numpy()) < 1e-5


@pytest.mark.parametrize("name", ["nam-a1", "nam-a2-lite"])
def test_a_thin_model_at_any_block_size(name, models):
    x = np.load(next((models / name / "inputs").iterdir()))
    stream = od.load(models / name / "model.onnx").stream(x[..., :128], time_axis=2)
    ends = np.cumsum(np.random.default_rng(0).integers(0, 129, 150))
    got = od.concat([*map(stream, np.split(x, ends, 2)), stream.flush()], axis=2).numpy()
    assert_right({"y": got}, {"y": np.load(next((models / name / "expected").iterdir()))})


@pytest.mark.parametrize("name", STREAMS)
def test_many_streams_of_a_published_model(name, models):
    axis, most, state = STREAMS[name]
    model, inputs = od.load(models / name / "model.onnx"), arrays(models / name / "inputs")
    signal = inputs[model.inputs[0].name]
    examples = inputs | {model.inputs[0].name: signal.take(range(most), axis)}
    crowd = [model.stream(examples, time_axis=axis, state=state) for _ in range(21)]
    for stream in crowd:
        stream.prime()
    twins = [stream.copy() for stream in crowd]
    for step in range(3):
        chunks = [
            signal.take(range(i * most, (i + 1) * most), axis, mode="wrap")
            for i in range(step, step + 21)
        ]
        alone = [twin(chunk) for twin, chunk in zip(twins, chunks, strict=True)]
        got = od.push_many(crowd, chunks)
        assert_right({"y": od.stack(got).numpy()}, {"y": od.stack(alone).numpy()})


def write_sound(path, channels, rate):
    with wave.open(str(path), "wb") as file:
        file.setparams((len(channels), 2, rate, 0, "NONE", ""))
        file.writeframes((np.transpose(channels) * 32767).astype("<i2").tobytes())
    return path


def rate_and_channels(path):
    header = path.read_bytes()[22:28]
    return int.from_bytes(header[2:], "little"), header[0]


def test_voice_is_found_in_an_ordinary_stereo_file(models, build, tmp_path):
    folder = models / "silero-vad"
    speech = np.load(folder / "inputs/input.npy")[0]
    finer = np.fft.irfft(np.fft.rfft(speech), len(speech) * 441 // 160) * 441 / 160
    sound = write_sound(tmp_path / "in.wav", [finer[:-500], 0 * finer[:-500]], 44100)
    options = "--time-axis", 1, "--frames", 576, "--rate", 16000, "--output-dir", tmp_path / "out"
    inputs = f"--input=input={sound}", "--state=state=stateN"
    status, report = command(build, folder / "model.onnx", *inputs, *options)
    assert status == 0 and "sound" not in report["outputs"][0], report
    left, right = np.load(tmp_path / "out/output.npy")
    expected = np.load(folder / "expected/output.npy")[0]
    assert left.shape == expected.shape and np.median(abs(left - expected)) < 0.01
    assert left.max() > 0.9 and right.max() < 0.1


def test_a_mono_model_runs_on_each_channel_of_a_sound_of_any_length(build, tmp_path):
    nodes = """axis = Constant <value_ints = [2]> ()
        level = ReduceMax (x, axis)
        y = Add (x, level)
        t = Neg (s)"""
    model = parse(
        f"g (float[1, 1, 8] x, float[1] s) => (float[1, 1, 8] y, float[1] t) {{ {nodes} }}"
    )
    onnx.save(model, tmp_path / "m.onnx")
    sound = write_sound(tmp_path / "in.wav", [[0.25] * 21, [0.125] * 21], 8000)
    options = "--state=s=t", "--time-axis", 2, "--frames", 16, "--output-dir", tmp_path / "out"
    status, report = command(build, tmp_path / "m.onnx", f"--input=x={sound}", *options)
    assert status == 0, report
    assert rate_and_channels(tmp_path / "out/y.wav") == (8000, 2)
    np.testing.assert_allclose(floats_in(tmp_path / "out/y.wav"), [0.5, 0.25] * 21, atol=1e-4)


@pytest.mark.parametrize(
    ("file", "options", "rate"), [("in.wav", [], 24000), ("in.npy", ["--rate", 22050], 22050)]
)
def test_any_model_that_gives_samples_gives_a_sound(file, options, rate, build, tmp_path):
    nodes = """w = Constant <value = float[1, 1, 3] {1, 1, 1}> ()
        y = ConvTranspose <strides = [3]> (x, w)"""
    onnx.save(
        parse(f"g (float[1, 1, n] x) => (float[1, 1, m] y) {{ {nodes} }}"), tmp_path / "m.onnx"
    )
    write_sound(tmp_path / "in.wav", [[0.5] * 10], 8000)
    np.save(tmp_path / "in.npy", np.full((1, 1, 10), 0.5, "f"))
    options = *options, "--time-axis", 2, "--frames", 4, "--output-dir", tmp_path / "out"
    status, report = command(build, tmp_path / "m.onnx", f"--input=x={tmp_path / file}", *options)
    assert status == 0, report
    assert rate_and_channels(tmp_path / "out/y.wav") == (rate, 1)
    np.testing.assert_allclose(floats_in(tmp_path / "out/y.wav"), [0.5] * 30, atol=1e-4)
