"""Functions and losses that follow PyTorch's, with their gradients."""

import math

import numpy as np
import pytest

import opdock as od

torch = pytest.importorskip("torch")
functional = torch.nn.functional


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    od.seed(0)


class Function(od.Block):
    def __init__(self, function):
        self.function = function

    def forward(self, *operands):
        return self.function(*operands)


@pytest.fixture
def assert_alike(hybridized):
    def check(ours, theirs, *operands):
        own = [od.array(each.numpy()) for each in operands]
        operands = [each.clone().requires_grad_(each.is_floating_point()) for each in operands]
        tracked = [pair for pair in zip(own, operands, strict=True) if pair[1].requires_grad]
        for mine, _ in tracked:
            mine.attach_grad()
        block = Function(ours).hybridize(hybridized)
        expected = theirs(*operands)
        inferred = block(*own)
        upstream = torch.randn_like(expected)
        expected.backward(upstream)
        with od.record():
            recorded = block(*own)
        recorded.backward(od.array(upstream.numpy()))
        pairs = [(inferred, expected), (recorded, expected)]
        for got, right in pairs + [(mine.grad, other.grad) for mine, other in tracked]:
            np.testing.assert_allclose(
                got.numpy(), right.detach().numpy(), rtol=1e-4, atol=1e-5, strict=True
            )

    return check


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("ij,jk,kl", [(2, 3), (3, 4), (4, 5)]),
        ("...ij, ...j -> ...i", [(2, 1, 3, 4), (5, 4)]),
        ("i,j->ji", [(3,), (4,)]),
        ("iji->j", [(3, 2, 3)]),
        ("ii", [(4, 4)]),
        ("ij,ij->", [(3, 4), (1, 4)]),
        ("Ba->aB", [(2, 3)]),
    ],
)
def test_einsum(assert_alike, equation, shapes):
    assert_alike(
        lambda *operands: od.einsum(equation, *operands),
        lambda *operands: torch.einsum(equation, *operands),
        *map(torch.randn, shapes),
    )


@pytest.mark.parametrize(
    ("equation", "words"),
    [
        ("ij", "has 1 operands, but it has 2"),
        ("ij,jk->ik", "the extents 3 and 2"),
        ("ij,ij->k", "'k' must be in an operand"),
        ("i,ij", "needs at most 1 axes"),
        ("i1,ij", "a stray '1'"),
    ],
)
def test_einsum_names_what_is_wrong_with_an_equation(equation, words):
    with pytest.raises(ValueError, match=words):
        od.einsum(equation, od.ones((2, 3)), od.ones((2, 3)))


def test_silu_rsqrt_and_topk(assert_alike):
    assert_alike(od.silu, functional.silu, torch.randn(50) * 10)
    assert_alike(od.rsqrt, torch.rsqrt, torch.rand(50) + 0.01)
    assert_alike(lambda x: od.topk(x, 3)[0], lambda x: torch.topk(x, 3)[0], torch.randn(4, 9))


@pytest.mark.parametrize("order", [2, 1, 3, 0.5, -2, math.inf, -math.inf])
@pytest.mark.parametrize(("axis", "keepdims"), [(None, False), (-1, True), ((0, 2), False)])
def test_norm(assert_alike, order, axis, keepdims):
    assert_alike(
        lambda x: od.norm(x, order, axis, keepdims),
        lambda x: torch.linalg.vector_norm(x, order, axis, keepdims),
        torch.randn(3, 4, 5),
    )


def test_the_norm_of_zeros_has_a_gradient_and_order_0_counts(assert_alike):
    assert_alike(od.norm, torch.linalg.vector_norm, torch.zeros(4))
    assert od.norm([0.0, 2.0, -3.0], 0).item() == 2


def test_one_hot():
    labels = torch.randint(5, (3, 4))
    for classes in None, 9:
        expected = functional.one_hot(labels, classes or -1).numpy()
        np.testing.assert_array_equal(od.one_hot(labels.numpy(), classes), expected, strict=True)
    for label in -1, 3:
        with pytest.raises(IndexError):
            od.one_hot([0, label], 3)


@pytest.mark.parametrize("replacement", [False, True])
def test_multinomial_draws_as_often_as_pytorch(replacement, hybridized):
    weights = torch.tensor([0.0, 5, 1, 0, 3, 1, 0]).expand(20000, 7)
    draw = Function(lambda x: od.multinomial(x, 3, replacement)).hybridize(hybridized)
    ours = draw(od.array(weights.numpy())).numpy()
    theirs = torch.multinomial(weights, 3, replacement).numpy()
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    assert set(ours.flat) == {1, 2, 4, 5}
    assert (np.diff(np.sort(ours)) == 0).any() == replacement
    for turn in range(3):
        shares = [np.bincount(each[:, turn], minlength=7) / len(each) for each in (ours, theirs)]
        np.testing.assert_allclose(*shares, atol=0.02)
    assert (draw(od.array(weights.numpy())).numpy() != ours).any()


@pytest.mark.parametrize("weights", [[1, -1, 1], [1, math.nan, 1], [1, math.inf, 1], [0, 0, 1]])
def test_multinomial_refuses_weights_that_it_cannot_draw_from(weights, hybridized):
    draw = Function(lambda x: od.multinomial(x, 2)).hybridize(hybridized)
    with pytest.raises((ValueError, IndexError), match="the weights must be finite"):
        draw(od.array(weights, od.float32))


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize("smoothing", [0, 0.2])
@pytest.mark.parametrize("ignored", [-100, 2])
@pytest.mark.parametrize("shape", [(9, 5), (4, 5, 3)], ids=str)
def test_cross_entropy(assert_alike, shape, ignored, smoothing, reduction):
    options = {"ignore_index": ignored, "label_smoothing": smoothing, "reduction": reduction}
    labels = torch.randint(5, shape[:1] + shape[2:])
    labels[1] = ignored
    assert_alike(
        lambda x, y: od.cross_entropy(x, y, **options),
        lambda x, y: functional.cross_entropy(x, y, **options),
        torch.randn(shape) * 3,
        labels,
    )


@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
@pytest.mark.parametrize(
    ("ours", "theirs", "spread"),
    [
        (od.binary_cross_entropy, functional.binary_cross_entropy, None),
        (od.binary_cross_entropy_with_logits, functional.binary_cross_entropy_with_logits, 60),
        (od.absolute_error, functional.l1_loss, 1),
    ],
)
def test_losses_beside_a_target(assert_alike, ours, theirs, spread, reduction):
    assert_alike(
        lambda x, y: ours(x, y, reduction=reduction),
        lambda x, y: theirs(x, y, reduction=reduction),
        torch.randn(6, 4) * spread if spread else torch.rand(6, 4),
        torch.rand(6, 4),
    )


def test_a_sure_mistake_has_a_finite_loss():
    losses = od.binary_cross_entropy([0.0, 1.0, 1.0], [1.0, 0.0, 1.0], reduction="none")
    assert losses.tolist() == [100, 100, 0]
