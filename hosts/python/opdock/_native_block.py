"""Blocks that plugins implement."""

import weakref
from typing import Any

from opdock._block import Block


class NativeBlock(Block):
    """A block whose forward is a plugin's."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.forward is not NativeBlock.forward:
            raise TypeError(
                f"{cls.__name__} cannot replace the forward of a plugin's block; "
                "subclass Block, and make that one its child"
            )

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """The same as calling the block."""
        return self(*args, **kwargs)

    def _take_stock(self) -> None:
        """Learns the parameters and children that a plugin has given the block."""
        report = self._report()
        paths = [*report["parameters"], *(port["name"] for port in report["deferred"])]
        self._parameter_names().update(path for path in paths if "." not in path)
        for name in report["children"]:
            part = _Part()
            part._become_child(self, name)
            part._attributes()["_Block__origin"] = weakref.ref(self), name
            part._take_stock()
            self._hold(name, part)

    def _copy_native(self, original: Block) -> None:
        """Takes the forward of a plugin's block, and copies of the parts that it came with."""
        self._become_copy(original)
        for name in original._mirrors():
            self._set_child(name, None)
        for name, child in original.children().items():
            part = None
            if child._is_part_of(original, name):
                part = _Part()
                part._copy_native(child)
            self._set_child(name, part)

    def _check_assignment(self, name: str, value: Any) -> None:
        kind = type(self).__name__
        if name == "forward":
            raise AttributeError(
                f"{kind}: the forward of a plugin's block cannot be replaced; add a hook, or call "
                "the block from one of your own"
            )
        if name == "training":
            raise AttributeError(
                f"{kind}: training mode belongs to the thread, not to a block; write "
                "`with od.training():`, `with od.training(False):` or `block.set_inference_mode()`"
            )


class _Part(NativeBlock):
    """A child that a plugin made."""

    def _described(self) -> str:
        return str(self._report()["type"])

    def _is_part_of(self, parent: Block, name: str) -> bool:
        own_parent, own_name = self._attributes()["_Block__origin"]
        return own_parent() is parent and own_name == name

    def __reduce__(self) -> tuple[Any, ...]:
        """As that child of its parent's copy, so that it stays shared."""
        parent, name = self._attributes()["_Block__origin"]
        if parent() is None or parent().children().get(name) is not self:
            raise TypeError("a part of a plugin's block can be copied only with that block")
        return Block.child, (parent(), name)
