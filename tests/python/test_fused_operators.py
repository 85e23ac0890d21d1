"""The backends' fused operators can be called by name, so they check what they are given."""

import numpy as np
import pytest

import opdock as od
from opdock import ops

WINDOW = {"stride": [1], "padding": [0, 0], "dilation": [1], "groups": 1}
RELU, PRELU = 6, 7  # as kinds of steps


def ones(*shape):
    return od.array(np.ones(shape, np.float32))


@pytest.mark.parametrize(("op", "residuals"), [("simd.conv", 0), ("simd.conv_add", 1)])
def test_a_prelu_needs_its_slope(op, residuals):
    operands = [ones(1, 16, 2)] * residuals + [ones(1, 16, 4), ones(16, 16, 3)]
    with pytest.raises(ValueError, match="is not an operator on earlier values"):
        getattr(ops, op)(*operands, steps=[PRELU, 0, 1, 0], **WINDOW)


@pytest.mark.parametrize(
    ("weight", "changes"),
    [
        ((16, 16, 3), {"shape": [1, 16, 100]}),
        ((16, 16, 3), {"stride": [0]}),
        ((17, 8, 3), {"groups": 2}),
    ],
)
def test_a_fused_convolution_has_the_shape_that_its_operands_give(weight, changes):
    conv = getattr(ops, "onednn.conv")
    x, options = ones(1, 16, 40), WINDOW | {"shape": [1, 16, 38]}
    np.testing.assert_array_equal(
        conv(x, ones(16, 16, 3), **options).numpy(), np.full((1, 16, 38), 48)
    )
    with pytest.raises(ValueError, match="do not describe a conv"):
        conv(x, ones(*weight), **options | changes)


@pytest.mark.parametrize("steps", [[RELU, 0, 7, 0], [RELU, 0, 0, 1], [RELU, 0, 0, 0, RELU]])
def test_nothing_follows_the_operands_of_a_step(steps):
    with pytest.raises(ValueError, match="is not an operator on earlier values"):
        getattr(ops, "simd.chain")(ones(3), steps=steps)
