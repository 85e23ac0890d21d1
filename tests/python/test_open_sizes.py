"""Blocks whose calls each have a new size, and models in which data decides sizes and branches."""

import numpy as np
import pytest
from onnx_models import assert_agrees, expected, load, noise, one_node, parse, results

import opdock as od
from opdock import nn


class Cached(od.Block):
    """It reads plain extents."""

    def __init__(self):
        super().__init__()
        self.mix = nn.Dense(48)

    def forward(self, x, keys, values):
        steps = x.shape[0]
        q, k, v = od.transpose(self.mix(x).reshape(steps, 3, 2, 8), (1, 2, 0, 3))
        keys, values = od.concat([keys, k], axis=1), od.concat([values, v], axis=1)
        weights = od.softmax(q @ od.transpose(keys, (0, 2, 1)) / keys.shape[1] ** 0.5)
        return od.transpose(weights @ values, (1, 0, 2)).reshape(steps, 16), keys, values


def test_a_forward_that_reads_extents_is_matched_to_a_template(counted):
    block = Cached()
    steps = [od.array(noise(1, 16) * (1 + step / 50)) for step in range(80)]

    def run():
        cache = [od.zeros((2, 0, 8))] * 2
        for x in steps:
            y, *cache = block(x, *cache)
            yield y.numpy()

    wanted = list(run())
    block.hybridize()
    np.testing.assert_allclose(list(run()), wanted, atol=1e-5)
    assert counted("templates") <= 6


def test_a_plan_in_which_few_nodes_change_is_right_at_every_size():
    """Its views move, its temporaries outgrow their places, and a cache is appended to."""

    class Mostly(od.Block):
        def __init__(self):
            super().__init__()
            self.fixed = nn.Sequential(*(nn.Dense(8) for _ in range(30)))

        def forward(self, x, cache, signal):
            cache = od.concat([cache, od.tanh(self.fixed(x))])
            scores = od.softmax(od.exp(signal) @ cache.T)
            last = signal[-1:] * x
            return cache, signal[-2:], od.relu(scores + 1).sum(0), od.concat([last, -x], axis=1)

    block, x = Mostly(), od.array(noise(1, 8))
    lengths = [3, 4, 9, 2, 300, 5, 40_000, 7, 1, 6, 6]

    def run():
        cache = od.array(noise(2, 8))
        for length in lengths:
            cache, *others = block(x, cache, od.array(noise(length, 8)))
            yield from (each.numpy() for each in (cache, *others))

    wanted = list(run())
    block.hybridize()
    for got, right in zip(run(), wanted, strict=True):
        np.testing.assert_allclose(got, right, rtol=1e-4, atol=1e-6)


def test_standard_layers_are_traced_once_and_pack_once(counted):
    net = nn.Sequential(
        nn.Conv2d(16, 3, padding=1), nn.BatchNorm(), nn.ReLU(), nn.MaxPool(2), nn.GroupNorm(4),
        nn.Conv2d(24, 3), nn.GlobalAvgPool(), nn.Flatten(), nn.Dense(5),
    )  # fmt: skip
    pictures = [od.array(noise(2 + n % 3, 3, 12 + n, 40 - n // 2)) for n in range(50)]
    wanted = [net(x).numpy() for x in pictures]
    net.hybridize()
    for number, (x, y) in enumerate(zip(pictures, wanted, strict=True)):
        np.testing.assert_allclose(net(x).numpy(), y, atol=1e-5)
        if number == 2:
            packs, allocations = counted("packs"), counted("allocations")
    assert (counted("traces"), counted("templates"), counted("packs")) == (1, 2, packs)
    assert counted("allocations") - allocations < 2 * len(pictures)


def test_a_branch_on_a_third_size_is_seen():
    class Picky(od.Block):
        def forward(self, x):
            return -x if len(x) == 7 else x * len(x)

    block = Picky()
    block.hybridize()
    for size in [2, 3, 4, 7, 5, 7, 0, 1, 2]:
        x = noise(size, 3)
        np.testing.assert_array_equal(block(x).numpy(), -x if size == 7 else x * size)


def test_memory_stays_flat_over_ever_new_sizes():
    net = nn.Sequential(nn.Dense(32), nn.GELU(), nn.Dense(4))
    net.hybridize()
    x = od.array(noise(3000, 16))
    held = []
    for size in range(3000, 1, -1):
        net(x[:size])
        held.append(od.counters()["bytes_in_use"])
    assert max(held[10:]) <= max(held[:10])


SELECTING = """g (float[N, 4] x) => (float[] y, int64 count) {
    zero = Constant <value = float {0}> ()
    first = Constant <value = int64 {0}> ()
    column = Gather <axis = 1> (x, first)
    kept = Greater (column, zero)
    places = NonZero (kept)
    rows = Gather (x, places)
    soft = Softmax (rows)
    count = Size (places)
    y = Add (soft, rows)
}"""


def test_a_shape_from_data_ends_a_segment_and_no_more(tmp_path, counted):
    model = load(tmp_path, SELECTING)
    for size in [5, 9, 40, 1, 0, 33, 9, *range(50, 90)]:
        assert_agrees(model, parse(SELECTING), noise(size, 4))
    assert_agrees(model, parse(SELECTING), -np.abs(noise(6, 4)))
    assert counted("traces") == 1


LOOPING = """g (int64 trips, float[N] x) => (float[] y) {
    go = Constant <value = bool {1}> ()
    y = Loop (trips, go, x) <body = b (int64 i, bool c, float[N] v) => (bool d, float[N] w) {
        d = Identity (c)
        half = Constant <value = float {0.5}> ()
        top = ReduceMax <keepdims = 0> (v)
        large = Greater (top, half)
        w = If (large) <
            then_branch = t () => (float[N] a) { a = Mul (v, half) },
            else_branch = e () => (float[N] b) { b = Add (v, half) }>
    }>
}"""


def test_a_long_loop_with_a_branch_is_planned_once(tmp_path, counted):
    model = load(tmp_path, LOOPING)
    assert_agrees(model, parse(LOOPING), np.array(50), noise(3))
    traces, templates = counted("traces"), counted("templates")
    assert_agrees(model, parse(LOOPING), np.array(100_000), noise(3))
    assert (counted("traces"), counted("templates")) == (traces, templates)
    assert_agrees(model, parse(LOOPING), np.array(0), noise(5))


@pytest.mark.parametrize("seed", range(12))
def test_suppression_agrees_with_onnx_runtime(seed, tmp_path):
    draw = np.random.default_rng(seed)
    count = [1, 30, 700][seed % 3]
    corners = draw.random((2, count, 2), "f")
    sizes = draw.random((2, count, 2), "f") * [0.3, -0.2][seed % 4 == 0]
    boxes = np.concatenate([corners, sizes if seed % 2 else corners + sizes], -1)
    scores = draw.permutation(6 * count).reshape(2, 3, count).astype("f") / (6 * count)
    limits = np.array([draw.integers(1, 60)]), np.array([0.3], "f"), np.array([0.2], "f")
    model = one_node(
        "NonMaxSuppression", boxes, scores, constants=limits, center_point_box=seed % 2
    )
    block = load(tmp_path, model)
    with od.explain() as records:
        assert_agrees(block, model, boxes, scores)
    assert [(each["op"], each["backend"]) for each in records] == [("non_max_suppression", "simd")]


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize(("count", "k"), [(1, 1), (9, 9), (300, 0), (5000, 40), (70_000, 300)])
def test_topk_gives_the_start_of_a_stable_sort(count, k, largest):
    for x in noise(2, count), np.round(noise(2, count)), np.sort(noise(2, count)):
        x[1, count // 2] = np.nan
        order = od.argsort(x, descending=largest).numpy()[:, :k]
        values, indices = od.topk(x, k, largest=largest)
        np.testing.assert_array_equal(indices.numpy(), order)
        np.testing.assert_array_equal(values.numpy(), np.take_along_axis(x, order, 1))


def test_onnx_topk_takes_k_from_data(tmp_path, counted):
    source = "g (float[N] x, int64[1] k) => (float[] v, int64[] i) { v, i = TopK (x, k) }"
    model = load(tmp_path, source)
    for size in range(2, 50):
        given = noise(size), np.array([size // 2])
        np.testing.assert_array_equal(results(model, *given), expected(parse(source), *given))
    assert counted("traces") == 1
