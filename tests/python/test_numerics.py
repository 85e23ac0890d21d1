"""One rule for NaN, long sums and bools holds on every backend, fused or not."""

import numpy as np
import pytest

import opdock as od
from opdock import nn

POLICIES = {
    "default": "",
    "simd": 'plugins.disable = ["onednn"]',
    "onednn": 'dispatch.prefer = ["onednn"]',
    "reference": 'plugins.disable = ["onednn", "simd"]',
}


@pytest.fixture(params=POLICIES, autouse=True)
def backend(request, policy):
    policy(POLICIES[request.param])
    return request.param


class Calls(od.Block):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, dtype=np.float32)


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh, nn.Sigmoid, nn.ReLU6])
def test_a_fused_activation_keeps_nan(activation, hybridized):
    for layer, shape in [(nn.Conv2d(16, 3), (1, 3, 64, 64)), (nn.Dense(128), (64, 96))]:
        net = nn.Sequential(layer, activation()).hybridize(hybridized)
        assert np.isnan(net(od.array(np.full(shape, np.nan, np.float32))).numpy()).all()


@pytest.mark.parametrize("layout", ["nchw", "nhwc", "nChw8c"])
def test_max_pool_keeps_nan_and_gives_it_the_gradient(layout, hybridized):
    pairs = np.float32([np.nan, 1, 1, np.nan, -np.inf, -np.inf, 2, 3])
    x = od.array(np.tile(pairs, (1, 16, 2, 1))).to(layout=layout)
    x.attach_grad()
    with od.record():
        y = nn.MaxPool((1, 2)).hybridize(hybridized)(x)
    y.backward()
    np.testing.assert_array_equal(y.numpy()[0, 9, 1], [np.nan, np.nan, -np.inf, 3])
    np.testing.assert_array_equal(x.grad.numpy()[0, 9, 1], [1, 0, 0, 1, 1, 0, 0, 1])


@pytest.mark.parametrize("size", [12, 28])
@pytest.mark.parametrize("value", [np.nan, np.inf, 3e38])
def test_an_extreme_input_reaches_only_the_outputs_that_read_it(value, size, hybridized):
    net = nn.Conv2d(16, 3, padding=1).hybridize(hybridized)
    x = noise(1, 16, size, size)
    clean = net(od.array(x)).numpy()
    x[0, 3, 4, 4] = value
    y = net(od.array(x)).numpy().copy()
    taps = net.weight.numpy()[:, 3, ::-1, ::-1]
    np.testing.assert_allclose(y[0, :, 3:6, 3:6], taps * np.float32(value), rtol=1e-5)
    y[0, :, 3:6, 3:6] = clean[0, :, 3:6, 3:6]
    np.testing.assert_allclose(y, clean, atol=1e-4)


class Scaled(od.Block):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(4, 1, in_channels=2, bias=False)
        self.first = od.ones((4, 1, 1))
        self.second = od.ones((4, 1, 1))

    def forward(self, x):
        return self.conv(x) * self.first * self.second


@pytest.mark.parametrize("traces_first", [False, True])
@pytest.mark.parametrize(("scale", "size"), [(1e20, 1e-30), (1e-25, 1e30), (np.inf, 1)])
def test_extreme_scales_are_not_folded(scale, size, traces_first):
    net = Scaled().hybridize()
    x = od.array(noise(1, 2, 5, 5) * np.float32(size))
    if traces_first:
        net(x)
    net.first = od.full((4, 1, 1), scale)
    net.second = od.full((4, 1, 1), scale)
    planned = net(x).numpy()
    assert not np.isnan(planned).any()
    np.testing.assert_allclose(planned, net.hybridize(False)(x).numpy(), rtol=1e-4)


@pytest.mark.parametrize("traces_first", [False, True])
def test_no_scale_is_folded_into_weights_that_it_would_overflow(traces_first):
    net = Scaled().hybridize()
    net.first = od.full((4, 1, 1), 1e6)
    x = od.array(noise(1, 2, 5, 5) * np.float32(1e-30))
    if traces_first:
        net(x)
    net.conv.weight = od.array(noise(4, 2, 1, 1) * np.float32(1e35))
    planned = net(x).numpy()
    assert np.isfinite(planned).all()
    np.testing.assert_allclose(planned, net.hybridize(False)(x).numpy(), rtol=1e-4)


@pytest.mark.parametrize("mean", [0.5, 1000])
@pytest.mark.parametrize("layout", ["ncw", "nwc", "nCw8c"])
def test_batch_statistics_are_exact_at_any_length_and_mean(layout, mean, hybridized):
    x = noise(32, 3, 16000) * np.float32(0.01) + np.float32(mean)
    with od.record():
        y = nn.BatchNorm().hybridize(hybridized)(od.array(x).to(layout=layout))
    wide = x.astype(np.float64)
    centered = wide - wide.mean((0, 2), keepdims=True)
    expected = centered / np.sqrt(wide.var((0, 2), keepdims=True) + 1e-5)
    np.testing.assert_allclose(y.numpy(), expected, atol=1e-4)


@pytest.mark.parametrize("make", [nn.LayerNorm, lambda: nn.GroupNorm(3)], ids=["layer", "group"])
def test_the_statistics_of_a_row_are_exact_too(make, hybridized):
    x = noise(2, 3, 100_000) * np.float32(0.01) + np.float32(1000)
    wide = x.astype(np.float64)
    expected = (wide - wide.mean(2, keepdims=True)) / np.sqrt(wide.var(2, keepdims=True) + 1e-5)
    np.testing.assert_allclose(make().hybridize(hybridized)(x).numpy(), expected, atol=1e-4)


LONG = 1 << 18


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda a, b: od.relu(a @ b), [(1, LONG), (LONG, 1)]),
        (lambda a, b: od.relu(a @ b), [(12, LONG), (LONG, 16)]),
        (lambda x, w: od.relu(od.conv(x, w)), [(1, 1, LONG + 2), (1, 1, LONG)]),
        (lambda x: od.avg_pool(x, LONG) * LONG, [(1, 2, LONG)]),
        (lambda v, k: od.softmax(k[:2, :2] @ k.T) @ v * LONG, [(LONG, 4), (LONG, 2)]),
    ],
    ids=["dot", "matmul", "conv", "avg_pool", "attention"],
)
def test_the_error_of_a_sum_does_not_grow_with_its_length(function, shapes, hybridized):
    inputs = [od.full(shapes[0], 0.1), *map(od.ones, shapes[1:])]
    y = Calls(function).hybridize(hybridized)(*inputs)
    np.testing.assert_allclose(y.numpy(), 0.1 * LONG, rtol=1e-4)


def test_any_byte_but_zero_is_true(hybridized):
    def borrowed(*pattern):
        return od.from_dlpack(np.tile(np.uint8(pattern), 40).view(bool))

    def work(a, b):
        return a.sum(), a.astype("float32"), a == b, a & b, a ^ b, ~a, a.argmax(), a.cumsum()

    a, b = borrowed(1, 2, 0, 255), borrowed(4, 1, 1, 0)
    clean = [np.tile(np.bool_(pattern), 40) for pattern in ([1, 1, 0, 1], [1, 1, 1, 0])]
    for got, expected in zip(Calls(work).hybridize(hybridized)(a, b), work(*clean), strict=True):
        np.testing.assert_array_equal(got.numpy(), expected)
    np.testing.assert_array_equal(od.nonzero(a)[0].numpy(), clean[0].nonzero()[0])
