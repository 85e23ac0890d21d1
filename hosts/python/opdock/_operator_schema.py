"""An operator's operands and attributes, as a Python function's signature gives them."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple, Self

_ANY_NUMBER = 2**31 - 1
# The runtime's od_kind, by a scalar's type and by that of a list's items.
_KINDS = {"bool": 1, "int": 2, "float": 3, "str": 4}
_LIST_KINDS = {"int": 5, "float": 6}


class Attribute(NamedTuple):
    """A keyword of an operator."""

    name: str
    kind: int
    default: Any
    is_required: bool


def _kind_in(annotation: Any) -> int | None:
    """By its words, since an annotation may be a string."""
    words = re.findall(r"\w+", annotation.__name__ if type(annotation) is type else str(annotation))
    kinds = _LIST_KINDS if {"tuple", "list", "Sequence"} & set(words) else _KINDS
    return next((kind for word, kind in reversed(kinds.items()) if word in words), None)


def _kind_of(default: Any) -> int | None:
    if not isinstance(default, list | tuple):
        return _KINDS.get(type(default).__name__)
    return _LIST_KINDS["int" if all(type(item) is int for item in default) else "float"]


class Schema(NamedTuple):
    """How many operands a function takes, and its attributes."""

    least_operands: int
    most_operands: int
    attributes: list[Attribute]

    @classmethod
    def of(cls, name: str, function: Callable[..., Any]) -> Self:
        """Reads the signature. A NumPy ufunc takes its inputs, and no attribute."""
        import inspect

        if hasattr(function, "nin"):
            return cls(function.nin, function.nin, [])
        least, most, attributes = 0, 0, []
        for each in inspect.signature(function).parameters.values():
            is_required = each.default is each.empty
            kind = _kind_in(each.annotation) or _kind_of(each.default)
            if each.kind is each.VAR_POSITIONAL:
                most = _ANY_NUMBER
            elif each.kind is each.VAR_KEYWORD:
                raise TypeError(f"{name}: name each attribute, in the place of **{each.name}")
            elif each.kind is not each.KEYWORD_ONLY and is_required:
                least, most = least + 1, most + 1
            elif each.kind is not each.KEYWORD_ONLY and each.default is None and kind is None:
                most += 1
            elif kind is None and not is_required:
                raise TypeError(
                    f"{name}: annotate {each.name} as bool, int, float, str or a tuple of numbers"
                )
            else:
                default = None if is_required else each.default
                attributes.append(
                    Attribute(each.name, kind or _KINDS["float"], default, is_required)
                )
        return cls(least, most, attributes)
