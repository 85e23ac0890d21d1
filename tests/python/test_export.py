"""Tracing blocks, and exporting them to ONNX."""

import re

import numpy as np
import pytest
from exporting import Exported, Function, leaves, round_trip
from onnx import numpy_helper
from test_resnet_gradients import ours as resnet

import opdock as od
from opdock import nn

IMAGES = 2, 4, 6, 5
PLAIN_LAYERS = """ReLU ReLU6 Sigmoid Tanh SiLU Hardsigmoid Hardswish Softplus Mish LeakyReLU ELU
    GELU PReLU Softmax LogSoftmax Flatten Identity Dropout GlobalMaxPool GlobalAvgPool BatchNorm
    LayerNorm Sequential""".split()
LAYERS = [
    *((name, {}, IMAGES) for name in PLAIN_LAYERS),
    ("GELU", dict(approximate="tanh"), IMAGES),
    ("PReLU", dict(num_parameters=4), IMAGES),
    ("BatchNorm", dict(track_running_stats=False), IMAGES),
    ("LayerNorm", dict(normalized_shape=(6, 5), elementwise_affine=False), IMAGES),
    ("GroupNorm", dict(num_groups=2), IMAGES),
    ("InstanceNorm", dict(affine=True), IMAGES),
    ("RMSNorm", {}, IMAGES),
    ("Upsample", dict(scale_factor=2, mode="bilinear"), IMAGES),
    *(
        (name, dict(hidden_size=4, num_layers=2, batch_first=True, bidirectional=True), (2, 7, 3))
        for name in ("LSTM", "GRU")
    ),
    ("Dense", dict(out_features=3), IMAGES),
    ("Dense", dict(out_features=3, dtype="float16"), IMAGES),
    ("Embedding", dict(num_embeddings=9, embedding_dim=3), (2, 7)),
    ("MaxPool", dict(kernel_size=2, ceil_mode=True), IMAGES),
    ("AvgPool", dict(kernel_size=3, padding=1), IMAGES),
    *(
        ("Conv2d", dict(out_channels=2, kernel_size=3, padding=1, padding_mode=mode), IMAGES)
        for mode in ("reflect", "replicate", "circular")
    ),
    *(
        (f"{kind}{rank}d", dict(out_channels=6, kernel_size=2, stride=2), (2, 4, *[5] * rank))
        for kind in ("Conv", "ConvTranspose")
        for rank in (1, 2, 3)
    ),
]


def sample(*shape):
    return np.random.default_rng(0).normal(size=shape).astype("f4")


def train(net, x, labels, steps):
    trainer = od.Trainer(net, "sgd", lr=0.05)
    for _ in range(steps):
        with od.record():
            loss = od.cross_entropy(net(od.array(x)), labels)
        loss.backward()
        trainer.step()


@pytest.mark.parametrize(("name", "options", "shape"), LAYERS, ids=[each[0] for each in LAYERS])
def test_each_layer_exports_with_an_open_batch(name, options, shape, tmp_path):
    def batch(size):
        x = sample(size, *shape[1:]) * 3
        return np.abs(x).astype("i8") % 9 if name == "Embedding" else x

    exported = round_trip(getattr(nn, name)(**options), tmp_path, batch(shape[0]))
    if options.get("track_running_stats", True):
        assert exported.inputs["input"][0] == "batch"
        exported.check(batch(5))
    grown = [
        2 * n if isinstance(axis, str) else n
        for n, axis in zip(shape, exported.inputs["input"], strict=True)
    ]
    exported.check(np.resize(batch(shape[0]), grown))


def test_attention_exports_with_open_lengths(tmp_path):
    layer = nn.MultiheadAttention(8, 2, batch_first=True)
    exported = round_trip(layer, tmp_path, sample(2, 3, 8), sample(2, 5, 8), sample(2, 5, 8))
    exported.check(sample(4, 6, 8), sample(4, 7, 8), sample(4, 7, 8))


def test_every_layer_has_a_case():
    (plugin,) = (plugin for plugin in od.plugins() if plugin["name"] == "nn")
    tested = {name for name, _, _ in LAYERS} | {"MultiheadAttention"}
    assert set(plugin["block_types"]) == {f"nn.{name}" for name in tested}


def test_a_trained_mlp_keeps_its_parameters_under_their_paths(tmp_path, hybridized):
    x = sample(32, 12)
    net = nn.Sequential(nn.Dense(20), nn.ReLU(), nn.Dropout(), nn.Dense(3)).hybridize(hybridized)
    train(net, x, x[:, :3].argmax(1), 20)
    with od.record():  # which is training mode too
        exported = Exported(net, tmp_path / "mlp.onnx", x[:1])
        assert od.is_training()
    exported.check(x)
    assert (exported.inputs, exported.outputs) == (
        {"input": ["batch", 12]},
        {"output": ["batch", 3]},
    )
    stored = {each.name: numpy_helper.to_array(each) for each in exported.model.graph.initializer}
    np.testing.assert_equal(stored, {path: p.numpy() for path, p in net.parameters().items()})
    assert set(od.load(exported.path).parameters()) == set(stored)


def test_a_trained_resnet(tmp_path):
    net = resnet().hybridize()
    train(net, sample(4, 3, 32, 32), np.arange(4), 3)
    exported = round_trip(net, tmp_path, sample(1, 3, 32, 32)).check(sample(6, 3, 32, 32))
    exported.check(sample(2, 3, 45, 20))


@pytest.mark.parametrize("name", ["mnist", "guitar-tcn", "firered-vad", "gtcrn"])
def test_a_loaded_model_exports_again(name, models, tmp_path):
    model = od.load(models / name / "model.onnx")
    inputs = {
        port.name: np.load(models / name / "inputs" / f"{port.name}.npy") for port in model.inputs
    }
    if name == "guitar-tcn":
        inputs["input"] = inputs["input"][..., :14000]
    if name == "gtcrn":
        inputs["mix"] = inputs["mix"][:, :, 50:51]
    exported = round_trip(model, tmp_path, **inputs)
    assert list(exported.inputs) == [port.name for port in model.inputs]
    assert list(exported.outputs) == [port.name for port in model.outputs]


def test_a_branch_on_an_input_exports_once_that_input_is_a_constant(models, tmp_path):
    folder = models / "silero-vad"
    model = od.load(folder / "model.onnx")
    x, state, sr = (np.load(folder / "inputs" / f"{name}.npy") for name in ("input", "state", "sr"))
    x = x[:, :576]
    with pytest.raises(NotImplementedError, match=r"If node .* cannot be traced"):
        model.export(tmp_path / "model.onnx", x, state, sr)
    block = Function(lambda x, state: block.model(x, state, od.array(sr)))
    block.model = model
    round_trip(block, tmp_path, x, state)


def test_names_come_from_keywords_and_nesting(tmp_path):
    def forward(x, pair, scale, *, mask, state):
        return {"y": x * scale + pair[0] - pair[1], "none": None, "mask": [mask, state["h"] + 1]}

    x = sample(2, 3)
    exported = round_trip(forward, tmp_path, x, [x + 1, x + 3], 2.0, mask=x > 0, state={"h": x})
    assert list(exported.inputs) == ["input_0", "input_1_0", "input_1_1", "mask", "state_h"]
    assert list(exported.outputs) == ["y", "mask_0", "mask_1"]


def test_an_output_may_be_an_input_a_parameter_a_constant_or_another_output(tmp_path):
    class Echo(od.Block):
        def forward(self, x, unused):
            y = x + 1
            return {"x": x, "weight": self.weight, "ones": od.ones(3), "a": y, "b": y}

    block = Echo()
    block.weight = sample(4)
    exported = round_trip(block, tmp_path, x=sample(2, 3), unused=sample(7))
    assert list(exported.outputs) == ["x_2", "weight", "ones", "a", "b"]


def test_one_tensor_given_twice_is_two_inputs(tmp_path):
    x = od.array(sample(2, 3))
    round_trip(lambda a, b: a - b, tmp_path, x, x).check(x, x * 3)


def test_parameters_that_share_storage_keep_their_own_values(tmp_path):
    class Tied(od.Block):
        def forward(self, x):
            return x * self.first + self.second - self.again

    block, whole = Tied(), od.array(sample(2, 3))
    block.first, block.second, block.again = whole[0], whole[1], whole[0]
    exported = round_trip(block, tmp_path, sample(4, 3))
    assert [each.name for each in exported.model.graph.initializer] == ["first", "second"]


def test_layouts_vanish(tmp_path):
    class Blocked(od.Block):
        def forward(self, x):
            return (x * self.weight).to(layout="nChw4c")[:, 6::-3]

    block = Blocked()
    block.weight = od.array(sample(1, 11, 2, 3)).to(layout="nChw8c")
    exported = round_trip(block, tmp_path, od.array(sample(2, 11, 2, 3)).to(layout="nChw8c"))
    assert exported.types == ["Mul", "Slice"]


@pytest.mark.parametrize("example", [1, 4])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.reshape(x.shape[0] * 2, 3),
        lambda x: od.broadcast_to(x[:, :1], (x.shape[0], 9)),
        lambda x: od.concat([x, od.ones((x.shape[0], 2))], axis=1),
        lambda x: od.reshape(x[:, :1] * x[:, 0], (x.shape[0], x.shape[0], 1)),
        lambda x: od.concat([x, x])[1:] - x.mean(axis=0),
        lambda x: x[-3:],
        lambda x: od.sort(x, axis=1),
        lambda x: x + od.arange(x.shape[0])[:, None],
    ],
)
def test_the_batch_is_open_where_one_graph_serves_all_sizes(function, example, tmp_path):
    exported = round_trip(function, tmp_path, sample(example, 6))
    assert exported.inputs["input"][0] == "batch"
    for size in 1, 2, 7:
        exported.check(sample(size, 6))


def only_four(x):
    assert x.shape[0] == 4
    return x + 1


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x / x.shape[0], "a constant"),
        (lambda x: x + od.arange(1, x.shape[0] + 1)[:, None], "a constant"),
        (lambda x: x[: x.shape[0] // 2], "a constant"),
        (lambda x: x[: min(x.shape[0], 50)], "a constant"),
        (lambda x: od.stack([row + 1 for row in x]), "something else for a batch of 2"),
        (lambda x: od.squeeze(x), "something else for a batch of 1"),
        (lambda x: x + 1 if x.shape[0] < 100 else x - 1, "something else"),
        (lambda x: x.reshape(24), "a batch of 2 fails"),
        (only_four, "a batch of 2 fails"),
    ],
)
def test_otherwise_it_is_fixed_and_the_file_says_why(function, reason, tmp_path):
    exported = round_trip(function, tmp_path, sample(4, 6))
    assert exported.inputs["input"][0] == 4
    assert re.match(f"The batch size is fixed, because .*{reason}", exported.model.doc_string)


def in_chunks(rows):
    return lambda x: od.concat([x[i : i + rows] * 2 for i in range(0, x.shape[0], rows)])


def cleared(x):
    y = x * 1
    y[5000:6000] = 0
    return y


@pytest.mark.parametrize(
    "function",
    [
        in_chunks(256),
        in_chunks(100_000),
        cleared,
        lambda x: x[: min(len(x), 3_000_000)],
        lambda x: -x if len(x) == 7 else x + 1,
        lambda x: -x if len(x) == 300 else x + 1,
        lambda x: -x if len(x) % 1000 == 0 else x + 1,
        lambda x: x * (2 if 20 < len(x) < 24 else 3),
        lambda x: od.roll(x, 700, axis=0),
    ],
)
def test_a_size_far_from_the_example_fixes_the_batch_too(function, tmp_path):
    exported = round_trip(function, tmp_path, sample(1, 6))
    assert exported.inputs["input"][0] == 1
    assert exported.model.doc_string.startswith("The batch size is fixed")


def test_an_output_that_stops_growing_is_not_declared_as_the_batch(tmp_path):
    exported = round_trip(lambda x: x[:1000], tmp_path, sample(2, 6)).check(sample(1200, 6))
    assert exported.inputs["input"][0] == "batch"
    assert exported.outputs["output"][0] != "batch"


def test_tensors_that_forward_makes_bound_the_sizes_that_are_checked(tmp_path):
    def with_state(x):
        return x + od.zeros(x.shape)

    assert round_trip(with_state, tmp_path, sample(1, 512)).inputs["input"][0] == "batch"
    exported = round_trip(with_state, tmp_path, sample(1, 1 << 20))
    assert "too large to check" in exported.model.doc_string


def test_axes_that_have_one_extent_by_chance_are_kept_apart(tmp_path):
    exported = round_trip(lambda x, w: x @ w, tmp_path, sample(3, 3), sample(3, 5))
    assert exported.inputs == {
        "input_0": ["batch", "input_0_1"],
        "input_1": ["input_0_1", "input_1_1"],
    }
    exported.check(sample(8, 7), sample(7, 2))


def test_a_picture_is_open_but_for_its_channels(tmp_path):
    net = nn.Sequential(nn.Conv2d(8, 3, stride=2), nn.GroupNorm(2), nn.Conv2d(4, 3), nn.Flatten())
    exported = round_trip(net, tmp_path, sample(1, 3, 16, 16)).check(sample(2, 3, 9, 31))
    assert exported.inputs == {"input": ["batch", 3, "input_2", "input_3"]}
    assert not exported.model.doc_string


def test_a_length_is_open_through_plain_extents(tmp_path):
    def layer(x, mask):
        batch, steps, width = x.shape
        heads = od.transpose(
            (x + block.table[od.arange(steps)]).reshape(batch, steps, 2, 4), (0, 2, 1, 3)
        )
        seen = od.attention(heads, heads, heads, mask[:, None, None, :] > 0, causal=True)
        return od.transpose(seen, (0, 2, 1, 3)).reshape(batch * steps, width)

    block = Function(layer)
    block.table = od.array(sample(40, 8))
    exported = round_trip(block, tmp_path, sample(2, 6, 8), np.ones((2, 6), "i8"))
    assert exported.inputs["input_0"] == ["batch", "input_0_1", 8]
    for batch, steps in (1, 1), (3, 40), (5, 2):
        exported.check(sample(batch, steps, 8), np.ones((batch, steps), "i8"))


def test_an_axis_that_needs_another_graph_is_fixed_alone(tmp_path):
    exported = round_trip(lambda x: x * (2 if x.shape[1] < 90 else 3), tmp_path, sample(2, 5, 7))
    assert exported.inputs == {"input": ["batch", 5, "input_2"]}
    assert exported.model.doc_string.startswith("The axis input_1 is fixed, because a constant")


def test_an_interrupt_is_not_lost_among_the_other_batch_sizes(tmp_path):
    def interrupted(x):
        if x.shape[0] != 4:
            raise KeyboardInterrupt
        return x

    with pytest.raises(KeyboardInterrupt):
        Function(interrupted).export(tmp_path / "model.onnx", sample(4, 6))


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, NotImplementedError, "reads the elements"),
        (lambda x: 3, ValueError, "gives no tensor"),
        (lambda x: x.missing, AttributeError, "missing"),
    ],
)
def test_a_failed_export_leaves_the_old_file(function, error, message, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(b"old")
    with pytest.raises(error, match=message):
        Function(function).export(path, sample(1))
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


def test_bad_paths_are_refused(tmp_path):
    with pytest.raises(NotImplementedError, match=r"model\.pt.*\.onnx"):
        nn.ReLU().export(tmp_path / "model.pt", sample(2))
    with pytest.raises(FileNotFoundError):
        nn.ReLU().export(tmp_path / "absent" / "model.onnx", sample(2))
    assert list(tmp_path.iterdir()) == []


def test_a_trace_has_canonical_attributes_and_the_dtypes_that_operands_are_cast_to():
    net = nn.Sequential(nn.Conv2d(2, 3, padding=1, bias=False), nn.ReLU())
    graph = net.trace(np.zeros((1, 3, 4, 4), "uint8"))
    conv, relu = graph["nodes"]
    assert graph["inputs"] == [{"name": "input", "tensor": conv["inputs"][0]}]
    assert graph["outputs"] == [{"name": "output", "tensor": relu["outputs"][0]}]
    assert (conv["op"], conv["block"], relu["inputs"]) == (
        "conv",
        "nn.Sequential.0",
        conv["outputs"],
    )
    assert conv["attributes"] == dict(stride=(1, 1), padding=(1,) * 4, dilation=(1, 1), groups=1)
    assert conv["input_dtypes"] == ["float32", "float32"]
    x, weight = (graph["tensors"][i] for i in conv["inputs"])
    assert x == dict(dtype="uint8", shape=(1, 3, 4, 4), data=None, parameter=None)
    assert weight["parameter"] == "0.weight"
    np.testing.assert_equal(leaves(weight["data"]), leaves(net.parameter("0.weight")))


def test_a_trace_follows_the_mode_and_sets_no_parameter():
    x = sample(4, 3)
    assert nn.Dropout().trace(x)["nodes"] == []
    with od.training():
        assert "random_like" in [node["op"] for node in nn.Dropout().trace(x)["nodes"]]
        with pytest.raises(NotImplementedError, match="sets a parameter"):
            nn.BatchNorm().trace(x)
