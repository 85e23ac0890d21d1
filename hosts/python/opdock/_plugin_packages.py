"""Plugins that pip has installed. Each package announces itself by an entry point."""

import os
import threading
import warnings
from typing import Any

GROUP = "opdock.plugins"

_searching = threading.local()


def search_path() -> bytes:
    """The libraries and folders that the packages name, separated by colons."""
    from importlib.metadata import entry_points

    if getattr(_searching, "is_active", False):
        raise RuntimeError("the runtime has not started; it can only define operators so early")
    paths: list[bytes] = []
    _searching.is_active = True
    try:
        for point in sorted(entry_points(group=GROUP), key=lambda point: point.name):
            try:
                paths += _paths_in(point.load())
            except Exception as error:  # one broken package must not stop every program
                message = f'the plugin package "{point.name}" ({point.value}) is skipped: {error!r}'
                warnings.warn(message, RuntimeWarning, stacklevel=2)
    finally:
        _searching.is_active = False
    return b":".join(paths)


def _paths_in(target: Any) -> list[bytes]:
    """A module stands for its folder, where it has libraries, and a function for its result."""
    if callable(target):
        target = target()
    if isinstance(target, type(os)):
        return [os.fsencode(folder) for folder in getattr(target, "__path__", ())]
    paths = [] if target is None else target if isinstance(target, list | tuple) else [target]
    return [os.fsencode(os.path.abspath(path)) for path in paths]
