"""The methods that make a Tensor read like a NumPy array. Importing this module adds them."""

from __future__ import annotations

from typing import Any

from opdock import _elementwise, _manipulation, _printing, _statistics
from opdock._native import Tensor


def reshape(self: Tensor, /, *shape: Any) -> Tensor:
    """The same elements in another shape, given as a sequence or extent by extent."""
    return _manipulation.reshape(self, shape[0] if len(shape) == 1 else shape)


def transpose(self: Tensor, /, *axes: Any) -> Tensor:
    """Permutes the axes, given as a sequence or one by one. By default they are reversed."""
    return _manipulation.permute_dims(self, axes[0] if len(axes) == 1 else axes or None)


def item(self: Tensor) -> Any:
    """The only element, as a Python number."""
    if self.size != 1:
        raise ValueError(f"only a tensor of one element is a number, not one of shape {self.shape}")
    return self.numpy().item()


def tolist(self: Tensor) -> Any:
    """The elements, as nested lists of Python numbers."""
    return self.numpy().tolist()


def _truth(self: Tensor) -> bool:
    if self.size != 1:
        raise ValueError(
            f"a tensor of shape {self.shape} is neither true nor false; use any or all"
        )
    return bool(item(self))


def _index(self: Tensor) -> int:
    if self.ndim != 0 or not self.dtype.is_integer:
        raise TypeError(f"only an integer of shape () is an index, not {self.dtype} {self.shape}")
    return int(item(self))


def _format(self: Tensor, spec: str) -> str:
    if not spec:
        return str(self)
    if self.ndim != 0:
        raise TypeError(f"only a tensor of shape () takes a format, not one of shape {self.shape}")
    return format(item(self), spec)


_METHODS: dict[str, Any] = {
    "T": property(_manipulation.permute_dims, doc="A view with the axes reversed."),
    "mT": property(_manipulation.matrix_transpose),
    "itemsize": property(lambda self: self.dtype.itemsize, doc="The bytes of one element."),
    "nbytes": property(lambda self: self.size * self.dtype.itemsize, doc="Those of all elements."),
    "flatten": _manipulation.ravel,
    "item": item,
    "reshape": reshape,
    "tolist": tolist,
    "transpose": transpose,
    "__bool__": _truth,
    "__contains__": lambda self, value: bool(_statistics.any(self == value)),
    "__float__": lambda self: float(item(self)),
    "__format__": _format,
    "__index__": _index,
    "__int__": lambda self: int(item(self)),
    "__repr__": _printing.to_repr,
    "__str__": _printing.to_str,
}
for _module, _names in {
    _elementwise: "astype clip",
    _manipulation: "copy ravel repeat squeeze swapaxes take",
    _statistics: "all any argmax argmin argsort cumsum max mean min nonzero prod std sum var",
}.items():
    _METHODS |= {name: getattr(_module, name) for name in _names.split()}
for _name, _method in _METHODS.items():
    setattr(Tensor, _name, _method)
