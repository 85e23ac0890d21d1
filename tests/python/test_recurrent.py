"""lstm, gru and rnn, against the same steps in NumPy."""

import numpy as np
import pytest

import opdock as od
from opdock import ops

SIMD_ALONE = '[plugins]\ndisable = ["onednn"]\n[dispatch]\nfallback = "error"\n'
KINDS = [("lstm", {}), ("gru", {}), ("gru", {"reset_first": True})]
KINDS += [("rnn", {}), ("rnn", {"relu": True})]


def sigmoid(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


def expected(op, operands, reverse=False, reset_first=False, relu=False):
    x, w, r, w_bias, r_bias, h, *c = (each.astype(np.float64) for each in operands)
    y = np.zeros((len(x), *h.shape))
    for t in range(len(x))[:: -1 if reverse else 1]:
        from_x, from_h = x[t] @ w.T + w_bias, h @ r.T + r_bias
        if op == "lstm":
            i, o, f, g = np.split(from_x + from_h, 4, 1)
            c = [sigmoid(f) * c[0] + sigmoid(i) * np.tanh(g)]
            h = sigmoid(o) * np.tanh(c[0])
        elif op == "rnn":
            h = np.maximum(from_x + from_h, 0) if relu else np.tanh(from_x + from_h)
        else:
            z, reset, _ = np.split(sigmoid(from_x + from_h), 3, 1)
            recalled = np.split((reset * h) @ r.T + r_bias if reset_first else from_h, 3, 1)[2]
            fresh = np.tanh(np.split(from_x, 3, 1)[2] + recalled * (1 if reset_first else reset))
            h = (1 - z) * fresh + z * h
        y[t] = h
    return y, h, *c


def operands_of(op, steps, batch, features, hidden):
    random = np.random.default_rng(hidden)
    width = {"lstm": 4, "gru": 3, "rnn": 1}[op] * hidden
    shapes = [(steps, batch, features), (width, features), (width, hidden), (width,), (width,)]
    shapes += [(batch, hidden)] * (2 if op == "lstm" else 1)
    scales = [1, max(features, 1) ** -0.5, hidden**-0.5, 1, 1, 1, 1]
    pairs = zip(shapes, scales, strict=False)
    return [random.normal(0, scale, shape).astype(np.float32) for shape, scale in pairs]


def assert_close(results, wanted, tolerance=3e-6):
    for result, each in zip(results, wanted, strict=True):
        assert result.shape == each.shape
        np.testing.assert_allclose(result.numpy(), each, tolerance, tolerance)


@pytest.mark.parametrize(("op", "options"), KINDS)
@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    "size",
    [
        *[(33, 1, 8, 4), (1, 33, 8, 8), (1, 1, 128, 128), (101, 1, 3, 1), (29, 5, 7, 19)],
        *[(3, 55, 2, 12), (5, 2, 9, 36), (4, 3, 300, 257), (0, 2, 3, 5), (2, 2, 0, 5)],
        *[(64, 1, 1, 24), (9, 1, 2, 8), (7, 1, 3, 21), (5, 1, 1, 40)],
    ],
)
def test_the_simd_kernel_follows_the_equations(policy, op, options, reverse, size):
    policy(SIMD_ALONE)
    operands = operands_of(op, *size)
    wanted = expected(op, operands, reverse, **options)
    x, *rest = map(od.array, operands)
    batch_first = od.array(operands[0].transpose(1, 0, 2).copy()).transpose(1, 0, 2)
    for form in x, batch_first:
        with od.explain() as records:
            assert_close(getattr(ops, op)(form, *rest, reverse=reverse, **options), wanted)
        assert [(each["op"], each["backend"]) for each in records] == [(op, "simd")]


@pytest.mark.parametrize(("op", "options"), KINDS)
@pytest.mark.parametrize("steps", [0, 6])
def test_the_reference_and_the_decomposition_follow_them_too(op, options, steps):
    operands = [each.astype(np.float64) for each in operands_of(op, steps, 3, 4, 5)]
    wanted = expected(op, operands, True, **options)
    tensors = [od.array(each) for each in operands]
    assert_close(getattr(ops, op)(*tensors, reverse=True, **options), wanted, 1e-12)
    tensors[1].attach_grad()
    with od.record():
        assert_close(getattr(ops, op)(*tensors, reverse=True, **options), wanted, 1e-12)


def test_the_activations_are_accurate_everywhere(policy):
    policy(SIMD_ALONE)
    sizes = np.geomspace(1e-20, 1e30, 5000), np.linspace(0, 20, 20000), [np.inf, np.nan]
    x = np.concatenate([*sizes, -np.concatenate(sizes)]).astype(np.float32)
    zeros = np.zeros((x.size, 1), np.float32)

    def last_state(gate, others, h):
        """Of a gru with one feature, for each x, which goes to one gate as its bias would."""
        w, bias = np.zeros((3, 1), np.float32), np.array(others, np.float32)
        w[gate] = 1
        finite = np.nan_to_num(x, nan=np.nan).reshape(1, -1, 1)
        operands = finite, w, w * 0, bias, bias * 0, zeros + h
        return ops.gru(*map(od.array, operands))[1].numpy().ravel()

    wide = x.astype(np.float64)
    np.testing.assert_allclose(last_state(0, [0, 0, 0], 1), sigmoid(wide), 0, 1.2e-7)
    np.testing.assert_allclose(last_state(2, [-99, 0, 0], 0), np.tanh(wide), 2.5e-7, 0)


def test_a_wrong_shape_is_named():
    operands = operands_of("lstm", 2, 3, 4, 5)
    operands[6] = operands[6][:2]
    with pytest.raises(ValueError, match=r"lstm: c has shape \(2, 5\), but must have \(3, 5\)"):
        ops.lstm(*map(od.array, operands))
