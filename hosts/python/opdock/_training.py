"""Losses, and the trainer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from opdock import _native
from opdock._block import Block
from opdock._exchange import TensorLike
from opdock._files import Path, existing, writable
from opdock._native import Operator, Tensor

Reduction: TypeAlias = Literal["mean", "sum", "none"]

_absolute_error = Operator("absolute_error")
_binary_cross_entropy = Operator("binary_cross_entropy")
_cross_entropy = Operator("cross_entropy")
_squared_error = Operator("squared_error")


def cross_entropy(
    logits: TensorLike,
    labels: TensorLike,
    *,
    reduction: Reduction = "mean",
    axis: int | None = None,
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
) -> Tensor:
    """-log(softmax(logits)) at each sample's label, which is the index of a class.

    The classes are on `axis`: by default 1, or a vector's one axis. `labels` has the other axes.
    Samples with the label `ignore_index` do not count. `label_smoothing` is the share of each
    target that is spread over all classes.
    """
    return _cross_entropy(
        logits,
        labels,
        reduction=reduction,
        axis=axis,
        ignore_index=ignore_index,
        label_smoothing=float(label_smoothing),
    )


def binary_cross_entropy(
    probability: TensorLike, target: TensorLike, *, reduction: Reduction = "mean"
) -> Tensor:
    """-(target * log(probability) + (1 - target) * log(1 - probability))."""
    return _binary_cross_entropy(probability, target, reduction=reduction)


def binary_cross_entropy_with_logits(
    logits: TensorLike, target: TensorLike, *, reduction: Reduction = "mean"
) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(logits)`, which is exact for large ones too."""
    return _binary_cross_entropy(logits, target, reduction=reduction, logits=True)


def absolute_error(
    prediction: TensorLike, target: TensorLike, *, reduction: Reduction = "mean"
) -> Tensor:
    """abs(prediction - target), the L1 loss. Only the target may broadcast."""
    return _absolute_error(prediction, target, reduction=reduction)


def squared_error(
    prediction: TensorLike, target: TensorLike, *, reduction: Reduction = "mean"
) -> Tensor:
    """(prediction - target) ** 2. Only the target may broadcast."""
    return _squared_error(prediction, target, reduction=reduction)


class Trainer:
    """Updates the parameters of a block from their gradients, as PyTorch's optimizers would.

    The settings of "sgd" are lr, weight_decay, momentum and nesterov. Those of "adam" and "adamw"
    are lr, weight_decay, beta1, beta2 and eps. All have the schedule's warmup_steps, cosine_steps
    and min_lr, and clip_norm and clip_value. `groups` maps patterns of parameters' paths to
    settings of their own. Under mpirun, every rank makes the trainer together and gets the
    parameters of rank 0.
    """

    __slots__ = ("__weakref__", "_block", "_handle")

    def __init__(
        self, block: Block, optimizer: Literal["sgd", "adam", "adamw"], **settings: Any
    ) -> None:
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

    def configure(self, **settings: Any) -> None:
        """Changes these settings, and leaves the others."""
        self._handle.configure(settings)

    @property
    def settings(self) -> dict[str, Any]:
        """A copy of the settings."""
        return dict(self._handle.report()["settings"])

    @property
    def lr(self) -> float:
        """The learning rate, before any schedule. It can be set between steps."""
        return float(self.settings["lr"])

    @lr.setter
    def lr(self, rate: float) -> None:
        self.configure(lr=rate)

    @property
    def next_lr(self) -> float:
        """What the schedule makes of `lr` in the next step."""
        return float(self._handle.report()["next_lr"])

    @property
    def gradient_norm(self) -> float | None:
        """That of all the last step's gradients, before `clip_norm` scaled them; else None."""
        norm: float | None = self._handle.report()["gradient_norm"]
        return norm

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
