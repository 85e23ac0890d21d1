"""Which keys a query of ONNX's Attention sees."""

import numpy as np
import pytest
from onnx_models import load, noise, one_node, results

import opdock as od

pytestmark = pytest.mark.filterwarnings("error")


def attention(q, k, v, mask=None, lengths=None, **attributes):
    """The model, and its inputs."""
    inputs = [x for x in (q, k, v, mask, lengths) if x is not None]
    model = one_node("Attention", *inputs, opset=24, **attributes)
    if lengths is not None:
        names = model.graph.node[0].input
        names[:] = [*names[:-1], *[""] * (7 - len(names)), names[-1]]
    return model, inputs


@pytest.fixture
def attend(tmp_path, hybridized):
    def run(*operands, **attributes):
        model, inputs = attention(*operands, **attributes)
        return results(load(tmp_path, model).hybridize(hybridized), *inputs)

    return run


def column(*values):
    return np.float32(values).reshape(1, 1, -1, 1)


def test_a_query_over_a_cache_sees_all_that_it_holds(attend):
    operands = column(0), column(0, 0, 0, 0), column(10, 20, 30, 99)
    (y,) = attend(*operands, lengths=np.int64([3]), is_causal=1)
    assert y.item() == pytest.approx(20)


@pytest.mark.parametrize("is_causal", [0, 1])
@pytest.mark.parametrize("is_masked", [False, True])
def test_each_sample_has_its_own_length(attend, is_causal, is_masked):
    q, k, v = noise(4, 4, 3, 5), noise(4, 2, 6, 5), noise(4, 2, 6, 7)
    lengths, mask = np.int64([6, 4, 2, 0]), noise(3, 6) > 0 if is_masked else None
    i, j, length = np.arange(3)[:, None], np.arange(6), lengths[:, None, None, None]
    seen = (j <= i + length - 3) if is_causal else (j < length)
    weights = np.exp(q @ k.repeat(2, 1).swapaxes(2, 3) / 5**0.5) * seen * (mask if is_masked else 1)
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1e-30)
    options = dict(is_causal=is_causal, outputs=4, qk_matmul_output_mode=3)
    y, _, _, shown = attend(q, k, v, mask, lengths, **options)
    np.testing.assert_allclose(shown, weights, atol=1e-6)
    np.testing.assert_allclose(y, weights @ v.repeat(2, 1), atol=1e-5)


HIDING = np.array([[False, False], [False, True]])


@pytest.mark.parametrize("mask", [HIDING, np.where(HIDING, 0, -np.inf).astype("f4")])
def test_a_row_with_no_key_gives_zeros(attend, mask):
    (y,) = attend(column(0, 0), column(0, 0), column(10, 20), mask)
    assert y.ravel().tolist() == [0, 20]


def test_a_row_with_no_key_spoils_no_gradient(tmp_path, hybridized):
    model, inputs = attention(column(1, 2), column(3, 4), column(10, 20), HIDING)
    q, k, v, mask = map(od.array, inputs)
    for each in q, k, v:
        each.attach_grad()
    with od.record():
        y = load(tmp_path, model).hybridize(hybridized)(q, k, v, mask).sum()
    y.backward()
    assert [each.grad.numpy().ravel().tolist() for each in (q, k, v)] == [[0, 0], [0, 0], [0, 1]]
