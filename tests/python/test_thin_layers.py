"""The simd kernels for layers with few positions, against the reference's."""

import numpy as np
import pytest

import opdock as od
from opdock import ops

SIMD_ALONE = '[plugins]\ndisable = ["onednn"]\n[dispatch]\nfallback = "error"\nthreads = 1\n'
REFERENCE = '[dispatch]\nprefer = ["reference"]'
THIN = "".join(
    f'[[rule]]\nop = "{op}"\nbackend = "simd"\nkernel = "thin"\n'
    for op in ("simd.conv", "simd.conv_add", "matmul")
)
# The groups, and the channels and filters of each.
WIDTHS = [
    (1, 1, 32),
    (1, 5, 19),
    (1, 16, 1),
    (2, 8, 2),
    (2, 3, 8),
    (1, 7, 130),
    (64, 1, 1),
    (24, 1, 1),
]


class Hybrid(od.Block):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.hybridize()

    def forward(self, *operands):
        return self.function(*operands)


RELU, PRELU = [6, 0, 0, 0], [7, 0, 1, 0]  # as the attribute `steps`


def integers(random, *shape):
    """Small ones, so that every order of summing gives the same bits."""
    return od.array(random.integers(-4, 5, shape).astype("f4"))


def kernels(policy, function, *operands):
    """Checks `function` hybridized, and gives its kernels."""
    policy(REFERENCE)
    wanted = function(*operands).numpy()
    policy(SIMD_ALONE)
    block = Hybrid(function)
    np.testing.assert_array_equal(block(*operands).numpy(), wanted)
    with od.explain() as records:
        block(*operands)
    return [(each["op"], each["kernel"]) for each in records]


@pytest.mark.parametrize("seed", range(160))
def test_convolutions_of_any_geometry(policy, seed):
    random = np.random.default_rng(seed)
    spatial = int(random.integers(1, 4))

    def each(low, high):
        return tuple(random.integers(low, high + 1, spatial).tolist())

    groups, channels, filters = WIDTHS[seed % len(WIDTHS)]
    taps, dilation = each(1, 3), each(1, 2)
    padding = each(0, 1) + each(0, 2 if spatial < 3 else 0)
    options = {"stride": each(1, 2), "padding": padding, "dilation": dilation, "groups": groups}
    extents = np.multiply(np.subtract(taps, 1), dilation) + each(1, [15, 3, 2][spatial - 1])
    x = integers(random, random.integers(1, 3), groups * channels, *extents)
    x = x.to(layout=random.choice(["plain", "channels_last"]).item())
    weights = [
        integers(random, groups * filters, channels, *taps),
        integers(random, groups * filters),
    ]
    operands = [x, *weights[: random.integers(1, 3)]]
    policy(REFERENCE)
    wanted = ops.conv(*operands, **options).numpy()

    op, options["bias"] = "simd.conv", len(operands) == 3
    if random.integers(2):
        op, operands = "simd.conv_add", [integers(random, *wanted.shape), *operands]
        wanted = wanted + operands[0].numpy()
    activation = random.choice(["none", "relu", "one slope", "slopes"])
    if activation == "relu":
        options["steps"], wanted = RELU, np.maximum(wanted, 0)
    elif activation != "none":
        operands.append(
            integers(random, groups * filters if activation == "slopes" else 1, *[1] * spatial)
        )
        options["steps"] = PRELU
        wanted = np.where(wanted < 0, wanted * operands[-1].numpy(), wanted)
    policy(THIN)
    np.testing.assert_array_equal(getattr(ops, op)(*operands, **options).numpy(), wanted)


@pytest.mark.parametrize("rows", [(1,), (2,), (3,), (5,), (11,), (2, 3)])
@pytest.mark.parametrize(
    ("terms", "columns"), [(1, 1), (16, 1), (24, 3), (9, 64), (80, 200), (3, 258)]
)
def test_products_of_a_few_rows(policy, rows, terms, columns):
    policy(THIN)
    random = np.random.default_rng(terms)
    a, b = (
        integers(random, *rows[:-1], rows[-1] + 1, terms)[..., 1:, :],
        integers(random, terms, columns),
    )
    np.testing.assert_array_equal((a @ b).numpy(), a.numpy() @ b.numpy())


def test_a_dense_layer_of_one_row_is_one_kernel(policy):
    random = np.random.default_rng(0)
    x, weight, bias = (integers(random, *shape) for shape in [(1, 1, 128), (128, 256), (256,)])
    assert kernels(policy, lambda x: od.relu(x @ weight + bias), x) == [("simd.dense", "thin")]


def test_a_dilated_block_with_a_prelu_and_a_shortcut_is_two_kernels(policy):
    random = np.random.default_rng(0)
    shapes = (1, 32, 1264), (32, 32, 13), (32,), (1, 1), (32, 32, 1)
    x, weight, bias, slope, shortcut = (integers(random, *shape) for shape in shapes)

    def block(x):
        y = ops.prelu(od.conv(x, weight, bias, dilation=100), slope)
        return y + od.conv(x[..., -64:], shortcut)

    found = kernels(policy, block, x.to(layout="channels_last"))
    assert found == [("simd.conv", "thin"), ("simd.conv_add", "thin")]


@pytest.mark.parametrize(("groups", "channels", "filters"), [(1, 5, 16), (2, 3, 8), (16, 1, 1)])
@pytest.mark.parametrize(("stride", "padding"), [(1, 1), (1, 3), (2, 1)])
def test_a_norm_folds_into_a_transposed_convolution(
    policy, groups, channels, filters, stride, padding
):
    random = np.random.default_rng(groups)
    x = integers(random, 1, groups * channels, 6, 7).to(layout="channels_last")
    weight = integers(random, groups * channels, filters, 2, 3)
    scale, shift = (integers(random, groups * filters, 1, 1) for _ in range(2))
    options = {"stride": stride, "padding": padding, "dilation": (2, 1), "groups": groups}

    def layer(x):
        return ops.conv_transpose(x, weight, output_padding=(1, 0), **options) * scale + shift

    ((op, _),) = kernels(policy, layer, x)
    assert (op == "conv_transpose") == (stride > 1 or padding > 2)
