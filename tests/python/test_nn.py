import copy
import inspect
import re
import typing

import numpy as np
import pytest

import opdock as od
from opdock import nn

LAYERS = {
    name: kind
    for name, kind in vars(nn).items()
    if inspect.isclass(kind) and kind.__module__ == nn.__name__ and not name.startswith("_")
}


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, dtype=np.float32)


def assert_close(tensor, expected):
    np.testing.assert_allclose(tensor.numpy(), expected, rtol=1e-5, atol=1e-5)


def shapes(block):
    return {name: tensor.shape for name, tensor in block.parameters().items()}


def declared_options(kind):
    hints = inspect.get_annotations(kind.__init__)
    del hints["return"]
    if "options" in hints:
        hints |= inspect.get_annotations(typing.get_args(hints.pop("options"))[0])
    return set(hints)


def test_every_type_of_the_plugin_has_a_class():
    (plugin,) = (each for each in od.plugins() if each["name"] == "nn")
    assert {f"nn.{name}" for name in LAYERS} == set(plugin["block_types"])


@pytest.mark.parametrize("name", sorted(LAYERS.keys() - {"Sequential"}))
def test_a_class_declares_and_documents_the_options_of_its_type(name):
    with pytest.raises(ValueError, match="the options are|it takes none") as refusal:
        od.PluginBlock(f"nn.{name}", no_such_option=1)
    valid = set(re.findall(r"\w+", str(refusal.value).partition("the options are")[2]))
    kind = LAYERS[name]
    assert declared_options(kind) == valid
    assert kind.__doc__
    shown = f"{kind.__doc__} {kind.__init__.__doc__} {inspect.signature(kind.__init__)}"
    assert valid <= set(re.findall(r"\w+", shown))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def normalized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


@pytest.mark.parametrize(
    ("name", "arguments", "function"),
    [
        ("ReLU", (), lambda x: np.maximum(x, 0)),
        ("SiLU", (), lambda x: x * sigmoid(x)),
        ("LeakyReLU", (), lambda x: np.where(x > 0, x, 0.01 * x)),
        ("LeakyReLU", (0.2,), lambda x: np.where(x > 0, x, 0.2 * x)),
        ("ELU", (2,), lambda x: np.where(x > 0, x, 2 * np.expm1(x))),
        ("PReLU", (4, 0.5), lambda x: np.where(x > 0, x, 0.5 * x)),
        ("GELU", ("tanh",), lambda x: x * sigmoid(1.5957691 * (x + 0.044715 * x**3))),
        ("Softmax", (1,), lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True)),
        ("LogSoftmax", (), lambda x: x - np.log(np.exp(x).sum(-1, keepdims=True))),
        ("Flatten", (), lambda x: x.reshape(2, -1)),
        ("Flatten", (0, 1), lambda x: x.reshape(8, 6)),
        ("MaxPool", (2,), lambda x: x.reshape(2, 4, 3, 2).max(3)),
        ("MaxPool", (2, 1), lambda x: np.maximum(x[..., 1:], x[..., :-1])),
        ("AvgPool", (4, 4, 1), lambda x: x.reshape(2, 4, 2, 3).sum(3) / 4),
        ("GlobalAvgPool", (), lambda x: x.mean(2, keepdims=True)),
        ("LayerNorm", ((4, 6),), lambda x: normalized(x, (1, 2))),
        ("GroupNorm", (2, 4), lambda x: normalized(x.reshape(2, 2, -1), 2).reshape(x.shape)),
        ("BatchNorm", (4,), lambda x: x / np.sqrt(1 + 1e-5)),
        ("Dropout", (0.9,), lambda x: x),
    ],
)
def test_positional_arguments_reach_their_options(name, arguments, function):
    x = noise(2, 4, 6)
    assert_close(LAYERS[name](*arguments)(x), function(x))


def test_dense_infers_its_input_size():
    layer = nn.Dense(3)
    x = noise(2, 5)
    y = layer(x)
    assert shapes(layer) == {"weight": (3, 5), "bias": (3,)}
    assert_close(y, x @ layer.weight.numpy().T + layer.bias.numpy())


def test_convolutions_take_their_output_size_first():
    x = noise(1, 3, 8, 8)
    conv = nn.Conv2d(16, (3, 5), padding="same", bias=False)
    assert conv(x).shape == (1, 16, 8, 8)
    assert shapes(conv) == {"weight": (16, 3, 3, 5)}
    transposed = nn.ConvTranspose2d(4, 2, stride=2)
    assert transposed(x).shape == (1, 4, 16, 16)
    assert shapes(transposed) == {"weight": (3, 4, 2, 2), "bias": (4,)}


def test_embedding_zeroes_its_padding_row():
    assert_close(nn.Embedding(5, 2, 3, weight_init=7)(np.array([3, 1])), [[0, 0], [7, 7]])


def test_embedding_does_not_train_its_padding_row(hybridized):
    embedding = nn.Embedding(5, 1, padding_idx=3).hybridize(hybridized)
    with od.record():
        y = embedding(np.array([[3, 1], [-2, 1]]))
    y.backward(od.ones_like(y))
    assert_close(embedding.weight.grad, [[0], [2], [0], [0], [0]])


@pytest.mark.parametrize(("name", "slope"), [("Softplus", 0.5), ("ELU", 1)])
def test_a_smooth_activation_has_its_slope_at_zero(name, slope, hybridized):
    x = od.zeros(1)
    x.attach_grad()
    with od.record():
        y = LAYERS[name]().hybridize(hybridized)(x)
    y.backward(od.ones_like(y))
    assert_close(x.grad, [slope])


@pytest.mark.parametrize("dtype", [od.float64, np.float64, "float64"])
def test_initializers_and_any_spelling_of_a_dtype(dtype):
    layer = nn.Dense(4, in_features=50, weight_init=("uniform", 2, 3), dtype=dtype)
    weight = layer.weight.numpy()
    assert weight.dtype == np.float64
    assert 2 <= weight.min() < weight.max() <= 3


@pytest.mark.parametrize(("options", "mean"), [({}, 0.1), ({"momentum": None}, 1)])
def test_a_momentum_of_none_is_not_left_out(options, mean):
    norm = nn.BatchNorm(**options)
    with od.training():
        norm(np.ones((4, 1), np.float32))
    assert_close(norm.running_mean, [mean])


def test_a_subclass_of_a_layer_is_that_layer():
    class Pointwise(nn.Conv2d):
        def __init__(self, channels):
            super().__init__(channels, 1)

    assert Pointwise(5)(noise(1, 3, 2, 2)).shape == (1, 5, 2, 2)


def test_a_wrong_option_lists_the_right_ones():
    with pytest.raises(ValueError, match='no option "use_bias"; the options are .*bias'):
        nn.Dense(4, use_bias=False)


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("nn.Dense(4, 8)", "nn.Dense(8, in_features=4)"),
        ("nn.Dense(4, out_features=8)", "nn.Dense(8, in_features=4)"),
        ("nn.Conv2d(3, 16, 3)", "nn.Conv2d(16, 3, in_channels=3)"),
        ("nn.Conv1d(3, 16, kernel_size=5)", "nn.Conv1d(16, 5, in_channels=3)"),
        ("nn.Conv2d(3, 8, 5, 2, bias=False)", "(8, 5, in_channels=3, stride=2, bias=False)"),
        ("nn.ConvTranspose2d(3, 8, 4, 2, 1, 1)", "stride=2, padding=1, output_padding=1)"),
        ("nn.ReLU(inplace=True)", "leave out inplace"),
        ("nn.Dropout(0.1, inplace=True)", "leave out inplace"),
        ("nn.Linear(4, 8)", "write nn.Dense("),
        ("nn.BatchNorm2d", "write nn.BatchNorm,"),
        ("nn.Module", "write od.Block"),
        ("nn.Conv2D", "write nn.Conv2d("),
        ("nn.Sequential([nn.ReLU()])", "nn.Sequential(*blocks)"),
    ],
)
def test_other_libraries_spellings_are_answered_with_ours(typed, advice):
    with pytest.raises((TypeError, AttributeError), match=re.escape(advice)):
        eval(typed)


def test_pytorchs_keywords_work_as_they_are():
    conv = nn.Conv2d(in_channels=3, out_channels=16, kernel_size=5)
    assert conv.weight.shape == (16, 3, 5, 5)


def test_sequential_is_a_list_of_its_children():
    first, second, third = nn.Dense(4), nn.ReLU(), nn.Dense(2)
    net = nn.Sequential(first).append(second).add(third)
    assert len(net) == 3
    assert list(net) == [first, second, third]
    assert net[-1] is third
    assert list(net[:2]) == [first, second]
    with pytest.raises(IndexError, match="has 3 blocks"):
        net[3]
    with pytest.raises(TypeError):
        net.add(nn.ReLU(), np.tanh)
    assert len(net) == 3


@pytest.mark.parametrize("hybridized", [False, True])
def test_sequential_follows_changes_to_its_children(hybridized):
    class Double(od.Block):
        def forward(self, x):
            return x * 2

    x = noise(2, 3)
    net = nn.Sequential(Double(), nn.ReLU())
    net.hybridize(hybridized)
    assert_close(net(x), np.maximum(2 * x, 0))
    net[-1] = nn.Tanh()
    assert_close(net(x), np.tanh(2 * x))
    net.append(Double())
    assert_close(net(x), 2 * np.tanh(2 * x))


@pytest.mark.parametrize("name", sorted(LAYERS.keys() - {"Sequential"}))
def test_no_option_can_be_assigned(name):
    kind = LAYERS[name]
    _self, *parameters = inspect.signature(kind.__init__).parameters.values()
    required = [1 for p in parameters if p.default is p.empty and p.kind == p.POSITIONAL_OR_KEYWORD]
    named = {"LSTM": ["hidden_size"], "GRU": ["hidden_size"], "Upsample": ["size"]}.get(name, [])
    layer = kind(*required, **dict.fromkeys(named, 1))
    for block in layer, od.PluginBlock(layer.type_name, **layer.options), copy.deepcopy(layer):
        for option in declared_options(kind) - {"bias"}:
            with pytest.raises(AttributeError, match=f"new nn.{name} .* made with {option}=7"):
                setattr(block, option, 7)
        block.note = "any other attribute is the user's"


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("nn.Dropout(0.5).p = od.zeros(())", "option p is fixed"),
        ("nn.Dropout(0.5).options['p'] = 0.0", "options are fixed"),
        ("nn.Dropout(0.5).options = {}", "put a new nn.Dropout"),
        ("nn.Dropout().training = False", "with od.training"),
        ("nn.ReLU().forward = abs", "add a hook"),
        ("nn.Dense(2).bias = False", "takes a tensor"),
        ("nn.Dense(2, bias=False).bias = od.ones(2)", "option bias is fixed"),
        ("nn.BatchNorm(affine=False).weight = od.ones(2)", "made without a weight"),
    ],
)
def test_an_assignment_that_a_layer_would_ignore_is_an_error(typed, advice):
    with pytest.raises((TypeError, AttributeError), match=advice):
        exec(typed)


def test_a_subclass_may_keep_the_options_that_it_gave():
    class Noted(nn.Dropout):
        def __init__(self, p):
            super().__init__(p)
            self.p = p

    assert Noted(0.25).p == 0.25
