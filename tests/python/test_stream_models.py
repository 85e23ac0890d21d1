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


def test_a_model_of_fixed_size_may_not_pad_along_time_either(tmp_path):
    def stream(node):
        ports = "(float[1, 1, 8] x, float[1] s) => (float[1, 1, 8] y, float[1] next)"
        onnx.save(parse(f"g {ports} {{ y = {node} next = Neg (s) }}"), tmp_path / "m.onnx")
        examples = od.zeros((1, 1, 16)), od.zeros(1)
        return od.load(tmp_path / "m.onnx").stream(*examples, time_axis=2, state={"s": "next"})

    with pytest.raises(NotImplementedError, match="max_pool: it is padded along time"):
        stream("MaxPool <kernel_shape = [3], pads = [2, 0]> (x)")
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
