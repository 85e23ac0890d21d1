"""Matrix products, convolution and pooling.

Windows slide over 1 to 3 spatial axes, which follow the batch and channel axes. An option has one
entry for all spatial axes or one for each; `padding` may also give all the widths before and then
all those after.
"""

from __future__ import annotations

from opdock._exchange import TensorLike
from opdock._native import Operator, Tensor
from opdock._operands import Ints

matmul = Operator("matmul")

_avg_pool = Operator("avg_pool")
_conv = Operator("conv")
_conv_transpose = Operator("conv_transpose")
_einsum = Operator("einsum")
_max_pool = Operator("max_pool")


def einsum(equation: str, /, *operands: TensorLike) -> Tensor:
    """Sums of products, as NumPy's. Operands are contracted in pairs, from left to right."""
    return _einsum._over(operands, equation=equation)


def conv(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """Convolves (batch, channels, ...) with a `weight` of (filters, channels / groups, taps...)."""
    operands = (x, weight) if bias is None else (x, weight, bias)
    return _conv._over(operands, stride=stride, padding=padding, dilation=dilation, groups=groups)


def conv_transpose(
    x: TensorLike,
    weight: TensorLike,
    bias: TensorLike | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    *,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """Spreads each element over a window. `weight` is (channels, filters / groups, taps...).

    `padding` is cut from the result, and `output_padding` is added at its end.
    """
    operands = (x, weight) if bias is None else (x, weight, bias)
    return _conv_transpose._over(
        operands,
        stride=stride,
        padding=padding,
        output_padding=output_padding,
        dilation=dilation,
        groups=groups,
    )


def max_pool(
    x: TensorLike,
    window: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    *,
    dilation: Ints = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The greatest element of each window. The stride is the window unless it is given."""
    return _max_pool(
        x, window=window, stride=stride, padding=padding, dilation=dilation, ceil_mode=ceil_mode
    )


def avg_pool(
    x: TensorLike,
    window: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    *,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    count_padding: bool = False,
) -> Tensor:
    """The mean of each window, whose divisor counts the padding only with `count_padding`."""
    return _avg_pool(
        x,
        window=window,
        stride=stride,
        padding=padding,
        dilation=dilation,
        ceil_mode=ceil_mode,
        count_padding=count_padding,
    )
