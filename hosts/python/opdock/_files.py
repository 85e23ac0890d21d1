"""Paths, and files of tensors."""

import errno
import math
import os
from collections.abc import Mapping
from typing import BinaryIO, TypeAlias, cast

from opdock import _native
from opdock._dtypes import float64
from opdock._exchange import TensorLike, array
from opdock._native import Tensor

Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Contents: TypeAlias = bytes | bytearray | memoryview | BinaryIO

_LARGEST_FLOAT32 = float.fromhex("0x1.fffffep127")


def encoded(path: Path) -> bytes:
    raw = os.fsencode(path)
    if b"\0" in raw:
        raise ValueError(f"the path {path!r} holds a null byte")
    return raw


def existing(path: Path) -> bytes:
    """The path of a file to read. It raises the OSError that `open` would."""
    raw = encoded(path)
    os.stat(path)
    if os.path.isdir(raw):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), os.fspath(path))
    return raw


def writable(path: Path) -> bytes:
    """The path of a file to write. It raises FileNotFoundError if the folder is missing."""
    raw = encoded(path)
    os.stat(os.fsdecode(os.path.dirname(raw)) or os.curdir)
    return raw


def is_path(file: Path | Contents) -> bool:
    """Bytes are a path unless they hold a null byte, as any safetensors file does."""
    return b"\0" not in file if isinstance(file, bytes) else isinstance(file, str | os.PathLike)


def contents_of(file: Path | Contents) -> memoryview:
    """The bytes of a buffer, or the rest of an open file."""
    data = file.read() if hasattr(file, "read") else file
    if isinstance(data, str):
        raise TypeError('the file is open as text; open it with "rb"')
    return memoryview(cast(bytes, data)).cast("B")


def _overflows(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_overflows, value))
    return isinstance(value, float) and _LARGEST_FLOAT32 < abs(value) < math.inf


def loadable(value: TensorLike | str) -> Tensor | str:
    """For a parameter. Floats that float32 cannot hold stay finite, so that its dtype decides."""
    if isinstance(value, str):
        return value
    if isinstance(value, float | list | tuple) and _overflows(value):
        return array(value, float64)
    return _native.as_tensor(value)


def save_tensors(path: Path | BinaryIO, tensors: Mapping[str, TensorLike | str]) -> None:
    """Writes a safetensors file, whole or not at all, or to an open one. Strings are metadata."""
    if hasattr(path, "write"):
        path.write(_native.save_tensors_to_bytes(dict(tensors)))
    else:
        _native.save_tensors(writable(path), dict(tensors))


def load_tensors(path: Path | Contents) -> dict[str, Tensor | str]:
    """Reads the tensors and the metadata of a safetensors file, from its path or its contents.

    A string that has the name of a tensor, "w", is under "__metadata__.w". Saving undoes that.
    """
    if is_path(path):
        return _native.load_tensors(existing(cast(Path, path)))
    return _native.load_tensors_from_bytes(contents_of(path))
