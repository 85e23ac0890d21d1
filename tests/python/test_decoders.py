"""A language model with a cache, called as a host that generates text calls it."""

import runpy
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest

import opdock as od

tiny_decoder = pytest.importorskip("tiny_decoder")

SAMPLE = Path(__file__).resolve().parents[2] / "samples/python/generate.py"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tiny_decoder.export(tmp_path_factory.mktemp("decoder") / "model.onnx")


class Conversation:
    """Feeds our model its own results, and checks each against ONNX Runtime's."""

    def __init__(self, model, path, batch=1):
        self.model, self.peer = model, ort.InferenceSession(path)
        shape = (batch, tiny_decoder.KEY_HEADS, 0, tiny_decoder.SIZE)
        self.ours = self.theirs = [np.zeros(shape, "f")] * (2 * tiny_decoder.LAYERS)

    def fork(self):
        other = object.__new__(Conversation)
        other.__dict__ = dict(self.__dict__)
        return other

    def reorder(self, order):
        self.ours = [each[np.array(order)] for each in self.ours]
        self.theirs = [each[order] for each in self.theirs]

    def say(self, count, seed):
        batch, _, known, _ = self.theirs[0].shape
        tokens = np.random.default_rng(seed).integers(tiny_decoder.WORDS, size=(batch, count))
        mask = np.ones((batch, known + count), "i8")
        mask[1:, 1:2] = 0
        given = [tokens, mask, np.tile(np.arange(known, known + count), (batch, 1))]
        logits, *self.ours = self.model(*given, *self.ours)
        names = [port.name for port in self.peer.get_inputs()]
        expected, *self.theirs = self.peer.run(
            None, dict(zip(names, given + self.theirs, strict=True))
        )
        np.testing.assert_allclose(logits.numpy(), expected, atol=1e-4 * np.abs(expected).max())


def test_ports_keep_the_names_of_open_axes(path):
    model = od.load(path)
    assert model.inputs[0].axes == ("batch_size", "sequence_length")
    assert model.inputs[3].axes == ("batch_size", None, "past_sequence_length", None)


def test_a_token_needs_no_trace_no_pack_and_no_copy_of_the_cache(path, counted):
    talk = Conversation(od.load(path), path)
    for seed, count in enumerate([200, 1, 1, 1]):
        talk.say(count, seed)
    before = od.counters()
    for seed in range(60):
        talk.say(1, seed)
    risen = {name: count - before[name] for name, count in od.counters().items()}
    assert counted("traces") <= 2
    assert (risen["traces"], risen["templates"], risen["packs"]) == (0, 0, 0)
    cache_bytes = sum(each.nbytes for each in talk.theirs)
    assert risen["bytes_copied"] + risen["reorder_bytes"] < 60 * cache_bytes / 10
    assert risen["appends"] >= 55 * len(talk.ours)


def test_the_spelled_attention_is_one_kernel(path):
    talk = Conversation(od.load(path), path)
    for count in 40, 1:
        with od.explain() as records:
            talk.say(count, 0)
        operators = [record["op"] for record in records]
        assert operators.count("attention") == tiny_decoder.LAYERS
        assert "softmax" not in operators


def test_forks_of_a_cache_do_not_see_each_other(path):
    first = Conversation(od.load(path), path)
    for seed, count in enumerate([7, 1, 1]):
        first.say(count, seed)
    second = first.fork()
    for seed in range(6):
        first.say(1, seed)
        second.say(1 + seed % 2, 100 + seed)


def test_beams_can_be_reordered(path):
    talk = Conversation(od.load(path), path, batch=3)
    talk.say(5, 0)
    for seed, order in enumerate([[0, 0, 1], [2, 1, 0], [0, 1, 2], [1, 1], [1, 0, 0, 1]]):
        talk.reorder(order)
        talk.say(1, seed)
        talk.say(1, seed + 50)


def test_threads_talk_to_one_model_at_once(path):
    model = od.load(path)

    def talk(seed):
        own = Conversation(model, path, batch=1 + seed % 2)
        for count in [3 + 5 * seed, *[1] * 20]:
            own.say(count, seed + count)

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(talk, range(8)))


def test_a_mask_of_the_wrong_length_is_named_and_the_model_goes_on(path):
    talk = Conversation(od.load(path), path)
    talk.say(4, 0)
    tokens = np.zeros((1, 2), "i8")
    with pytest.raises(ValueError, match='node .*"attention_mask", whose.*past_sequence_length'):
        talk.model(tokens, np.ones((1, 3), "i8"), tokens, *talk.ours)
    talk.say(1, 1)


def test_an_export_keeps_its_open_axes(path, tmp_path):
    model = od.load(path)
    tokens = np.zeros((2, 3), "i8")
    past = [np.zeros((2, tiny_decoder.KEY_HEADS, 5, tiny_decoder.SIZE), "f")] * 4
    model.export(tmp_path / "again.onnx", tokens, np.ones((2, 8), "i8"), tokens, *past)
    assert [port.axes for port in od.load(tmp_path / "again.onnx").inputs] == [
        port.axes for port in model.inputs
    ]
    talk = Conversation(model, tmp_path / "again.onnx", batch=3)
    for count in 9, 1, 2:
        talk.say(count, count)


def test_the_sample_generates_what_whole_prompts_give(path):
    generate = runpy.run_path(str(SAMPLE))["generate"]
    model, text = od.load(path), [5, 17, 3]
    for token in islice(generate(model, text[:]), 12):
        assert token == next(generate(model, text))
        text.append(token)
