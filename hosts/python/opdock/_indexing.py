"""NumPy's advanced indexing: keys that hold integer arrays, lists or masks.

This only reads the key. Its integers, slices, None and Ellipsis make a view, and the operators
`gather`, `scatter`, `index` and `index_update` do the rest.
"""

from __future__ import annotations

from itertools import count, zip_longest
from math import prod
from operator import index
from typing import Any

from opdock._dtypes import bool_, int64
from opdock._exchange import array
from opdock._native import Operator, Tensor, is_recording, is_tracing
from opdock._operands import beside, tensor

_cast = Operator("cast")
_gather = Operator("gather")
_index = Operator("index")
_index_update = Operator("index_update")
_nonzero = Operator("nonzero")
_reshape = Operator("reshape")
_scatter = Operator("scatter")
_where = Operator("where")

_ALL = slice(None)
# The runtime reaches single elements without a pass over the rest, if they are at most this share.
_FEW = 1 / 16
_MANY_ELEMENTS = 4096


def _read(item: Any) -> Any:
    """One item of a key, as None, Ellipsis, an int, a slice of ints or a tensor."""
    if item is None or item is Ellipsis or type(item) is int:
        return item
    if type(item) is slice:
        return slice(*(n if n is None else index(n) for n in (item.start, item.stop, item.step)))
    try:
        indices = tensor(item)
    except (TypeError, ValueError) as error:
        raise IndexError(
            f"a tensor cannot be indexed with {type(item).__name__}: {error}"
        ) from None
    if indices.size == 0 and isinstance(item, list | tuple):
        return _cast(indices, dtype=int64)
    if indices.dtype.is_float:
        raise IndexError(f"indices must be integers or bools, not {indices.dtype}")
    is_number = indices.ndim == 0 and indices.dtype.is_integer and type(item) is not Tensor
    return index(item) if is_number else indices


def _width(item: Any) -> int:
    """How many axes it indexes."""
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if type(item) is Tensor and item.dtype == bool_ else 1


class _Key:
    """A key, split into one that makes a view and the tensors that then index that view."""

    def __init__(self, x: Tensor, key: Any) -> None:
        items = [_read(item) for item in (key if isinstance(key, tuple) else (key,))]
        spare = x.ndim - sum(map(_width, items))
        if spare < 0:
            raise IndexError(f"there are {x.ndim - spare} indices, but the shape is {x.shape}")
        if sum(item is Ellipsis for item in items) > 1:
            raise IndexError("a key may have only one ellipsis")

        basic: list[Any] = []
        self.tensors: dict[int, Tensor] = {}  # by the first axis of the view that each indexes
        axis = place = 0  # of `x`, and of the view
        for item in items:
            width = spare if item is Ellipsis else _width(item)
            if type(item) is Tensor:
                if item.dtype == bool_ and item.shape != x.shape[axis : axis + width]:
                    raise IndexError(
                        f"a mask of shape {item.shape} does not fit shape {x.shape} at axis {axis}"
                    )
                # A lone bool is a mask for a new axis.
                self.tensors[place] = beside(x, item if width else _reshape(item, shape=1))
                parts: list[Any] = [_ALL] * width or [None]
            else:
                parts = [_ALL] * width if item is Ellipsis else [item]
            basic += parts
            axis += width
            place += sum(type(part) is not int for part in parts)

        self.basic = tuple(basic + [_ALL] * (x.ndim - axis))
        self.is_whole = all(part == _ALL for part in basic)
        # If anything lies between tensors and integers, NumPy puts the tensors' axes first.
        picking = [i for i, item in enumerate(items) if type(item) in (int, Tensor)]
        self.leading = bool(picking) and picking[-1] - picking[0] >= len(picking)

    def indices(self) -> tuple[list[Tensor], list[int]]:
        """Integer tensors, and the axis of the view that each indexes."""
        indices: list[Tensor] = []
        axes: list[int] = []
        for place, item in self.tensors.items():
            rows = list(_nonzero(item)) if item.dtype == bool_ else [item]
            indices += rows
            axes += range(place, place + len(rows))
        return indices, axes

    def mesh(self, x: Tensor) -> list[Tensor] | None:
        """Indices for every axis of `x`, which broadcast to the selection. None unless that is a
        small part of a large tensor."""
        tensors = self.tensors.values()
        # A trace would then hold only for these extents.
        if is_tracing() or is_recording() or x.size < _MANY_ELEMENTS:
            return None
        if any(each.dtype == bool_ for each in tensors):
            return None
        x[self.basic]  # it names an index that is out of range
        extents = iter(x.shape)
        chosen = [range(1) if part is None else range(next(extents))[part] for part in self.basic]
        viewed = [each for each in chosen if type(each) is range]
        kept = [place for place in range(len(viewed)) if place not in self.tensors]
        picks = prod(map(max, zip_longest(*(each.shape[::-1] for each in tensors), fillvalue=1)))
        if picks * prod(len(viewed[place]) for place in kept) > x.size * _FEW:
            return None

        before = 0 if self.leading else min(self.tensors)
        picked_rank = max(each.ndim for each in tensors)
        mesh = []
        places = count()
        for part, each in zip(self.basic, chosen, strict=True):
            if type(part) is int:
                mesh.append(array(each, int64))
            elif (place := next(places)) in self.tensors:
                own = self.tensors[place]
                left, right = before + picked_rank - own.ndim, len(kept) - before
                mesh.append(_reshape(own, shape=(1,) * left + own.shape + (1,) * right))
            elif part is not None:
                at = kept.index(place)
                after = len(kept) - at - 1 + (picked_rank if at < before else 0)
                mesh.append(_reshape(array(list(each), int64), shape=(len(each),) + (1,) * after))
        return [beside(x, each) for each in mesh]


def select(x: Tensor, key: Any) -> Tensor:
    """`x[key]`."""
    parsed = _Key(x, key)
    if not parsed.tensors:
        return x[parsed.basic]
    if len(parsed.tensors) > 1 and (mesh := parsed.mesh(x)):
        return _index(x, *mesh)
    view = x if parsed.is_whole else x[parsed.basic]
    indices, axes = parsed.indices()
    if len(indices) == 1 and not parsed.leading:
        return _gather(view, indices[0], axis=axes[0])
    return _index(view, *indices, axes=axes, leading=parsed.leading)


def assign(x: Tensor, key: Any, value: Any) -> None:
    """`x[key] = value`."""
    parsed = _Key(x, key)
    if not parsed.tensors:
        x[parsed.basic] = value
        return
    if type(value) is not Tensor:
        value = beside(x, array(value, x.dtype))
    while value.shape[:1] == (1,):  # NumPy allows more of these than the selection has
        value = value[0]
    if (len(parsed.tensors) > 1 or not parsed.is_whole) and (mesh := parsed.mesh(x)):
        _index_update._update(x, *mesh, value)
        return
    part = x if parsed.is_whole else x[parsed.basic]
    _write(part, parsed, value)
    if part is not x:
        x[parsed.basic] = part


def _write(view: Tensor, key: _Key, value: Tensor) -> None:
    (place, mask), *others = key.tensors.items()
    if not others and mask.dtype == bool_ and value.ndim == 0:
        # No shape here depends on data, so this much can be hybridized.
        mask = _reshape(mask, shape=mask.shape + (1,) * (view.ndim - place - mask.ndim))
        chosen = _where(mask, _cast(value, dtype=view.dtype), view)
        if view.is_tracked and not is_recording():
            view[...] = chosen  # as an update, which leaves it attached
        else:
            view._replace(chosen)
        return
    indices, axes = key.indices()
    if len(indices) == 1 and not key.leading:
        _scatter._update(view, indices[0], value, axis=axes[0])
    else:
        _index_update._update(view, *indices, value, axes=axes, leading=key.leading)
