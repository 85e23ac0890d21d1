"""What the public functions share."""

from __future__ import annotations

from collections.abc import Sequence
from operator import index
from typing import SupportsIndex, TypeAlias

from opdock._exchange import TensorLike
from opdock._native import Operator, Tensor, as_tensor

Ints: TypeAlias = int | Sequence[int]
Axes: TypeAlias = Ints | None

_reshape = Operator("reshape")


def tensor(x: TensorLike) -> Tensor:
    """`x`, for a function that must know its shape or dtype."""
    return x if type(x) is Tensor else as_tensor(x)


def ints(values: Ints) -> tuple[int, ...]:
    if isinstance(values, SupportsIndex) and getattr(values, "ndim", 0) == 0:
        return (index(values),)
    return tuple(map(index, values))  # type: ignore[arg-type]


def resolve_axis(axis: int, x: Tensor) -> int:
    if not -x.ndim <= axis < x.ndim:
        raise IndexError(f"axis {axis} is out of range for shape {x.shape}")
    return axis % x.ndim


def along(x: TensorLike, axis: int | None) -> tuple[TensorLike, int]:
    """As in NumPy, no axis means the one axis of `x` flattened."""
    return (_reshape(x, shape=-1), 0) if axis is None else (x, axis)


def beside(x: Tensor, operand: Tensor) -> Tensor:
    """`operand`, where an operator can take it together with `x`."""
    return operand if x.device.startswith("cpu") else operand.to(device=x.device)


def names_in(names: Sequence[str]) -> list[str]:
    """One name is not a sequence of its letters."""
    return [names] if isinstance(names, str) else list(names)
