"""Reductions, searching and sorting. Without an axis, a reduction covers the whole tensor."""

from __future__ import annotations

from typing import Any, NamedTuple

from opdock._dtypes import DTypeLike, as_dtype, bool_
from opdock._elementwise import astype
from opdock._exchange import TensorLike
from opdock._native import Operator, Tensor
from opdock._operands import Axes, Ints, along

_all = Operator("all")
_any = Operator("any")
_argmax = Operator("argmax")
_argmin = Operator("argmin")
_argsort = Operator("argsort")
_topk = Operator("topk")
_cast = Operator("cast")
_cumsum = Operator("cumsum")
_log_softmax = Operator("log_softmax")
_logsumexp = Operator("logsumexp")
_max = Operator("max")
_mean = Operator("mean")
_min = Operator("min")
_nonzero = Operator("nonzero")
_norm = Operator("norm")
_one_hot = Operator("one_hot")
_prod = Operator("prod")
_softmax = Operator("softmax")
_sort = Operator("sort")
_std = Operator("std")
_sum = Operator("sum")
_sum_to_shape = Operator("sum_to_shape")
_var = Operator("var")


def _reduce_as(
    dtype: DTypeLike | None, op: Operator, x: TensorLike, out: TensorLike | None, **attributes: Any
) -> Tensor:
    if dtype is None:
        return op(x, out=out, **attributes)
    return _cast(op(astype(x, dtype), **attributes), dtype=as_dtype(dtype), out=out)


def sum(
    x: TensorLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: TensorLike | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The sum over some axes. Integers and bools give 64 bits, unless `dtype` says otherwise."""
    return _reduce_as(dtype, _sum, x, out, axes=axis, keepdims=keepdims)


def prod(
    x: TensorLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: TensorLike | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The product over some axes. Its dtype is as for `sum`."""
    return _reduce_as(dtype, _prod, x, out, axes=axis, keepdims=keepdims)


def mean(
    x: TensorLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: TensorLike | None = None,
    keepdims: bool = False,
) -> Tensor:
    """The mean over some axes. Integers and bools give float32, unless `dtype` says otherwise."""
    return _reduce_as(dtype, _mean, x, out, axes=axis, keepdims=keepdims)


def var(
    x: TensorLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: TensorLike | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float = 0,
) -> Tensor:
    """The variance over some axes. The divisor is the count less `correction`, or `ddof`."""
    if ddof and correction:
        raise ValueError("var: ddof is another name for correction; give only one")
    return _reduce_as(
        dtype, _var, x, out, axes=axis, keepdims=keepdims, correction=ddof or correction
    )


def std(
    x: TensorLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    out: TensorLike | None = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    correction: float = 0,
) -> Tensor:
    """The square root of `var`."""
    if ddof and correction:
        raise ValueError("std: ddof is another name for correction; give only one")
    return _reduce_as(
        dtype, _std, x, out, axes=axis, keepdims=keepdims, correction=ddof or correction
    )


def max(
    x: TensorLike, /, axis: Axes = None, out: TensorLike | None = None, keepdims: bool = False
) -> Tensor:
    """The greatest element over some axes, or NaN if any is."""
    return _max(x, axes=axis, keepdims=keepdims, out=out)


def min(
    x: TensorLike, /, axis: Axes = None, out: TensorLike | None = None, keepdims: bool = False
) -> Tensor:
    """The least element over some axes, or NaN if any is."""
    return _min(x, axes=axis, keepdims=keepdims, out=out)


def argmax(
    x: TensorLike, /, axis: Axes = None, out: TensorLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """The index of the first greatest element. Over several axes, as if they were flat."""
    return _argmax(x, axes=axis, keepdims=keepdims, out=out)


def argmin(
    x: TensorLike, /, axis: Axes = None, out: TensorLike | None = None, *, keepdims: bool = False
) -> Tensor:
    """The index of the first least element. Over several axes, as if they were flat."""
    return _argmin(x, axes=axis, keepdims=keepdims, out=out)


def any(
    x: TensorLike, /, axis: Axes = None, out: TensorLike | None = None, keepdims: bool = False
) -> Tensor:
    """Whether any element over some axes is not zero."""
    return _any(x, axes=axis, keepdims=keepdims, out=out)


def all(
    x: TensorLike, /, axis: Axes = None, out: TensorLike | None = None, keepdims: bool = False
) -> Tensor:
    """Whether no element over some axes is zero."""
    return _all(x, axes=axis, keepdims=keepdims, out=out)


def logsumexp(
    x: TensorLike, /, axis: Axes = None, *, out: TensorLike | None = None, keepdims: bool = False
) -> Tensor:
    """`log(sum(exp(x)))` over some axes, without overflow."""
    return _logsumexp(x, axes=axis, keepdims=keepdims, out=out)


def norm(x: TensorLike, /, ord: float = 2, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)` over some axes, which count as one vector.

    `ord` may be infinite, and with 0 it counts the elements that are not zero.
    """
    return _norm(x, order=float(ord), axes=axis, keepdims=keepdims)


def one_hot(labels: TensorLike, /, num_classes: int | None = None) -> Tensor:
    """int64, with a new last axis that has 1 at each label. By default the largest is the last."""
    return _one_hot(labels, classes=int(_max(labels)) + 1 if num_classes is None else num_classes)


def count_nonzero(x: TensorLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements over some axes are not zero."""
    return _sum(astype(x, bool_), axes=axis, keepdims=keepdims)


def sum_to_shape(x: TensorLike, /, shape: Ints) -> Tensor:
    """Undoes a broadcast from `shape` by summing."""
    return _sum_to_shape(x, shape=shape)


def cumsum(
    x: TensorLike,
    /,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    out: TensorLike | None = None,
) -> Tensor:
    """The running sum along an axis. Without one, `x` is flattened."""
    x, axis = along(x, axis)
    return _reduce_as(dtype, _cumsum, x, out, axis=axis)


cumulative_sum = cumsum


def softmax(x: TensorLike, /, axis: Ints = -1) -> Tensor:
    """`exp(x)`, scaled to sum to 1 over some axes."""
    return _softmax(x, axes=axis)


def log_softmax(x: TensorLike, /, axis: Ints = -1) -> Tensor:
    """The logarithm of `softmax`, without its underflow."""
    return _log_softmax(x, axes=axis)


def nonzero(x: TensorLike, /) -> tuple[Tensor, ...]:
    """The indices of the elements that are not zero: one tensor for each axis.

    Their length depends on the data, so a hybridized block that calls this runs eagerly.
    """
    return tuple(_nonzero(x))


def sort(
    x: TensorLike, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """`x` sorted along an axis, with NaN last. Equal elements always keep their order."""
    x, axis = along(x, axis)
    return _sort(x, axis=axis, descending=descending)


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def topk(x: TensorLike, /, k: int, axis: int = -1, *, largest: bool = True) -> TopK:
    """The `k` greatest or least elements along an axis, in order, as `sort` would give them."""
    return TopK(*_topk(x, k=k, axis=axis, largest=largest))


def argsort(
    x: TensorLike, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Tensor:
    """The indices that `sort` would take along an axis."""
    x, axis = along(x, axis)
    return _argsort(x, axis=axis, descending=descending)
