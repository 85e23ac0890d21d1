# mypy: disable-error-code="import-not-found,import-untyped"
from functools import partial

import jax
import jax.numpy as jnp

from racing.peers.work import Array, Trial, Trials, Work, fed_back

VERSION = jax.__version__

jax.config.update("jax_cpu_enable_async_dispatch", False)


def jitted(function: Array, *arguments: Array) -> Trials:
    compiled = jax.jit(function)
    placed = jax.device_put(arguments)
    yield Trial("jit", lambda: compiled(*placed).block_until_ready())


def ring(work: Work) -> Trials:
    weight, bias = jax.device_put(work.inputs[1:])

    def step(x: Array) -> Array:
        column = jax.lax.conv_general_dilated(x, weight, (1, 1), "VALID", None, (1, work.dilation))
        return jnp.concatenate((x, column + bias[:, None, None]), 3)[..., 1:]

    for name, donated in (("jit", ()), ("jit, donated", (0,))):
        run = fed_back(jax.jit(step, donate_argnums=donated), jnp.array(work.inputs[0]))
        yield Trial(name, partial(lambda run: run().block_until_ready(), run))


def identity(work: Work) -> Trials:
    return jitted(lambda x: x, work.inputs[0])


def stack(work: Work) -> Trials:
    return jitted(jnp.stack, work.inputs)


def broadcast(work: Work) -> Trials:
    return jitted(jnp.add, *work.inputs)


def reduce(work: Work) -> Trials:
    return jitted(partial(jnp.sum, axis=work.axes), *work.inputs)


tiny = broadcast
