"""What each release stored opens, whole, and means what it did."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import stored
from stored import wave

import opdock as od

RELEASES = sorted((Path(__file__).parents[1] / "compatibility").glob("*/stored"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.parent.name)
def folder(request):
    return request.param


@pytest.fixture(params=RELEASES[1:], ids=lambda path: path.parent.name)
def since_1_1(request):
    return request.param


def assert_same_parameters(got, expected, atol=0):
    assert list(got.parameters()) == list(expected.parameters())
    for name, value in expected.parameters().items():
        np.testing.assert_allclose(got.parameters()[name], value, rtol=0, atol=atol, err_msg=name)


def test_policy(folder, policy):
    od.configure(folder / "policy.toml")
    x = od.ones((1, 8, 4, 4)).to(layout="nChw8c")
    with od.explain() as records:
        od.relu(x), od.exp(x), od.relu(od.ones(3))
    assert [record["backend"] for record in records][:2] == ["reference", "simd"]
    assert records[-1]["backend"] == "simd"
    assert "onednn" not in [
        plugin["name"] for plugin in od.plugins() if plugin["status"] == "loaded"
    ]


def test_tensors(folder):
    loaded = od.load_tensors(folder / "tensors.safetensors")
    assert loaded.pop("note") == "é"
    expected = stored.tensors()
    assert loaded.keys() == expected.keys()
    for name, tensor in loaded.items():
        assert (tensor.dtype, tensor.tolist()) == (expected[name].dtype, expected[name].tolist())


def test_parameters(folder):
    net = stored.blank_network()
    net.load_parameters(folder / "parameters.safetensors")
    assert_same_parameters(net, stored.network(), atol=1e-7)


def test_exported_model(folder):
    x = wave(2, 4)
    np.testing.assert_allclose(od.load(folder / "network.onnx")(x), stored.network()(x), atol=1e-6)


@pytest.mark.parametrize("optimizer", stored.SETTINGS)
def test_training_goes_on_from_a_checkpoint(folder, optimizer):
    unbroken, trainer = stored.trained(optimizer)
    stored.train(unbroken, trainer, 2)

    net = stored.blank_network()
    trainer = od.Trainer(net, optimizer, lr=1)
    extra = trainer.load(folder / f"checkpoint-{optimizer}.safetensors")
    assert (extra["epoch"], extra["order"].tolist()) == ("2", [0, 1, 2])
    assert trainer.steps == stored.STEPS_BEFORE_SAVING
    stored.train(net, trainer, 2)
    assert_same_parameters(net, unbroken, atol=1e-5)


@pytest.mark.parametrize("largest_push", [16, 5])
@pytest.mark.parametrize("kind", ["automatic", "explicit"])
def test_a_signal_goes_on_from_a_saved_state(folder, kind, largest_push):
    stream, whole = stored.stream_and_whole(kind, largest_push)
    stream.load(folder / f"stream-{kind}.safetensors")
    rest = od.concat(
        [stream(stored.SIGNAL[..., stored.FRAMES_BEFORE_SAVING :]), stream.flush()], axis=2
    )
    assert rest.shape[2] >= stored.SIGNAL.shape[2] - stored.FRAMES_BEFORE_SAVING
    np.testing.assert_allclose(rest, whole[..., -rest.shape[2] :], atol=1e-4)


def test_pickles(folder):
    objects = pickle.loads((folder / "objects.pickle").read_bytes())
    assert objects["tensor"].layout == "nChw8c"
    assert objects["tensor"].tolist() == stored.tensors()["float32"].tolist()
    for name, expected, x in [
        ("network", stored.network(), wave(2, 4)),
        ("own", stored.filled(stored.Effect(), stored.SIGNAL), stored.SIGNAL),
    ]:
        assert_same_parameters(objects[name], expected, atol=1e-7)
        np.testing.assert_allclose(objects[name](x), expected(x), atol=1e-4)


def test_a_checkpoint_keeps_its_schedule_clipping_and_groups(since_1_1):
    unbroken, trainer = stored.fine_tuned()
    stored.train(unbroken, trainer, 4)

    net = stored.blank_network()
    resumed = od.Trainer(net, "adam")
    resumed.load(since_1_1 / "checkpoint-fine-tuning.safetensors")
    stored.train(net, resumed, 4)
    assert resumed.settings == trainer.settings
    assert_same_parameters(net, unbroken, atol=1e-5)


@pytest.mark.parametrize("largest_push", [16, 5])
def test_a_saved_state_keeps_its_controls_and_latency(since_1_1, largest_push):
    stream = stored.controlled_stream(largest_push)
    stream.load(since_1_1 / "stream-controlled.safetensors")
    rest = stream(stored.SIGNAL[..., stored.FRAMES_BEFORE_SAVING :])
    whole = stored.pedal()(stored.SIGNAL, stored.GAIN)
    start = stored.FRAMES_BEFORE_SAVING - stream.latency
    np.testing.assert_allclose(rest, whole[..., start : -stream.latency], atol=1e-4)


def test_a_pickle_keeps_buffers_and_parameters_in_lists(since_1_1):
    pedal, expected = pickle.loads((since_1_1 / "pedal.pickle").read_bytes()), stored.pedal()
    assert_same_parameters(pedal, expected, atol=1e-7)
    inputs = stored.SIGNAL, stored.GAIN
    np.testing.assert_allclose(pedal(*inputs), expected(*inputs), atol=1e-4)
