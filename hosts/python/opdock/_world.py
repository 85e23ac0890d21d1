"""Working with the other processes that mpirun has started. Alone, a process is a world of one."""

from typing import Literal, NamedTuple

from opdock import _native
from opdock._exchange import TensorLike
from opdock._native import Operator, Tensor

_all_reduce = Operator("all_reduce")
_broadcast_from = Operator("broadcast_from")


class World(NamedTuple):
    """This process's number, from 0, and how many there are."""

    rank: int
    size: int


def world() -> World:
    """Where this process is among those that train together."""
    return World(**_native.report("world"))


def all_reduce(x: TensorLike, reduction: Literal["sum", "mean", "max", "min"] = "sum") -> Tensor:
    """Combines each element with those of the other ranks. Every rank must call it."""
    return _all_reduce(x, reduction=reduction)


def broadcast_from(x: TensorLike, root: int = 0) -> Tensor:
    """`x` as rank `root` has it. Every rank must call it, with the same shape and dtype."""
    return _broadcast_from(x, root=root)
