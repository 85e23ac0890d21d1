"""Frames and spectra. A complex number is a last axis of two: its real and its imaginary part."""

from __future__ import annotations

from opdock._exchange import TensorLike
from opdock._manipulation import moveaxis
from opdock._native import Operator, Tensor, as_tensor

_unfold = Operator("unfold")
_rfft = Operator("rfft")
_irfft = Operator("irfft")
_pad = Operator("pad")


def unfold(x: TensorLike, /, axis: int, size: int, step: int = 1) -> Tensor:
    """A view in which `axis` counts windows of `size`, and a new last axis walks each."""
    return _unfold(x, axis=axis, size=size, step=step)


def _fitted(x: Tensor, after: int, length: int) -> Tensor:
    """Cut or padded with zeros, on the axis that has so many after it."""
    missing = length - x.shape[-1 - after]
    if missing <= 0:
        return x[(..., slice(length), *[slice(None)] * after)]
    widths = [missing * (axis == x.ndim - 1 - after) for axis in range(x.ndim)]
    return _pad(x, 0, before=[0] * x.ndim, after=widths)


def rfft(x: TensorLike, /, n: int | None = None, axis: int = -1) -> Tensor:
    """NumPy's `rfft`. `axis` gets `n // 2 + 1` bins, and a new last axis has their two parts."""
    signals = as_tensor(x)
    place = axis + signals.ndim if axis < 0 else axis
    signals = moveaxis(signals, axis, -1)
    return moveaxis(_rfft(signals if n is None else _fitted(signals, 0, n)), -2, place)


def irfft(spectrum: TensorLike, /, n: int | None = None, axis: int = -1) -> Tensor:
    """The way back. `axis` counts among the result's axes, without that of the parts."""
    bins = as_tensor(spectrum)
    bins = moveaxis(bins, axis - 1 if axis < 0 else axis, -2)
    n = 2 * (bins.shape[-2] - 1) if n is None else n
    return moveaxis(_irfft(_fitted(bins, 1, n // 2 + 1), n=n), -1, axis)
