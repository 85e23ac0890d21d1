# mypy: disable-error-code="import-not-found,import-untyped"
from functools import partial

import jax
import jax.numpy as jnp

from racing.peers.work import Array, Trial, Trials, Work, fed_back, joined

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
    @jax.jit  # type: ignore[untyped-decorator]
    def step(a: Array, b: Array, dy: Array) -> Array:
        y, backward = jax.vjp(jnp.add, a, b)
        return y, *backward(dy)

    placed = jax.device_put(work.inputs)
    yield Trial("jit", lambda: jax.block_until_ready(step(*placed)), joined)


def reduce(work: Work) -> Trials:
    return jitted(partial(jnp.sum, axis=work.axes), *work.inputs)


def tiny(work: Work) -> Trials:
    return jitted(jnp.add, *work.inputs)
