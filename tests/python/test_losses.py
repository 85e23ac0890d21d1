"""Losses and the optimizers' operators, on their kernels and through their decompositions."""

import numpy as np
import pytest

import opdock as od

RANDOM = np.random.default_rng(0)


@pytest.fixture(params=["kernel", "decomposition"])
def way(request, policy):
    if request.param == "decomposition":
        policy('[plugins]\ndisable = ["simd"]')
    return request.param


def log_softmax(x, axis):
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def losses_of(logits, labels, axis):
    picked = np.take_along_axis(log_softmax(logits, axis), np.expand_dims(labels, axis), axis)
    return -picked.squeeze(axis)


REDUCE = {"mean": np.mean, "sum": np.sum, "none": lambda x: x}
SHAPES = [((7, 10), None), ((33,), None), ((2, 19, 3, 5), None), ((2, 3, 2500), -1), ((4, 1), 1)]


def draw(shape, axis):
    axis = min(1, len(shape) - 1) if axis is None else axis
    logits = RANDOM.normal(size=shape) * 3
    return logits, RANDOM.integers(shape[axis], size=np.delete(shape, axis)), axis


@pytest.mark.parametrize("reduction", REDUCE)
@pytest.mark.parametrize(("shape", "axis"), SHAPES)
@pytest.mark.parametrize(("dtype", "error"), [("f8", 1e-12), ("f4", 1e-5), ("f2", 2e-3)])
def test_cross_entropy_and_its_gradient(way, shape, axis, reduction, dtype, error):
    logits, labels, classes = draw(shape, axis)
    logits = logits.astype(dtype)
    x = od.array(logits)
    x.attach_grad()
    with od.record():
        loss = od.cross_entropy(x, labels, reduction=reduction, axis=axis)
    exact = logits.astype("f8")
    expected = REDUCE[reduction](losses_of(exact, labels, classes))
    assert loss.numpy().dtype == dtype
    np.testing.assert_allclose(loss.numpy(), expected, rtol=error, atol=error)

    upstream = RANDOM.normal(size=loss.shape).astype(dtype)
    loss.backward(od.array(upstream))
    one_hot = np.moveaxis(np.eye(shape[classes])[labels], -1, classes)
    weights = np.expand_dims(np.broadcast_to(upstream.astype("f8"), labels.shape), classes)
    expected = (np.exp(log_softmax(exact, classes)) - one_hot) * weights
    expected /= labels.size if reduction == "mean" else 1
    np.testing.assert_allclose(x.grad.numpy(), expected, rtol=error, atol=error)


def test_cross_entropy_is_stable_and_takes_masked_classes(way):
    logits = np.array([[1e4, -1e4, 0], [-np.inf, 3, 3], [np.nan, 0, 0]], "f4")
    losses = od.cross_entropy(logits, np.array([1, 2, 1], "u1"), reduction="none")
    np.testing.assert_allclose(losses.numpy(), [2e4, np.log(2), np.nan], rtol=1e-6)


def test_cross_entropy_takes_blocked_logits_views_and_no_samples(way):
    logits, labels, _ = draw((2, 19, 3, 10), 1)
    blocked = od.array(logits).to(layout="nChw8c")[..., ::2]
    loss = od.cross_entropy(blocked, od.array(labels)[..., ::2])
    assert float(loss) == pytest.approx(losses_of(logits, labels, 1)[..., ::2].mean())
    assert (
        float(od.cross_entropy(od.zeros((0, 3)), od.zeros(0, dtype="int64"), reduction="sum")) == 0
    )


def test_cross_entropy_is_one_kernel_each_way():
    x = od.zeros((64, 10))
    x.attach_grad()
    labels = od.zeros(64, dtype="int64")
    with od.explain() as records:
        with od.record():
            loss = od.cross_entropy(x, labels)
        loss.backward()
    ops = [record["op"] for record in records if record["op"] not in ("broadcast_to", "copy")]
    assert ops == ["cross_entropy", "cross_entropy_gradient"]


@pytest.mark.parametrize("label", [10, -1, -100])
def test_a_label_out_of_range_is_named(label):
    with pytest.raises(IndexError, match=f"sample 1 has label {label}, but the classes are 0 to 9"):
        od.cross_entropy(od.zeros((2, 10)), [3, label])


@pytest.mark.parametrize("label", [10, -1])
def test_the_decomposition_refuses_such_a_label_too(policy, label):
    policy('[plugins]\ndisable = ["simd"]')
    with pytest.raises(IndexError, match=r"cross_entropy.*out of range"):
        od.cross_entropy(od.zeros((2, 10)), [3, label])


def test_misfitting_operands_are_named():
    with pytest.raises(TypeError, match="labels are float32, but must be integers"):
        od.cross_entropy(od.zeros((2, 3)), od.zeros((2, 3)))
    with pytest.raises(ValueError, match=r"labels have shape \(2, 1\).* need \(2,?\)"):
        od.cross_entropy(od.zeros((2, 3)), [[0], [1]])
    with pytest.raises(ValueError, match='"avg" is not mean, sum or none'):
        od.cross_entropy(od.zeros((2, 3)), [0, 1], reduction="avg")
    with pytest.raises(ValueError, match=r"target has shape \(4,?\).*prediction's, \(4, 1\)"):
        od.squared_error(od.zeros((4, 1)), od.zeros(4))
    with pytest.raises(ValueError, match="a vector of lr, weight_decay, momentum and nesterov"):
        od.ops.sgd_update(od.zeros(3), od.zeros(3), od.zeros(2))


@pytest.mark.parametrize("reduction", REDUCE)
def test_squared_error_and_both_gradients(reduction):
    a, b = RANDOM.normal(size=(4, 5)), RANDOM.normal(size=5)
    prediction, target = od.array(a), od.array(b)
    prediction.attach_grad()
    target.attach_grad()
    with od.record():
        loss = od.squared_error(prediction, target, reduction=reduction)
    np.testing.assert_allclose(loss.numpy(), REDUCE[reduction]((a - b) ** 2))
    loss.backward()
    expected = 2 * (a - b) / (a.size if reduction == "mean" else 1)
    np.testing.assert_allclose(prediction.grad.numpy(), expected)
    np.testing.assert_allclose(target.grad.numpy(), -expected.sum(0))


@pytest.mark.parametrize("layout", ["nchw", "nhwc", "nChw8c", "OIhw8i8o"])
def test_the_optimizers_operators_take_any_layout(way, layout, counted):
    p, m, v, g = RANDOM.random((4, 11, 19, 30, 3))
    operands = [od.array(each).to(layout=layout) for each in (p, m, v, g)]
    parameter, velocity = od.ops.sgd_update(
        *operands[:2], operands[3], np.array([0.1, 0.2, 0.9, 1])
    )
    np.testing.assert_allclose(velocity.numpy(), 0.9 * m + g + 0.2 * p)
    np.testing.assert_allclose(parameter.numpy(), p - 0.1 * (g + 0.2 * p + 0.9 * velocity.numpy()))

    parameter, mean, variance = od.ops.adamw_update(
        *operands, np.array([0.1, 0.2, 0.9, 0.99, 0, 3])
    )
    m, v = 0.9 * m + 0.1 * g, 0.99 * v + 0.01 * g * g
    np.testing.assert_allclose(mean.numpy(), m)
    np.testing.assert_allclose(variance.numpy(), v)
    expected = 0.98 * p - 0.1 * m / (1 - 0.9**3) / np.sqrt(v / (1 - 0.99**3))
    np.testing.assert_allclose(parameter.numpy(), expected, atol=1e-12)
    assert parameter.layout == operands[0].layout
    assert counted("reorders") == 0
