"""Indexing and assignment against NumPy's."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from oracle import ALL, Function, arrays, assert_same, examples, run, shapes, tensors_of

import opdock as od


def basic_keys(shape):
    return hnp.basic_indices(shape, allow_newaxis=True)


@st.composite
def advanced_keys(draw, shape, masks):
    """Arrays, lists and perhaps a mask, among integers, slices, None and an ellipsis."""
    random = np.random.default_rng(draw(st.integers(0, 999)))
    picks = draw(st.sampled_from([(3,), (2, 3), (), (0,)]))
    items = []
    axis = 0
    if masks:  # whose count the other arrays must then broadcast with
        mask_axis = draw(st.integers(0, len(shape) - 1))
        mask = random.random(shape[mask_axis : mask_axis + draw(st.integers(1, 3))]) < 0.5
        picks = (int(mask.sum()),)
    while axis < len(shape):
        extent = shape[axis]
        kind = draw(st.sampled_from(["array", "all", "int", "slice", "list", "single", "new"]))
        if masks and axis == mask_axis:
            items.append(mask)
            axis += mask.ndim
            continue
        if kind == "new":
            items.append(None)
        indices = random.integers(-extent, extent, (1,) if kind == "single" else picks)
        if kind in ("array", "single", "list"):
            items.append(indices.tolist() if kind == "list" else indices)
        elif kind == "int":
            items.append(draw(st.integers(-extent, extent - 1)))
        else:
            items.append(draw(st.slices(extent)) if kind == "slice" else slice(None))
        axis += 1
    if draw(st.booleans()):
        begin = end = draw(st.integers(0, len(items)))
        while end < len(items) and isinstance(items[end], slice):
            end += 1
        items[begin:end] = [...]
    return tuple(items)


@st.composite
def cases(draw, kind):
    x = draw(arrays(ALL, shapes() if kind == "basic" else shapes(1, 1)))
    keys = basic_keys(x.shape) if kind == "basic" else advanced_keys(x.shape, kind == "masks")
    return x, draw(keys)


KINDS = ["basic", "arrays", "masks"]


@pytest.mark.parametrize("kind", KINDS)
@examples(120)
@given(data=st.data())
def test_reading(kind, data):
    x, key = data.draw(cases(kind))
    assert_same(run(data, lambda t: t[key], x), x[key])


@pytest.mark.parametrize("kind", KINDS)
@examples(120)
@given(data=st.data())
def test_writing(kind, data):
    x, key = data.draw(cases(kind))
    selected = x[key].shape
    value = data.draw(arrays([x.dtype], selected[data.draw(st.integers(0, len(selected))) :]))

    def write(target, source):
        target = target.copy() if isinstance(target, np.ndarray) else +target
        target[key] = source
        return target

    expected = write(x, value)
    assert_same(run(data, write, x, value), expected)
    only_owner = data.draw(tensors_of(x))
    only_owner[key] = value
    assert_same(only_owner, expected)


@pytest.mark.parametrize(
    "key",
    [
        True,
        False,
        (0, True),
        (True, [1]),
        [],
        [True, False],
        range(2),
        np.int8(1),
        (np.array(1), ..., [0, 2]),
    ],
    ids=repr,
)
def test_unusual_keys(key):
    x = np.arange(24.0).reshape(2, 3, 4)
    tensor = od.array(x)
    assert_same(tensor[key], x[key])
    tensor[key] = x[key] = 0.1
    assert_same(tensor, x)


def test_tensors_index_in_a_hybridized_block_without_being_read(counted):
    def compute(x, rows):
        y = x[rows] + x[rows[0], rows]
        y[y > 8] = -1
        y[:, rows] = 0
        return y

    block = Function(compute)
    block.hybridize()
    x = np.arange(12.0).reshape(3, 4)
    for rows in np.array([[0, 1, 1, 2], [2, 0, 0, 0]]):
        assert_same(block(od.array(x), od.array(rows)), compute(x, rows))
    assert counted("traces") == 1


def test_rows_are_assigned_in_place():
    x = od.zeros((4, 3))
    storage = x.storage_id
    x[[0, 2]] = 1
    x[1, [0, 2]] = [5, 6]
    assert x.storage_id == storage
    assert x.tolist() == [[1, 1, 1], [5, 0, 6], [1, 1, 1], [0, 0, 0]]


@pytest.mark.parametrize(
    ("key", "words"),
    [
        ([0, 2], "index 2 .* axis 0"),
        (([0], [3]), "index 3 .* axis 1"),
        (([0, 1], [0, 1, 2]), "broadcast"),
        ([True], r"mask of shape \(1,\)"),
        (([0], 0, 0), "3 indices"),
        (([0], ..., ...), "one ellipsis"),
        (1.0, "integers or bools"),
        ("a", "str"),
    ],
    ids=repr,
)
def test_a_bad_key_is_an_index_error_and_writes_nothing(key, words):
    x = od.zeros((2, 3))
    with pytest.raises(IndexError, match=words):
        x[key]
    with pytest.raises(IndexError, match=words):
        x[key] = 1
    assert not x.any()


@pytest.mark.parametrize(
    "write",
    [
        "x[0][1] = 5",
        "x.T[0] = 1",
        "x[0:2][0] += 1",
        "x[[0, 1]][0] = 1",
        "x[0][x[0] == 0] = 1",
        "x.reshape(-1)[:] = 1",
        "x.detach()[0] = 1",
        "x.grad[0] = 1",
        "net.weight[0][1] = 5",
    ],
)
def test_a_write_to_a_temporary_says_what_to_write(write):
    x = od.zeros((2, 2))
    x.attach_grad()
    x.grad = od.ones((2, 2))
    with pytest.raises(TypeError, match=r"temporary.* x\[0, 1\] = v"):
        exec(write, {"x": x, "net": od.nn.Dense(2, in_features=2)})


def test_a_write_to_a_tensor_that_something_holds_takes_effect():
    local, items, named = od.zeros(2), [od.zeros(2)], {"k": od.zeros(2)}
    net = od.nn.PReLU(2, 0)
    local[0] = 1
    items[0][0] = 1
    named["k"][[0]] += 1
    net.weight[0] = 3
    net.parameter("weight")[0] -= 1
    net.parameters()["weight"][[True, False]] -= 1
    assert [t.tolist() for t in (local, items[0], named["k"], net.weight)] == [[1, 0]] * 4


@examples(300)
@given(st.data(), st.sampled_from(["ncw", "nwc", "nCw8c"]))
def test_a_few_elements_of_a_large_tensor(data, layout):
    x = np.arange(17 * 19 * 23, dtype="f").reshape(17, 19, 23)
    key = data.draw(advanced_keys(x.shape, False))
    tensor = od.array(x).to(layout=layout) + 0
    np.testing.assert_array_equal(tensor[key].numpy(), x[key], strict=True)
    before = tensor.copy() if data.draw(st.booleans()) else None
    value = -np.arange(x[key].size, dtype="f").reshape(x[key].shape)
    tensor[key] = value
    if before is not None:
        np.testing.assert_array_equal(before.numpy(), x)
    x[key] = value
    np.testing.assert_array_equal(tensor.numpy(), x)


@pytest.mark.parametrize("others", [[3], 3, slice(2, 5)])
def test_assigning_through_arrays_copies_only_what_it_picks(counted, others):
    x = od.zeros((500, 500)) + 0
    for row in range(500):
        x[[row], others] = 1
        assert x[[row], [3]].item() == 1
    assert counted("bytes_copied") < 500 * 1000
    with pytest.raises(IndexError, match="500"):
        x[[500], others] = 1
