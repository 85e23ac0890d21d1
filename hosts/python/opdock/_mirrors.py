"""Makes the tensors and blocks in a block's lists, tuples and dicts its parameters and children.

A container stays the object that the user made. A block stands for it in the runtime, and each of
its tensors is replaced by a live one, which reads and writes the parameter there.
"""

from __future__ import annotations

import weakref
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from opdock import _native
from opdock._native import Tensor

if TYPE_CHECKING:
    from opdock._block import Block

CONTAINERS = (list, tuple, dict)
_MOST_DEPTH = 64

# By the id of their containers, so that blocks which share one share its parameters.
existing: weakref.WeakValueDictionary[int, Mirror] = weakref.WeakValueDictionary()


class Mirror:
    """What the runtime knows of one container."""

    def __init__(self, items: Any, block: Block) -> None:
        self.items = items
        self.block = block
        self.tensors: dict[str, Tensor] = {}  # the live ones

    def modes(self) -> dict[str, int]:
        modes = self.block._report()["modes"] if self.tensors else {}
        return {name: mode for name, mode in modes.items() if "." not in name}


def _named(items: Any) -> Iterator[tuple[str, Any, Any]]:
    """The name, key and item of each that may be or hold a member."""
    taken = set()
    for key, item in list(items.items() if isinstance(items, dict) else enumerate(items)):
        if isinstance(item, (Tensor, _native.BlockBase, *CONTAINERS)):
            name = str(key).replace(".", "_")
            while not name or name in taken:
                name += "_"
            taken.add(name)
            yield name, key, item


def _can_change(items: Any) -> bool:
    return isinstance(items, list | dict) or type(items) is tuple or hasattr(items, "_make")


def _changed(items: Any, changes: dict[Any, Any]) -> Any:
    if not isinstance(items, tuple):
        for key, item in changes.items():
            items[key] = item
        return items
    make = getattr(items, "_make", tuple)
    return make(changes.get(i, item) for i, item in enumerate(items)) if changes else items


class Mirroring:
    """One pass over the containers of `holder`.

    With `only`, it takes just the tensors and blocks of those paths, and other tensors stay out for
    good: they were not parameters of the block that this one is a copy of.
    """

    def __init__(self, holder: Block, only: Collection[str] | None = None) -> None:
        self._holder = holder
        self._only = only
        self._open: list[int] = []

    def update(self, owner: Block, name: str, items: Any, prefix: str = "") -> Any:
        """Has the child `name` of `owner` stand for `items`. Gives those, or a new tuple."""
        old = owner._mirrors().get(name)
        is_container = isinstance(items, CONTAINERS) and _can_change(items)
        if not is_container or id(items) in self._open or len(self._open) == _MOST_DEPTH:
            owner._set_mirror(name, None)
            return items
        if old is None and not self._holder._holds_members(items):
            return items

        mirror = existing.get(id(items)) or Mirror(items, owner._container_type())
        self._open.append(id(items))
        changes = self._follow(mirror, old or mirror, f"{prefix}{name}.")
        self._open.pop()
        existing.pop(id(items), None)
        mirror.items = _changed(items, changes)
        is_needed = bool(mirror.tensors or mirror.block._mirrors() or mirror.block.children())
        if is_needed:
            existing[id(mirror.items)] = mirror
        owner._set_mirror(name, mirror if is_needed else None)
        return mirror.items

    def _follow(self, mirror: Mirror, old: Mirror, prefix: str) -> dict[Any, Any]:
        """Gives the items that must be replaced, by key."""
        members = list(_named(mirror.items))
        block = mirror.block
        names = {name for name, _, item in members if isinstance(item, CONTAINERS)}
        for name in block._mirrors().keys() - names:
            block._set_mirror(name, None)
        if old is not mirror:  # for their names and modes
            for name in old.block._mirrors().keys() & names - block._mirrors().keys():
                block._set_mirror(name, old.block._mirrors()[name])

        self._follow_blocks(block, members, prefix)
        changes = self._follow_tensors(mirror, old, members, prefix)
        for name, key, item in members:
            if name in names and (current := self.update(block, name, item, prefix)) is not item:
                changes[key] = current
        return changes

    def _follow_tensors(
        self, mirror: Mirror, old: Mirror, members: list[tuple[str, Any, Any]], prefix: str
    ) -> dict[Any, Any]:
        tensors = {name: (key, item) for name, key, item in members if type(item) is Tensor}
        kept = {name for name, (_, item) in tensors.items() if item is mirror.tensors.get(name)}
        if len(kept) == len(tensors) == len(mirror.tensors):
            return {}

        only_grows = old is mirror and len(kept) == len(mirror.tensors)
        modes = {} if only_grows else old.modes()
        # An item that has moved takes its mode along.
        moved_modes = {id(tensor): modes.get(name) for name, tensor in old.tensors.items()}
        gone = [(name, mirror.tensors.pop(name)) for name in mirror.tensors.keys() - kept]
        for _, tensor in gone:
            _native.settle(tensor)
        changes = {}
        for name, (key, item) in tensors.items():
            if name not in kept and self._takes(item, prefix + name, name in modes):
                changes[key] = mirror.tensors[name] = mirror.block._bind_parameter(name, item)
                if (mode := moved_modes.get(id(item), modes.get(name))) is not None:
                    mirror.block._attach(name, mode)
        for name, _ in gone:
            if name not in mirror.tensors:
                mirror.block._set_parameter(name, None)
        return changes

    def _takes(self, tensor: Tensor, path: str, was_parameter: bool) -> bool:
        if self._only is None:
            return was_parameter or self._holder._may_take(tensor)
        if path not in self._only:
            _native.keep_as_state(tensor)
        return path in self._only

    def _follow_blocks(
        self, container: Block, members: list[tuple[str, Any, Any]], prefix: str
    ) -> None:
        blocks: dict[str, Any] = {
            name: item for name, _, item in members if isinstance(item, _native.BlockBase)
        }
        children = container.children()
        for name, child in children.items():
            if blocks.get(name) is not child:
                container.set_child(name, None)
        for name, block in blocks.items():
            if children.get(name) is block:
                continue
            if self._is_stray(block) if self._only is None else prefix + name in self._only:
                container.set_child(name, block)

    def _is_stray(self, block: Block) -> bool:
        """False for what only refers to a child that has a name already, or to a parent."""
        if id(block) in self._descendants:
            return False
        return not any(each is self._holder for each in block._family())

    @cached_property
    def _descendants(self) -> set[int]:
        children = self._holder.children().values()
        return {id(block) for child in children for block in child._family()}
