"""What plugins add: operators and block types."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, NoReturn, get_args

from opdock import _model
from opdock._dtypes import DType, as_dtype
from opdock._native import Operator
from opdock._native_block import NativeBlock
from opdock._runtime import operators, plugins


class _Options(dict[str, Any]):
    """They have been given to the plugin, which would not hear of a change."""

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError("a block's options are fixed when it is made; replace it with a new one")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


# Of the standard blocks. One that was made without it would never read it.
_OPTIONAL_PARAMETERS = ("weight", "bias", "running_mean", "running_var")


# The classes that stand for plugins' types, such as nn.Dense, by the type's name.
typed_classes: dict[str, type] = {}


@cache
def _declared_options(type_name: str) -> frozenset[str]:
    if type_name not in typed_classes:
        return frozenset()
    hints = dict(typed_classes[type_name].__init__.__annotations__)  # type: ignore[misc]
    if "options" in hints:
        hints |= get_args(hints.pop("options"))[0].__annotations__
    return frozenset(hints.keys() - {"return"})


class PluginBlock(NativeBlock):
    """A block of a type that a plugin registered, such as "nn.Dense". Its options are fixed."""

    type_name: str
    options: dict[str, Any]

    def __init__(self, type_name: str, /, **options: Any) -> None:
        if options.get("dtype") is not None:
            options["dtype"] = as_dtype(options["dtype"])
        options = {k: v.name if isinstance(v, DType) else v for k, v in options.items()}
        self._attributes().update(type_name=type_name, options=options)
        self._restore()

    def _restore(self) -> None:
        attributes = self._attributes()
        self._make(self.type_name, attributes["options"])
        self._take_stock()
        attributes["options"] = _Options(attributes["options"])
        attributes["_made_with"] = frozenset(self._parameter_names())

    def _check_assignment(self, name: str, value: Any) -> None:
        super()._check_assignment(name, value)
        made_with = self._attributes().get("_made_with")
        if made_with is None or name in made_with:
            return
        kind, options = self.type_name, self.options
        advice = f"put a new {kind} in its place"
        if name in options or name in _declared_options(kind):
            if name == "bias" and value is None:
                return
            is_plain = isinstance(value, int | float | str | tuple | list | None)
            if is_plain and name in options and options[name] == value:
                return
            advice += f", made with {name}={value!r}" if is_plain else ""
            raise AttributeError(f"{kind}: option {name} is fixed when the block is made; {advice}")
        if name in ("type_name", "options"):
            raise AttributeError(f"{kind}: {name} cannot be changed; {advice}")
        if name in _OPTIONAL_PARAMETERS and value is not None and _declared_options(kind):
            raise AttributeError(f"{kind}: this block was made without a {name}; {advice}")

    def _described(self) -> str:
        named = [repr(self.type_name)] if type(self) is PluginBlock else []
        return ", ".join([*named, *(f"{key}={value!r}" for key, value in self.options.items())])


# Pickles of 1.0 look for it here.
Model = _model.Model


class Namespace:
    """Gives the thing that is named "acme.swish" as `.acme.swish`, once its plugin is loaded."""

    def __init__(
        self,
        kind: str,
        names: Callable[[], list[str]],
        make: Callable[[str], Any],
        prefix: str = "",
    ) -> None:
        self.__kind, self.__names, self.__make, self.__prefix = kind, names, make, prefix

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        full, names = self.__prefix + name, self.__names()
        if full in names:
            found = self.__make(full)
        elif any(known.startswith(f"{full}.") for known in names):
            found = Namespace(self.__kind, self.__names, self.__make, f"{full}.")
        else:
            close = difflib.get_close_matches(full, names, n=1)
            hint = f'did you mean "{close[0]}"?' if close else "is its plugin loaded?"
            raise AttributeError(f'there is no {self.__kind} "{full}"; {hint}')
        setattr(self, name, found)
        return found

    def __dir__(self) -> Iterable[str]:
        own = [name for name in self.__names() if name.startswith(self.__prefix)]
        return {name.removeprefix(self.__prefix).partition(".")[0] for name in own}


def _describe(name: str) -> str:
    """An operator's docstring, from its schema."""
    schema = next((op for op in operators() if op["name"] == name), None)
    if schema is None:
        return f"The operator {name}, whose plugin is not loaded."
    attributes = [
        attribute["name"] + ("" if attribute["required"] else f"={attribute['default']!r}")
        for attribute in schema["attributes"]
    ]
    return f"{name}({', '.join(['*operands', *attributes, 'out=None'])})\n\n{schema['summary']}"


ops = Namespace("operator", lambda: [op["name"] for op in operators()], Operator)
blocks = Namespace(
    "block type",
    lambda: [name for plugin in plugins() for name in plugin["block_types"]],
    lambda name: partial(PluginBlock, name),
)
