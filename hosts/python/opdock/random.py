"""Random tensors. After `seed`, they are the same on any number of threads and when hybridized."""

from __future__ import annotations

from opdock._creation import zeros
from opdock._dtypes import DTypeLike, float64, int64
from opdock._elementwise import astype
from opdock._exchange import TensorLike
from opdock._manipulation import broadcast_to
from opdock._native import Operator, Tensor
from opdock._operands import Ints
from opdock._runtime import seed
from opdock._statistics import argsort

__all__ = [
    "integers", "multinomial", "normal", "normal_like", "permutation", "random_like", "seed",
    "uniform",
]  # fmt: skip

random_like = Operator("random_like")
normal_like = Operator("normal_like")
_multinomial = Operator("multinomial")


def _blank(size: Ints, dtype: DTypeLike | None, device: str | None) -> Tensor:
    return broadcast_to(zeros((), dtype, device=device), size)


def _stretched(x: Tensor, scale: float, shift: float) -> Tensor:
    if scale != 1:
        x *= float(scale)
    if shift != 0:
        x += float(shift)
    return x


def uniform(
    low: float = 0.0,
    high: float = 1.0,
    size: Ints = (),
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    """Floats spread evenly from `low` to `high`."""
    return _stretched(random_like(_blank(size, dtype, device)), high - low, low)


def normal(
    loc: float = 0.0,
    scale: float = 1.0,
    size: Ints = (),
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    """Normally distributed floats, with mean `loc` and standard deviation `scale`."""
    return _stretched(normal_like(_blank(size, dtype, device)), scale, loc)


def integers(
    low: int,
    high: int | None = None,
    size: Ints = (),
    *,
    dtype: DTypeLike = int64,
    device: str | None = None,
) -> Tensor:
    """Integers from `low` up to `high`, without it, or from 0 up to the only bound.

    Each is scaled from 53 random bits, so the range may hold no more than 2**53 of them.
    """
    if high is None:
        low, high = 0, low
    if not 0 < high - low <= 2**53:
        raise ValueError(f"integers: the range from {low} to {high} must hold 1 to 2**53 numbers")
    offsets = uniform(0, high - low, size, dtype=float64, device=device)
    return astype(astype(offsets, int64) + low, dtype)


def permutation(count: int, *, device: str | None = None) -> Tensor:
    """The integers below `count`, shuffled."""
    return argsort(uniform(size=count, dtype=float64, device=device))


def multinomial(weights: TensorLike, num_samples: int = 1, replacement: bool = False) -> Tensor:
    """Indices of the last axis, drawn in proportion to `weights`, which need not sum to 1."""
    return _multinomial(weights, count=num_samples, replacement=replacement)
