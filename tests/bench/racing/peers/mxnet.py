# mypy: disable-error-code="import-not-found,import-untyped"
from collections.abc import Callable
from functools import partial

import mxnet
from mxnet import autograd, gluon, nd

from racing.peers.timing import Statement
from racing.peers.work import Array, Trial, Trials, Work, fed_back, joined

VERSION = mxnet.__version__


def awaited(enqueue: Callable[[], Array]) -> Trials:
    def run() -> Array:
        result = enqueue()
        result.wait_to_read()
        return result

    yield Trial("", run, nd.NDArray.asnumpy)


def ring(work: Work) -> Trials:
    x, weight, bias = map(nd.array, work.inputs)

    def step(x: Array) -> Array:
        column = nd.Convolution(
            x, weight, bias, kernel=(1, 3), dilate=(1, work.dilation), num_filter=len(weight)
        )
        return nd.slice_axis(nd.concat(x, column, dim=3), axis=3, begin=1, end=None)

    return awaited(fed_back(step, x))


class Identity(gluon.Block):  # type: ignore[misc]
    def forward(self, x: Array) -> Array:
        return x


def identity(work: Work) -> Trials:
    """A plain Block is Gluon's fastest: a HybridBlock costs more, and most when hybridized."""
    call = Statement("block(x)", block=Identity(), x=nd.array(work.inputs[0]))
    yield Trial("Block", call, nd.NDArray.asnumpy)


def stack(work: Work) -> Trials:
    return awaited(partial(nd.stack, *map(nd.array, work.inputs)))


def broadcast(work: Work) -> Trials:
    a, b, dy = map(nd.array, work.inputs)
    a.attach_grad()
    b.attach_grad()

    def step() -> Array:
        with autograd.record():
            y = nd.broadcast_add(a, b)
        y.backward(dy)
        nd.waitall()
        return y, a.grad, b.grad

    yield Trial("", step, partial(joined, read=nd.NDArray.asnumpy))
