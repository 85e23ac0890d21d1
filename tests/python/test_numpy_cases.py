"""Small programs that have broken other tensor frameworks, as a Python user writes them."""

import mmap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oracle import Function, assert_same

import opdock as od


@pytest.fixture(autouse=True, params=["", "reference"], ids=["fastest", "reference"])
def backend(request, policy):
    policy(f'[dispatch]\nprefer = ["{request.param}"]' if request.param else "")


@pytest.fixture
def call(hybridized):
    def call(function, *tensors):
        block = Function(function)
        block.hybridize(hybridized)
        return block(*tensors)

    return call


def blocked(x):
    return od.array(x, od.float32).to(layout="nChw8c")


CHANNELS = np.broadcast_to(np.arange(16, dtype="float32")[:, None, None], (1, 16, 6, 6))


def test_a_slice_across_channel_blocks_stays_blocked(call):
    part = call(lambda x: x[:, 5:11], blocked(CHANNELS))
    assert_same(part, CHANNELS[:, 5:11])
    assert part.layout == "nChw8c"


def test_live_data_stays_out_of_a_views_padding(call):
    x = blocked(CHANNELS)
    x[:, 5] = np.nan
    assert (call(lambda x: od.conv(x[:, :5], od.ones((1, 5, 1, 1))), x) == 10).all()


def test_padding_stays_out_of_a_sum(call):
    assert call(lambda x: od.exp(x).sum(), blocked(od.zeros((1, 3, 2, 2)))) == 12


def test_padded_tensors_concatenate(call):
    joined = call(lambda *x: od.concat(x, 2), blocked([[[[1]]]]), blocked([[[[2], [3]]]]))
    assert joined.flatten().tolist() == [1, 2, 3]


def test_a_size_leaves_out_padding(call):
    def compute(x):
        return od.concat([od.conv(x, od.ones((32, 1, 3, 3)), padding=1), x], axis=1)

    y = call(compute, od.ones((1, 1, 4, 4)))
    assert y.shape == (1, 33, 4, 4)
    assert y[0, 31, :2, :2].tolist() == [[4, 6], [6, 9]]
    assert (y[0, 32] == 1).all()


def with_room():
    return od.concat([od.concat([od.array([0]), [1]]), [2]])


def test_one_buffer_has_two_futures(call):
    a = with_room()
    b, c = call(lambda a: (od.concat([a, [7]]), od.concat([a, [8]])), a)
    assert (a.tolist(), b.tolist(), c.tolist()) == ([0, 1, 2], [0, 1, 2, 7], [0, 1, 2, 8])
    a = with_room()
    with ThreadPoolExecutor(2) as pool:
        futures = list(pool.map(lambda last: od.concat([a, [last]]), range(8)))
    assert [x.tolist() for x in futures] == [[0, 1, 2, last] for last in range(8)]


@pytest.mark.parametrize("step", [2, -1])
def test_appending_to_a_stepped_view_leaves_its_base_alone(call, step):
    a = with_room()
    assert call(lambda a: od.concat([a[::step], [9]]), a).tolist() == [0, 1, 2][::step] + [9]
    assert a.tolist() == [0, 1, 2]


def test_a_sliding_window_mostly_stays_in_place():
    x = od.zeros(64, od.int64)
    storages = set()
    for step in range(300):
        x = od.concat([x[1:], [step]])
        storages.add(x.storage_id)
    assert x.tolist() == list(range(236, 300))
    assert len(storages) < 10


def test_a_write_reads_its_source_first(call):
    def write(x, y, z):
        x[::-1] = x
        y[:, 1:] = y[:, :-1]
        z[0] = 1
        return x, y, z

    x, y, z = call(write, od.arange(4), od.arange(9).reshape(3, 3), od.broadcast_to(0, (2, 2)))
    assert x.tolist() == [3, 2, 1, 0]
    assert y.tolist() == [[0, 0, 1], [3, 3, 4], [6, 6, 7]]
    assert z.tolist() == [[1, 1], [0, 0]]


def test_special_values(call):
    np.testing.assert_equal(call(od.exp, od.array([200, np.nan])).numpy(), [np.inf, np.nan])
    np.testing.assert_equal(call(od.log, od.array([0.0, -1])).numpy(), [-np.inf, np.nan])


def test_empty_slices_and_operands(call):
    assert call(lambda x: x[1:1], od.array([1, 2, 3])).shape == (0,)
    assert call(lambda x: x[::-1], od.zeros((0, 3))).shape == (0, 3)
    assert call(lambda x: od.concat([x, [[1, 2, 3, 4]]]), od.zeros((0, 4))).tolist() == [
        [1, 2, 3, 4]
    ]


def test_a_slice_clamps_its_bounds_but_slice_axis_checks_them(call):
    assert call(lambda x: x[-1025:], od.zeros(10)).shape == (10,)
    with pytest.raises(IndexError, match="-1025"):
        call(lambda x: od.slice_axis(x, axis=0, begin=-1025, end=None), od.zeros(10))


def test_a_mismatched_stack_names_the_sample_and_both_shapes(call):
    with pytest.raises(ValueError, match=r"sample 1 .*\(3, 2\).*\(2, 3\)"):
        call(lambda *x: od.stack(x), od.zeros((2, 3)), od.zeros((3, 2)))


def test_an_element_past_two_to_the_31_can_be_read():
    x = np.frombuffer(mmap.mmap(-1, 2**32), "uint8").reshape(2, 2**31)  # only one page is touched
    x[-1, -1] = 1
    tensor = od.from_dlpack(x)
    assert tensor[-1, -1] == tensor[:, -4:].sum() == tensor[:, [2**31 - 1]][1, 0] == 1
