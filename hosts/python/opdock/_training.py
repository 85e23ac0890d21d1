"""Losses, and the trainer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, TypeAlias

from opdock import _native
from opdock._block import Block
from opdock._exchange import TensorLike
from opdock._files import Path, existing, writable
from opdock._native import Operator, Tensor

Reduction: TypeAlias = Literal["mean", "sum", "none"]

_cross_entropy = Operator("cross_entropy")
_squared_error = Operator("squared_error")


def cross_entropy(
    logits: TensorLike,
    labels: TensorLike,
    *,
    reduction: Reduction = "mean",
    axis: int | None = None,
) -> Tensor:
    """-log(softmax(logits)) at each sample's label, which is the index of a class.

    The classes are on `axis`: by default 1, or a vector's one axis. `labels` has the other axes.
    """
    return _cross_entropy(logits, labels, reduction=reduction, axis=axis)


def squared_error(
    prediction: TensorLike, target: TensorLike, *, reduction: Reduction = "mean"
) -> Tensor:
    """(prediction - target) ** 2. Only the target may broadcast."""
    return _squared_error(prediction, target, reduction=reduction)


class Trainer:
    """Updates the parameters of a block from their gradients, as PyTorch's optimizers would.

    The settings of "sgd" are lr, weight_decay, momentum and nesterov. Those of "adamw" are lr,
    weight_decay, beta1, beta2 and eps. Under mpirun, every rank makes the trainer together and gets
    the parameters of rank 0.
    """

    __slots__ = ("__weakref__", "_block", "_handle")

    def __init__(self, block: Block, optimizer: Literal["sgd", "adamw"], **settings: float) -> None:
        if isinstance(block, Block):
            block._mirror_all()
        self._handle = _native.TrainerHandle(block, optimizer, settings)
        self._block = block

    def step(self) -> None:
        """Updates each parameter that has a gradient, and forgets that gradient.

        With several ranks, all call it, and it uses the mean of their gradients.
        """
        self._block._update_mirrors()
        self._handle.step()

    def configure(self, **settings: float) -> None:
        """Changes these settings, and leaves the others."""
        self._handle.configure(settings)

    @property
    def settings(self) -> dict[str, float]:
        """A copy of the settings."""
        return dict(self._handle.report()["settings"])

    @property
    def lr(self) -> float:
        """The learning rate. It can be set between steps."""
        return self.settings["lr"]

    @lr.setter
    def lr(self, rate: float) -> None:
        self.configure(lr=rate)

    @property
    def steps(self) -> int:
        """How many steps have been taken, those before a loaded checkpoint included."""
        return int(self._handle.report()["steps"])

    def save(self, path: Path, extra: Mapping[str, TensorLike | str] | None = None) -> None:
        """Writes the parameters, the trainer and this thread's random state, whole or not at all.

        `extra` is for whatever else resuming needs, such as the epoch.
        """
        self._block._mirror_all()
        self._handle.save(writable(path), dict(extra or {}))

    def load(self, path: Path) -> dict[str, Tensor | str]:
        """Resumes from what `save` wrote, and gives its `extra`. A failure changes nothing."""
        self._block._mirror_all()
        return self._handle.load(existing(path))

    def __repr__(self) -> str:
        report = self._handle.report()
        settings = ", ".join(f"{name}={value}" for name, value in report["settings"].items())
        return f"Trainer({type(self._block).__name__}, {report['optimizer']!r}, {settings})"
