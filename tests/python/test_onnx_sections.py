"""Loading the part of an ONNX file that lies between named tensors."""

import pickle
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import noise, parse

import opdock as od


@pytest.fixture
def path(tmp_path):
    source = """g (float[n] x, float[n] gain) => (float[n] y) <float[1] one = {1}> {
        shifted = Add (x, one)
        squared = Mul (shifted, shifted)
        y = Mul (squared, gain)
    }"""
    onnx.save(parse(source), tmp_path / "m.onnx")
    return tmp_path / "m.onnx"


def test_a_section_has_only_what_its_outputs_need(path):
    front = od.load(path, outputs=["shifted", "squared"])
    assert [port.name for port in front.inputs] == ["x"]
    assert [y.tolist() for y in front(od.array([2.0]))] == [[3], [9]]
    back = od.load(path, inputs=["gain", "shifted"])
    assert not back.parameters()
    for model in back, pickle.loads(pickle.dumps(back)):
        assert model(od.array([2.0]), od.array([3.0])).tolist() == [18]


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"outputs": ["sqared"]}, 'no tensor "sqared"'),
        ({"inputs": ["shifted"]}, 'also need the model\'s input "gain"'),
        ({"inputs": ["x", "x"]}, "named twice"),
        ({"outputs": []}, "needs an output"),
    ],
)
def test_mistakes_are_named(path, section, message):
    with pytest.raises(ValueError, match=message):
        od.load(path, **section)


def test_the_sample_s_chunks_are_the_whole_sentence(tmp_path):
    """A voice with Piper's inputs and names, at a tiny size."""
    model = parse("""g (int64[1, n] input, int64[1] input_lengths, float[3] scales)
                       => (float[1, 1, m] output) {
        embedded = Gather (table, input)
        frames = Transpose <perm = [0, 2, 1]> (embedded)
        wide = Conv <pads = [3, 3]> (frames, pre)
        bent = LeakyRelu (wide)
        output = ConvTranspose <strides = [4], pads = [2, 2]> (bent, up)
    }""")
    model.graph.node[2].name = "/dec/conv_pre/Conv"
    for name, shape in ("table", (9, 5)), ("pre", (6, 5, 7)), ("up", (6, 1, 8)):
        model.graph.initializer.append(onnx.numpy_helper.from_array(noise(*shape), name))
    onnx.save(model, tmp_path / "voice.onnx")
    sample = runpy.run_path(Path(__file__).resolve().parents[2] / "samples/python/speak.py")
    voice, whole = sample["Voice"](tmp_path / "voice.onnx"), od.load(tmp_path / "voice.onnx")
    for length in 100, 7:
        phonemes = [i % 9 for i in range(length)]
        chunks = list(voice.speak(phonemes, [0, 1, 0]))
        expected = whole(od.array([phonemes]), od.array([length]), od.zeros(3))
        assert length < 100 or 0 < chunks[0].size < expected.size / 3
        np.testing.assert_allclose(od.concat(chunks), expected.reshape(-1), atol=1e-4)
