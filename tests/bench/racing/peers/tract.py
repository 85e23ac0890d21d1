# mypy: disable-error-code="import-not-found,import-untyped"
from collections.abc import Callable
from functools import cache
from itertools import cycle
from tempfile import NamedTemporaryFile
from typing import Any

import tract

from racing.peers import stream_graphs
from racing.peers.work import Array, Pushes, Trials

VERSION = tract.version()


def load(model: bytes) -> Any:
    with NamedTemporaryFile(suffix=".onnx") as file:
        file.write(model)
        file.flush()
        return tract.onnx().load(file.name).into_model()


def streams(work: Pushes) -> Trials:
    chunks = [tract.Tensor.from_numpy(chunk) for chunk in work.inputs]

    def fed_back() -> Callable[[], Array]:
        step = stream_graphs.step(work)
        # A spawned state would carry recurrent layers on, and ignore their inputs.
        run, feed = load(step.model).into_runnable().run, cycle(chunks)
        state = [tract.Tensor.from_numpy(each) for each in step.state]

        def push() -> Array:
            result, *state[:] = run([next(feed), *state])
            return result

        return push

    @cache
    def pulsed_model() -> Any:
        model = load(stream_graphs.whole_signal(work))
        model.transform(tract.Pulse(work.inputs[0].shape[work.axis], symbol="S"))
        return model.into_runnable()

    def pulsed() -> Callable[[], Array]:
        run, feed = pulsed_model().spawn_state().run, cycle(chunks)
        return lambda: run([next(feed)])[0]

    def late() -> int:
        """A first state goes through as frames. A stateless model's delay is within the lead."""
        return int(pulsed_model().property("pulse.delay").to_numpy()[0]) if work.state else 0

    yield work.trial("", fed_back, tract.Tensor.to_numpy)
    if stream_graphs.keeps_rate_at_any_length(work):
        yield work.trial("pulsed", pulsed, tract.Tensor.to_numpy, late)
