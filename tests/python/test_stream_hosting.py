"""What a host does around its pushes: knobs, latency, many callers, and other weights."""

import threading

import numpy as np
import pytest
from streaming import BIAS, W3, W4, W5, Lambda, assert_close, noise, pad, random

import opdock as od


def amplifier(x, gain, tone):
    return od.conv(pad(x, 2, 0), W3 * od.exp(tone), BIAS) * gain


def test_a_control_holds_from_the_next_push():
    block, x = Lambda(amplifier), noise(1, 4, 24)
    examples = {"x": x[..., :8], "gain": od.ones(1), "tone": od.zeros((4, 1, 1))}
    stream = block.stream(examples, time_axis=2, controls=["gain", "tone"])
    settings = {"gain": np.ones(1, "f"), "tone": np.zeros((4, 1, 1), "f")}
    for first, change in (0, {}), (8, {"gain": 0.5}), (16, {"tone": noise(4, 1, 1), "gain": 2}):
        stream.set(**change)
        settings |= change
        part = slice(first, first + 8)
        assert_close(stream(x[..., part]), block(od.array(x), **settings)[..., part])
    restored = block.stream(examples, time_axis=2, controls=["gain", "tone"])
    restored.state = stream.state
    np.testing.assert_array_equal(restored(x), stream.copy()(x))


def test_mistakes_with_controls_are_named():
    block, examples = Lambda(amplifier), {"x": noise(1, 4, 8), "gain": od.ones(1), "tone": 0.0}
    with pytest.raises(ValueError, match='"gian", but its inputs are x, gain, tone'):
        block.stream(examples, time_axis=2, controls=["gian"])
    stream = block.stream(examples | {"tone": od.zeros(())}, time_axis=2, controls=["gain"])
    with pytest.raises(ValueError, match='no control "tone"; it has gain'):
        stream.set(tone=1)
    with pytest.raises(ValueError, match=r"\(3,?\)"):
        stream.set(gain=[1, 2, 3])


def test_a_push_sees_all_of_another_thread_s_setting_or_none():
    block = Lambda(lambda x, a, b: x + (a - b).sum())
    x, knob = od.zeros((1, 4)), od.zeros(512)
    stream = block.stream({"x": x, "a": knob, "b": knob}, time_axis=1, controls=["a", "b"])

    def turn():
        for value in range(3000):
            stream.set(a=value, b=value)

    thread = threading.Thread(target=turn)
    thread.start()
    while thread.is_alive():
        assert not stream(x).numpy().any()
    thread.join()


def framed(x):
    """Centred windows of 64, 16 apart, and the way back."""
    window = od.ones((1, 1, 64)) / 16
    frames = od.conv(x, window, stride=16, padding=32)
    return od.conv_transpose(frames, window, stride=16, padding=32)


LATE = {
    "causal": lambda x: od.conv(pad(x, 4, 0), W5[:1, :1]),
    "same": lambda x: od.conv(x, W5[:1, :1], padding=2),
    "framed": framed,
    "down and up": lambda x: od.conv_transpose(
        od.conv(x, W4[:1, :1], stride=2, padding=1), W4[:1, :1], stride=2, padding=1
    ),
}


@pytest.mark.parametrize("name", LATE)
def test_with_a_fixed_latency_any_n_samples_give_n(name):
    block, x = Lambda(LATE[name]), noise(1, 1, 640)
    stream = block.stream(x[..., :50], time_axis=2, fixed_latency=True)
    chunks = np.split(x, np.sort(random.integers(0, 640, 60)), 2)
    pieces = [stream(chunk).numpy() for chunk in chunks]
    assert [piece.shape for piece in pieces] == [chunk.shape for chunk in chunks]
    late = np.pad(block(x).numpy(), [(0, 0), (0, 0), (stream.latency, 0)])
    assert_close(np.concatenate([*pieces, stream.flush().numpy()], 2), late)


@pytest.mark.parametrize("is_fixed", [False, True])
@pytest.mark.parametrize("name", LATE)
def test_the_latency_is_where_a_primed_stream_puts_the_whole_result(name, is_fixed):
    block, x = Lambda(LATE[name]), noise(1, 1, 640)
    x[..., :128] = 0
    stream = block.stream(x[..., :64], time_axis=2, fixed_latency=is_fixed)
    stream.prime()
    assert stream.latency == stream.report()["outputs"][0]["latency"]
    assert_close(stream(x)[..., stream.latency :], block(x)[..., : 640 - stream.latency])
    assert stream.latency == {"causal": 0, "same": 2}.get(name, stream.latency)


def layers(seed, channels=24):
    od.seed(seed)
    net = od.nn.Sequential(
        od.nn.Conv1d(channels, 3, padding=1), od.nn.Tanh(), od.nn.Conv1d(4, 3, dilation=4)
    )
    net(noise(1, 4, 16))
    return net


@pytest.mark.parametrize("channels", [3, 24])
def test_each_of_many_streams_joins_skips_and_resets_on_its_own(channels):
    first = layers(0, channels).stream(noise(1, 4, 8), time_axis=2)
    other = layers(1, channels).stream(noise(1, 4, 8), time_axis=2)
    crowd, twins = [], []
    for step in range(25):
        for _ in range(2):
            crowd.append((first if step % 5 else other).copy())
            twins.append(crowd[-1].copy())
        if step % 4 == 3:
            crowd[step].reset(), twins[step].reset()
        sizes = random.choice([8, 8, 8, 8, 0, 3, 20, -1], len(crowd))
        chunks = [noise(1, 4, size) if size >= 0 else None for size in sizes]
        for got, twin, chunk in zip(od.push_many(crowd, chunks), twins, chunks, strict=True):
            assert got is None if chunk is None else assert_close(got, twin(chunk)) is None
    assert [each.state["frames"] for each in crowd] == [each.state["frames"] for each in twins]


def test_a_wrong_chunk_changes_none_of_many_streams():
    x = noise(1, 4, 8)
    streams = [layers(0).stream(x, time_axis=2) for _ in range(2)]
    with pytest.raises(ValueError, match=r"is float32 \(1, 3, 8\)"):
        od.push_many(streams, [x, x[:, 1:]])
    with pytest.raises(RuntimeError, match="twice"):
        od.push_many(streams * 2, [x] * 4)
    with pytest.raises(ValueError, match="2 streams, but 1 chunks"):
        od.push_many(streams, [x])
    assert [stream.state["frames"] for stream in streams] == ["0", "0"]


@pytest.mark.parametrize("channels", [3, 24])
def test_other_weights_reuse_the_plan(counted, channels):
    x, nets = noise(1, 4, 40), [layers(seed, channels) for seed in range(2)]
    wholes = [net(x).numpy() for net in nets]
    costs, streams = [], []
    for net in nets:
        before = counted("dispatches")
        streams.append(net.stream(x[..., :16], time_axis=2))
        costs.append(counted("dispatches") - before)
    assert costs[1] < costs[0] / 4
    for stream, whole in zip(streams, wholes, strict=True):
        assert_close(od.concat([stream(x), stream.flush()], axis=2), whole)
    assert streams[0].state["model"] != streams[1].state["model"]


def test_a_constant_of_the_forward_is_not_taken_for_a_weight():
    x = noise(1, 4, 8)
    blocks = [Lambda(lambda x, n=n: od.conv(x, W3, dilation=n) * n) for n in (1, 2)]
    streams = [block.stream(x, time_axis=2) for block in blocks]
    for stream, block in zip(streams, blocks, strict=True):
        assert_close(stream(x), block(x))


def test_a_stream_is_replaced_while_another_thread_pushes():
    def scaled(factor):
        examples = {"x": od.ones((1, 64)), "gain": od.ones(1)}
        block = Lambda(lambda x, gain: x * gain * factor)
        return block.stream(examples, time_axis=1, controls=["gain"])

    stream, others = scaled(1), [scaled(2), scaled(3)]
    stream.set(gain=10)
    thread = threading.Thread(target=lambda: [stream.replace(each) for each in others * 500])
    thread.start()
    while thread.is_alive():
        assert set(stream(od.ones((1, 64))).tolist()[0]) in ({10}, {20}, {30})
    thread.join()
    assert stream(od.ones((1, 1))).item() == 30
    with pytest.raises(ValueError, match="the new stream has inputs float32"):
        stream.replace(layers(0).stream(noise(1, 4, 8), time_axis=2))
