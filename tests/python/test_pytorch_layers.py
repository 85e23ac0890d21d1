"""Standard blocks against PyTorch's, whose state_dict they load as it is."""

import copy

import numpy as np
import pytest

import opdock as od
from opdock import nn

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def leaves(result):
    if isinstance(result, tuple | list):
        return [leaf for part in result for leaf in leaves(part)]
    return [] if result is None else [result]


def converted(value):
    if isinstance(value, tuple):
        return tuple(map(converted, value))
    return od.array(value.detach().numpy()) if torch.is_tensor(value) else value


def assert_near(ours, theirs):
    assert ours.shape == tuple(theirs.shape)
    np.testing.assert_allclose(ours.numpy(), theirs.detach().numpy(), rtol=1e-4, atol=2e-5)


def loaded(ours, theirs, hybridized):
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter.add_(torch.randn_like(parameter) / 10)
    ours.set_parameters({name: converted(value) for name, value in theirs.state_dict().items()})
    return ours.hybridize(hybridized)


def assert_alike(ours, theirs, *args, **kwargs):
    """In inference, and then in training with the gradients of the input and the parameters."""
    own_args = converted(args)
    own_kwargs = {name: converted(value) for name, value in kwargs.items()}
    inferred = zip(
        leaves(ours(*own_args, **own_kwargs)), leaves(theirs.eval()(*args, **kwargs)), strict=True
    )
    for got, expected in inferred:
        assert_near(got, expected)

    x = args[0].clone().requires_grad_()
    own_args[0].attach_grad()
    theirs.train().zero_grad()
    expected = leaves(theirs(x, *args[1:], **kwargs))
    upstream = [torch.randn_like(each) for each in expected]
    torch.autograd.backward(expected, upstream)
    with od.record():
        got = leaves(ours(*own_args, **own_kwargs))
    od.backward(got, [converted(each) for each in upstream])
    assert_near(own_args[0].grad, x.grad)
    for name, parameter in theirs.named_parameters():
        assert_near(ours.parameter(name).grad, parameter.grad)
    for name, buffer in theirs.named_buffers():
        assert_near(ours.parameter(name), buffer)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_layers": 3, "batch_first": True},
        {"num_layers": 2, "bidirectional": True},
        {"bias": False},
    ],
    ids=str,
)
def test_recurrent_layers(kind, options, hybridized):
    theirs = getattr(torch.nn, kind)(input_size=5, hidden_size=7, **options)
    ours = loaded(getattr(nn, kind)(input_size=5, hidden_size=7, **options), theirs, hybridized)
    for shape in (4, 3, 5), (6, 2, 5), (4, 5):
        x = torch.randn(shape)
        assert_alike(ours, theirs, x)
        _, state = theirs(x)
        state = tuple(map(torch.randn_like, state)) if kind == "LSTM" else torch.randn_like(state)
        assert_alike(ours, theirs, x, hx=state)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_a_recurrent_layer_is_traced_once_for_all_lengths(kind, counted):
    layer = getattr(nn, kind)(hidden_size=6, num_layers=2).hybridize()
    for steps in range(2, 9):
        assert layer(od.ones((steps, 3, 4)))[0].shape == (steps, 3, 6)
    assert counted("traces") == 1
    assert layer.parameter("weight_ih_l0").shape[1] == 4


class Tagger(od.Block):
    def __init__(self, kind):
        self.cells = getattr(nn, kind)(hidden_size=6, num_layers=2, batch_first=True)
        self.head = nn.Dense(2)

    def forward(self, x):
        return self.head(self.cells(x)[0])


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_recurrent_layers_stream(kind):
    net, x = Tagger(kind), od.random.normal(size=(2, 40, 3))
    whole = net(x)
    stream = net.stream(x[:, :16], time_axis=1)
    pieces = [stream(x[:, begin:end]) for begin, end in [(0, 1), (1, 17), (17, 22), (22, 40)]]
    np.testing.assert_allclose(od.concat(pieces, axis=1), whole, atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ((od.ones(5),), ValueError, r"must be \(steps, features\)"),
        ((od.ones((2, 3, 4)),), ValueError, "4 features, but the layer's input_size is 5"),
        ((od.ones((2, 3, 5)), od.ones((1, 3, 7))), TypeError, "a pair of tensors"),
        ((od.ones((2, 3, 5)), (od.ones((1, 2, 7)),) * 2), ValueError, r"must have \(1, 3, 7\)"),
    ],
)
def test_a_recurrent_layer_names_what_does_not_fit(arguments, error, words):
    with pytest.raises(error, match=words):
        nn.LSTM(5, 7)(*arguments)


@pytest.mark.parametrize("need_weights", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_first": True, "bias": False},
        {"kdim": 6, "vdim": 10},
        {"add_bias_kv": True, "add_zero_attn": True},
    ],
    ids=str,
)
def test_multihead_attention(options, need_weights, hybridized):
    theirs = torch.nn.MultiheadAttention(12, 3, **options)
    ours = loaded(nn.MultiheadAttention(12, 3, **options), theirs, hybridized)
    sizes = zip((5, 7, 7), (12, theirs.kdim, theirs.vdim), strict=True)
    steps_first = [torch.randn(steps, 2, size) for steps, size in sizes]
    qkv = [each.transpose(0, 1) if theirs.batch_first else each for each in steps_first]
    hidden = torch.arange(7) >= torch.tensor([[7], [4]])
    for masks in (
        {},
        {"key_padding_mask": hidden, "attn_mask": torch.ones(5, 7, dtype=torch.bool).triu(2)},
        {"attn_mask": torch.randn(6, 5, 7), "average_attn_weights": False},
    ):
        assert_alike(ours, theirs, *qkv, need_weights=need_weights, **masks)
    assert_alike(ours, theirs, *(each[:, 0] for each in steps_first), need_weights=need_weights)


@pytest.mark.parametrize("need_weights", [True, False])
def test_causal_attention_needs_no_mask(need_weights, hybridized):
    theirs = torch.nn.MultiheadAttention(8, 2)
    ours = loaded(nn.MultiheadAttention(8, 2), theirs, hybridized)
    x = torch.randn(6, 2, 8)
    expected, _ = theirs(x, x, x, attn_mask=torch.ones(6, 6, dtype=torch.bool).triu(1))
    assert_near(ours(*converted((x, x, x)), is_causal=True, need_weights=need_weights)[0], expected)


@pytest.mark.parametrize(
    ("shape", "options"),
    [(6, {}), ((5, 6), {"eps": 1e-2}), (6, {"elementwise_affine": False})],
)
def test_rms_norm(shape, options, hybridized):
    theirs = torch.nn.RMSNorm(shape, **options)
    ours = loaded(nn.RMSNorm(shape, **options), theirs, hybridized)
    assert_alike(ours, theirs, torch.randn(3, 5, 6))
    tiny = torch.randn(3, 5, 6) / 1e4  # where eps matters
    assert_near(ours(converted(tiny)), theirs(tiny))


@pytest.mark.parametrize("spatial", [(9,), (4, 5), (2, 3, 4)], ids=str)
@pytest.mark.parametrize(
    "options", [{}, {"affine": True, "track_running_stats": True, "momentum": 0.3}], ids=str
)
def test_instance_norm(spatial, options, hybridized):
    theirs = getattr(torch.nn, f"InstanceNorm{len(spatial)}d")(3, **options)
    ours = loaded(nn.InstanceNorm(3, **options), theirs, hybridized)
    for _ in range(2):
        assert_alike(ours, theirs, torch.randn(2, 3, *spatial) * 2 + 1)


@pytest.mark.parametrize(
    ("spatial", "options"),
    [
        ((5, 7), {"scale_factor": 2}),
        ((5, 7), {"scale_factor": (1.7, 0.6)}),
        ((5, 7), {"size": (8, 9), "mode": "nearest-exact"}),
        ((9,), {"scale_factor": 2.5, "mode": "linear"}),
        ((9,), {"scale_factor": 2.5, "mode": "linear", "recompute_scale_factor": True}),
        ((5, 7), {"size": 11, "mode": "bilinear", "align_corners": True}),
        ((5, 7), {"scale_factor": 1.5, "mode": "bicubic"}),
        ((3, 4, 5), {"scale_factor": 2, "mode": "trilinear"}),
    ],
    ids=str,
)
def test_upsample(spatial, options, hybridized):
    ours = nn.Upsample(**options).hybridize(hybridized)
    assert_alike(ours, torch.nn.Upsample(**options), torch.randn(2, 3, *spatial))


def test_a_block_in_inference_mode_keeps_its_statistics_while_the_rest_trains(hybridized):
    theirs = torch.nn.Sequential(
        torch.nn.Sequential(torch.nn.BatchNorm1d(4), torch.nn.Dropout(0.9)), torch.nn.BatchNorm1d(4)
    )
    ours = nn.Sequential(nn.Sequential(nn.BatchNorm(), nn.Dropout(0.9)), nn.BatchNorm())
    loaded(ours, theirs, hybridized)
    with od.record():
        copy.deepcopy(ours)(od.ones((8, 4)))
    ours[0].set_inference_mode()
    theirs[0].eval().train = lambda mode=True: theirs[0]
    for net in ours, copy.deepcopy(ours):
        assert_alike(net, copy.deepcopy(theirs), torch.randn(8, 4) + 3)

    ours[0].set_inference_mode(False)
    with od.record():
        ours(od.random.normal(size=(8, 4)))
    assert ours.parameter("0.0.num_batches_tracked").item() == 1
