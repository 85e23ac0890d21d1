# mypy: disable-error-code="import-not-found"
from functools import partial

import numpy as np

from racing.peers.timing import Statement
from racing.peers.work import Array, Trial, Trials, Work, fed_back, grow, joined

VERSION = np.__version__


def settings(work: Work, function: Array, *arguments: Array) -> Trials:
    yield Trial("", partial(function, *arguments))
    kept = np.empty(work.expected.shape, np.float32)
    yield Trial("into a kept buffer", partial(function, *arguments, out=kept))


def ring(work: Work) -> Trials:
    x, weight, bias = work.inputs
    filters = weight.reshape(len(weight), -1).T

    def step(x: Array) -> Array:
        column = x[..., :: work.dilation].reshape(len(x), -1) @ filters + bias
        return np.concatenate((x, column[..., None, None]), 3)[..., 1:]

    yield Trial("", fed_back(step, x))


def stack(work: Work) -> Trials:
    yield from settings(work, np.stack, work.inputs)
    yield Trial("np.array", partial(np.array, work.inputs))


def broadcast(work: Work) -> Trials:
    a, b, dy = work.inputs
    kept = np.empty_like(a)
    yield Trial("by hand", lambda: (np.add(a, b, out=kept), dy, dy.sum()), joined)


def reduce(work: Work) -> Trials:
    yield Trial("", partial(np.sum, *work.inputs, work.axes))
    kept = [axis for axis in range(3) if axis not in work.axes]
    yield Trial("einsum", partial(np.einsum, *work.inputs, range(3), kept))


def append(work: Work) -> Trials:
    yield Trial("", partial(grow, np.concatenate, work.inputs))


def tiny(work: Work) -> Trials:
    a, b = work.inputs
    yield from settings(work, np.add, a, b)
    yield Trial("a + b", Statement("a + b", a=a, b=b))
