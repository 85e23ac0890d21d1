"""Functions that make tensors from shapes and numbers. Floats are float32 unless told otherwise."""

from __future__ import annotations

import math
from numbers import Integral

from opdock import _native
from opdock._dtypes import DTypeLike, as_dtype, float32, float64, int64
from opdock._elementwise import astype
from opdock._exchange import TensorLike, array
from opdock._manipulation import broadcast_to, tril, triu
from opdock._native import Operator, Tensor
from opdock._operands import Ints, ints, tensor

_arange = Operator("arange")
_copy = Operator("copy")


def _placed(x: Tensor, device: str | None) -> Tensor:
    return x if device is None else x.to(device=device)


def asarray(
    x: TensorLike, /, dtype: DTypeLike | None = None, *, device: str | None = None
) -> Tensor:
    """As `array`, but a tensor is copied only to change its dtype or device."""
    if type(x) is not Tensor:
        return array(x, dtype, device)
    return _placed(+x if dtype is None else astype(x, dtype), device)


def zeros(shape: Ints, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    """A tensor of zeros."""
    code = as_dtype(float32 if dtype is None else dtype)._code
    return _placed(_native.zeros(ints(shape), code), device)


def ones(shape: Ints, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    """A tensor of ones."""
    return full(shape, 1.0, dtype, device=device)


def full(
    shape: Ints,
    fill_value: TensorLike,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
) -> Tensor:
    """A tensor that holds `fill_value` everywhere, by default in that value's dtype."""
    value = asarray(fill_value, dtype, device=device)
    return _placed(_copy(broadcast_to(value, shape), layout="plain"), device)


def full_like(
    x: TensorLike,
    /,
    fill_value: TensorLike,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
) -> Tensor:
    """As `full`, with the shape of `x`, and by default its dtype and device."""
    x = tensor(x)
    return full(x.shape, fill_value, x.dtype if dtype is None else dtype, device=device or x.device)


def zeros_like(
    x: TensorLike, /, dtype: DTypeLike | None = None, *, device: str | None = None
) -> Tensor:
    """Zeros in the shape of `x`, and by default its dtype and device."""
    return full_like(x, 0, dtype, device=device)


def ones_like(
    x: TensorLike, /, dtype: DTypeLike | None = None, *, device: str | None = None
) -> Tensor:
    """Ones in the shape of `x`, and by default its dtype and device."""
    return full_like(x, 1, dtype, device=device)


# No tensor shows memory that was never written.
empty = zeros
empty_like = zeros_like


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
) -> Tensor:
    """Numbers from `start` up to `stop`, without it, or from 0 up to the only argument."""
    if stop is None:
        start, stop = 0, start
    if step == 0:
        raise ValueError("arange: the step is 0")
    if all(isinstance(number, Integral) for number in (start, stop, step)):
        count, exact, usual = -((int(start) - int(stop)) // int(step)), int64, int64
    else:
        count, exact, usual = math.ceil((stop - start) / step), float64, float32
    numbers = _arange(array(start, exact), array(step, exact), count=max(count, 0))
    return asarray(numbers, usual if dtype is None else dtype, device=device)


def linspace(
    start: float,
    stop: float,
    /,
    num: int = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    """`num` evenly spaced numbers from `start` to `stop`, which `endpoint` includes."""
    step = (stop - start) / max(num - 1 if endpoint else num, 1)
    numbers = _arange(array(start, float64), array(step, float64), count=num)
    if endpoint and num > 1:
        numbers[-1] = float(stop)
    return asarray(numbers, float32 if dtype is None else dtype, device=device)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
) -> Tensor:
    """A matrix with ones on diagonal `k`, and zeros elsewhere."""
    shape = (n_rows, n_rows if n_cols is None else n_cols)
    return _placed(tril(triu(broadcast_to(ones((), dtype), shape), k), k), device)
