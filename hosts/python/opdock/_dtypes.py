"""The types of elements."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias, Union, final

if TYPE_CHECKING:
    import numpy

_SIGNED, _UNSIGNED, _FLOAT, _BFLOAT, _BOOL = 0, 1, 2, 4, 6  # DLPack's codes
_BY_NAME: dict[str, DType] = {}


@final
class DType:
    """The type of a tensor's elements. It equals its name and NumPy's dtype, and NumPy takes it."""

    __slots__ = ("code", "is_float", "is_integer", "itemsize", "name")

    def __init__(self, name: str, family: int, itemsize: int) -> None:
        self.name = name
        self.itemsize = itemsize
        self.code = family | itemsize * 8 << 8 | 1 << 16
        self.is_float = family in (_FLOAT, _BFLOAT)
        self.is_integer = family in (_SIGNED, _UNSIGNED)
        _BY_NAME.setdefault(name, self)

    @property
    def dtype(self) -> numpy.dtype[Any]:
        """NumPy's own. It has no bfloat16."""
        import numpy

        return numpy.dtype(self.name)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, DType):
            return other.code == self.code
        try:
            return as_dtype(other).code == self.code
        except TypeError:
            return False

    def __hash__(self) -> int:
        return hash(self.name)

    def __str__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"opdock.{self.name}"

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


DTypeLike: TypeAlias = Union[DType, str, type, "numpy.dtype[Any]"]

bool_ = DType("bool", _BOOL, 1)
int8 = DType("int8", _SIGNED, 1)
int16 = DType("int16", _SIGNED, 2)
int32 = DType("int32", _SIGNED, 4)
int64 = DType("int64", _SIGNED, 8)
uint8 = DType("uint8", _UNSIGNED, 1)
uint16 = DType("uint16", _UNSIGNED, 2)
uint32 = DType("uint32", _UNSIGNED, 4)
uint64 = DType("uint64", _UNSIGNED, 8)
float16 = DType("float16", _FLOAT, 2)
bfloat16 = DType("bfloat16", _BFLOAT, 2)
float32 = DType("float32", _FLOAT, 4)
float64 = DType("float64", _FLOAT, 8)


def as_dtype(dtype: object) -> DType:
    """The dtype for a name, or for anything that NumPy takes as one."""
    if isinstance(dtype, DType):
        return _BY_NAME[dtype.name]
    if isinstance(dtype, str) and dtype in _BY_NAME:
        return _BY_NAME[dtype]
    import numpy

    try:
        if dtype is not None:  # which NumPy reads as float64
            return _BY_NAME[numpy.dtype(dtype).name]  # type: ignore[call-overload]
    except (KeyError, TypeError, ValueError, SyntaxError):
        pass
    raise TypeError(f"{dtype!r} is not a dtype; there are {', '.join(_BY_NAME)}")
