"""Streams of blocks: joined, the pushes give what one call gives, however the signal is split."""

import copy

import numpy as np
import pytest
from streaming import (
    BIAS,
    DENSE,
    DEPTHWISE,
    GROUPED,
    PLANE,
    W1,
    W3,
    W4,
    W5,
    Lambda,
    any_sizes,
    assert_close,
    listed,
    noise,
    pad,
    pushed,
    weight,
)

import opdock as od


def upsampled(x, factor, mode="nearest", **options):
    return od.ops.resize(x, sizes=(factor * x.shape[2],), mode=mode, **options)


def cropped(x):
    """Its strides do not divide the lengths that are traced first."""
    y = upsampled(od.max_pool(x, 7, ceil_mode=True), 7)
    return y[..., : x.shape[2]] + x


def tcn(x):
    for dilation in 1, 3, 9:
        x = od.relu(od.conv(x, W3, BIAS, dilation=dilation)) + od.conv(x, W1)[..., 2 * dilation :]
    return x


def unet(x):
    down = od.tanh(od.conv(x, W4, BIAS, stride=2, padding=1))
    deep = od.conv(down, W3, padding=1)
    up = od.conv_transpose(od.concat([down[:, :2], deep[:, 2:]], axis=1), W4, stride=2, padding=1)
    return up + x


def recurrent(name, gates, states, **options):
    operands = [weight(4 * gates, 4), weight(4 * gates, 4), weight(4 * gates), weight(4 * gates)]
    operands += [weight(2, 4) for _ in range(states)]

    def forward(x):
        steps = od.conv(x, W3, stride=2).transpose(2, 0, 1)
        y, *_ = getattr(od.ops, name)(steps, *operands, **options)
        return od.conv(y.transpose(1, 2, 0)[..., 1:], W3, padding=1)

    return forward


def within_frames(name, gates, states):
    operands = [weight(3 * gates, 2), weight(3 * gates, 3), weight(3 * gates), weight(3 * gates)]
    first = weight(1, 3)

    def forward(x):
        starts = [od.broadcast_to(first, (x.shape[2], 3))] * states
        y, h, *_ = getattr(od.ops, name)(x.transpose(1, 2, 0), *operands, *starts, reverse=True)
        return y[:, 1:], h

    return forward


# Each takes (2, 4, time).
MODELS = {
    "identity": lambda x: x,
    "per frame": lambda x: od.ops.softmax(x.transpose(0, 2, 1) @ DENSE).reshape(2, -1, 2, 3).sum(2),
    "valid": lambda x: od.conv(x, W5, BIAS, dilation=3),
    "same": lambda x: od.conv(od.conv(x, W3, BIAS, padding=1), W5, padding=4, dilation=2),
    "causal": lambda x: od.conv(pad(od.conv(pad(x, 2, 0), W3, BIAS), 6, 0), DEPTHWISE, groups=4),
    "strided": lambda x: od.conv(od.conv(x, W5, stride=3, padding=2), GROUPED, stride=2, groups=2),
    "stride past the taps": lambda x: od.conv(x, W3, stride=5),
    "wide padding": lambda x: od.conv(x, W3, BIAS, padding=5),
    "transposed": lambda x: od.conv_transpose(x, W5, BIAS, stride=2, padding=1, output_padding=1),
    "transposed with gaps": lambda x: od.conv_transpose(x, W3, BIAS, stride=4),
    "transposed, dilated": lambda x: od.conv_transpose(od.conv_transpose(x, W3, dilation=4), W4),
    "pools": lambda x: od.avg_pool(od.max_pool(x, 3, stride=2, padding=1), 4, stride=1),
    "last window": lambda x: od.max_pool(x, 3, stride=2, ceil_mode=True),
    "two paddings": lambda x: od.max_pool(x, 3, stride=1, padding=1) + od.conv(x, W3, padding=1),
    "pad and slice": lambda x: pad(x[..., 3:-2], 4, 3, 0.5)[:, 1:, 1::2],
    "difference": lambda x: x[..., 7:] - x[..., :-7],
    "plane": lambda x: od.conv(x[:, None], PLANE, padding=1, stride=(2, 1)),
    "lstm": recurrent("lstm", 4, 2),
    "gru": recurrent("gru", 3, 1),
    "zeros in front": lambda x: od.conv(od.concat([od.zeros((2, 4, 2)), x], axis=2), W3, BIAS),
    "zeros like": lambda x: od.maximum(x, od.zeros(x.shape)),
    "voice": lambda x: od.concat([od.broadcast_to(BIAS[:, None], x.shape), x], axis=1),
    "own divisor": lambda x: od.avg_pool(x[:, None], (3, 5), stride=(1, 2), padding=(1, 2)),
    "upsampled": lambda x: upsampled(x, 3, coordinates="asymmetric", rounding="floor"),
    "resized channels": lambda x: od.ops.resize(x, sizes=(7,), axes=(1,), mode="linear"),
    "shuffled": lambda x: x.reshape(2, 2, 2, -1).transpose(0, 1, 3, 2).reshape(2, 2, -1),
    "stacked frames": lambda x: x.transpose(0, 2, 1).reshape(2, -1, 12),
    "running sums": lambda x: (od.cumsum(x, axis=-1)[..., 2:], od.cumsum(x > 0, axis=2)),
    "cropped": cropped,
    "linear upsampling": lambda x: upsampled(x, 3, mode="linear"),
    "positions": lambda x: x + od.sin(od.arange(x.shape[2], dtype="float32") / 7),
    "spectra": lambda x: od.irfft(od.rfft(od.unfold(x, 2, 10, 3)) * 2, 10),
    "rnn": recurrent("rnn", 1, 1),
    "lstm within frames": within_frames("lstm", 4, 2),
    "gru within frames": within_frames("gru", 3, 1),
    "tcn": tcn,
    "unet": unet,
    "two rates": lambda x: (od.conv(x, W3), od.max_pool(x, 4)),
}


@pytest.mark.parametrize("name", MODELS)
def test_any_split_gives_the_whole_result(name):
    block = Lambda(MODELS[name])
    stream = block.stream(noise(2, 4, 12), time_axis=2)
    report = stream.report()
    for length, most in (120, 12), (78, 1), (101, 40):
        x = noise(2, 4, length - length % report["whole_multiple"])
        outputs = pushed(stream, x, 2, any_sizes(most))
        for pieces, port, whole in zip(outputs, report["outputs"], listed(block(x)), strict=True):
            assert_close(np.concatenate(pieces, port["time_axis"]), whole)
            counts = [piece.shape[port["time_axis"]] for piece in pieces]
            assert most > 12 or max(counts) <= port["most_frames"]


@pytest.mark.parametrize("stride", [2**12, 2**14])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, stride: od.conv(x, W1, stride=stride),
        lambda x, stride: od.conv(od.conv(x, W1, stride=64), W1, stride=stride // 64),
        lambda x, stride: od.max_pool(x, 1, stride=stride),
        lambda x, stride: x[..., ::stride],
    ],
    ids=["conv", "two convs", "max_pool", "slice"],
)
def test_a_stride_may_be_far_longer_than_its_window(function, stride):
    block, x = Lambda(lambda x: function(x, stride)), noise(1, 4, 3 * stride + 5)
    stream = block.stream(noise(1, 4, 64), time_axis=2)
    (pieces,) = pushed(stream, x, 2, any_sizes(5000))
    assert stream.report()["period"] == stride
    assert_close(np.concatenate(pieces, 2), block(x))


def test_a_push_gives_what_has_become_computable():
    stream = Lambda(lambda x: od.conv(x, W5, padding=(1, 2))).stream(noise(1, 4, 8), time_axis=-1)
    counts = [(stream(noise(1, 4, n)).shape[2], stream.delay) for n in (2, 1, 1, 8)]
    assert counts == [(0, 2), (0, 3), (1, 3), (8, 3)]
    assert (stream.report()["lookahead"], stream.flush().shape[2], stream.delay) == (2, 2, 0)


@pytest.mark.parametrize("name", ["tcn", "same", "causal", "unet"])
def test_a_primed_stream_gives_a_frame_for_each(name):
    block, x = Lambda(MODELS[name]), noise(2, 4, 40)
    stream = block.stream(noise(2, 4, 8), time_axis=2)
    stream(x)
    stream.prime()
    pieces = [stream(x[..., i : i + 4]).numpy() for i in range(0, 40, 4)]
    assert [piece.shape[2] for piece in pieces] == [4] * 10 and stream.delay == 0
    silence = np.zeros((2, 4, stream.report()["silence"]), np.float32)
    joined = np.concatenate([*pieces, stream.flush().numpy()], 2)
    whole = block(np.concatenate([silence, x], 2)).numpy()
    assert_close(joined, whole[..., -joined.shape[2] :])


def test_padding_does_not_count_as_primed():
    stream = Lambda(lambda x: pad(x, 1, 0) + pad(x[..., 4:], 5, 0)).stream(
        noise(1, 4, 8), time_axis=2
    )
    stream.prime()
    assert [stream(noise(1, 4, 1)).shape[2] for _ in range(8)] == [1] * 8


def test_a_signal_that_is_cut_away_leaves_its_padding():
    stream = Lambda(lambda x: pad(x[..., 4:], 1, 1, 0.5)).stream(noise(1, 1, 8), time_axis=2)
    assert od.concat([stream(noise(1, 1, 3)), stream.flush()], axis=2).tolist() == [[[0.5, 0.5]]]


def test_a_running_sum_does_not_drift():
    stream = Lambda(lambda x: od.cumsum(x, axis=0)).stream(noise(1), time_axis=0)
    assert stream(od.array([2.0**24] + [1.0] * 100))[-1].item() == 2**24 + 100


def test_signals_may_have_different_rates():
    block = Lambda(lambda x, pitch: od.conv(x, W3, padding=1) * upsampled(pitch, 7))
    x, pitch = noise(1, 4, 70), noise(1, 1, 10)
    stream = block.stream(x[..., :14], pitch[..., :2], time_axis={"0": 2, "1": 2})
    pieces = [stream(x[..., :7], pitch[..., :1]), stream(x[..., 7:], pitch[..., 1:])]
    assert stream.report()["granule"] == 7
    assert_close(od.concat([*pieces, stream.flush()], axis=2), block(x, pitch))


def test_several_signals_and_constants():
    block = Lambda(lambda a, b, gain, mode: od.conv(a, W3) * gain + b.transpose(0, 2, 1)[..., 2:])
    a, b, gain = noise(1, 4, 30), noise(1, 30, 4), noise(4, 1)
    examples = {"a": a[..., :8], "b": b[:, :8], "gain": gain, "mode": "any"}
    stream = block.stream(examples, time_axis={"a": 2, "b": 1})
    first, second = stream(a[..., :7], b[:, :7]), stream({"b": b[:, 7:], "a": a[..., 7:]})
    assert_close(od.concat([first, second], axis=2), block(a, b, gain, "any"))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x - x.mean(axis=2, keepdims=True), "mean: its result depends on the whole"),
        (lambda x: od.ops.softmax(x), "softmax: it works along the time axis"),
        (lambda x: x[..., ::-1], "slice: it reverses time"),
        (recurrent("gru", 3, 1, reverse=True), "gru: it runs backwards"),
        (lambda x: x[..., -5:], "slice: it keeps a fixed part"),
        (lambda x: x[..., x.shape[2] // 2 :], "slice: what it does depends on the length"),
        (lambda x: x / x.shape[2], "divide: it uses a constant that depends on the length"),
        (lambda x: x.transpose(0, 2, 1) @ x, "matmul: it pairs each frame with every other"),
        (lambda x: x.reshape(1, -1), "its batch and its time on one axis"),
        (lambda x: x + od.ops.random_like(x), "random_like: it is random"),
        (lambda x: od.avg_pool(x, 3, ceil_mode=True), "avg_pool: its divisor changes"),
        (lambda x: x[..., :100000], "slice: it keeps a fixed part"),
        (lambda x: x[..., -100000:], "slice: it keeps a fixed part"),
        (lambda x: od.concat([x, x], axis=2), "concat: it works along the time axis"),
        (lambda x: od.concat([W3[:2], x], axis=2), "concat: it works along the time axis"),
        (lambda x: x * od.full(x.shape, 1 / x.shape[2]), "multiply: it uses a constant that"),
        (lambda x: x + od.arange(x.shape[2], 0, -1), "it uses a constant that depends"),
        (lambda x: upsampled(x, 2, mode="cubic"), "upsampling streams only"),
        (lambda x: upsampled(x, 2, rounding="floor"), "upsampling streams only"),
        (lambda x: x if x.sum().item() else -x, "it reads the elements"),
    ],
)
def test_what_cannot_stream_is_refused_with_the_reason(function, reason):
    with pytest.raises(NotImplementedError, match=f"Lambda cannot stream: .*{reason}"):
        Lambda(function).stream(noise(2, 4, 8), time_axis=2)


def test_padding_that_follows_the_length_fixes_where_a_signal_may_end():
    block = Lambda(lambda x: od.conv(x, W3, stride=2, padding=(x.shape[2] % 2, 1)))
    stream, x = block.stream(noise(1, 4, 8), time_axis=2), noise(1, 4, 10)
    first = stream(x[..., :9])
    with pytest.raises(ValueError, match="must end on a multiple of 2"):
        stream.flush()
    assert_close(od.concat([first, stream(x[..., 9:]), stream.flush()], axis=2), block(x))


def test_real_time_can_be_waived():
    block, x = Lambda(lambda x: od.conv(x, W3.astype("float16"))), noise(1, 4, 8).astype("f2")
    with pytest.raises(NotImplementedError, match="conv: its kernel, reference.* is not safe"):
        block.stream(x, time_axis=2)
    stream = block.stream(x, time_axis=2, real_time=False)
    assert not stream.report()["real_time"]
    assert_close(stream(x), block(x))


def packed(x, caches):
    """Two circular buffers in one tensor."""
    kept = []
    for cache in caches[0], caches[1]:
        window = od.concat([cache, x], axis=2)
        kept.append(window[..., -4:])
        x = od.tanh(od.conv(window, W5)) + x
    return {"y": x, "next": od.stack(kept)}


def summed(x, caches):
    """State that is no circular buffer, with parts that change places."""
    y = od.cumsum(x, axis=2) + caches[0, ..., :1]
    return {"y": y, "next": od.stack([od.broadcast_to(y[..., -1:], (1, 4, 4)), caches[1] + 0])}


@pytest.mark.parametrize(("function", "rings"), [(packed, 2), (summed, 0)])
def test_explicit_state(function, rings):
    block, x, first = Lambda(function), noise(1, 4, 100), noise(2, 1, 4, 4)
    examples = {"x": x[..., :6], "caches": first}
    stream = block.stream(examples, time_axis=2, state={"caches": "next"}, real_time=False)
    assert stream.report()["rings"] == rings
    whole = block(x, first)
    for _ in range(2):
        assert_close(np.concatenate(pushed(stream, x, 2, any_sizes(9))[0], 2), whole["y"])
    stream(x)
    assert_close(stream.state["state.caches"], whole["next"])


@pytest.mark.parametrize("last", [lambda window: window[..., :-4], lambda w: od.conv(w, W5)])
def test_one_delay_line_feeds_another(last):
    def delays(x, c, b, a):
        first = od.concat([a, x], axis=2)
        second = od.concat([b, first[..., :-4]], axis=2)
        third = od.concat([c, second[..., 1:-3]], axis=2)
        return last(third), third[..., -4:], second[..., -4:], first[..., -4:]

    block, x, states = Lambda(delays), noise(1, 4, 100), list(noise(3, 1, 4, 4))
    stream = block.stream(x[..., :16], *states, time_axis=2, state={"1": "1", "2": "2", "3": "3"})
    assert stream.report()["rings"] == 3
    assert_close(np.concatenate(pushed(stream, x, 2, any_sizes(16))[0], 2), block(x, *states)[0])


def test_states_may_swap_or_pass_through():
    block = Lambda(lambda x, a, b, c: (x + a + c, b, a, c))
    one = np.ones((1, 1), np.float32)
    state = {"1": "1", "2": "2", "3": "3"}
    stream = block.stream(one, one, 2 * one, 10 * one, time_axis=1, state=state)
    assert [stream(one).item() for _ in range(3)] == [12, 13, 12]


def test_a_model_of_fixed_size_takes_whole_multiples():
    block = Lambda(lambda x, level: (x.reshape(1, 5).sum(1, keepdims=True) + level,) * 2)
    stream = block.stream(noise(1, 5), od.zeros((1, 1)), time_axis=1, state={"1": "1"})
    assert stream(np.ones((1, 15), np.float32)).tolist() == [[5, 10, 15]]
    with pytest.raises(ValueError, match="has 7 frames, but Lambda takes a whole multiple of 5"):
        stream(noise(1, 7))


def test_mistakes_are_named():
    block, examples = Lambda(packed), {"x": noise(1, 4, 6), "caches": noise(2, 1, 4, 4)}
    with pytest.raises(ValueError, match='output "nxet", but its outputs are y, next'):
        block.stream(examples, time_axis=2, state={"caches": "nxet"})
    with pytest.raises(ValueError, match='input "cache", but its inputs are x, caches'):
        block.stream(examples, time_axis=2, state={"cache": "next"})
    with pytest.raises(ValueError, match='"y" is .* so it cannot be the next "caches"'):
        block.stream(examples, time_axis=2, state={"caches": "y"})
    with pytest.raises(IndexError, match="the time axis is 3"):
        block.stream(examples, time_axis=3, state={"caches": "next"})
    with pytest.raises(ValueError, match='a time axis is given for "z"'):
        block.stream(examples, time_axis={"x": 2, "z": 2}, state={"caches": "next"})
    stream = block.stream(examples, time_axis=2, state={"caches": "next"})
    with pytest.raises(ValueError, match=r'chunk of "x" is float32 \(1, 3, 2\), but must be'):
        stream(noise(1, 3, 2))
    with pytest.raises(TypeError, match="is float64"):
        stream(np.zeros((1, 4, 2)))
    with pytest.raises(ValueError, match="one tensor for each of x, but got 0"):
        stream()


@pytest.mark.parametrize("name", ["unet", "tcn", "two paddings", "lstm"])
@pytest.mark.parametrize("first", [0, 3, 45])
def test_state_is_copied_saved_and_reset(name, first, tmp_path):
    block, x = Lambda(MODELS[name]), noise(2, 4, 80)
    stream = block.stream(x[..., :8], time_axis=2)
    stream(x[..., :first])
    stream.save(tmp_path / "state")
    twin, restored = copy.copy(stream), block.stream(x[..., :20], time_axis=2)
    restored(x)
    restored.load(tmp_path / "state")
    rest = stream(x[..., first:]).numpy()
    np.testing.assert_array_equal(twin(x[..., first:]).numpy(), rest)
    assert_close(restored(x[..., first:]), rest)
    stream.reset()
    assert_close(od.concat([stream(x), stream.flush()], axis=2), block(x))


def test_a_state_that_does_not_fit_changes_nothing():
    x = noise(2, 4, 60)
    stream, other = (Lambda(MODELS[name]).stream(x, time_axis=2) for name in ("tcn", "valid"))
    stream(x), other(x)
    good, twin = stream.state, stream.copy()
    for bad, message in [
        (other.state, "history"),
        ({}, "not the state of a stream"),
        (good | {"frames": "-1"}, "no count of frames"),
        (good | {"frames": "3"}, "must be float32"),
        (good | {"more": x}, "1 tensors too many"),
    ]:
        with pytest.raises(ValueError, match=message):
            stream.state = bad
    np.testing.assert_array_equal(stream(x).numpy(), twin(x).numpy())


def test_streams_share_one_model_and_keep_their_snapshot(counted):
    net, x = od.nn.Conv1d(64, 3, in_channels=64), noise(1, 64, 4)
    first, before = net.stream(x, time_axis=2), net(x).numpy()
    dispatches, in_use = counted("dispatches"), counted("bytes_in_use")
    streams = [net.stream(x, time_axis=2) for _ in range(1000)]
    assert (counted("dispatches"), counted("bytes_in_use")) == (dispatches, in_use)
    assert first.report()["state_bytes"] < 16 * x.nbytes
    net.weight *= 2
    assert_close(streams[-1](x), before)
    assert_close(net.stream(x, time_axis=2)(x), net(x))


def test_a_new_stream_sees_what_was_written_to_an_exposed_parameter():
    net, x, memory = od.nn.Conv1d(4, 3, in_channels=4), noise(1, 4, 8), noise(4, 4, 3)
    net.weight = od.from_dlpack(memory)
    first, before = net.stream(x, time_axis=2), net(x).numpy()
    memory *= 2
    assert_close(net.stream(x, time_axis=2)(x), net(x))
    assert_close(first(x), before)


def test_a_decaying_signal_has_no_denormals():
    block = Lambda(lambda x, level: (level * 0.5 + x,) * 2)
    stream = block.stream(od.zeros((1, 1)), od.ones((1, 1)), time_axis=1, state={"1": "1"})
    decay = stream(od.zeros((1, 140))).numpy()[0]
    assert decay[125] == 2.0**-126 and not decay[126:].any()
    assert (od.array(decay[125:126]) * 0.5).item() > 0  # the thread's own mode is back


def with_counter(function):
    return Lambda(lambda x, calls: (function(x), calls + 1))


def from_zeros(x):
    operands = [W1[..., 0].reshape(1, 16).repeat(12, axis=0)[:, :4], W3.reshape(12, 4)]
    y, _ = od.ops.gru(x.transpose(2, 0, 1), *operands, od.zeros(12), od.zeros(12), od.zeros((1, 4)))
    return y.transpose(1, 2, 0)


@pytest.mark.parametrize("frames", [1, 8])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: od.conv(x, W3, padding=1),
        lambda x: od.conv(x, W3, padding=(1000, 0), dilation=500),
        lambda x: od.conv(pad(x, 2, 0), W3),
        lambda x: od.conv(od.concat([od.zeros((1, 4, 2)), x], axis=2), W3),
        lambda x: od.max_pool(x, 3, stride=1, padding=1),
        lambda x: od.conv_transpose(x, W4, stride=2, padding=1),
        lambda x: od.conv(od.log(x), W3, padding=1),
        lambda x: od.cumsum(x, axis=2),
        from_zeros,
    ],
)
def test_the_stream_keeps_the_history_that_explicit_state_lacks(function, frames):
    x = noise(1, 4, 50)
    stream = with_counter(function).stream(
        x[..., :frames], od.zeros(1), time_axis=2, state={"1": "1"}
    )
    assert_close(np.concatenate(pushed(stream, x, 2, any_sizes(8))[0], 2), function(od.array(x)))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x - x.mean(axis=2, keepdims=True), "mean: its result depends on the whole"),
        (lambda x: x[..., ::-1], "slice: it reverses time"),
    ],
)
def test_explicit_state_must_give_the_same_for_any_split(function, reason):
    with pytest.raises(NotImplementedError, match=reason):
        with_counter(function).stream(noise(1, 4, 8), od.zeros(1), time_axis=2, state={"1": "1"})


def test_one_layer_may_have_a_cache_and_another_none():
    def forward(x, cache):
        window = od.concat([cache, od.conv(x, W3, padding=(2, 0))], axis=2)
        return window[..., :-300], window[..., -300:]

    block, x, first = Lambda(forward), noise(1, 4, 400), od.zeros((1, 4, 300))
    stream = block.stream(x[..., :8], first, time_axis=2, state={"1": "1"})
    assert_close(np.concatenate(pushed(stream, x, 2, any_sizes(8))[0], 2), block(x, first)[0])


def test_padding_that_reaches_no_result_is_fine_with_explicit_state():
    def forward(x, cache, calls):
        window = od.concat([cache, x], axis=2)
        y = od.conv(window, W3, padding=1)[..., 1:-1]
        return (
            od.conv(y[:, None], PLANE[..., :1], padding=(1, 0))[:, 0],
            window[..., -2:],
            calls + 1,
        )

    block, x, states = Lambda(forward), noise(1, 4, 50), (noise(1, 4, 2), od.zeros(1))
    stream = block.stream(x[..., :8], *states, time_axis=2, state={"1": "1", "2": "2"})
    assert_close(np.concatenate(pushed(stream, x, 2, any_sizes(8))[0], 2), block(x, *states)[0])


def two_layers(seed, activation=od.nn.Tanh):
    od.seed(seed)
    net = od.nn.Sequential(od.nn.Conv1d(16, 3, padding=1), activation(), od.nn.Conv1d(4, 3))
    net(noise(1, 4, 8))
    return net


def streams_of_one_shape():
    x, cached = noise(1, 4, 8), {"state": {"1": "1"}, "time_axis": 2}

    def echo(gain):
        def forward(x, cache):
            window = od.concat([cache, x], axis=2)
            return x + gain * window[..., :-4], window[..., -4:]

        return Lambda(forward).stream(x, od.zeros((1, 4, 4)), **cached)

    nudged = two_layers(0)
    nudged.parameter("2.bias")[0] += 1e-4
    yield echo(0.5), echo(0.501)
    yield [Lambda(lambda x, w=w: od.conv(x, w)).stream(x, time_axis=2) for w in (W3, W3[::-1])]
    for other in two_layers(1), two_layers(0, od.nn.ReLU), nudged:
        yield two_layers(0).stream(x, time_axis=2), other.stream(x, time_axis=2)


def test_the_state_of_another_model_with_the_same_rings_is_refused(tmp_path):
    x = noise(1, 4, 20)
    for stream, other in streams_of_one_shape():
        other(x)
        other.save(tmp_path / "state")
        twin = stream.copy()
        with pytest.raises(ValueError, match="that of another model .* or of other weights"):
            stream.load(tmp_path / "state")
        np.testing.assert_array_equal(stream(x).numpy(), twin(x).numpy())
        stream.state = {key: value for key, value in other.state.items() if key != "model"}


@pytest.mark.parametrize("is_explicit", [False, True])
def test_a_state_goes_to_another_process_with_another_policy(is_explicit, run_script, tmp_path):
    script = """
        import numpy as np
        import opdock as od
        od.configure(text={policy!r})
        od.set_threads({threads})
        table = np.sin(np.arange(48, dtype=np.float32)).reshape(4, 4, 3)

        class Net(od.Block):
            def __init__(self):
                self.bias = od.arange(4.0)

            def forward(self, x, *cache):
                window = od.concat([*cache, x], axis=2)
                y = od.ops.softmax(od.conv(window, od.exp(table), self.bias), axes=(1,))
                return (y + od.zeros(y.shape), window[..., -2:]) if cache else y

        caches, state = ([od.zeros((1, 4, 2))], {{"1": "1"}}) if {is_explicit} else ([], {{}})
        x = od.ones((1, 4, {frames}))
        stream = Net().stream(x, *caches, time_axis=2, state=state, real_time=False)
        stream(x)
        stream.{verb}({path!r})
        print(stream.state["frames"])
    """
    common = {"path": str(tmp_path / "state"), "is_explicit": is_explicit}
    run_script(script.format(policy="", threads=2, frames=16, verb="save", **common))
    policy = 'dispatch.prefer = ["reference"]'
    said = run_script(script.format(policy=policy, threads=1, frames=5, verb="load", **common))
    assert said == "16\n"


def test_a_state_outlasts_a_change_of_an_input_that_is_no_signal():
    block, x = Lambda(lambda x, gain: od.conv(x, W3) * gain), noise(1, 4, 8)
    soft, loud = (block.stream(x, od.full((), gain), time_axis=2) for gain in (1.0, 2.0))
    soft(x)
    loud.state = soft.state
    assert_close(loud(x), 2 * soft(x))


def biased_caches(x, first, second):
    first = od.concat([first, x], axis=2)
    second = od.concat([second, od.tanh(od.conv(first, W3, BIAS))], axis=2)
    return od.conv(second, W3, BIAS, dilation=50), first[..., -2:], second[..., -100:]


def leaky(x, level, calls):
    level = level + 0.01 * (x + BIAS[:, None] - level)
    return level, level, calls + 1


def biased(function):
    return lambda x: function(x + BIAS[:, None])


@pytest.mark.parametrize(
    ("function", "states"),
    [
        *((biased(MODELS[name]), []) for name in ("same", "causal", "pools", "lstm", "gru")),
        *((biased(MODELS[name]), []) for name in ("unet", "wide padding", "transposed, dilated")),
        (biased_caches, [(2, 4, 2), (2, 4, 100)]),
        (leaky, [(2, 4, 1), (1,)]),
    ],
)
def test_a_primed_stream_is_steady_in_silence_from_its_first_frame(function, states):
    pairs = {str(i): str(i) for i in range(1, len(states) + 1)}
    examples = od.zeros((2, 4, 1 if function is leaky else 8)), *map(od.zeros, states)
    stream = Lambda(function).stream(*examples, time_axis=2, state=pairs)
    stream.prime()
    share = stream.report()["outputs"][0]["frames"]
    y = stream(od.zeros((2, 4, 4000))).numpy().reshape(2, 4, -1, share)
    assert abs(y).max() > 0.01
    np.testing.assert_allclose(y, np.broadcast_to(y[:, :, -1:], y.shape), atol=1e-5)
    assert stream.state["silence"] == str(stream.report()["silence"])
    stream.prime()
    np.testing.assert_array_equal(stream(od.zeros((2, 4, 4000))).numpy().reshape(y.shape), y)


def test_priming_does_not_wait_for_what_never_comes_to_rest():
    stream = Lambda(lambda x: od.cumsum(x + 1, axis=0)).stream(noise(64), time_axis=0)
    stream.prime()
    assert stream(od.zeros(2)).tolist() == [1, 2]
