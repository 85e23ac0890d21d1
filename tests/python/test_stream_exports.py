"""Waveform models stream as PyTorch's two exporters write them."""

import numpy as np
import pytest

import opdock as od

torch = pytest.importorskip("torch")
from audio_constructs import CONSTRUCTS, export  # noqa: E402 - it needs PyTorch

ONLY_DYNAMO = {"istft", "default_windows", "unfold"}
ONLY_LEGACY = {"rnn", "relu_rnn"}


def check(module, path, x):
    random = np.random.default_rng(0)
    with torch.no_grad():
        whole = module(x).numpy()
    stream = od.load(path).stream(x.numpy()[..., :64], time_axis=2)
    axis = stream.report()["outputs"][0]["time_axis"]
    chunks = np.split(x.numpy(), np.sort(random.integers(0, x.shape[2], 25)), 2)
    crowd = [stream.copy() for _ in range(5)]
    alone = [stream(chunk) for chunk in chunks] + [stream.flush()]
    many = [od.push_many(crowd, [chunk] * 5)[3] for chunk in chunks] + [crowd[3].flush()]
    for pieces in alone, many:
        got = od.concat(pieces, axis=axis)
        np.testing.assert_allclose(got, whole, atol=1e-4 * abs(whole).max())


@pytest.mark.filterwarnings("ignore:A window was not provided")
@pytest.mark.parametrize(
    ("name", "dynamo"),
    [(name, False) for name in CONSTRUCTS if name not in ONLY_DYNAMO]
    + [(name, True) for name in CONSTRUCTS if name not in ONLY_LEGACY],
)
def test_a_construct(name, dynamo, tmp_path):
    torch.manual_seed(0)
    module = CONSTRUCTS[name]()
    check(module, export(module, tmp_path / "m.onnx", dynamo), torch.randn(1, 1, 1200))


@pytest.mark.parametrize(("part", "shape"), [("encoder", (1, 1, 6400)), ("decoder", (1, 8, 70))])
def test_encodec(part, shape, tmp_path):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(0)
    config = transformers.EncodecConfig(num_filters=4, hidden_size=8, codebook_size=16)
    module, x = getattr(transformers.EncodecModel(config), part), torch.randn(shape)
    check(module, export(module, tmp_path / "m.onnx", False, x), x)
