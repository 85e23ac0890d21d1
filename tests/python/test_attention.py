"""The attention operator and its kernels, against NumPy in float64."""

import numpy as np
import pytest
from onnx_models import noise

import opdock as od


def expected(q, k, v, mask=None, causal=False, scale=None, window=None):
    group = q.shape[-3] // k.shape[-3]
    k, v = (np.repeat(each.astype("d"), group, -3) for each in (k, v))
    scores = q @ np.swapaxes(k, -1, -2) * (scale or q.shape[-1] ** -0.5)
    if mask is not None:
        scores = scores + (np.where(mask, 0, -np.inf) if mask.dtype == bool else mask)
    queries, keys = scores.shape[-2:]
    age = np.arange(queries)[:, None] + keys - queries - np.arange(keys)
    if causal:
        scores = np.where((age >= 0) & (age < (window or keys)), scores, -np.inf)
    top = scores.max(-1, keepdims=True)
    weights = np.exp(scores - np.where(np.isinf(top), 0, top))
    return weights / np.maximum(weights.sum(-1, keepdims=True), 1e-300) @ v


@pytest.mark.parametrize("seed", range(60))
def test_random_calls(seed):
    draw = np.random.default_rng(seed)
    batch, heads, group = draw.integers(1, 4, 3)
    queries, keys = draw.choice([1, 2, 5, 30, 77]), draw.choice([1, 7, 40, 300])
    size, value_size = draw.choice([3, 16, 64]), draw.choice([5, 16, 72])
    q = draw.standard_normal((batch, heads * group, queries, size), "f")
    k = draw.standard_normal((batch, heads, keys, size), "f")
    v = draw.standard_normal((batch, keys, heads, value_size), "f").swapaxes(1, 2)
    options = {"causal": seed % 2 == 0, "scale": [None, 0.3, None][seed % 3]}
    if seed % 6 == 0:
        options["window"] = int(draw.integers(1, 50))
    mask = [
        None,
        draw.random((batch, 1, queries, keys)) < 0.6,
        draw.standard_normal(keys, "f"),
        np.triu(np.full((queries, keys), np.finfo("f").min, "f"), 1),
        draw.random((queries, 1)) < 0.5,
    ][seed % 5]
    got = od.attention(od.array(q), od.array(k), od.asarray(v), mask, **options)
    np.testing.assert_allclose(got.numpy(), expected(q, k, v, mask, **options), atol=2e-5)


@pytest.mark.parametrize("queries", [1, 60])
def test_a_nan_shows_as_in_the_spelled_form_even_where_it_is_hidden(queries, policy):
    q, k, v = noise(2, queries, 16), noise(2, 70, 16), noise(2, 70, 32)
    k[0, 69, 3] = v[1, 69, 5] = np.nan
    got = od.attention(q, k, v, causal=True).numpy()
    policy('plugins.disable = ["simd", "onednn"]')
    np.testing.assert_allclose(got, od.attention(q, k, v, causal=True).numpy(), atol=1e-5)
    assert np.isnan(got).any()


def test_gradients_are_those_of_the_spelled_form():
    def gradients(function):
        operands = [od.array(noise(2, steps, 8)) for steps in (5, 9, 9)]
        for each in operands:
            each.attach_grad()
        with od.record():
            loss = (function(*operands) * od.array(noise(2, 5, 8))).sum()
        loss.backward()
        return [each.grad.numpy() for each in operands]

    def spelled(q, k, v):
        hidden = od.array(np.triu(np.full((5, 9), -np.inf, "f"), 5))
        return od.softmax(q @ od.transpose(k, (0, 2, 1)) / 8**0.5 + hidden) @ v

    got = gradients(lambda q, k, v: od.attention(q, k, v, causal=True))
    for ours, wanted in zip(got, gradients(spelled), strict=True):
        np.testing.assert_allclose(ours, wanted, atol=1e-5)


def test_heads_that_cannot_be_shared_are_refused():
    with pytest.raises(ValueError, match="4 heads of queries cannot share 3 of keys"):
        od.attention(noise(4, 2, 8), noise(3, 2, 8), noise(3, 2, 8))
