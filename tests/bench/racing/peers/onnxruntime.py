# mypy: disable-error-code="import-not-found,import-untyped"
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import onnxruntime as ort

from racing.peers import graphs, stream_graphs
from racing.peers.work import Array, Pushes, Trial, Trials, Work, fed_back, grow
from racing.row import THREADS

VERSION = ort.__version__


def open_session(model: bytes | str, threads: int = THREADS) -> Any:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def bind(session: Any, inputs: list[Array], output: Array) -> Any:
    binding = session.io_binding()
    for port, array in zip(session.get_inputs(), inputs, strict=True):
        binding.bind_cpu_input(port.name, array)
    name = session.get_outputs()[0].name
    binding.bind_output(name, "cpu", 0, np.float32, output.shape, output.ctypes.data)
    return binding


def settings(graph: Callable[[Work], bytes | str], work: Work) -> Trials:
    session = open_session(graph(work), work.threads)
    feed = {port.name: x for port, x in zip(session.get_inputs(), work.inputs, strict=True)}
    outputs = [session.get_outputs()[0].name]
    yield Trial("", partial(session.run, outputs, feed), lambda results: results[0])
    kept = np.empty(work.expected.shape, np.float32)
    binding = bind(session, work.inputs, kept)
    yield Trial("bound buffers", partial(session.run_with_iobinding, binding), lambda _: kept)


def ring(work: Work) -> Trials:
    session = open_session(graphs.ring(work))
    yield Trial("", fed_back(lambda x: session.run(["y"], {"x0": x})[0], work.inputs[0]))
    even, odd = work.inputs[0].copy(), work.inputs[0].copy()
    bindings = cycle((bind(session, [even], odd), bind(session, [odd], even)))
    yield Trial("bound buffers", lambda: session.run_with_iobinding(next(bindings)), lambda _: odd)


def append(work: Work) -> Trials:
    session = open_session(graphs.append(work))

    def concat(parts: tuple[Array, Array], axis: int) -> Array:
        return session.run(["y"], {"x0": parts[0], "x1": parts[1]})[0]

    yield Trial("", partial(grow, concat, work.inputs))


def streams(work: Pushes) -> Trials:
    step = stream_graphs.step(work)

    def plain() -> Callable[[], Array]:
        run, chunks = open_session(step.model, work.threads).run, cycle(work.inputs)
        state = list(step.state)

        def push() -> Array:
            feed = dict(zip(step.inputs, (next(chunks), *state), strict=True))
            result, *state[:] = run(step.outputs, feed)
            return result

        return push

    def bound() -> Callable[[], Array]:
        session, chunks = open_session(step.model, work.threads), cycle(work.inputs)
        wrap = ort.OrtValue.ortvalue_from_numpy
        chunk, result = work.inputs[0].copy(), np.empty(work.result_shape, np.float32)
        even, odd = ([wrap(each.copy()) for each in step.state] for _ in range(2))
        bindings = []
        for old, new in ((even, odd), (odd, even)):
            bindings.append(session.io_binding())
            for name, value in zip(step.inputs, (wrap(chunk), *old), strict=True):
                bindings[-1].bind_ortvalue_input(name, value)
            for name, value in zip(step.outputs, (wrap(result), *new), strict=True):
                bindings[-1].bind_ortvalue_output(name, value)
        turns = cycle((binding, even, odd) for binding in bindings)  # keeps the state alive

        def push() -> Array:
            chunk[...] = next(chunks)
            session.run_with_iobinding(next(turns)[0])
            return result

        return push

    if not work.by_windows:  # those take too long to gain from it
        yield work.trial("bound buffers", bound)
    yield work.trial("", plain)


identity = partial(settings, graphs.identity)
stack = partial(settings, graphs.stack)
tiny = partial(settings, graphs.add)
reduce = partial(settings, graphs.reduce)
models = partial(settings, lambda work: work.model)
