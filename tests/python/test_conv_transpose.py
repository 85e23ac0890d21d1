"""The simd kernels and the decomposition of transposed convolutions, against the reference."""

import numpy as np
import pytest

import opdock as od
from opdock import ops


def draw(seed):
    random = np.random.default_rng(seed)
    spatial = int(random.integers(1, 4))

    def each(low, high):
        return tuple(random.integers(low, high + 1, spatial).tolist())

    groups, channels, filters = [
        *[(1, 5, 19), (1, 16, 2), (2, 8, 8), (3, 9, 1), (2, 3, 20), (16, 1, 1), (11, 1, 1)]
    ][seed % 7]
    stride, dilation = each(1, 4), each(1, 3)
    options = {
        "groups": groups,
        "stride": stride,
        "dilation": dilation,
        "padding": each(0, 1) + each(0, 1),
        "output_padding": tuple(random.integers(0, np.maximum(stride, dilation)).tolist()),
    }
    extents = each(3, 30 if spatial == 1 else 5)
    shapes = (2, groups * channels, *extents), (groups * channels, filters, *each(1, 4))
    # Small integers, so that every order of summing gives the same bits.
    return [random.integers(-4, 5, s).astype("f4") for s in (*shapes, groups * filters)], options


@pytest.mark.parametrize("seed", range(70))
def test_any_geometry_and_layout(policy, seed):
    (x, *weights), options = draw(seed)
    policy('[dispatch]\nprefer = ["reference"]')
    wanted = ops.conv_transpose(*map(od.array, (x, *weights)), **options).numpy()
    policy('[[rule]]\nop = "conv_transpose"\nbackend = "simd"')
    for layout in "plain", "channels_last", "nC" + "dhw"[5 - x.ndim :] + "8c":
        y = ops.conv_transpose(od.array(x).to(layout=layout), *map(od.array, weights), **options)
        np.testing.assert_array_equal(y.numpy(), wanted)


@pytest.mark.parametrize("seed", range(70))
def test_it_decomposes_on_a_device_without_it(policy, build, seed):
    operands, options = draw(seed)
    late = build / "test-plugins/late.so"
    policy(f"[plugins]\npaths = ['{late}']\n[dispatch]\nprefer = ['reference']")
    wanted = ops.conv_transpose(*map(od.array, operands), **options).numpy()
    with od.explain() as records:
        y = ops.conv_transpose(*(od.array(each, device="late") for each in operands), **options)
    assert "conv" in [record["op"] for record in records]
    np.testing.assert_array_equal(y.numpy(), wanted)
