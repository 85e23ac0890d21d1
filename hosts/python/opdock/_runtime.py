"""Steering and watching the runtime. It is the process's one, and starts on first use."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from opdock import _native
from opdock._files import Path, existing, writable

# A child must not inherit a lock from a thread that it does not have.
os.register_at_fork(before=_native.wait_for_threads)


def configure(path: Path | None = None, *, text: str | None = None) -> None:
    """Replaces the policy with a TOML file or text; with neither, with the defaults.

    After an error, the old policy stays in force.
    """
    if path is not None and text is not None:
        raise TypeError("give a policy's path or its text, not both")
    _native.configure(b"" if path is None else existing(path), text or "")


def set_threads(count: int) -> None:
    """Overrides the policy's thread count; 0 goes back to it."""
    _native.set_threads(count)


def load_plugin(path: Path) -> None:
    """Adds a plugin. Its operators then appear in `ops`, and its block types in `blocks`."""
    _native.load_plugin(os.path.abspath(existing(path)))


def counters() -> dict[str, int]:
    """How many reorders, copied bytes, allocations, traces and so on there have been."""
    counts: dict[str, int] = _native.report("counters")
    return counts


def plugins() -> list[dict[str, Any]]:
    """The plugins that were found: what each adds, or why it was not loaded."""
    return list(_native.report("plugins"))


def operators() -> list[dict[str, Any]]:
    """Every operator, with its attributes and backends."""
    return list(_native.report("operators"))


def devices() -> list[str]:
    """The names of the devices."""
    return list(_native.report("devices"))


def seed(seed: int) -> None:
    """Restarts this thread's random numbers. Threads that start later derive theirs from it."""
    _native.seed(seed % 2**64)


def wait() -> None:
    """Waits for the work that this thread has sent to devices, and raises its first failure."""
    _native.wait()


def trim() -> None:
    """Gives cached memory back to the system."""
    _native.trim()


def is_training() -> bool:
    """Whether this thread is in training mode."""
    return _native.is_training()


@contextmanager
def training(mode: bool = True) -> Iterator[None]:
    """Within it, on this thread, dropout drops and batch norm learns its statistics."""
    outer = _native.is_training()
    _native.set_training(mode)
    try:
        yield
    finally:
        _native.set_training(outer)


class _Explanations(threading.local):
    def __init__(self) -> None:
        self.open: list[list[dict[str, Any]]] = []

    def hand_out(self) -> None:
        fresh = _native.take_records()
        for records in self.open:
            records += fresh


_explanations = _Explanations()


@contextmanager
def explain() -> Iterator[list[dict[str, Any]]]:
    """Gives a list that, afterwards, says how each operator of this thread ran, and why."""
    records: list[dict[str, Any]] = []
    _explanations.hand_out()
    _explanations.open.append(records)
    _native.observe(True)
    try:
        yield records
    finally:
        _explanations.hand_out()
        _explanations.open.pop()
        _native.observe(bool(_explanations.open))


@contextmanager
def profile(trace: Path | None = None) -> Iterator[dict[str, Any]]:
    """Gives a dict that, afterwards, says where this thread's time went; print its "table".

    Its "node_table" has the same by node. `trace` names a file for a Chrome trace of them.
    """
    path = None if trace is None else writable(trace)
    report: dict[str, Any] = {}
    _native.start_profile()
    try:
        yield report
        report.update(_native.finish_profile(path))
    finally:
        if not report:
            _native.finish_profile(None)
