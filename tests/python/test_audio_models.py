"""Real audio models on the simd kernels alone, called as their authors call them."""

import numpy as np
import onnx
import pytest

import opdock as od


class Model:
    def __init__(self, folder):
        self.block = od.load(folder / "model.onnx")
        self.names = [port.name for port in onnx.load(folder / "model.onnx").graph.output]
        self.inputs = {path.stem: np.load(path) for path in folder.glob("inputs/*.npy")}
        self.expected = {path.stem: np.load(path) for path in folder.glob("expected/*.npy")}

    def __call__(self, inputs):
        outputs = self.block(**inputs)
        return dict(zip(self.names, outputs if len(self.names) > 1 else [outputs], strict=True))

    def check(self, outputs):
        for name, wanted in self.expected.items():
            np.testing.assert_allclose(
                outputs[name], wanted, 0, 1e-4 * abs(wanted).max(), strict=True
            )


@pytest.fixture(autouse=True)
def simd_alone(policy):
    policy("""
        [plugins]
        disable = ["onednn"]
        [dispatch]
        fallback = "error"
        threads = 1
    """)


@pytest.mark.parametrize("name", ["guitar-tcn", "firered-vad"])
def test_whole_signals(models, name, hybridized):
    model = Model(models / name)
    model.block.hybridize(hybridized)
    outputs = model({name: od.array(x) for name, x in model.inputs.items()})
    model.check({name: y.numpy() for name, y in outputs.items()})


@pytest.mark.filterwarnings("error")  # a block that fell back to eager calls would warn
@pytest.mark.parametrize(
    ("name", "signal", "result", "axis", "states"),
    [
        (
            "gtcrn",
            "mix",
            "enh",
            2,
            {f"{x}_cache": f"{x}_cache_out" for x in ("conv", "tra", "inter")},
        ),
        ("silero-vad", "input", "output", 1, {"state": "stateN"}),
    ],
)
def test_frame_by_frame(models, name, signal, result, axis, states, hybridized):
    model = Model(models / name)
    model.block.hybridize(hybridized)
    inputs = {name: od.array(x) for name, x in model.inputs.items()}
    frames = []
    for frame in np.split(model.inputs[signal], model.expected[result].shape[axis], axis):
        outputs = model(inputs | {signal: od.array(frame)})
        inputs |= {state: outputs[source] for state, source in states.items()}
        frames.append(outputs[result].numpy())
    model.check(
        {name: y.numpy() for name, y in outputs.items()} | {result: np.concatenate(frames, axis)}
    )
