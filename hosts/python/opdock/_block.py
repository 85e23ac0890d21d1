"""Blocks: a forward function with parameters and children."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self, cast

from opdock import _mirrors, _native
from opdock._block_state import restore, state_of
from opdock._dtypes import DTypeLike, as_dtype
from opdock._exchange import TensorLike
from opdock._files import Contents, Path, existing, is_path, load_tensors, loadable, writable
from opdock._gradients import GradMode, mode_code
from opdock._mirrors import CONTAINERS, Mirror, Mirroring
from opdock._native import Tensor
from opdock._operands import names_in
from opdock._ports import Port as Port  # stored pickles look for it here
from opdock._ports import port_of
from opdock._streams import Stream

BeforeHook = Callable[["Block", tuple[Any, ...], dict[str, Any]], object]
AfterHook = Callable[["Block", tuple[Any, ...], dict[str, Any], Any], Any]

_hook_keys = itertools.count()


class Hook:
    """What `Block.add_hook` gives. In a `with` statement, it is removed at the end."""

    def __init__(self, remove: Callable[[], None]) -> None:
        self._remove = remove

    def remove(self) -> None:
        """Takes the hook off its block, if it is still on."""
        self._remove()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


def _flags(allow_missing: bool, allow_extra: bool) -> int:
    return bool(allow_missing) | bool(allow_extra) << 1


def _is_tensor_like(value: object) -> bool:
    kind = getattr(getattr(value, "dtype", None), "kind", "f")
    return hasattr(type(value), "__dlpack__") and kind in "biuf"


class Block(_native.BlockBase):
    """Subclass it, define `forward`, and call the instance.

    A tensor or an array that is assigned to an attribute is a parameter, and a block is a child; so
    are the tensors and blocks in a list, tuple or dict. `forward` gets its arguments as values:
    changing a tensor, list or dict there does not change the caller's.
    """

    # These make blocks of its subclasses, so `_containers` supplies them.
    _grouped: ClassVar[Callable[[Any], Any]]
    _container_type: ClassVar[type[Block]]

    __children: dict[str, Block]
    __hooks: dict[int, tuple[BeforeHook | None, AfterHook | None]]
    __hybridized: bool
    __mirrors: dict[str, Mirror]
    __buffers: frozenset[str]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        self = super().__new__(cls)
        self._attributes().update(
            _Block__children={},
            _Block__hooks={},
            _Block__hybridized=False,
            _Block__mirrors={},
            _Block__buffers=frozenset(),
        )
        return self

    def __init__(self) -> None:
        pass

    # Any signature will do, and a subclass's own then holds for the type checker.
    forward: Callable[..., Any]

    def forward(self, *args: Any, **kwargs: Any) -> Any:  # type: ignore[no-redef]
        """Computes the result. Call the block itself, not this."""
        raise NotImplementedError(f"{type(self).__name__} does not define forward")

    def hybridize(self, active: bool = True) -> Self:
        """Has `forward` traced once for each signature, and calls run a planned graph."""
        self._hybridize(bool(active))
        self._attributes()["_Block__hybridized"] = bool(active)
        return self

    def configure(self, path: Path | None = None, *, text: str | None = None) -> Self:
        """Gives the block a policy of its own, which amends the runtime's; with neither, none."""
        if path is not None and text is not None:
            raise TypeError("give a policy's path or its text, not both")
        file = b"" if path is None else os.path.abspath(existing(path))
        self._configure(file, text or "")
        self._attributes()["_Block__policy"] = file, text or ""
        return self

    def set_inference_mode(self, active: bool = True) -> Self:
        """Has the block, and all that it calls, infer even while the thread trains.

        So a batch norm keeps its statistics, and dropout drops nothing. Gradients still flow
        through it; `freeze` keeps its weights from changing.
        """
        self._set_inference_mode(bool(active))
        self._attributes()["_Block__infers"] = bool(active)
        return self

    def invalidate(self) -> None:
        """Discards the traces of this block, and of every block that has traced it.

        A change to what the block holds is noticed without this. It is for anything else that
        `forward` uses, such as a global.
        """
        self._invalidate()

    def call_into(
        self, out: TensorLike | Sequence[TensorLike], /, *args: Any, **kwargs: Any
    ) -> None:
        """Calls the block, and writes the tensors of its result, depth first, into these arrays."""
        self._call_into(list(out) if isinstance(out, list | tuple) else [out], args, kwargs)

    def stream(
        self,
        *examples: Any,
        time_axis: int | Mapping[str, int],
        state: Mapping[str, str] | None = None,
        real_time: bool = True,
        controls: Sequence[str] = (),
        fixed_latency: bool = False,
    ) -> Stream:
        """A stream over a snapshot of the parameters.

        The examples, by position or in one dict, give the shapes, the largest push, the first
        state and the inputs that never change. `time_axis` is that of the first input and the
        outputs, or a map by name. `state` maps inputs to the outputs that replace them; without
        it, each operator keeps the history that it needs. `real_time=False` accepts kernels that
        may allocate. `controls` names the inputs that `Stream.set` can change. With
        `fixed_latency`, each push gives its whole share of frames.
        """
        self._mirror_all()
        by_name = len(examples) == 1 and isinstance(examples[0], Mapping)
        axis = dict(time_axis) if isinstance(time_axis, Mapping) else time_axis
        arguments = dict(examples[0]) if by_name else examples
        return Stream(
            _native.StreamHandle(
                self,
                arguments,
                axis,
                dict(state or {}),
                names_in(controls),
                bool(real_time),
                bool(fixed_latency),
            )
        )

    def summary(self, /, *args: Any, **kwargs: Any) -> str:
        """A table of the block and its descendants. With arguments, it shows what each gave."""
        self._mirror_all()
        return self._summary(args, kwargs)

    def trace(self, /, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """The graph of a call with such arguments: its inputs, nodes, outputs and tensors."""
        self._mirror_all()
        return self._trace(args, kwargs)

    def export(self, path: Path, /, *args: Any, **kwargs: Any) -> None:
        """Writes what the block infers for such arguments, in the format of the path's extension.

        The file is replaced whole or not at all. For ".onnx", `forward` is also traced at other
        sizes, and an axis is left open if one graph serves them all. From about 2 GiB on, the
        tensors go to a second file, whose name ends in ".onnx.data".
        """
        self._mirror_all()
        self._save(writable(path), args, kwargs)

    @cached_property
    def inputs(self) -> list[Port]:
        """The inputs that a loaded model declares."""
        return [port_of(port) for port in self._report()["inputs"]]

    @cached_property
    def outputs(self) -> list[Port]:
        """The outputs that a loaded model declares."""
        return [port_of(port) for port in self._report()["outputs"]]

    # Attributes

    def __setattr__(self, name: str, value: Any) -> None:
        self._note_use(name)
        if hasattr(getattr(type(self), name, None), "__set__"):
            return object.__setattr__(self, name, value)
        self._check_assignment(name, value)
        value = Block._grouped(value)
        if isinstance(value, Block):
            self.set_child(name, value)
            self._attributes()[name] = value
            return
        if _is_tensor_like(value):
            return self.set_parameter(name, value)
        if value is not None and (name in self.__children or name in self._parameter_names()):
            kind = "child takes a block" if name in self.__children else "parameter takes a tensor"
            raise TypeError(f"{name}: this {kind} or None, not {type(value).__name__}")
        is_container = isinstance(value, CONTAINERS)
        self.__forget(name, keep="mirror" if is_container else "")
        self._attributes()[name] = value
        if is_container:
            self._note_container(name, value)
        self.__note_change()

    def _check_assignment(self, name: str, value: Any) -> None:
        """Raises an error if it would be ignored."""

    def __note_change(self) -> None:
        # A forward that assigns on each call must not be traced on each. The next call finds out
        # whether a trace has used that attribute.
        if not _native.is_in_callback():
            self._invalidate()

    def __delattr__(self, name: str) -> None:
        self._note_use(name)
        if name not in self.__children and name not in self._parameter_names():
            object.__delattr__(self, name)
        self.__forget(name)
        self.__note_change()

    def __forget(self, name: str, keep: str = "") -> None:
        if name in self._parameter_names() and keep != "parameter":
            self._set_parameter(name, None)
            self._parameter_names().discard(name)
        if name in self.__children and keep != "child":
            self._set_child(name, None)
            del self.__children[name]
        if name in self.__mirrors and keep == "child":
            del self.__mirrors[name]
        elif keep != "mirror":
            self._set_mirror(name, None)
        self._attributes().pop(name, None)

    def __dir__(self) -> Iterable[str]:
        return [*super().__dir__(), *self._parameter_names()]

    def __repr__(self) -> str:
        lines = [f"{name}: {child!r}" for name, child in self.__children.items()]
        nested = "".join(f"\n{line}" for line in lines).replace("\n", "\n  ")
        return f"{type(self).__name__}({self._described()}{nested}{nested and chr(10)})"

    def _described(self) -> str:
        return ""

    # Children

    def children(self) -> dict[str, Block]:
        """The block's own children, by name."""
        return dict(self.__children)

    def child(self, path: str) -> Block:
        """A descendant, such as "encoder.0"."""
        _native.catch_up()
        block: Block = self
        for name in path.split("."):
            if name in block.__mirrors:
                block = block.__mirrors[name].block
                continue
            if name not in block.__children:
                known = ", ".join(block.__children) or "none"
                raise ValueError(f'{type(block).__name__} has no child "{name}"; it has {known}')
            block = block.__children[name]
        return block

    def set_child(self, path: str, block: Block | None) -> None:
        """Adds or replaces a descendant. None removes it."""
        owner, name = self.__owner_of(path)
        if block is not None:
            owner._set_child(name, block)
        owner.__forget(name, keep="" if block is None else "child")
        if block is not None:
            owner._hold(name, block)

    def _hold(self, name: str, child: Block) -> None:
        self.__children[name] = child
        # A child that is named like a method of ours is reached by `child`, unless it is assigned.
        if not callable(getattr(type(self), name, None)):
            self._attributes()[name] = child

    def __owner_of(self, path: str) -> tuple[Block, str]:
        parent, _, name = path.rpartition(".")
        return self.child(parent) if parent else self, name

    def _family(self) -> Iterator[Block]:
        """The block and its descendants."""
        yield self
        for child in self.__children.values():
            yield from child._family()
        for mirror in self.__mirrors.values():
            yield from mirror.block._family()

    # Lists, tuples and dicts

    def _mirrors(self) -> dict[str, Mirror]:
        return self.__mirrors

    def _set_mirror(self, name: str, mirror: Mirror | None) -> None:
        if self.__mirrors.get(name) is mirror:
            return
        self._set_child(name, None if mirror is None else mirror.block)
        if mirror is None:
            del self.__mirrors[name]
        else:
            self.__mirrors[name] = mirror

    def _mirror(self, name: str, mirroring: Mirroring | None = None) -> None:
        """Brings the parameters and children in that attribute up to date."""
        attributes = self._attributes()
        items = attributes.get(name)
        if isinstance(items, CONTAINERS) and not name.startswith("_Block__") and "." not in name:
            current = (mirroring or Mirroring(self)).update(self, name, items)
            if current is not items:
                attributes[name] = current

    def _mirror_all(self) -> None:
        """Looks through all containers, since one may have been changed by way of another name."""
        _native.catch_up()
        if not _native.is_in_callback():
            for block in self._family():
                for name in list(block._attributes()):
                    block._mirror(name)

    def _update_mirrors(self) -> None:
        """The same, but only for those that are known to have members."""
        _native.catch_up()
        if _mirrors.existing:
            for block in self._family():
                for name in list(block.__mirrors):
                    block._mirror(name)

    # Parameters

    def parameters(self) -> dict[str, Tensor]:
        """All that have a value, the descendants' too, by path. A write to one sets it."""
        self._mirror_all()
        return {path: self._parameter(path) for path in self._report()["parameters"]}

    def parameter(self, path: str, make: Callable[[], TensorLike] | None = None) -> Tensor:
        """One parameter. If it is deferred, `make` gives its first value."""
        _native.catch_up()
        try:
            return self._parameter(path)
        except ValueError:
            if make is None:
                raise
        self._init_parameter(path, _native.as_tensor(make()))
        return self._parameter(path)

    def set_parameter(self, path: str, value: TensorLike | None) -> None:
        """Adds or replaces a parameter, with the value's shape and dtype. None removes it."""
        owner, name = self.__owner_of(path)
        owner._set_own_parameter(name, value)

    def _set_own_parameter(self, name: str, value: TensorLike | None) -> None:
        if value is not None:
            is_new = name not in self._parameter_names()
            self._set_parameter(name, _native.as_tensor(value))
            self._parameter_names().add(name)
            if is_new and name in self.__buffers:
                self._attach(name, mode_code("never"))
        self.__forget(name, keep="" if value is None else "parameter")

    def register_buffer(self, name: str, tensor: TensorLike | None) -> None:
        """Adds a parameter that is saved with the others, but never trained, such as a mask.

        It stays so when the attribute is assigned. None only reserves the name.
        """
        owner, own = self.__owner_of(name)
        owner._attributes()["_Block__buffers"] = owner.__buffers | {own}
        if tensor is None:
            setattr(owner, own, None)
        else:
            owner.set_parameter(own, tensor)
            owner._attach(own, mode_code("never"))

    def attach_grad(self, path: str = "", mode: GradMode = "replace") -> Self:
        """Sets what backward does for a parameter, for all of a child's, or for all.

        They start as "replace". One that is "never", as a running mean is, changes only when named.
        """
        self._mirror_all()
        self._attach(path, mode_code(mode))
        return self

    def freeze(self, path: str = "") -> Self:
        """Computes no gradient for a parameter, for any of a child's, or for any."""
        return self.attach_grad(path, "none")

    def defer_parameter(
        self, name: str, shape: Sequence[int | None] | None = None, dtype: DTypeLike | None = None
    ) -> None:
        """Declares a parameter whose shape `forward` will infer; see `parameter`."""
        extents = None if shape is None else [-1 if extent is None else extent for extent in shape]
        self._defer_parameter(name, extents, 0 if dtype is None else as_dtype(dtype)._code)
        self._parameter_names().add(name)

    def set_parameters(
        self,
        values: Mapping[str, TensorLike | str],
        *,
        allow_missing: bool = False,
        allow_extra: bool = False,
    ) -> None:
        """Sets all parameters by path, or none if any does not fit. Each keeps its dtype."""
        tensors = {path: loadable(value) for path, value in values.items()}
        self._mirror_all()
        self._set_parameters(tensors, _flags(allow_missing, allow_extra))

    def load_parameters(
        self, path: Path | Contents, *, allow_missing: bool = False, allow_extra: bool = False
    ) -> None:
        """As `set_parameters`, from a safetensors file: its path, or its contents."""
        if not is_path(path):
            tensors = load_tensors(path)
            self.set_parameters(tensors, allow_missing=allow_missing, allow_extra=allow_extra)
            return
        self._mirror_all()
        self._load_parameters(existing(cast(Path, path)), _flags(allow_missing, allow_extra))

    def save_parameters(self, path: Path) -> None:
        """Writes a safetensors file, whole or not at all."""
        self._mirror_all()
        self._save_parameters(writable(path))

    # Hooks

    def add_hook(self, *, before: BeforeHook | None = None, after: AfterHook | None = None) -> Hook:
        """Runs `before(block, args, kwargs)` and `after(block, args, kwargs, result)` on each call.

        What `after` returns replaces the result, unless it is None.
        """
        key = next(_hook_keys)
        self.__hooks[key] = before, after
        native = self._add_hook(key, before is not None, after is not None)

        def remove() -> None:
            if self.__hooks.pop(key, None):
                self._remove_hook(native)

        return Hook(remove)

    def _before(self, key: int) -> Callable[..., object]:
        hook = self.__hooks.get(key, (None, None))[0]
        return lambda *args, **kwargs: hook and hook(self, args, kwargs)

    def _after(self, key: int, result: Any) -> Callable[..., object]:
        hook = self.__hooks.get(key, (None, None))[1]
        return lambda *args, **kwargs: hook and hook(self, args, kwargs, result)

    # Pickling and copying. Hooks and traces stay behind.

    def __reduce__(self) -> tuple[Any, ...]:
        return Block.__new__, (type(self),), state_of(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        restore(self, state)

    def _is_part_of(self, parent: Block, name: str) -> bool:
        """Whether the parent's plugin made it, as that child."""
        return False

    def _restore(self) -> None:
        """Makes again what is not Python's, from the attributes."""
