"""Streams: a model run on a signal, chunk by chunk."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, BinaryIO

from opdock import _native
from opdock._exchange import TensorLike, array
from opdock._files import Contents, Path, load_tensors, save_tensors
from opdock._native import Tensor


class Stream:
    """The state of one signal over a block. `Block.stream` makes one."""

    __slots__ = ("__weakref__", "_handle")

    def __init__(self, handle: _native.StreamHandle) -> None:
        self._handle = handle

    def __call__(self, /, *chunks: Any, **named: TensorLike) -> Any:
        """Pushes a chunk of each signal: by position, by name, or in one dict.

        Gives the frames that have become computable: a tensor, or a tuple for several outputs.
        """
        if len(chunks) == 1 and type(chunks[0]) is dict:
            return self._handle.push((), chunks[0] | named)
        return self._handle.push(chunks, named)

    def flush(self) -> Any:
        """Ends the signal and gives the rest of it. The stream is then as after `reset`."""
        return self._handle.flush()

    @property
    def delay(self) -> int:
        """How many input frames have been pushed whose output is still held back."""
        return self._handle.delay()

    @property
    def latency(self) -> int:
        """By how many frames the first output is behind the result for the whole signal."""
        return self._handle.latency()

    def set(self, /, **controls: TensorLike) -> None:
        """Gives controls new values, from the next push on. Any thread may, at any time."""
        self._handle.set(
            {name: array(v) if isinstance(v, list | tuple) else v for name, v in controls.items()}
        )

    def replace(self, other: Stream) -> None:
        """Goes on as a copy of `other`, but for its controls. Another thread may be pushing."""
        self._handle.replace(other._handle)

    def prime(self) -> None:
        """Starts a new signal as after a long silence: at a steady level, and with no delay."""
        self._handle.prime()

    def reset(self) -> None:
        """Starts a new signal."""
        self._handle.reset()

    def copy(self) -> Stream:
        """Another stream in the same state. The two share their weights and plans."""
        return Stream(_native.StreamHandle(self._handle))

    __copy__ = copy

    def __deepcopy__(self, memo: dict[int, Any]) -> Stream:
        return self.copy()

    def report(self) -> dict[str, Any]:
        """Its inputs and outputs, the sizes of its pushes, and its memory."""
        return self._handle.report()

    @property
    def state(self) -> dict[str, Tensor | str]:
        """A snapshot, which any stream of the same model and weights can be set to."""
        return self._handle.state()

    @state.setter
    def state(self, state: Mapping[str, TensorLike | str]) -> None:
        self._handle.set_state(dict(state))

    def save(self, path: Path | BinaryIO) -> None:
        """Writes `state` to a safetensors file, whole or not at all."""
        save_tensors(path, self.state)

    def load(self, path: Path | Contents) -> None:
        """Goes on from a saved state. After an error the stream is as it was."""
        self.state = load_tensors(path)


def push_many(streams: Iterable[Stream], chunks: Iterable[Any]) -> list[Any]:
    """What each stream would give for its chunk, in passes over the weights that they share.

    A chunk is a tensor, a tuple or a dict of them, or None to skip that stream.
    """
    return _native.push_many([stream._handle for stream in streams], list(chunks))
