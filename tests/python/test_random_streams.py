"""Seeded random models along time: their streams give what one call on the whole signal gives."""

import numpy as np
import pytest

import opdock as od

CHANNELS = 3


class RandomModel(od.Block):
    """A graph of layers that each take and give (batch, CHANNELS, time)."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.batch = self.pick(1, 2)
        self.steps = []
        rates = [1.0]
        for index in range(self.pick(1, 7)):
            first = index if self.pick(0, 2) else self.pick(0, index)
            others = [i for i, rate in enumerate(rates) if rate == rates[first] and i != first]
            if others and not self.pick(0, 2):
                other = int(self.random.choice(others))
                self.steps.append((self.join(), (first, other)))
                rates.append(rates[first])
            else:
                kind = str(self.random.choice(self.KINDS))
                layer, rate = getattr(self, kind)()
                self.steps.append((layer, (first,)))
                rates.append(rates[first] * rate)
        self.results = sorted({len(self.steps), self.pick(0, 3 * len(self.steps)) % len(rates)})

    def forward(self, x):
        values = [x]
        for layer, operands in self.steps:
            if len(operands) > 1 and any(value.shape[2] == 0 for value in values):
                raise ValueError("a join would cut so short a signal in another way")
            values.append(layer(*(values[i] for i in operands)))
        return tuple(values[i] for i in self.results)

    def pick(self, low, high):
        return int(self.random.integers(low, high + 1))

    def noise(self, *shape):
        return self.random.uniform(-1, 1, shape).astype(np.float32)

    def weight(self, *shape):
        return od.array(self.noise(*shape) / 2)

    def stride(self):
        return max(self.pick(-1, 3), 1)

    KINDS = ("conv", "conv", "spread", "pool", "padded", "cut", "per_frame", "recurrent", "idiom")
    KINDS += ("residual", "waveform", "waveform")

    def conv(self):
        groups = CHANNELS if self.pick(0, 1) else 1
        w, b = self.weight(CHANNELS, CHANNELS // groups, self.pick(1, 4)), self.weight(CHANNELS)
        stride, dilation = self.stride(), self.pick(1, 3)
        padding = (max(self.pick(-2, 4), 0), max(self.pick(-2, 4), 0))
        options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
        return lambda x: od.conv(x, w, b, **options), 1 / stride

    def spread(self):
        w, b = self.weight(CHANNELS, CHANNELS, self.pick(1, 5)), self.weight(CHANNELS)
        stride, dilation = self.stride(), self.pick(1, 2)
        options = {
            "stride": stride,
            "dilation": dilation,
            "padding": (self.pick(0, 3), self.pick(0, 3)),
            "output_padding": self.pick(0, max(stride, dilation) - 1),
        }
        return lambda x: od.conv_transpose(x, w, b, **options), stride

    def pool(self):
        window, stride = self.pick(1, 4), self.stride()
        options = {
            "stride": stride,
            "padding": (self.pick(0, window - 1), self.pick(0, window - 1)),
        }
        if self.pick(0, 1):
            options["ceil_mode"] = bool(self.pick(0, 1))
            return lambda x: od.max_pool(x, window, **options), 1 / stride
        options["count_padding"] = bool(self.pick(0, 1))
        return lambda x: od.avg_pool(x, window, **options), 1 / stride

    def padded(self):
        before, after, value = self.pick(0, 5), max(self.pick(-3, 3), 0), self.pick(0, 1) / 2
        return lambda x: od.ops.pad(x, value, before=(0, 0, before), after=(0, 0, after)), 1

    def cut(self):
        begin, end, step = self.pick(0, 4), -self.pick(0, 4) or None, self.stride()
        return lambda x: x[..., begin:end:step], 1 / step

    def per_frame(self):
        w, scale = self.weight(CHANNELS, CHANNELS), self.weight(CHANNELS)
        layers = [
            od.tanh,
            lambda x: od.ops.layer_norm(x, scale[:, None], axes=(1,), epsilon=0.1),
            lambda x: od.relu(x) * scale[:, None],
            lambda x: (x.transpose(0, 2, 1) @ w).transpose(0, 2, 1),
            lambda x: w @ x,
            lambda x: od.ops.softmax(x, axes=(1,)),
            lambda x: x - x.mean(axis=1, keepdims=True),
            lambda x: od.concat([x[:, 1:], x[:, :1]], axis=1),
            lambda x: od.stack([x, -2 * x], axis=1).reshape(self.batch, 2, CHANNELS, -1).sum(1),
            lambda x: x[:, ::-1],
        ]
        return layers[self.pick(0, len(layers) - 1)], 1

    def idiom(self):
        count, voice = self.pick(1, 3), self.weight(self.batch, 1, 1)
        zeros, halves = (od.full((self.batch, CHANNELS, count), value) for value in (0.0, 0.5))
        layers = [
            (lambda x: od.concat([zeros, x], axis=2), 1),
            (lambda x: od.concat([halves, zeros, x, halves], axis=2), 1),
            (lambda x: od.where(x > 0, x, od.zeros(x.shape)), 1),
            (lambda x: od.concat([od.broadcast_to(voice, x[:, :1].shape), x[:, 1:]], axis=1), 1),
            (lambda x: od.tanh(od.cumsum(x, axis=2) / 8), 1),
            (lambda x: od.repeat(x, count, axis=2), count),
            (lambda x: od.ops.resize(x, sizes=(count * x.shape[2],), mode="nearest"), count),
            (lambda x: od.stack([x, -x], axis=3).reshape(self.batch, CHANNELS, -1), 2),
        ]
        return layers[self.pick(0, len(layers) - 1)]

    def residual(self):
        wide, mix = self.weight(CHANNELS, CHANNELS, 3), self.weight(CHANNELS, CHANNELS, 1)
        dilation = self.pick(1, 8)

        def layer(x):
            inner = od.conv(x, wide, dilation=dilation, padding=(2 * dilation, 0))
            return x + od.conv(od.tanh(inner + od.conv(x, mix)), mix)

        return layer, 1

    def waveform(self):
        size, step, factor = self.pick(2, 7), self.stride(), self.pick(2, 3)
        before, after, dense = self.pick(0, 3), self.pick(0, 3), self.weight(CHANNELS, CHANNELS)
        gains = self.weight(size // 2 + 1, 1)

        def bordered(x, mode):
            if x.shape[2] <= max(before, after):
                raise ValueError("the signal is shorter than its border")
            return od.pad(x, [(0, 0), (0, 0), (before, after)], mode=mode)

        def steps(x):
            return od.arange(1, x.shape[2] + 1, dtype="float32")

        def merged(x):
            rows = x.transpose(0, 2, 1).reshape(-1, CHANNELS) @ dense
            return rows.reshape(self.batch, x.shape[2], CHANNELS).transpose(0, 2, 1)

        def attending(x):
            frames = x.transpose(0, 2, 1)[:, None]
            back = od.arange(x.shape[2])[:, None] - od.arange(x.shape[2])
            seen = (back >= 0) & (back < size)
            return od.attention(frames, frames, frames, mask=seen)[:, 0].transpose(0, 2, 1)

        def filtered(x):
            return od.irfft(od.rfft(od.unfold(x, 2, size, step)) * gains, size)[..., 1]

        layers = [
            (lambda x: bordered(x, "reflect"), 1),
            (lambda x: bordered(x, "edge"), 1),
            (filtered, 1 / step),
            (lambda x: od.ops.resize(x, sizes=(factor * x.shape[2],), mode="linear"), factor),
            (lambda x: od.concat([x[..., :1], x[..., 1:] - 0.9 * x[..., :-1]], axis=2), 1),
            (lambda x: x + od.sin(steps(x) / 5), 1),
            (lambda x: od.cumsum(x, axis=2) / steps(x), 1),
            (merged, 1),
            (attending, 1),
        ]
        return layers[self.pick(0, len(layers) - 1)]

    def recurrent(self):
        name, gates, states = [("lstm", 4, 2), ("gru", 3, 1), ("rnn", 1, 1)][self.pick(0, 2)]
        operands = [self.weight(gates * CHANNELS, CHANNELS) for _ in range(2)]
        operands += [self.weight(gates * CHANNELS) for _ in range(2)]
        operands += [self.weight(self.batch, CHANNELS) for _ in range(states)]
        run = getattr(od.ops, name)
        return lambda x: run(x.transpose(2, 0, 1), *operands)[0].transpose(1, 2, 0), 1

    def join(self):
        """Cuts the longer operand to the other's length, at its start or its end."""
        at_start, is_sum = self.pick(0, 1), self.pick(0, 1)

        def layer(a, b):
            length = min(a.shape[2], b.shape[2])
            a, b = (x[..., -length:] if at_start else x[..., :length] for x in (a, b))
            return a + b if is_sum else od.concat([a[:, :1], b[:, 1:]], axis=1)

        return layer


def listed(result):
    return list(result) if isinstance(result, tuple) else [result]


def check_signal(model, stream, length):
    """Pushes a signal in random pieces, moving to a twin now and then, and ends it."""
    report = stream.report()
    x = model.noise(model.batch, CHANNELS, length - length % report["whole_multiple"])
    try:
        whole = [y.numpy() for y in model(x)]
    except ValueError:
        whole = None  # too short for the model, but the stream must survive it
    pieces, done, most = [], 0, int(model.random.choice([1, report["largest_push"], 30]))
    while done < x.shape[2]:
        size = int(model.random.integers(0, most + 1))
        pieces.append(listed(stream(x[..., done : done + size])))
        done += size
        if model.random.random() < 0.1:
            state = stream.state
            example = model.noise(model.batch, CHANNELS, report["largest_push"])
            stream = model.stream(example, time_axis=2)
            stream.state = state
    pieces.append(listed(stream.flush()))
    for i, port in enumerate(report["outputs"]):
        own = [piece[i].numpy() for piece in pieces]
        assert most == 30 or max(piece.shape[2] for piece in own) <= port["most_frames"]
        if whole is not None:
            np.testing.assert_allclose(np.concatenate(own, 2), whole[i], rtol=1e-3, atol=1e-4)


def check_primed(model, stream):
    report = stream.report()
    x = model.noise(model.batch, CHANNELS, 3 * report["period"])
    stream.prime()
    for chunk in np.split(x, 3, axis=2):
        for y, port in zip(listed(stream(chunk)), report["outputs"], strict=True):
            assert y.shape[2] == port["frames"]
    assert stream.delay == 0


def check_crowd(model, stream):
    """Streams that are at different places get what they would alone."""
    stream.reset()
    crowd = [stream.copy() for _ in range(model.pick(3, 18))]
    twins = [stream.copy() for _ in crowd]
    for _ in range(6):
        usual = model.pick(1, 20)
        sizes = [usual if model.pick(0, 4) else model.pick(0, 20) for _ in crowd]
        chunks = [model.noise(model.batch, CHANNELS, size) for size in sizes]
        for got, twin, chunk in zip(od.push_many(crowd, chunks), twins, chunks, strict=True):
            for own, alone in zip(listed(got), listed(twin(chunk)), strict=True):
                np.testing.assert_allclose(own, alone, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("seed", range(150))
def test_a_random_model_streams(seed):
    model = RandomModel(seed)
    example = model.noise(model.batch, CHANNELS, model.pick(1, 10 if seed % 3 else 40))
    stream = model.stream(example, time_axis=2)
    for length in 97, 60, 23, 11, 5, 3, 2, 1:
        stream.reset()
        check_signal(model, stream, length)
    check_crowd(model, stream)
    check_primed(model, stream)
