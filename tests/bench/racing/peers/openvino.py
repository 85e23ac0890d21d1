# mypy: disable-error-code="import-not-found,import-untyped"
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np
import openvino as ov
from openvino.passes import MakeStateful, Manager

from racing.peers import graphs, stream_graphs
from racing.peers.work import Array, Pushes, Trial, Trials, Work
from racing.row import THREADS

VERSION = ov.__version__.split("-")[0]


def compile_model(
    model: bytes | str, threads: int = THREADS, state: Any = None, precision: str = "f32"
) -> Any:
    """`state` maps inputs to outputs. OpenVINO then keeps them itself, starting from zeros."""
    core = ov.Core()
    graph = core.read_model(model)
    if state:
        passes = Manager()
        passes.register_pass(MakeStateful(state))
        passes.run_passes(graph)
    options = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": precision,  # unasked, it computes in bfloat16 where it can
        "INFERENCE_NUM_THREADS": str(threads),
    }
    return core.compile_model(graph, "CPU", options)


def bind(compiled: Any, inputs: list[Any], output: Any) -> Any:
    """A call that reads and writes these tensors, with no copy in or out."""
    request = compiled.create_infer_request()
    for i, tensor in enumerate(inputs):
        request.set_input_tensor(i, tensor)
    request.set_output_tensor(output)
    return lambda: request.infer(share_outputs=True)


def owned(array: Array) -> Any:
    return ov.Tensor(array, shared_memory=False)


def settings(graph: Callable[[Work], bytes | str], work: Work) -> Trials:
    kept = ov.Tensor(ov.Type.f32, ov.Shape(work.expected.shape))
    compiled = compile_model(graph(work), work.threads)
    run = bind(compiled, [owned(array) for array in work.inputs], kept)
    yield Trial("bound buffers", run, lambda _: np.asarray(kept.data))


def ring(work: Work) -> Trials:
    compiled = compile_model(graphs.ring(work))
    even, odd = owned(work.inputs[0]), owned(work.inputs[0])
    steps = cycle((bind(compiled, [even], odd), bind(compiled, [odd], even)))
    yield Trial("bound buffers", lambda: next(steps)(), lambda _: odd.data)


def streams(work: Pushes) -> Trials:
    step = stream_graphs.step(work)

    def prepare(is_stateful: bool) -> Callable[[], Array]:
        pairs = dict(zip(step.inputs[1:], step.outputs[1:], strict=True)) if is_stateful else {}
        compiled = compile_model(step.model, work.threads, pairs)
        chunk, result = owned(work.inputs[0]), owned(np.empty(work.result_shape, np.float32))
        sides = [[]] if is_stateful else [[owned(each) for each in step.state] for _ in range(2)]
        requests = []
        for old, new in zip(sides, reversed(sides), strict=True):
            requests.append(compiled.create_infer_request())
            requests[-1].set_input_tensors(dict(enumerate((chunk, *old))))
            requests[-1].set_output_tensors(dict(enumerate((result, *new))))
        turns, chunks, target, source = cycle(requests), cycle(work.inputs), chunk.data, result.data

        def push() -> Array:
            target[...] = next(chunks)
            next(turns).infer(share_outputs=True)
            return source

        return push

    yield work.trial("bound buffers", partial(prepare, False))
    yield work.trial("stateful", partial(prepare, True))


stack = partial(settings, graphs.stack)
tiny = partial(settings, graphs.add)
reduce = partial(settings, graphs.reduce)
models = partial(settings, lambda work: work.model)
