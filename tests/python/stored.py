"""The models behind the files in tests/compatibility/*/stored. As a script it writes such a folder.

Pickles name these classes, so they stay here as they are.
"""

import pickle
import sys
from pathlib import Path

import numpy as np

import opdock as od

FRAMES_BEFORE_SAVING = 37
STEPS_BEFORE_SAVING = 3
SETTINGS = {"sgd": {"lr": 0.05, "momentum": 0.9}, "adamw": {"lr": 0.01, "weight_decay": 0.1}}
DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64"


def wave(*shape, phase=0):
    return np.sin(phase + 0.7 * np.arange(np.prod(shape))).reshape(shape).astype(np.float32)


def filled(block, *examples):
    """With parameters that follow from no random generator."""
    block(*examples)
    for name, value in block.parameters().items():
        if value.dtype != od.float32:
            continue
        values = wave(*value.shape, phase=len(name))
        block.set_parameter(name, 1 + values / 2 if name.endswith("var") else values / 2)
    return block


def blank_network():
    nn = od.nn
    return nn.Sequential(
        nn.Dense(5, bias=False), nn.BatchNorm(), nn.Tanh(), nn.Dropout(0.25), nn.Dense(3)
    )


def network():
    return filled(blank_network(), wave(6, 4))


def train(net, trainer, steps):
    for _ in range(steps):
        with od.record():
            loss = od.squared_error(net(wave(6, 4, phase=trainer.steps)), wave(6, 3))
        loss.backward()
        trainer.step()


def trained(optimizer):
    net = network()
    od.random.seed(1)
    trainer = od.Trainer(net, optimizer, **SETTINGS[optimizer])
    train(net, trainer, STEPS_BEFORE_SAVING)
    return net, trainer


def tensors():
    counts = od.arange(12).reshape(1, 3, 2, 2)
    return {name: counts.astype(name) for name in DTYPES.split()}


class Effect(od.Block):
    """Its automatic state has histories, a delayed branch, two rates and a running sum."""

    def __init__(self):
        super().__init__()
        self.first = od.nn.Conv1d(4, 3, padding=1)
        self.wide = od.nn.Conv1d(4, 3, padding=4, dilation=4)
        self.down = od.nn.Conv1d(3, 4, stride=2)
        self.up = od.nn.ConvTranspose1d(2, 4, stride=2)

    def forward(self, x):
        x = od.tanh(self.first(x))
        x = od.max_pool(x + self.wide(x), 3, stride=1)
        return od.cumulative_sum(self.up(od.tanh(self.down(x))), axis=2)


class Echo(od.Block):
    """Has both kinds of explicit state: a circular buffer, and one that is overwritten."""

    def forward(self, x, history, total):
        window = od.concat([history, x], axis=2)
        sums = total + od.cumulative_sum(x, axis=2)
        return {"y": sums + window[..., :-4], "window": window[..., -4:], "sum": sums[..., -1:]}


SIGNAL = wave(1, 2, 96)


def stream_and_whole(kind, largest_push):
    """A new stream, and what it must give for all of SIGNAL."""
    chunk = SIGNAL[..., :largest_push]
    if kind == "automatic":
        effect = filled(Effect(), SIGNAL)
        return effect.stream(chunk, time_axis=2), effect(SIGNAL)
    state = {"history": od.zeros((1, 2, 4)), "total": od.zeros((1, 2, 1))}
    pairs = {"history": "window", "total": "sum"}
    stream = Echo().stream({"x": chunk, **state}, time_axis=2, state=pairs, real_time=False)
    return stream, Echo()(SIGNAL, **state)["y"]


# Since 1.1.

FINE_TUNING = {
    "lr": 0.05,
    "warmup_steps": 4,
    "cosine_steps": 6,
    "min_lr": 0.01,
    "clip_norm": 0.5,
    "clip_value": 0.2,
    "groups": {"*.bias": {"lr": 0.1}, "0": {"weight_decay": 0.2}},
}


def fine_tuned():
    net = network()
    od.random.seed(1)
    trainer = od.Trainer(net, "adam", **FINE_TUNING)
    train(net, trainer, STEPS_BEFORE_SAVING)
    return net, trainer


class Pedal(od.Block):
    """Has a recurrent state, a buffer, parameters in a list, and an input that is a control."""

    def __init__(self):
        super().__init__()
        self.cell = od.nn.LSTM(input_size=2, hidden_size=3, batch_first=True)
        self.taps = [od.zeros((2, 3, 3))]
        self.register_buffer("level", od.zeros(1))

    def forward(self, x, gain):
        hidden, _ = self.cell(x.mT * gain)
        return od.conv(hidden.mT, self.taps[0], padding=1) + self.level


GAIN = np.full(1, 0.5, np.float32)


def pedal():
    return filled(Pedal(), SIGNAL, GAIN)


def controlled_stream(largest_push):
    examples = {"x": SIGNAL[..., :largest_push], "gain": np.ones(1, np.float32)}
    return pedal().stream(examples, time_axis=2, controls=["gain"], fixed_latency=True)


def write(folder):
    od.save_tensors(folder / "tensors.safetensors", {**tensors(), "note": "é"})
    network().save_parameters(folder / "parameters.safetensors")
    network().export(folder / "network.onnx", wave(6, 4))
    for optimizer in SETTINGS:
        extra = {"epoch": "2", "order": od.arange(3)}
        trained(optimizer)[1].save(folder / f"checkpoint-{optimizer}.safetensors", extra)
    for kind in ("automatic", "explicit"):
        stream, _ = stream_and_whole(kind, 16)
        stream(SIGNAL[..., :FRAMES_BEFORE_SAVING])
        stream.save(folder / f"stream-{kind}.safetensors")
    blocked = tensors()["float32"].to(layout="nChw8c")
    objects = {"tensor": blocked, "network": network(), "own": filled(Effect(), SIGNAL)}
    (folder / "objects.pickle").write_bytes(pickle.dumps(objects))

    fine_tuned()[1].save(folder / "checkpoint-fine-tuning.safetensors")
    stream = controlled_stream(16)
    stream.set(gain=GAIN)
    stream(SIGNAL[..., :FRAMES_BEFORE_SAVING])
    stream.save(folder / "stream-controlled.safetensors")
    (folder / "pedal.pickle").write_bytes(pickle.dumps(pedal()))


if __name__ == "__main__":
    import stored  # so that pickles name this module, and not __main__

    stored.write(Path(sys.argv[1]))
