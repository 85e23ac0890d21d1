"""Functions that rearrange, join and select elements. They give views where they can."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from opdock._exchange import TensorLike, array
from opdock._native import Operator, Tensor, as_tensor, extent_of
from opdock._operands import Axes, Ints, along, ints, resolve_axis, tensor

_broadcast_to = Operator("broadcast_to")
_concat = Operator("concat")
_copy = Operator("copy")
_expand_dims = Operator("expand_dims")
_flip = Operator("flip")
_gather = Operator("gather")
_pad = Operator("pad")
_repeat = Operator("repeat")
_reshape = Operator("reshape")
_roll = Operator("roll")
_scatter = Operator("scatter")
_slice = Operator("slice")
_slice_axis = Operator("slice_axis")
_split = Operator("split")
_squeeze = Operator("squeeze")
_stack = Operator("stack")
_take_along_axis = Operator("take_along_axis")
_tile = Operator("tile")
_transpose = Operator("transpose")
_tril = Operator("tril")
_triu = Operator("triu")


def reshape(x: TensorLike, /, shape: Ints) -> Tensor:
    """The same elements in another shape. One extent may be -1."""
    return _reshape(x, shape=shape)


def ravel(x: TensorLike, /) -> Tensor:
    """The same elements along one axis."""
    return _reshape(x, shape=-1)


def permute_dims(x: TensorLike, /, axes: Sequence[int] | None = None) -> Tensor:
    """Axis `i` of the result is axis `axes[i]` of `x`. By default they are reversed."""
    return _transpose(x, axes=axes)


transpose = permute_dims


def swapaxes(x: TensorLike, /, axis1: int, axis2: int) -> Tensor:
    """Exchanges two axes."""
    x = tensor(x)
    axes = list(range(x.ndim))
    axes[axis1], axes[axis2] = resolve_axis(axis2, x), resolve_axis(axis1, x)
    return _transpose(x, axes=axes)


def matrix_transpose(x: TensorLike, /) -> Tensor:
    """Exchanges the last two axes."""
    return swapaxes(x, -1, -2)


def moveaxis(x: TensorLike, /, source: Ints, destination: Ints) -> Tensor:
    """Moves some axes to new places. The others keep their order."""
    x = tensor(x)
    moved, places = ([resolve_axis(a, x) for a in ints(given)] for given in (source, destination))
    if not len(moved) == len(places) == len(set(places)):
        raise ValueError(f"moveaxis: {destination} must give each axis of {source} its own place")
    axes = [axis for axis in range(x.ndim) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        axes.insert(place, axis)
    return _transpose(x, axes=axes)


def expand_dims(x: TensorLike, /, axis: Ints = 0) -> Tensor:
    """Adds axes of extent 1, at these places of the result."""
    return _expand_dims(x, axes=axis)


def squeeze(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """Drops axes of extent 1: those named, or all of them."""
    return _squeeze(x, axes=axis)


def broadcast_to(x: TensorLike, /, shape: Ints) -> Tensor:
    """A view that repeats `x` along new leading axes and those of extent 1."""
    return _broadcast_to(x, shape=shape)


def copy(x: TensorLike, /) -> Tensor:
    """A dense tensor with storage of its own, so that a view keeps no larger one alive."""
    return _copy(x)


def slice_axis(x: TensorLike, /, axis: int, begin: int, end: int | None = None) -> Tensor:
    """`begin:end` along one axis. Unlike a slice's, the bounds must lie within it."""
    return _slice_axis(x, axis=axis, begin=begin, end=end)


def concat(
    tensors: Sequence[TensorLike], /, axis: int | None = 0, *, out: TensorLike | None = None
) -> Tensor:
    """Joins tensors along an axis, in place if the first has room after it. None flattens them."""
    if axis is None:
        return _concat._over([ravel(x) for x in tensors], out=out)
    return _concat._over(tensors, axis=axis, out=out)


concatenate = concat


def stack(
    tensors: Sequence[TensorLike], /, axis: int = 0, *, out: TensorLike | None = None
) -> Tensor:
    """Joins tensors of one shape along a new axis."""
    return _stack._over(tensors, axis=axis, out=out)


def unstack(x: TensorLike, /, axis: int = 0) -> tuple[Tensor, ...]:
    """The tensors that `stack` would join into `x`."""
    x = tensor(x)
    count = extent_of(x, resolve_axis(axis, x))
    return tuple(_squeeze(part, axes=axis) for part in split(x, count, axis)) if count else ()


def split(x: TensorLike, /, indices_or_sections: Ints, axis: int = 0) -> list[Tensor]:
    """Cuts an axis into this many equal parts, or before each of these indices."""
    x = tensor(x)
    extent = extent_of(x, resolve_axis(axis, x))
    cuts = ints(indices_or_sections)
    if not hasattr(indices_or_sections, "__len__"):
        (parts,) = cuts
        if parts <= 0 or extent % parts != 0:
            raise ValueError(f"split: axis {axis} of shape {x.shape} has no {parts} equal parts")
        cuts = tuple(extent // parts * i for i in range(1, parts))
    bounds = list(pairwise((0, *cuts, extent)))
    if cuts and all(a <= b for a, b in bounds):  # as one call, its gradient is one concat
        return list(_split(x, sizes=[b - a for a, b in bounds], axis=axis))
    return [_slice(x, begin=a, end=b, axes=axis) for a, b in bounds]


def flip(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """Reverses some axes, or all."""
    return _flip(x, axes=axis)


def roll(x: TensorLike, /, shift: Ints, axis: Axes = None) -> Tensor:
    """Shifts elements along some axes, around their ends. Without one, as if `x` were flat."""
    if axis is not None:
        return _roll(x, shifts=shift, axes=axis)
    x = tensor(x)
    return reshape(_roll(ravel(x), shifts=shift, axes=0), x.shape)


def tile(x: TensorLike, /, reps: Ints) -> Tensor:
    """Repeats the whole of `x` so many times along each of the last axes."""
    return _tile(x, repeats=reps)


def repeat(x: TensorLike, /, repeats: Ints, axis: int | None = None) -> Tensor:
    """Repeats each index of an axis: all equally often, or each as often as its entry says."""
    x, axis = along(x, axis)
    return _repeat(x, repeats=ints(repeats), axis=axis)


def tril(x: TensorLike, /, k: int = 0) -> Tensor:
    """Zeroes what is above diagonal `k` of the last two axes."""
    return _tril(x, k=k)


def triu(x: TensorLike, /, k: int = 0) -> Tensor:
    """Zeroes what is below diagonal `k` of the last two axes."""
    return _triu(x, k=k)


def pad(
    x: TensorLike,
    /,
    pad_width: Ints | Sequence[Sequence[int]],
    mode: Literal["constant", "edge", "reflect", "wrap"] = "constant",
    *,
    constant_values: float = 0,
) -> Tensor:
    """Adds elements around `x`. `pad_width` is a width, (before, after), or a pair per axis."""
    x = tensor(x)
    widths = broadcast_to(array(pad_width), (x.ndim, 2)).numpy()
    value = as_tensor(constant_values or False, x)
    return _pad(x, value, before=widths[:, 0].tolist(), after=widths[:, 1].tolist(), mode=mode)


def take(
    x: TensorLike, indices: TensorLike, /, axis: int | None = None, *, out: TensorLike | None = None
) -> Tensor:
    """The given indices of an axis, which their own axes replace. Without one, `x` is flattened."""
    x, axis = along(x, axis)
    return _gather(x, tensor(indices), axis=axis, out=out)


def take_along_axis(x: TensorLike, indices: TensorLike, /, axis: int | None = -1) -> Tensor:
    """Takes its own indices from each line along an axis, such as those that `argsort` gives."""
    x, axis = along(x, axis)
    return _take_along_axis(x, indices, axis=axis)


def scatter(
    x: TensorLike,
    indices: TensorLike,
    updates: TensorLike,
    /,
    axis: int = 0,
    *,
    reduction: Literal["none", "add", "multiply", "max", "min"] = "none",
) -> Tensor:
    """`x` with `updates` written, or combined by `reduction`, where `take` would read.

    Repeated indices take their turns in order, so "add" is NumPy's `add.at`.
    """
    x = tensor(x)
    return _scatter(x, tensor(indices), as_tensor(updates, x), axis=axis, reduction=reduction)
