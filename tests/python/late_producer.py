"""Imports an array of the emulated device, which is written only on a stream that asks for it."""

import ctypes
import os

import numpy as np

import opdock as od

emulation = os.environ["OPDOCK_EMULATION"]
od.configure(text=f"plugins.paths = ['{emulation}']")
copy = ctypes.CDLL(emulation).emulated_copy
copy.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_int64]
pointer_in = ctypes.pythonapi.PyCapsule_GetPointer
pointer_in.argtypes, pointer_in.restype = [ctypes.py_object, ctypes.c_char_p], ctypes.c_void_p

memory, late = od.zeros(4).to("cuda"), np.arange(4, dtype="f")
capsule = memory.__dlpack__()
address = ctypes.c_void_p.from_address(pointer_in(capsule, b"dltensor")).value


class Producer:
    def __dlpack_device__(self):
        return memory.__dlpack_device__()

    def __dlpack__(self, stream=None, **options):
        exported = memory.__dlpack__(**options)
        if stream is not None:
            copy(stream, address, late.ctypes.data, late.nbytes)
        return exported


print((od.from_dlpack(Producer()) + 1).numpy().tolist())
