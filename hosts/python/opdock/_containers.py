"""Blocks that only hold others."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, overload

from opdock import _native
from opdock._block import Block
from opdock._exchange import TensorLike


class Container(Block):
    """Stands for a list, tuple or dict that a block holds; see `_mirrors`."""

    def _set_own_parameter(self, name: str, value: TensorLike | None) -> None:
        if value is None:
            raise ValueError(
                f'item "{name}" cannot be removed by its path; change its list or dict'
            )
        self._parameter(name)  # nor added
        self._set_parameter(name, _native.as_tensor(value))


Container.__name__ = "python.container"  # the runtime knows it by this type


class BlockList(Block):
    """A list of children, named "0", "1" and so on. It has no forward."""

    def __init__(self, blocks: Iterable[Block] = ()) -> None:
        self.extend(blocks)

    def append(self, block: Block) -> None:
        self.set_child(str(len(self)), block)

    def extend(self, blocks: Iterable[Block]) -> None:
        for block in list(blocks):
            self.append(block)

    def __len__(self) -> int:
        return len(self.children())

    def __iter__(self) -> Iterator[Block]:
        return iter(self.children().values())

    @overload
    def __getitem__(self, index: int) -> Block: ...
    @overload
    def __getitem__(self, index: slice) -> list[Block]: ...
    def __getitem__(self, index: int | slice) -> Block | list[Block]:
        return list(self)[index]

    def __setitem__(self, index: int, block: Block) -> None:
        self.set_child(str(range(len(self))[index]), block)


class BlockDict(Block):
    """A dict of children. It has no forward."""

    def __init__(self, blocks: Mapping[str, Block] | None = None) -> None:
        for name, block in (blocks or {}).items():
            self[name] = block

    def __len__(self) -> int:
        return len(self.children())

    def __iter__(self) -> Iterator[str]:
        return iter(self.children())

    def __getitem__(self, name: str) -> Block:
        return self.children()[name]

    def __setitem__(self, name: str, block: Block) -> None:
        if not isinstance(name, str) or "." in name:
            raise ValueError(f"{name!r} cannot name a child: that takes a string without a dot")
        self.set_child(name, block)

    def __delitem__(self, name: str) -> None:
        self[name]
        self.set_child(name, None)

    def keys(self) -> Iterable[str]:
        return self.children().keys()

    def values(self) -> Iterable[Block]:
        return self.children().values()

    def items(self) -> Iterable[tuple[str, Block]]:
        return self.children().items()


def _grouped(value: Any) -> Any:
    """A list, tuple or dict of blocks becomes a block."""
    items = value.values() if type(value) is dict else value if type(value) in (list, tuple) else ()
    if not items or not all(isinstance(item, Block) for item in items):
        return value
    return BlockDict(value) if type(value) is dict else BlockList(value)


Block._grouped = _grouped
Block._container_type = Container
