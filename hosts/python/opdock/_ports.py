"""What a block takes and gives."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from opdock._dtypes import DType, as_dtype


class Port(NamedTuple):
    """A tensor that a block takes or gives. None stands for any dtype, rank or extent."""

    name: str
    dtype: DType | None
    shape: tuple[int | None, ...] | None


def port_of(report: Mapping[str, Any]) -> Port:
    dtype, shape = report["dtype"], report["shape"]
    extents = None if shape is None else tuple(None if extent < 0 else extent for extent in shape)
    return Port(report["name"], dtype and as_dtype(dtype), extents)
