"""Gives the native Tensor type the methods that are written in Python."""

from collections.abc import Callable
from typing import Any, TypeVar

from opdock._native import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


def method(name: str) -> Callable[[Function], Function]:
    """Makes a function the method of that name. `_native.pyi` declares it."""

    def add(function: Function) -> Function:
        setattr(Tensor, name, function)
        return function

    return add
