"""The types of elements."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias, Union, final

if TYPE_CHECKING:
    import numpy

_SIGNED, _UNSIGNED, _FLOAT, _BFLOAT, _BOOL = 0, 1, 2, 4, 6  # DLPack's codes
_BY_NAME: dict[str, DType] = {}


@final
class DType:
    """The type of a tensor's elements. It equals its name and NumPy's dtype, and NumPy takes it.

    `DType(dtype)` gives the one for a name, or for anything that NumPy takes as a dtype.
    """

    __slots__ = ("_code", "is_float", "is_integer", "itemsize", "name")

    name: str
    itemsize: int
    is_float: bool
    is_integer: bool
    _code: int  # its od_dtype

    def __new__(cls, dtype: DTypeLike, /) -> DType:
        return as_dtype(dtype)

    @property
    def dtype(self) -> numpy.dtype[Any]:
        """NumPy's own. It has no bfloat16."""
        import numpy

        return numpy.dtype(self.name)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, DType):
            return other is self
        try:
            return as_dtype(other) is self
        except TypeError:
            return False

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"opdock.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return DType, (self.name,)


DTypeLike: TypeAlias = Union[DType, str, type, "numpy.dtype[Any]"]


def _define(name: str, family: int, itemsize: int) -> DType:
    dtype = _BY_NAME[name] = object.__new__(DType)
    dtype.name = name
    dtype.itemsize = itemsize
    dtype.is_float = family in (_FLOAT, _BFLOAT)
    dtype.is_integer = family in (_SIGNED, _UNSIGNED)
    dtype._code = family | itemsize * 8 << 8 | 1 << 16
    return dtype


bool_ = _define("bool", _BOOL, 1)
int8 = _define("int8", _SIGNED, 1)
int16 = _define("int16", _SIGNED, 2)
int32 = _define("int32", _SIGNED, 4)
int64 = _define("int64", _SIGNED, 8)
uint8 = _define("uint8", _UNSIGNED, 1)
uint16 = _define("uint16", _UNSIGNED, 2)
uint32 = _define("uint32", _UNSIGNED, 4)
uint64 = _define("uint64", _UNSIGNED, 8)
float16 = _define("float16", _FLOAT, 2)
bfloat16 = _define("bfloat16", _BFLOAT, 2)
float32 = _define("float32", _FLOAT, 4)
float64 = _define("float64", _FLOAT, 8)


def as_dtype(dtype: object) -> DType:
    """The dtype for a name, or for anything that NumPy takes as one."""
    if isinstance(dtype, DType):
        return dtype
    if isinstance(dtype, str) and dtype in _BY_NAME:
        return _BY_NAME[dtype]
    import numpy

    try:
        if dtype is not None:  # which NumPy reads as float64
            return _BY_NAME[numpy.dtype(dtype).name]  # type: ignore[call-overload]
    except (KeyError, TypeError, ValueError, SyntaxError):
        pass
    raise TypeError(f"{dtype!r} is not a dtype; there are {', '.join(_BY_NAME)}")


def dtype_with_code(code: int) -> DType:
    """The one that the runtime knows by that number."""
    return next(dtype for dtype in _BY_NAME.values() if dtype._code == code)
