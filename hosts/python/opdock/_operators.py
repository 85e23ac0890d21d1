"""Operators that are defined in Python."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from opdock import _native
from opdock._block import Block
from opdock._dtypes import DType, as_dtype, dtype_with_code
from opdock._native import Operator, Tensor
from opdock._operator_schema import Schema

Function = Callable[..., Any]
_Outline = tuple[int, Sequence[int]]  # a dtype's code, and a shape with -1 for what data decides


class TensorSpec(NamedTuple):
    """A tensor without its elements, as a shape rule sees it."""

    shape: tuple[int, ...]
    dtype: DType

    @property
    def ndim(self) -> int:
        """The number of its axes."""
        return len(self.shape)


def _listed(results: Any) -> list[Any]:
    return list(results) if isinstance(results, list | tuple) else [results]


def _is_shape(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(
        extent is None or hasattr(extent, "__index__") for extent in value
    )


def _is_pair(value: Any) -> bool:
    """Of a shape and a dtype."""
    is_two = isinstance(value, list | tuple) and len(value) == 2
    return is_two and _is_shape(value[0]) and not isinstance(value[1], list | tuple)


class _Decomposition(Block):
    def __init__(self, function: Function, attributes: dict[str, Any]) -> None:
        super().__init__()
        self.run: Function = lambda *operands: _listed(function(*operands, **attributes))

    def forward(self, *operands: Tensor) -> Any:
        return self.run(*operands)


class Definition:
    """What the native module registers. It calls the methods."""

    def __init__(
        self,
        name: str,
        decomposition: Function | None,
        kernel: Function | None,
        infer: Function | None,
        gradient: Function | None,
    ) -> None:
        main = decomposition or kernel
        if main is None:
            raise TypeError(f"{name} needs a decomposition or a kernel")
        if decomposition is None and infer is None:
            raise TypeError(f"{name}: a kernel needs infer=, which gives its results' shapes")
        self.name, self.plugin = name, "python-" + re.sub(r"[^a-z0-9_]", "-", name.lower())
        self.decomposition, self.kernel = decomposition, kernel
        self.infer, self.gradient = infer, gradient
        self.summary = (getattr(main, "__doc__", None) or "").strip().partition("\n")[0]
        self.least_operands, self.most_operands, self.attributes = Schema.of(name, main)
        self.__remembered = lru_cache(maxsize=256)(self.__outlines)

    def outlines(self, operands: list[_Outline], attributes: dict[str, Any]) -> list[_Outline]:
        """The shape rule."""
        specs = tuple(TensorSpec(tuple(shape), dtype_with_code(code)) for code, shape in operands)
        return self.__remembered(specs, tuple(_plain(attributes).items()))

    def __outlines(
        self, operands: tuple[TensorSpec, ...], attributes: tuple[tuple[str, Any], ...]
    ) -> list[_Outline]:
        if self.infer is None:
            return self.__traced(operands, dict(attributes))
        given = self.infer(*operands, **dict(attributes))
        is_one = not isinstance(given, list | tuple) or _is_shape(given) or _is_pair(given)
        return [self.__outline(result, operands) for result in ([given] if is_one else given)]

    def __outline(self, result: Any, operands: tuple[TensorSpec, ...]) -> _Outline:
        if hasattr(result, "shape") and hasattr(result, "dtype"):
            shape, dtype = result.shape, result.dtype
        elif _is_pair(result):
            shape, dtype = result
        elif _is_shape(result) and operands:
            shape, dtype = result, operands[0].dtype
        else:
            raise TypeError(f"{self.name}: infer must give (shape, dtype), not {result!r}")
        return as_dtype(dtype)._code, [-1 if extent is None else int(extent) for extent in shape]

    def __traced(
        self, operands: Sequence[TensorSpec], attributes: dict[str, Any]
    ) -> list[_Outline]:
        assert self.decomposition is not None
        spread = Operator("broadcast_to")
        zeros = [spread(_native.zeros((), x.dtype._code), shape=x.shape) for x in operands]
        block = _Decomposition(self.decomposition, attributes)
        try:
            graph = block.trace(*zeros)
        except NotImplementedError:  # it reads elements, so it has to run
            return [(y.dtype._code, y.shape) for y in map(_native.as_tensor, block(*zeros))]
        results = [graph["tensors"][output["tensor"]] for output in graph["outputs"]]
        return [(as_dtype(y["dtype"])._code, y["shape"]) for y in results]

    def decompose(self, operands: list[Tensor], attributes: dict[str, Any]) -> list[Tensor]:
        """Computes the results with other operators."""
        assert self.decomposition is not None
        results = self.decomposition(*operands, **_plain(attributes))
        return [_native.as_tensor(result) for result in _listed(results)]

    def run(
        self,
        operands: list[tuple[_Outline, bytearray]],
        attributes: dict[str, Any],
        promised: list[_Outline],
    ) -> list[tuple[Sequence[int], memoryview]]:
        """Runs the kernel, and gives each result's shape and bytes."""
        import numpy

        assert self.kernel is not None
        arrays = [
            numpy.frombuffer(data, dtype_with_code(code).name).reshape(shape)
            for (code, shape), data in operands
        ]
        given = self.kernel(*arrays, **_plain(attributes))
        results = _listed(given) if len(promised) > 1 or isinstance(given, tuple) else [given]
        if len(results) != len(promised):
            raise ValueError(
                f"{self.name}: the kernel gave {len(results)} results, but infer {len(promised)}"
            )
        delivered: list[tuple[Sequence[int], memoryview]] = []
        for index, (result, (code, shape)) in enumerate(zip(results, promised, strict=True)):
            array = numpy.asarray(result)
            pairs = zip(shape, array.shape, strict=False)
            if array.ndim != len(shape) or any(due not in (-1, got) for due, got in pairs):
                raise ValueError(
                    f"{self.name}: result {index} of the kernel has shape {array.shape}, but infer "
                    f"gave {tuple(shape)}"
                )
            array = array.astype(dtype_with_code(code).name, "C", "same_kind", copy=False)
            delivered.append((array.shape, array.reshape(-1).view(numpy.uint8).data))
        return delivered

    def derive(
        self, upstream: list[Tensor], operands: list[Tensor], attributes: dict[str, Any]
    ) -> list[Tensor | None]:
        """The gradient of each operand."""
        assert self.gradient is not None
        seed = upstream[0] if len(upstream) == 1 else tuple(upstream)
        found = _listed(self.gradient(seed, *operands, **_plain(attributes)))
        if len(found) != len(operands):
            raise ValueError(
                f"{self.name}: gradient gave {len(found)} tensors for {len(operands)} operands"
            )
        return [None if each is None else _native.as_tensor(each) for each in found]


def _plain(attributes: dict[str, Any]) -> dict[str, Any]:
    return {k: tuple(v) if isinstance(v, list) else v for k, v in attributes.items()}


_defined: dict[str, Definition] = {}  # by the plugin's name
_waiting: list[Definition] = []


def add_waiting() -> None:
    """Registers what was defined before the runtime started."""
    while _waiting:
        _native.define_operator(_waiting.pop(0))


def define_operator(
    name: str,
    *,
    decomposition: Function | None = None,
    kernel: Function | None = None,
    infer: Function | None = None,
    gradient: Function | None = None,
) -> Operator:
    """Adds an operator, such as "acme.swish", and returns it. It is in `ops` too.

    `decomposition` computes it from tensors, and `kernel` from NumPy arrays. The function's
    positional parameters are the operands; those with a default, and keyword-only ones, are the
    attributes. `infer` gets a `TensorSpec` for each operand and gives `(shape, dtype)`, or a list
    of those; a decomposition needs none. `gradient` gets the upstream gradient and then the
    operands, and gives a tensor or None for each. Both get the attributes too.
    """
    if "." not in name.strip("."):
        raise ValueError(f'an operator needs a namespace, as in "acme.{name.strip(".")}"')
    definition = Definition(name, decomposition, kernel, infer, gradient)
    if definition.plugin in _defined:
        raise ValueError(f"the operator {_defined[definition.plugin].name} is defined already")
    if _native.has_runtime():
        _native.define_operator(definition)
    else:
        _waiting.append(definition)
    _defined[definition.plugin] = definition
    return Operator(name)
