"""What a pickle or a copy of a block holds, and the way back."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from opdock._mirrors import CONTAINERS, Mirror, Mirroring
from opdock._pickling import stand_in
from opdock._ports import port_of

if TYPE_CHECKING:
    from opdock._block import Block


def _children(block: Block) -> dict[str, Block]:
    """Not by its method, which an attribute of the block may hide."""
    return dict(block._attributes()["_Block__children"])


def _own_parts(block: Block, prefix: str = "") -> Iterator[tuple[str, Block]]:
    """The block, and the descendants that its plugin makes along with it, by prefix."""
    yield prefix, block
    for name, child in _children(block).items():
        if child._is_part_of(block, name):
            yield from _own_parts(child, f"{prefix}{name}.")


def _mirrors_in(block: Block, prefix: str = "") -> Iterator[tuple[str, Mirror]]:
    for name, mirror in block._mirrors().items():
        yield f"{prefix}{name}.", mirror
        yield from _mirrors_in(mirror.block, f"{prefix}{name}.")


def state_of(block: Block) -> dict[str, Any]:
    attributes = block._attributes()
    for name in list(attributes):
        block._mirror(name)
    owners = dict(_own_parts(block))
    children = {
        prefix + name: child
        for prefix, owner in owners.items()
        for name, child in _children(owner).items()
        if not child._is_part_of(owner, name)
    }
    mirrors = dict(_mirrors_in(block))
    live = {
        prefix + name: tensor
        for prefix, mirror in mirrors.items()
        for name, tensor in mirror.tensors.items()
    }
    listed = [prefix + name for prefix, each in mirrors.items() for name in each.block.children()]

    def is_own(path: str) -> bool:
        return path in live or path[: path.rfind(".") + 1] in owners

    report, own_children = block._report(), _children(block)
    return {
        "attributes": {
            name: value
            for name, value in attributes.items()
            if not name.startswith("_Block__") and name not in own_children
        },
        "children": children,
        "parameters": {
            path: stand_in(live.get(path, value))
            for path, value in report["parameters"].items()
            if is_own(path)
        },
        "deferred": [port_of(port) for port in report["deferred"] if "." not in port["name"]],
        "modes": {path: mode for path, mode in report["modes"].items() if is_own(path)},
        "hybridized": attributes["_Block__hybridized"],
        "policy": attributes.get("_Block__policy"),
        "inferring": [
            at for at, part in owners.items() if part._attributes().get("_Block__infers")
        ],
        "buffers": sorted(attributes["_Block__buffers"]),
        "in_containers": [*live, *listed],
    }


def restore(block: Block, state: dict[str, Any]) -> None:
    """1.0's states lack the keys read with `get`. All their containers' items are members."""
    buffers = frozenset(state.get("buffers", ()))
    block._attributes().update(state["attributes"], _Block__buffers=buffers)
    block._restore()
    for path, child in state["children"].items():
        block.set_child(path, child)
    only = set(state["in_containers"]) if "in_containers" in state else None
    for name, value in state["attributes"].items():
        if only is not None:
            block._mirror(name, Mirroring(block, only))
        elif isinstance(value, CONTAINERS):
            block._note_container(name, value)
    for path, value in state["parameters"].items():
        block.set_parameter(path, value)
        if path in state["modes"]:
            block._attach(path, state["modes"][path])
        value._replace(block._parameter(path))  # for the parameters that are tied to this one
    for name, dtype, shape in state["deferred"]:
        if name not in block._parameter_names():
            block.defer_parameter(name, shape, dtype)
    for path in state["modes"].keys() - state["parameters"].keys():
        block._attach(path, state["modes"][path])
    if state.get("policy") is not None:
        block._configure(*state["policy"])
        block._attributes()["_Block__policy"] = state["policy"]
    for prefix in state.get("inferring", ()):
        (block.child(prefix.removesuffix(".")) if prefix else block).set_inference_mode()
    block.hybridize(state["hybridized"])
