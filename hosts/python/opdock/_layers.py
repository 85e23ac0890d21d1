"""The operators of transformers and of image pyramids."""

from __future__ import annotations

from typing import Literal

from opdock._exchange import TensorLike
from opdock._native import Operator, Tensor
from opdock._operands import Ints

_attention = Operator("attention")
_gelu = Operator("gelu")
_layer_norm = Operator("layer_norm")
_resize = Operator("resize")


def attention(
    q: TensorLike,
    k: TensorLike,
    v: TensorLike,
    mask: TensorLike | None = None,
    causal: bool = False,
    scale: float | None = None,
    *,
    window: int | None = None,
) -> Tensor:
    """`softmax(q @ k.mT * scale + mask) @ v`, over (..., heads, steps, size).

    Several heads of queries may share one of keys and values. A mask of bool says which keys are
    seen. With `causal` the queries stand at the last keys and see none after their own, and with
    `window` only so many up to it. A query that sees no key gives zeros.
    """
    operands = (q, k, v) if mask is None else (q, k, v, mask)
    return _attention._over(operands, causal=causal, scale=scale, window=window)


def gelu(x: TensorLike, /, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    """`x` times the standard normal distribution function at `x`."""
    return _gelu(x, approximate=approximate)


def layer_norm(
    x: TensorLike,
    /,
    scale: TensorLike | None = None,
    bias: TensorLike | None = None,
    *,
    axis: Ints = -1,
    epsilon: float = 1e-5,
) -> Tensor:
    """Standardizes over some axes, then multiplies by `scale` and adds `bias`, which broadcast."""
    if bias is not None:
        return _layer_norm(x, 1 if scale is None else scale, bias, axes=axis, epsilon=epsilon)
    return _layer_norm._over((x,) if scale is None else (x, scale), axes=axis, epsilon=epsilon)


def resize(
    x: TensorLike,
    /,
    sizes: Ints,
    *,
    axis: Ints | None = None,
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    coordinates: str = "half_pixel",
    antialias: bool = False,
) -> Tensor:
    """Resamples some axes, by default the last. `ops.resize` has all of ONNX's options."""
    return _resize(
        x, sizes=sizes, axes=axis, mode=mode, coordinates=coordinates, antialias=antialias
    )
