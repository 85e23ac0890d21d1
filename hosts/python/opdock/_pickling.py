"""Pickling and copying tensors."""

import os
import weakref
from multiprocessing import reduction
from typing import Any

from opdock import _native
from opdock._dtypes import DType
from opdock._exchange import array
from opdock._methods import method
from opdock._native import Tensor


def _rebuild(data: Any, dtype: DType, shape: tuple[int, ...], layout: str, device: str) -> Tensor:
    tensor = (
        _native.from_bytes(data, dtype._code, shape) if data else _native.zeros(shape, dtype._code)
    )
    return _native.convert(tensor, device, layout)


@method("__reduce__")
def _reduce(self: Tensor) -> tuple[Any, ...]:
    data = bytearray(self.size * self.dtype.itemsize)
    if data:
        _native.read_into(self, data)
    is_opaque = "." in self.layout
    layout = "plain" if is_opaque else self.layout
    return _rebuild, (data, self.dtype, self.shape, layout, self.device)


@method("__copy__")
def _copy(self: Tensor) -> Tensor:
    return +self


@method("__deepcopy__")
def _deepcopy(self: Tensor, memo: dict[int, Any]) -> Tensor:
    return array(self)


_stand_ins: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


def stand_in(parameter: Tensor) -> Tensor:
    """One object for all the parameters that are tied, so that a pickle or a copy has it once."""
    identity = _native.identity(parameter)
    known = _stand_ins.get(identity)
    if known is None or _native.identity(known) != identity:
        known = _stand_ins[identity] = parameter
    return known


def _map(file: Any, *place: Any) -> Tensor:
    descriptor = file.detach()
    try:
        return _native.map_shared(descriptor, *place)
    finally:
        os.close(descriptor)


def _reduce_for_process(tensor: Tensor) -> tuple[Any, ...]:
    """Between processes, a `cpu_shared` tensor travels as its file descriptor."""
    if tensor.device != "cpu_shared" or tensor.size == 0:
        return _reduce(tensor)
    descriptor, *place = _native.share(tensor)
    file = reduction.DupFd(descriptor)
    _close_when_sent(descriptor)
    return _map, (file, *place)


def _close_when_sent(descriptor: int) -> None:
    from multiprocessing import context, util

    # A process that is being started inherits this very descriptor. A queue has made its own.
    starting = context.get_spawning_popen()
    if starting is None:
        os.close(descriptor)
    else:
        util.Finalize(starting, os.close, (descriptor,))


reduction.ForkingPickler.register(Tensor, _reduce_for_process)
