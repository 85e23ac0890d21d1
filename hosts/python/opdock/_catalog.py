"""What plugins add: operators, block types and models."""

from __future__ import annotations

import difflib
import os
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from opdock._block import NativeBlock
from opdock._dtypes import DType, as_dtype
from opdock._files import Path, existing
from opdock._native import Operator
from opdock._runtime import operators, plugins


class PluginBlock(NativeBlock):
    """A block of a type that a plugin registered, such as "nn.Dense"."""

    type_name: str
    options: dict[str, Any]

    def __init__(self, type_name: str, /, **options: Any) -> None:
        if options.get("dtype") is not None:
            options["dtype"] = as_dtype(options["dtype"])
        options = {k: v.name if isinstance(v, DType) else v for k, v in options.items()}
        vars(self).update(type_name=type_name, options=options)
        self._restore()

    def _restore(self) -> None:
        self._make(self.type_name, self.options)
        self._take_stock()

    def _described(self) -> str:
        named = [repr(self.type_name)] if type(self) is PluginBlock else []
        return ", ".join([*named, *(f"{key}={value!r}" for key, value in self.options.items())])


class Model(NativeBlock):
    """A block that was read from a file. A pickle of it holds that file's path."""

    path: str

    def __init__(self, path: Path) -> None:
        vars(self)["path"] = os.fsdecode(os.path.abspath(existing(path)))
        self._restore()
        self.hybridize()

    def _restore(self) -> None:
        self._load(existing(self.path))
        self._take_stock()

    def _described(self) -> str:
        return repr(self.path)


def load(path: Path) -> Model:
    """Reads a model, such as an ONNX file, as a hybridized block.

    It takes its inputs by position or by name, and gives one tensor or a tuple of several.
    """
    return Model(path)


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
