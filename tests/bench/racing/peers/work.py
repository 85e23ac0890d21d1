# mypy: disable-error-code="import-not-found"
"""Each row's inputs and right answer, from the parameters of one of its cases."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from racing.peers.timing import Singly
from racing.row import THREADS, Shape

Array = Any  # of whichever library


@dataclass(frozen=True)
class Work:
    inputs: list[Array]
    expected: Array
    tolerance: Array = 0
    axes: Shape = ()
    dilation: int = 0
    batch: int = 0
    dataset: str = ""  # "arrays" or "items"
    model: str = ""  # an ONNX file
    threads: int = THREADS

    def check(self, got: Array) -> None:
        if got.shape != self.expected.shape or not np.all(
            abs(got - self.expected) <= self.tolerance
        ):
            raise ValueError("wrong result")


@dataclass(frozen=True)
class Trial:
    setting: str
    run: Callable[[], Array]  # what is timed; the first result is checked
    read: Callable[[Array], Array] = np.asarray


Trials = Iterator[Trial]


def of(row: str, parameters: dict[str, Any]) -> Work:
    """The work of a case, whose parameters have been through JSON."""
    make: Callable[..., Work] = globals()[row]
    return make(**{k: tuple(v) if isinstance(v, list) else v for k, v in parameters.items()})


def first_line(error: Exception) -> str:
    return str(error).strip().split("\n")[0] or type(error).__name__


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
        cache = concat((cache, row), axis=2)
    return cache


def noise(shape: Shape, seed: int = 0) -> Array:
    return np.random.default_rng(seed).random(shape, dtype=np.float32) * 2 - 1


def ring_column(taps: Array, weight: Array, bias: Array) -> Array:
    return (np.einsum("ncht,fcht->nf", taps, weight) + bias)[..., None, None]


def ring(batch: Shape, channels: Shape, dilation: Shape) -> Work:
    x = noise((*batch, *channels, 1, 2 * dilation[0] + 1), 1)
    weight = noise((*channels, *channels, 1, 3), 2) / (3 * channels[0]) ** 0.5
    bias = noise(channels, 3)
    expected = np.concatenate((x[..., 1:], ring_column(x[..., :: dilation[0]], weight, bias)), 3)
    return Work([x, weight, bias], expected, 1e-4, dilation=dilation[0])


def identity(parameters: Shape) -> Work:
    """The input, and then the parameters."""
    x = noise((16,))
    return Work([x, *(noise((16,), 1 + i) for i in range(parameters[0]))], x)


def mixed(shape: Shape) -> Work:
    a, b = noise(shape, 1), noise(shape, 2)
    return Work([a, b], np.stack((a + 2, a + b, a + b)))


def stack(shape: Shape) -> Work:
    batch = noise(shape)
    return Work([sample.copy() for sample in batch], batch)


def joined(parts: Iterable[Array], read: Callable[[Array], Array] = np.asarray) -> Array:
    return np.concatenate([read(part).ravel() for part in parts])


def broadcast(shape: Shape) -> Work:
    """The operands and the upstream gradient. The answer joins the sum and both gradients."""
    a, b, dy = noise(shape, 1), noise((1,), 2), noise(shape, 3)
    expected = joined((a + b, dy, dy.sum(dtype=np.float64).astype(np.float32)))
    tolerance = np.zeros_like(expected)
    tolerance[-1] = 1e-6 * 0.5 * dy.size
    return Work([a, b, dy], expected, tolerance)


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


MLP_DROPOUT = 0.2
MLP_RATE = 0.05


def mlp(shape: Shape) -> Work:
    """`shape` is the batch, then the widths. The inputs are x, labels, and each weight and bias.

    No two libraries drop the same units, so the answer is how the parameters change in two steps
    without dropout.
    """
    batch, *widths = shape
    x = noise((batch, widths[0]), 1)
    labels = np.random.default_rng(2).integers(widths[-1], size=batch)
    start = [
        noise(each, 3 + i) / widths[i] ** 0.5
        for i in range(len(widths) - 1)
        for each in ((widths[i + 1], widths[i]), (widths[i + 1],))
    ]
    parameters = [each.astype(np.float64) for each in start]
    for _ in range(2):
        seen = [x]
        for weight, bias in zip(parameters[::2], parameters[1::2], strict=True):
            logits = seen[-1] @ weight.T + bias
            seen.append(np.maximum(logits, 0))
        upstream = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
        upstream = (upstream - np.eye(widths[-1])[labels]) / batch
        gradients: list[Array] = []
        for weight, before in zip(parameters[-2::-2], seen[-2::-1], strict=True):
            gradients[:0] = upstream.T @ before, upstream.sum(0)
            upstream = upstream @ weight * (before > 0)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter -= MLP_RATE * gradient
    expected = changes(parameters, start)
    return Work([x, labels, *start], expected, 1e-4 * abs(expected).max())


def batches(work: Work, convert: Callable[[Array], Array]) -> Iterator[tuple[Array, Array]]:
    """An endless round of batches, so that nobody can keep anything from one for the next step."""
    x, labels = work.inputs[:2]
    return cycle([(convert(noise(x.shape, i)), convert(np.roll(labels, i))) for i in range(16)])


def changes(now: Sequence[Array], before: Sequence[Array]) -> Array:
    return np.concatenate([(np.asarray(a) - b).ravel() for a, b in zip(now, before, strict=True)])


def loader(shape: Shape, batch: Shape, dataset: str) -> Work:
    """Each label is its sample's index. The answer is the labels of an epoch, sorted."""
    labels = np.arange(shape[0])
    return Work([noise(shape), labels], labels, batch=batch[0], dataset=dataset)


class Pairs:
    """A dataset as users write one."""

    def __init__(self, images: Array, labels: Array) -> None:
        self.images = images
        self.labels = labels

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Array, Array]:
        return self.images[index], self.labels[index]


def run_epoch(source: Iterable[tuple[Array, Array]]) -> None:
    for _images, _labels in source:
        pass


def labels_of_epoch(work: Work, source: Iterable[tuple[Array, Array]]) -> Array:
    """Sorted. It raises unless they come shuffled, in batches, and each with its own image."""
    seen = []
    for images, labels in source:
        seen.append(np.asarray(labels).copy())
        if not np.array_equal(np.asarray(images), work.inputs[0][seen[-1]]):
            raise ValueError("wrong images")
    order = np.concatenate(seen)
    if len(seen[0]) != work.batch or np.array_equal(order, work.expected):
        raise ValueError("wrong batches")
    return np.sort(order)


def start() -> Work:
    """The answer is a process's exit status."""
    return Work([], np.array(0))


def models(model: str, threads: Shape) -> Work:
    inputs = [np.load(path) for path in sorted(Path(model).glob("input[0-9].npy"))]
    expected = np.load(f"{model}/expected.npy")
    tolerance = 1e-4 * abs(expected).max()
    return Work(inputs, expected, tolerance, model=f"{model}/model.onnx", threads=threads[0])


CLASSES = 1000
SGD: dict[str, Any] = {"lr": 0.01, "momentum": 0.9}


def outcome(loss: float, start: Mapping[str, Array], end: Mapping[str, Array]) -> Array:
    """The loss of a step, and then a row for each parameter: how it moved along random axes."""
    axes = noise((max(value.size for value in start.values()), 8))
    moves = [(np.asarray(end[name]) - value).ravel() for name, value in sorted(start.items())]
    return np.stack([np.full(8, loss), *(move @ axes[: move.size] for move in moves)])


def train(folder: str) -> Work:
    """The images, the labels, and a map of the first parameters."""
    batch, expected = np.load(f"{folder}/batch.npz"), np.load(f"{folder}/expected.npy")
    # A rounding that flips a relu or a maximum shows in the gradients of all the layers before it:
    # PyTorch's two layouts differ by 4%.
    tolerance = 0.1 * abs(expected).max(axis=1, keepdims=True)
    tolerance[0] = 1e-4
    start = dict(np.load(f"{folder}/start.npz"))
    return Work([batch["images"], batch["labels"], start], expected, tolerance)


CHECKED_PUSHES = 64


@dataclass(frozen=True)
class Pushes(Work):
    """The inputs are a recording's chunks. The answer joins what those after the `lead` give."""

    axis: int = 0
    lead: int = 0  # the pushes that fill a stateless model's history
    given: Mapping[str, Array] = field(default_factory=dict)  # the model's inputs, by name
    state: Mapping[str, str] = field(default_factory=dict)
    by_windows: bool = False  # each chunk brings its own history

    @property
    def result_shape(self) -> Shape:
        return tuple(np.split(self.expected, CHECKED_PUSHES, self.axis)[0].shape)

    def trial(
        self,
        setting: str,
        prepare: Callable[[], Callable[[], Array]],
        read: Callable[[Array], Array] = np.array,
        late: Callable[[], int] = int,
    ) -> Trial:
        """`prepare` gives a function that pushes the next chunk, and `read` copies its result.

        `late` tells how many frames of no meaning come before the answer.
        """
        run = Singly(lambda: None)

        def play(_: None) -> Array:
            run.call = prepare()
            pieces = [read(run()) for _ in range(self.lead + CHECKED_PUSHES + late())]
            frames = range(late(), late() + self.expected.shape[self.axis])
            return np.concatenate(pieces[self.lead :], self.axis).take(frames, self.axis)

        return Trial(setting, run, play)


def streams(model: str, axis: Shape, frames: Shape, state: str, form: str) -> Pushes:
    """In the form "published", a stateless model is to be run on overlapping windows."""
    (time,), (size,) = axis, frames
    pairs = dict(pair.split(":") for pair in state.split(",") if pair)
    given = {path.stem: np.load(path) for path in Path(model, "inputs").glob("*.npy")}
    (signal,) = (value for name, value in given.items() if name not in pairs and value.ndim > 0)
    (answer,) = (p for p in Path(model, "expected").glob("*.npy") if p.stem not in pairs.values())
    expected = np.load(answer)
    history = 0 if pairs else signal.shape[time] - expected.shape[time]
    share = size * expected.shape[time] // (signal.shape[time] - history)
    by_windows = form == "published"
    if by_windows:
        lead, span, starts = 0, history + size, range(0, CHECKED_PUSHES * size, size)
    else:
        lead, span = -(-history // size), size
        signal = np.insert(signal, [0] * (lead * size - history), 0, time)
        starts = range(0, signal.shape[time] - size + 1, size)
    return Pushes(
        [signal.take(range(start, start + span), time) for start in starts],
        expected.take(range(CHECKED_PUSHES * share), time),
        1e-4 * abs(expected).max(),
        model=f"{model}/model.onnx",
        threads=1,
        axis=time,
        lead=lead,
        given=given,
        state=pairs,
        by_windows=by_windows,
    )
