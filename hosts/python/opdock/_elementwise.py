"""Elementwise functions. Most are the operators themselves, so a call runs no Python."""

from __future__ import annotations

from opdock._dtypes import DTypeLike, as_dtype
from opdock._exchange import TensorLike
from opdock._native import Operator, Tensor, as_tensor
from opdock._operands import tensor

negative = Operator("negative")
abs = Operator("abs")
sign = Operator("sign")
floor = Operator("floor")
ceil = Operator("ceil")
round = Operator("round")
trunc = Operator("trunc")
square = Operator("square")
reciprocal = Operator("reciprocal")
sqrt = Operator("sqrt")
rsqrt = Operator("rsqrt")

exp = Operator("exp")
expm1 = Operator("expm1")
log = Operator("log")
log1p = Operator("log1p")
log2 = Operator("log2")
log10 = Operator("log10")
logaddexp = Operator("logaddexp")

sin = Operator("sin")
cos = Operator("cos")
tan = Operator("tan")
asin = Operator("asin")
acos = Operator("acos")
atan = Operator("atan")
atan2 = Operator("atan2")
sinh = Operator("sinh")
cosh = Operator("cosh")
tanh = Operator("tanh")

relu = Operator("relu")
silu = Operator("silu")
prelu = Operator("prelu")
sigmoid = Operator("sigmoid")
erf = Operator("erf")

add = Operator("add")
subtract = Operator("subtract")
multiply = Operator("multiply")
divide = Operator("divide")
floor_divide = Operator("floor_divide")
remainder = Operator("remainder")
pow = Operator("pow")
maximum = Operator("maximum")
minimum = Operator("minimum")

equal = Operator("equal")
not_equal = Operator("not_equal")
less = Operator("less")
less_equal = Operator("less_equal")
greater = Operator("greater")
greater_equal = Operator("greater_equal")
isnan = Operator("isnan")
isinf = Operator("isinf")
isfinite = Operator("isfinite")

logical_not = Operator("logical_not")
logical_and = Operator("logical_and")
logical_or = Operator("logical_or")
logical_xor = Operator("logical_xor")
where = Operator("where")

bitwise_invert = Operator("bitwise_invert")
bitwise_and = Operator("bitwise_and")
bitwise_or = Operator("bitwise_or")
bitwise_xor = Operator("bitwise_xor")
bitwise_left_shift = Operator("bitwise_left_shift")
bitwise_right_shift = Operator("bitwise_right_shift")

# NumPy's older names.
absolute = abs
arccos = acos
arcsin = asin
arctan = atan
arctan2 = atan2
invert = bitwise_invert
left_shift = bitwise_left_shift
mod = remainder
power = pow
right_shift = bitwise_right_shift

_cast = Operator("cast")
_clip = Operator("clip")


def astype(x: TensorLike, dtype: DTypeLike, /, *, copy: bool = True) -> Tensor:
    """Converts to `dtype`. Floats become integers by truncating and saturating.

    Tensors are values, so one that has the dtype already is never copied, whatever `copy` says.
    """
    return x.to(dtype=dtype) if type(x) is Tensor else _cast(x, dtype=as_dtype(dtype))


def clip(
    x: TensorLike,
    /,
    min: TensorLike | None = None,
    max: TensorLike | None = None,
    *,
    out: TensorLike | None = None,
) -> Tensor:
    """Limits each element to the range from `min` to `max`. Either may be left out."""
    if min is None:
        return minimum(x, x if max is None else max, out=out)
    if max is None:
        return maximum(x, min, out=out)
    x = tensor(x)
    return _clip(x, as_tensor(min, x), as_tensor(max, x), out=out)
