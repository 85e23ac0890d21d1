"""Recording calls, and asking for gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, overload

from opdock import _native
from opdock._exchange import TensorLike
from opdock._methods import method
from opdock._native import Tensor

GradMode = Literal["replace", "accumulate", "none", "never"]
Outputs = Tensor | Sequence[Tensor]

_MODES = ("none", "replace", "accumulate", "never")  # by their od_grad_mode


def mode_code(mode: GradMode) -> int:
    """The runtime's number for a mode."""
    if mode not in _MODES:
        raise ValueError(f"mode {mode!r} is not replace, accumulate, none or never")
    return _MODES.index(mode)


class _Modes:
    __slots__ = ("_outer", "_recording", "_training")

    def __init__(self, recording: bool, training: bool | None) -> None:
        self._recording = recording
        self._training = training
        self._outer: list[tuple[bool, bool]] = []

    def __enter__(self) -> None:
        training = _native.is_training() if self._training is None else self._training
        self._outer.append(_native.set_modes(self._recording, training))

    def __exit__(self, *error: object) -> None:
        _native.set_modes(*self._outer.pop())


def record(*, training: bool = True) -> _Modes:
    """Within `with record():`, this thread's calls are recorded for gradients.

    They are also in training mode, unless `training` is false.
    """
    return _Modes(True, bool(training))


def pause() -> _Modes:
    """Within `with pause():`, this thread's calls are not recorded. The training mode stays."""
    return _Modes(False, None)


def is_recording() -> bool:
    """Whether this thread's calls are being recorded."""
    return _native.is_recording()


def _listed(tensors: Outputs, what: str) -> list[Tensor]:
    items = list(tensors) if isinstance(tensors, list | tuple) else [tensors]
    for item in items:
        if not isinstance(item, Tensor):
            raise TypeError(f"the {what} must be tensors, not {type(item).__name__}")
    return items  # type: ignore[return-value]


def _seeds(outputs: Outputs, upstream: Any) -> tuple[list[Tensor], list[Tensor | None]]:
    tensors = _listed(outputs, "outputs")
    if upstream is None:
        return tensors, [None] * len(tensors)
    seeds = [upstream] if isinstance(outputs, Tensor) else upstream
    if not isinstance(seeds, list | tuple) or len(seeds) != len(tensors):
        raise ValueError(f"{len(tensors)} outputs need a list of as many upstream gradients")
    pairs = zip(seeds, tensors, strict=True)
    return tensors, [None if seed is None else _native.as_tensor(seed, y) for seed, y in pairs]


@method("backward")
def backward(outputs: Outputs, /, upstream: Any = None, *, keep_record: bool = False) -> None:
    """Gives `grad` to each attached tensor and parameter that the outputs follow from.

    `upstream` is the gradient of each output; None stands for ones. What the record saved is freed,
    unless `keep_record` asks to keep it for another pass.
    """
    if upstream is None and type(outputs) is Tensor:
        return _native.backward([outputs], [None], bool(keep_record))
    _native.backward(*_seeds(outputs, upstream), bool(keep_record))


@overload
def grad(
    outputs: Outputs, inputs: Tensor, upstream: Any = None, *, keep_record: bool = False
) -> Tensor: ...
@overload
def grad(
    outputs: Outputs, inputs: Sequence[Tensor], upstream: Any = None, *, keep_record: bool = False
) -> tuple[Tensor, ...]: ...
def grad(
    outputs: Outputs, inputs: Outputs, upstream: Any = None, *, keep_record: bool = False
) -> Tensor | tuple[Tensor, ...]:
    """Computes just the gradients of `inputs`, and sets no `grad`. Otherwise as `backward`."""
    tensors, seeds = _seeds(outputs, upstream)
    found = _native.gradients(tensors, _listed(inputs, "inputs"), seeds, bool(keep_record))
    return found[0] if isinstance(inputs, Tensor) else tuple(found)


@method("attach_grad")
def attach_grad(self: Tensor, mode: GradMode = "replace") -> None:
    """Has each backward replace this tensor's `grad`, or accumulate into it."""
    _native.attach(self, mode_code(mode))


@method("detach")
def detach(self: Tensor) -> Tensor:
    """The same values, as a constant that no gradient flows into. Nothing is copied."""
    return _native.detach(self)


def _set_gradient(self: Tensor, value: TensorLike | None) -> None:
    _native.set_gradient(self, None if value is None else _native.as_tensor(value, self))


for _name, _property in {
    "grad": property(
        _native.gradient, _set_gradient, doc="What backward left for an attached tensor, or None."
    ),
    "is_tracked": property(
        _native.is_tracked, doc="Whether it is attached, or was recorded as following from one."
    ),
}.items():
    setattr(Tensor, _name, _property)
