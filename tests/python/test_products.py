"""The matrix product that training uses, in each orientation and across its blocks' edges."""

import itertools

import numpy as np
import pytest

import opdock as od

VIEWS = {
    "plain": od.array,
    "transposed": lambda x: od.array(x.T.copy()).T,
    "gaps, reversed": lambda x: od.array(np.repeat(x, 2, 1)[::-1].copy())[::-1, ::2],
}


@pytest.mark.parametrize("threads", [1, 2, 3])
@pytest.mark.parametrize(
    ("rows", "terms", "columns"),
    [(12, 1, 16), (64, 784, 100), (205, 61, 333), (53, 2100, 70), (301, 300, 17), (50, 700, 410)],
)
def test_panels_match_numpy(policy, counted, threads, rows, terms, columns):
    policy(f"""
        [dispatch]
        threads = {threads}
        [[rule]]
        op = "matmul"
        backend = "simd"
        kernel = "panels"
    """)
    random = np.random.default_rng(rows)
    # Small integers, so that every order of summing gives the same bits.
    a = random.integers(-4, 5, (rows, terms)).astype("f4")
    b = random.integers(-4, 5, (terms, columns)).astype("f4")
    for left, right in itertools.product(VIEWS.values(), repeat=2):
        wider = np.full((rows, columns + 3), 0.5, "f4")
        od.matmul(left(a), right(b), out=wider[:, :columns])
        np.testing.assert_array_equal(wider[:, :columns], a @ b)
        assert (wider[:, columns:] == 0.5).all()
    assert counted("reorders") == counted("packs") == 0
