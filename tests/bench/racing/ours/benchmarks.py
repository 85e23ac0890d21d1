# mypy: disable-error-code="import-not-found"
"""The rows in Python, written as a user would write them.

Each row's function takes its Work, and maps the names of benchmarks to functions that prepare
them. Those run only for the names that are chosen. They check the result, and raise if it is wrong.
"""

import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import cycle, product
from typing import Any

import numpy as np

import opdock as od
from racing.ours import resnet
from racing.peers.timing import Statement
from racing.peers.work import (
    MLP_DROPOUT,
    MLP_RATE,
    Array,
    Pairs,
    Pushes,
    Work,
    batches,
    changes,
    fed_back,
    grow,
    joined,
    labels_of_epoch,
    noise,
    outcome,
    ring_column,
    run_epoch,
)


@dataclass(frozen=True)
class Benchmark:
    run: Callable[[], Array]  # what is timed
    counters: Callable[[], dict[str, float]] = dict  # read after the runs
    steps: int = 0  # if given, the time is the mean over one run of that many


Benchmarks = dict[str, Callable[[], Benchmark]]


def tensors(work: Work) -> list[od.Tensor]:
    return [od.array(array) for array in work.inputs]


def checked(work: Work, run: Callable[[], Array]) -> Benchmark:
    work.check(np.asarray(run()))
    return Benchmark(run)


def rise(counter: str) -> Callable[[], int]:
    """A function that tells how far a counter has risen since now."""
    before = od.counters()[counter]
    return lambda: od.counters()[counter] - before


class Ring(od.Block):
    def __init__(self, weight: Array, bias: Array, dilation: int) -> None:
        super().__init__()
        self.weight = od.array(weight)
        self.bias = od.array(bias)
        self.dilation = dilation

    def forward(self, x: od.Tensor) -> od.Tensor:
        column = od.conv(x, self.weight, self.bias, dilation=(1, self.dilation))
        return od.concat([x, column], axis=3)[..., -x.shape[3] :]


def check_ring(work: Work, block: Ring, start: Array, layout: str) -> None:
    """The first steps move the history to new storage, and the later ones append to it."""
    steps = 4
    x = od.array(start).to(layout=layout)
    for _ in range(steps):
        x = block(x)
    taps = x[..., :: block.dilation].numpy()
    Work([], start[..., steps :: block.dilation]).check(taps[..., :2])
    column = ring_column(taps, *work.inputs[1:])
    replace(work, expected=column).check(block(x)[..., -1:].numpy())


def ring(work: Work) -> Benchmarks:
    batch, channels, *_ = work.inputs[0].shape

    @cache
    def history(times: int) -> Array:
        length = 2 * times * work.dilation + 1
        return work.inputs[0] if times == 1 else noise((batch, channels, 1, length), 1)

    def prepare(times: int, layout: str, lanes: int, hybridized: bool) -> Benchmark:
        start, steps = history(times), 2_100 * times
        block = Ring(work.inputs[1], work.inputs[2], times * work.dilation)
        block.hybridize(hybridized)
        check_ring(work, block, start, layout)
        column = start.itemsize * batch * (channels + -channels % lanes)
        # The weights, their packed copy and a step's new column are not the history's storage.
        others = od.counters()["bytes_in_use"] + column
        # It starts without spare room, so that the steps pay for all of their moves.
        run = fed_back(block, od.array(start).to(layout=layout))
        reorders, copied = rise("reorders"), rise("bytes_copied")

        def counters() -> dict[str, float]:
            peak = od.counters()["peak_bytes"] - others
            return {
                "columns copied per step": copied() / column / steps,
                "peak storage in results": peak / column / (start.shape[3] + 1),
                "reorders": reorders(),
            }

        return Benchmark(run, counters, steps)

    # From the least storage to the most, because the counter of peak bytes never falls.
    return {
        f"{length}{mode}/{layout}": partial(prepare, times, layout, lanes, bool(mode))
        for (length, times), (layout, lanes), mode in product(
            (("opdock", 1), ("long", 10)), (("nchw", 1), ("nChw8c", 8)), ("", " hybridized")
        )
    }


class Identity(od.Block):
    def forward(self, x: od.Tensor) -> od.Tensor:
        return x


class PlainClass:
    def __call__(self, x: od.Tensor) -> od.Tensor:
        return self.forward(x)

    def forward(self, x: od.Tensor) -> od.Tensor:
        return x


def identity(work: Work) -> Benchmarks:
    x, *parameters = tensors(work)
    hybridized, eager = Identity().hybridize(), Identity()
    for block, (number, parameter) in product((hybridized, eager), enumerate(parameters)):
        setattr(block, f"weight{number}", parameter)
    blocks = {"opdock": hybridized, "eager": eager, "a plain class": PlainClass()}
    return {
        name: partial(checked, work, Statement("block(x)", block=block, x=x))
        for name, block in blocks.items()
    }


class AddAll(od.Block):
    def forward(self, first: Any, second: Any) -> Any:
        return first[0] + first[1] if second is None else first + second


def mixed(work: Work) -> Benchmarks:
    a, b = tensors(work)

    def prepare(hybridized: bool) -> Benchmark:
        traces = rise("traces")
        block = AddAll()
        block.hybridize(hybridized)
        calls = Statement("f(a, 2.0), f(a, b), f([a, b], None)", f=block, a=a, b=b)
        return replace(checked(work, calls), counters=lambda: {"traces": traces()})

    return {"opdock": partial(prepare, True), "eager": partial(prepare, False)}


def stack(work: Work) -> Benchmarks:
    return {"opdock": partial(checked, work, partial(od.stack, tensors(work)))}


def broadcast(work: Work) -> Benchmarks:
    a, b, dy = tensors(work)
    a.attach_grad()
    b.attach_grad()

    def prepare(hybridized: bool) -> Benchmark:
        block = AddAll().hybridize(hybridized)

        def step() -> Array:
            with od.record():
                y = block(a, b)
            y.backward(dy)
            return y, a.grad, b.grad

        with od.explain() as records:
            work.check(joined(step()))
        scratch = max(record.get("scratch_bytes", 0) for record in records)
        return Benchmark(step, lambda: {"scratch bytes": scratch})

    return {"opdock": partial(prepare, False), "hybridized": partial(prepare, True)}


def tiny(work: Work) -> Benchmarks:
    a, b = tensors(work)
    return {"opdock": partial(checked, work, Statement("a + b", a=a, b=b))}


def append(work: Work) -> Benchmarks:
    def prepare(rows: list[od.Tensor]) -> Benchmark:
        copied = rise("bytes_copied")
        whole = grow(od.concat, rows)
        copies = copied() / work.expected.nbytes
        work.check(whole.numpy())
        return Benchmark(partial(grow, od.concat, rows), lambda: {"copies of each row": copies})

    return {"opdock": partial(prepare, tensors(work))}


def mlp(work: Work) -> Benchmarks:
    x, labels, *start = tensors(work)

    def prepare(hybridized: bool) -> Benchmark:
        layers: list[od.Block] = []
        for weight, bias in zip(start[::2], start[1::2], strict=True):
            dense = od.nn.Dense(weight.shape[0])
            dense.set_parameters({"weight": weight, "bias": bias})
            layers += [dense, od.nn.ReLU(), od.nn.Dropout(MLP_DROPOUT)]
        net = od.nn.Sequential(*layers[:-2]).hybridize(hybridized)
        trainer = od.Trainer(net, "sgd", lr=MLP_RATE)

        def step(x: od.Tensor, labels: od.Tensor, training: bool = True) -> None:
            with od.record(training=training):
                loss = od.cross_entropy(net(x), labels)
            loss.backward()
            trainer.step()

        step(x, labels, training=False)
        step(x, labels, training=False)
        work.check(changes([each.numpy() for each in net.parameters().values()], work.inputs[2:]))
        data = batches(work, od.array)
        return Benchmark(lambda: step(*next(data)))

    return {"opdock": partial(prepare, True), "eager": partial(prepare, False)}


class NumPyBatches:
    def __init__(self, work: Work) -> None:
        self.work = work
        self.random = np.random.default_rng(0)

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        (images, labels), size = self.work.inputs, self.work.batch
        order = self.random.permutation(len(labels))
        for begin in range(0, len(order), size):
            picks = order[begin : begin + size]
            yield images.take(picks, 0), labels.take(picks)


def loader(work: Work) -> Benchmarks:
    def prepare(source: Any) -> Benchmark:
        work.check(labels_of_epoch(work, source))
        return Benchmark(partial(run_epoch, source))

    dataset = (od.ArrayDataset if work.dataset == "arrays" else Pairs)(*work.inputs)
    return {
        "opdock": partial(prepare, od.DataLoader(dataset, work.batch, shuffle=True)),
        "a bare NumPy gather": partial(prepare, NumPyBatches(work)),
    }


def start(work: Work) -> Benchmarks:
    programs = {
        "opdock": "import opdock",
        "import numpy": "import numpy",
        "with a first add": "import opdock; opdock.array([1.0]) + 1",
        "Python alone": "",
    }
    return {
        name: partial(checked, work, partial(subprocess.call, [sys.executable, "-c", program]))
        for name, program in programs.items()
    }


def train(work: Work) -> Benchmarks:
    images, labels, first = work.inputs

    def prepare(hybridized: bool) -> Benchmark:
        net = resnet.resnet18()
        net.set_parameters(first)
        net.hybridize(hybridized)
        step = resnet.training_step(net, od.array(images), od.array(labels))
        work.check(outcome(step(), first, net.parameters()))
        reorders = rise("reorders")
        return Benchmark(step, lambda: {"reorders": reorders()}, steps=1)

    return {"opdock/eager": partial(prepare, False), "opdock/hybridized": partial(prepare, True)}


def streams(work: Pushes) -> Benchmarks:
    def start() -> Callable[[], od.Tensor]:
        model, chunks = od.load(work.model), tensors(work)
        examples = {**work.given, model.inputs[0].name: chunks[0]}
        stream = model.stream(examples, time_axis=work.axis, state=dict(work.state))
        if not work.state:
            stream.prime()
        feed = cycle(chunks)
        return lambda: stream(next(feed))

    def prepare() -> Benchmark:
        trial = work.trial("", start, od.Tensor.numpy)
        work.check(trial.read(trial.run()))
        return Benchmark(trial.run)

    return {"from Python": prepare}
