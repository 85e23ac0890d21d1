"""Tensors from and to NumPy, other libraries and other devices."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, Union

from opdock import _native
from opdock._dtypes import DTypeLike, as_dtype, bfloat16, float32
from opdock._methods import method
from opdock._native import Operator, Tensor

if TYPE_CHECKING:
    import numpy
    from numpy.typing import NDArray


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


TensorLike: TypeAlias = Union[Tensor, SupportsDLPack, "numpy.generic", float, Sequence[Any]]

_DLPACK_CPU = 1
_DLPACK_DEVICES = {
    "cpu": _DLPACK_CPU,
    "cpu_pinned": _DLPACK_CPU,
    "cpu_shared": _DLPACK_CPU,
    "cuda": 2,
}
_cast = Operator("cast")
_copy = Operator("copy")


def _plain_numpy(data: Any, dtype: DTypeLike | None = None) -> NDArray[Any]:
    """An array that the runtime can copy in one piece. Python's floats become float32."""
    import numpy

    if dtype is not None and as_dtype(dtype) is not bfloat16:
        return numpy.require(data, as_dtype(dtype).dtype, ["C", "A"])
    values = numpy.asarray(data)
    if values.dtype == numpy.float64 and type(_first_item(data)) in (float, int, bool, list, tuple):
        values = values.astype(numpy.float32)
    return numpy.require(values, values.dtype.newbyteorder("="), ["C", "A"])


def _first_item(data: Any) -> Any:
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return data


def array(data: TensorLike, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    """A tensor with a copy of `data`: an array, a tensor, a number or nested sequences.

    Arrays keep their dtype. Python's floats give float32, and its integers int64.
    """
    if isinstance(data, Tensor):
        # An exposed tensor follows outside writes, so even a value needs its own memory.
        converted = to(data, dtype=dtype, device=device)
        return _copy(data).to(device=data.device) if _shares(converted, data) else converted
    if not hasattr(data, "__dlpack__"):
        data = _plain_numpy(data, dtype)
    return to(_native.as_tensor(data), dtype=dtype, device=device)


def _shares(a: Tensor, b: Tensor) -> bool:
    return a.storage_id == b.storage_id != 0


def from_dlpack(
    other: SupportsDLPack, /, *, device: str | None = None, copy: bool | None = None
) -> Tensor:
    """A tensor over the memory of another library's array, whatever its strides.

    Later writes to the array show in the tensor. The runtime itself never writes there, unless the
    tensor is given as `out`. With `copy=True`, or on another `device`, it is a copy;
    `copy=False` makes the latter a BufferError.
    """
    if copy:
        return array(other, device=device)
    shared = _over_memory_of(other)
    tensor = to(shared, device)
    if copy is False and tensor.device != shared.device:
        raise BufferError(f"the array is on {shared.device}, so {device} would take a copy")
    return tensor


def _over_memory_of(other: SupportsDLPack) -> Tensor:
    if isinstance(other, Tensor):
        return +other
    tensor = _native.from_dlpack(other)
    if tensor is not None:
        return tensor
    if not hasattr(other, "__dlpack__"):
        raise TypeError(f"a {type(other).__name__} does not offer DLPack; `array` copies it")
    other.__dlpack__()  # its own reason, if it has one
    raise BufferError(
        f"this {type(other).__name__} of {getattr(other, 'dtype', 'elements')} cannot be shared: "
        "that takes aligned bools, integers or real numbers, on the CPU or a CUDA device"
    )


@method("to")
def to(
    self: Tensor,
    device: str | None = None,
    *,
    layout: str | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The same values on another device, in another layout or of another dtype.

    It copies only if it must.
    """
    if dtype is not None and as_dtype(dtype) is not self.dtype:
        device = device or self.device
        self = _cast(self, dtype=as_dtype(dtype))
    return _native.convert(self, device, layout)


@method("numpy")
def _numpy(self: Tensor) -> NDArray[Any]:
    """A copy as a NumPy array, in C order. bfloat16 becomes float32."""
    import numpy

    source = to(self, dtype=float32) if self.dtype is bfloat16 else self
    values = numpy.empty(source.shape, source.dtype.name)
    _native.read_into(source, values)
    return values


@method("__array__")
def _as_array(self: Tensor, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
    import numpy

    if copy is False:
        return numpy.asarray(numpy.from_dlpack(self, copy=False), dtype, copy=False)
    return numpy.asarray(_numpy(self), dtype)


@method("__dlpack_device__")
def _dlpack_device(self: Tensor) -> tuple[int, int]:
    space, _, index = self.device.partition(":")
    if space not in _DLPACK_DEVICES:
        raise BufferError(f"DLPack has no name for the device {self.device}")
    return _DLPACK_DEVICES[space], int(index or 0)


@method("__dlpack__")
def _dlpack(
    self: Tensor,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """Shares the tensor's memory, once all work on it is done.

    A tensor that is blocked, or has a negative stride, is copied.
    """
    if max_version is not None and not (isinstance(max_version, tuple) and len(max_version) == 2):
        raise TypeError(f"max_version must be None or a pair of integers, not {max_version!r}")
    if stream is not None and _DLPACK_DEVICES.get(self.device) == _DLPACK_CPU:
        raise RuntimeError(f"stream must be None for a tensor on {self.device}, not {stream!r}")
    is_versioned = max_version is not None and max_version[0] >= 1
    source = self
    if dl_device is not None and tuple(dl_device) != _dlpack_device(self):
        if tuple(dl_device) != (_DLPACK_CPU, 0) or copy is False:
            raise BufferError(f"the tensor is on {self.device}, not on DLPack's device {dl_device}")
        source = to(self, "cpu", layout="plain")
    elif copy:
        source = _copy(self, layout="plain")
    kind = _dlpack_device(source)[0]
    exported = _native.export(source, kind, is_versioned)
    if exported is None and copy is False:
        raise BufferError(
            f"a blocked or reversed tensor cannot be shared without a copy (layout {self.layout})"
        )
    if exported is None:
        source = _copy(source, layout="plain")
        exported = _native.export(source, kind, is_versioned)
    capsule = exported.__dlpack__(max_version=max_version)
    if is_versioned and source is not self:
        _native.mark_as_copy(capsule)
    return capsule


# With this, `array + tensor` is the tensor's to compute.
Tensor.__array_priority__ = 1000
