"""What a block takes and gives."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from opdock._dtypes import DType, as_dtype


class _Fields(NamedTuple):
    name: str
    dtype: DType | None
    shape: tuple[int | None, ...] | None


class Port(_Fields):
    """A tensor that a block takes or gives. None stands for any dtype, rank or extent."""

    axes: tuple[str | None, ...] | None = None
    """The name that the model gives each axis, or None. It is no item of the tuple."""


def port_of(report: Mapping[str, Any]) -> Port:
    dtype, shape = report["dtype"], report["shape"]
    extents = None if shape is None else tuple(None if extent < 0 else extent for extent in shape)
    port = Port(report["name"], dtype and as_dtype(dtype), extents)
    port.axes = None if shape is None else tuple(report["axes"])
    return port
