# mypy: disable-error-code="import-not-found"
"""Each row's inputs and right answer, from the parameters of one of its cases."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from racing.row import THREADS, Shape

Array = Any  # of whichever library


@dataclass(frozen=True)
class Work:
    inputs: list[Array]
    expected: Array
    tolerance: Array = 0
    axes: Shape = ()
    dilation: int = 0
    model: str = ""  # an ONNX file
    threads: int = THREADS


@dataclass(frozen=True)
class Trial:
    setting: str
    run: Callable[[], Array]  # what is timed; the first result is checked
    read: Callable[[Array], Array] = np.asarray


Trials = Iterator[Trial]


def fed_back(step: Callable[[Array], Array], state: Array) -> Callable[[], Array]:
    """Each call takes one more step."""

    def run() -> Array:
        nonlocal state
        state = step(state)
        return state

    return run


def grow(concat: Callable[..., Array], rows: Sequence[Array]) -> Array:
    cache = rows[0]
    for row in rows[1:]:
        cache = concat((cache, row), 2)
    return cache


def noise(shape: Shape, seed: int = 0) -> Array:
    return np.random.default_rng(seed).random(shape, dtype=np.float32) * 2 - 1


def ring(batch: Shape, channels: Shape, dilation: Shape) -> Work:
    x = noise((*batch, *channels, 1, 2 * dilation[0] + 1), 1)
    weight = noise((*channels, *channels, 1, 3), 2) / (3 * channels[0]) ** 0.5
    bias = noise(channels, 3)
    column = np.einsum("ncht,fcht->nf", x[..., :: dilation[0]], weight) + bias
    expected = np.concatenate((x[..., 1:], column[..., None, None]), 3)
    return Work([x, weight, bias], expected, 1e-4, dilation=dilation[0])


def stack(shape: Shape) -> Work:
    batch = noise(shape)
    return Work([sample.copy() for sample in batch], batch)


def broadcast(shape: Shape) -> Work:
    a, b = noise(shape, 1), noise((1,), 2)
    return Work([a, b], a + b)


def reduce(shape: Shape, axes: Shape) -> Work:
    x = noise(shape)
    expected = x.sum(axes, dtype=np.float64)
    magnitudes = 0.5 * x.size / expected.size
    return Work([x], expected, 1e-4 * magnitudes, axes=axes)


def append(shape: Shape) -> Work:
    whole = noise(shape)
    return Work([row.copy() for row in np.split(whole, shape[2], 2)], whole)


def tiny(shape: Shape) -> Work:
    a, b = noise(shape, 1), noise(shape, 2)
    return Work([a, b], a + b)


def models(model: str, threads: Shape) -> Work:
    x, expected = np.load(f"{model}/input.npy"), np.load(f"{model}/expected.npy")
    tolerance = 1e-4 * abs(expected).max()
    return Work([x], expected, tolerance, model=f"{model}/model.onnx", threads=threads[0])
