"""A tensor's methods, its conversions to Python's types, and its text."""

import operator

import numpy as np
import pytest
from oracle import Function, assert_same

import opdock as od

VALUES = np.arange(6.0).reshape(2, 3)


@pytest.mark.parametrize(
    "compute",
    [
        lambda x: x.T,
        lambda x: x[None].mT,
        lambda x: x.reshape(3, -1),
        lambda x: x.reshape((6,)),
        lambda x: x.transpose(1, 0).flatten(),
        lambda x: x.astype("int8").sum(1, dtype="int16", keepdims=True),
        lambda x: x.clip(1, 4).take([0, -1], axis=1),
        lambda x: x.var(axis=0, ddof=1),
        *(
            np.sum,
            np.mean,
            np.prod,
            np.max,
            np.min,
            np.any,
            np.all,
            np.argmax,
            np.cumsum,
            np.transpose,
        ),
    ],
)
def test_methods_answer_as_numpys_do(compute):
    assert_same(compute(od.array(VALUES)), compute(VALUES))


def test_a_result_is_never_the_object_that_was_given():
    x = od.zeros(2)
    for same in (
        x.astype(x.dtype),
        x.reshape(2),
        x.copy(),
        x.T,
        x[...],
        od.asarray(x),
        od.roll(x, 0, 0),
    ):
        same[0] = 1
    assert x.tolist() == [0, 0]


def test_one_element_is_a_python_number():
    x = od.array([[2.5]])
    assert (x.item(), float(x), int(x), bool(x), f"{x[0, 0]:.2f}") == (2.5, 2.5, 2, True, "2.50")
    assert "abc"[od.array(1)] == "b"
    assert 2.5 in x and 2 not in x
    with pytest.raises(TypeError, match="integer"):
        operator.index(x[0, 0])
    with pytest.raises(ValueError, match="any or all"):
        bool(od.ones(2))
    with pytest.raises(ValueError, match=r"\(2,\)"):
        float(od.ones(2))


def test_repr_names_what_is_not_the_default():
    assert repr(od.array([[1, 2], [3, 4]])) == "Tensor([[1, 2],\n        [3, 4]], dtype=int64)"
    assert repr(od.array(0.5, od.bfloat16)) == "Tensor(0.5, dtype=bfloat16)"
    assert repr(od.zeros((0, 2))) == "Tensor([], shape=(0, 2), dtype=float32)"
    x = od.ones((1, 1, 1, 1)).to("cpu_pinned", layout="nChw8c")
    assert repr(x) == "Tensor([[[[1.]]]], dtype=float32, layout='nChw8c', device='cpu_pinned')"


@pytest.mark.parametrize("shape", [(), (5,), (2000,), (40, 6, 7), (7, 300)], ids=str)
def test_values_print_as_numpys_do(shape):
    values = np.asarray(np.random.default_rng(0).normal(size=shape), "float32")
    assert str(od.array(values)) == str(values)


def test_printing_a_huge_tensor_reads_only_its_corners():
    x = od.broadcast_to(od.array(7), (2**20, 2**20))
    assert repr(x).endswith("[7, 7, 7, ..., 7, 7, 7]], shape=(1048576, 1048576), dtype=int64)")


def test_printing_does_not_end_a_trace():
    printed = []
    block = Function(lambda x: printed.append(str(x + 1)))
    block.hybridize()
    for _ in range(2):
        block(od.ones(3))
    assert printed == ["Tensor(<traced>, shape=(3,), dtype=float32)"]
