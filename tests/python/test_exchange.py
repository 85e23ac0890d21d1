import copy
import ctypes
import gc
import pickle
import weakref

import numpy as np
import pytest

import opdock as od

DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64".split()
VIEWS = {
    "whole": lambda a: a,
    "transposed": lambda a: a.T,
    "stepped": lambda a: a[1:, ::2],
    "reversed": lambda a: a[::-1, ::-1],
    "empty": lambda a: a[:0],
    "one element": lambda a: a[1, 1, ...],
}


def grid(dtype="float32"):
    return np.arange(12).reshape(3, 4).astype(dtype)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_arrays_come_back_as_they_were(dtype, view):
    array = view(grid(dtype))
    for tensor in (
        od.array(array),
        od.from_dlpack(array),
        pickle.loads(pickle.dumps(od.array(array))),
    ):
        assert tensor.dtype == dtype and tensor.dtype == array.dtype
        np.testing.assert_array_equal(tensor.numpy(), array, strict=True)
        np.testing.assert_array_equal(np.from_dlpack(tensor), array, strict=True)


@pytest.mark.parametrize("name", ["whole", "transposed", "stepped"])
def test_dlpack_shares_in_both_directions(name, counted):
    array = VIEWS[name](grid())
    back = np.from_dlpack(od.from_dlpack(array))
    assert (back.ctypes.data, back.strides) == (array.ctypes.data, array.strides)
    assert counted("bytes_copied") == counted("allocations") == 0


def test_a_reversed_array_is_shared_coming_in_but_copied_going_out():
    array = grid()[::-1, ::-1]
    tensor = od.from_dlpack(array)
    array[0, 0] = 70
    back = np.from_dlpack(tensor)
    assert back.tolist() == array.tolist() and back.flags.c_contiguous
    with pytest.raises(BufferError, match="reversed"):
        np.from_dlpack(tensor, copy=False)


def test_only_outside_writes_show_through_shared_memory():
    array = grid()
    shared, own = od.from_dlpack(array), od.array(array)
    snapshot = od.array(shared)
    array[0, 0] = 7
    assert [t.numpy()[0, 0] for t in (shared, own, snapshot)] == [7, 0, 0]
    shared += 1
    own.numpy()[:] = 9
    assert (array[0, 0], own.numpy()[0, 0]) == (7, 0)


def test_each_side_keeps_the_others_memory_alive():
    array = grid()
    alive = weakref.ref(array)
    back = np.from_dlpack(od.from_dlpack(array)[1])
    del array
    gc.collect()
    assert alive() is not None and back.tolist() == [4, 5, 6, 7]
    del back
    assert alive() is None


def test_a_blocked_tensor_converts_on_its_way_out():
    array = np.arange(24, dtype=np.float32).reshape(1, 3, 2, 4)
    blocked = od.array(array).to(layout="nChw8c")
    assert str(blocked.layout) == "nChw8c"
    np.testing.assert_array_equal(np.from_dlpack(blocked), array)
    with pytest.raises(BufferError, match="nChw8c"):
        np.from_dlpack(blocked, copy=False)
    for twin in (pickle.loads(pickle.dumps(blocked)), copy.deepcopy(blocked)):
        assert twin.layout == "nChw8c" and twin.numpy().tolist() == array.tolist()


def test_read_only_memory_stays_so():
    frozen = grid()
    frozen.flags.writeable = False
    tensor = od.from_dlpack(frozen)
    assert not np.from_dlpack(tensor[1:]).flags.writeable
    assert np.from_dlpack(tensor + 1).flags.writeable
    for out in (frozen, tensor):
        with pytest.raises(ValueError, match="writable"):
            od.ops.negative(grid(), out=out)


def test_legacy_capsules_work_both_ways():
    class Legacy:
        def __init__(self, source):
            self.source = source

        def __dlpack__(self, stream=None):
            return self.source.__dlpack__()

    assert od.from_dlpack(Legacy(grid())).numpy().tolist() == grid().tolist()
    assert np.from_dlpack(Legacy(od.array(grid()))).tolist() == grid().tolist()


def test_the_legacy_capsule_cannot_carry_read_only_memory():
    frozen = grid()
    frozen.flags.writeable = False
    for tensor in od.from_dlpack(frozen)[1:], od.broadcast_to(od.ones(1), (3,)):
        for version in None, (0, 8):
            with pytest.raises(BufferError, match="read-only"):
                tensor.__dlpack__(max_version=version)
        assert '"dltensor"' in repr(tensor.__dlpack__(copy=True))


def flags_of(capsule):
    signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    return ctypes.c_uint64.from_address(address + 24).value


def test_a_capsule_says_whether_it_is_a_copy():
    def flags(source, **options):
        return flags_of(source.__dlpack__(max_version=(1, 0), **options))

    tensor, is_copied = od.array(grid()), flags(grid(), copy=True)
    assert flags(tensor, copy=True) == flags(tensor[::-1]) == is_copied != 0
    assert flags(od.broadcast_to(tensor, (2, 3, 4)), copy=True) == is_copied
    assert flags(tensor) == flags(tensor, copy=False, dl_device=(1, 0)) == 0


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"stream": 1}, RuntimeError),
        ({"dl_device": (1, 5)}, BufferError),
        ({"dl_device": (2, 0)}, BufferError),
        ({"max_version": 1}, TypeError),
    ],
)
def test_an_export_refuses_what_it_cannot_do(options, error):
    with pytest.raises(error, match="stream|device|max_version"):
        od.ones(2).__dlpack__(**options)


def test_from_dlpack_takes_a_device():
    array = grid()
    shared = [od.from_dlpack(array, device=device, copy=False) for device in (None, "cpu")]
    copies = [od.from_dlpack(array, device="cpu_shared"), od.from_dlpack(array, copy=True)]
    array[0, 0] = 7
    assert [tensor[0, 0].item() for tensor in shared + copies] == [7, 7, 0, 0]
    assert copies[0].device == "cpu_shared"
    with pytest.raises(BufferError, match="would take a copy"):
        od.from_dlpack(array, device="cpu_shared", copy=False)


def test_odd_arrays_are_copied_but_not_shared():
    unaligned = np.frombuffer(b"\0" + grid().tobytes(), np.float32, offset=1).reshape(3, 4)
    for array in (grid(">f4"), unaligned):
        assert (od.array(array) + array).numpy().tolist() == (grid() * 2).tolist()
        with pytest.raises(BufferError):
            od.from_dlpack(array)


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        (1.5, "float32"),
        ([[1, 2.5]], "float32"),
        ([], "float32"),
        ([1], "int64"),
        (True, "bool"),
        (np.float64(1), "float64"),
        ([np.zeros(2)], "float64"),
        (range(3), "int64"),
    ],
)
def test_python_floats_are_float32(data, dtype):
    assert od.array(data).dtype == dtype


def test_a_wanted_dtype_loses_nothing_on_the_way():
    assert od.array([0.1], "float64").numpy()[0] == 0.1
    assert od.array([2**64 - 1], od.uint64).numpy()[0] == 2**64 - 1
    assert od.array([1.5], od.bfloat16).numpy().tolist() == [1.5]


@pytest.mark.parametrize("data", ["text", None, [1j], np.array(["a"]), object()], ids=repr)
def test_what_is_no_number_is_a_type_error(data):
    with pytest.raises(TypeError, match="cannot be made"):
        od.array(data)


def test_a_view_of_an_operand_does_not_follow_the_array():
    array = grid()
    flat = od.ops.reshape(array, shape=(12,))
    array[:] = 0
    assert flat.numpy().tolist() == list(range(12))


def test_an_array_on_the_left_gives_a_tensor():
    assert isinstance(grid() + od.array(grid()), od.Tensor)
    assert isinstance(np.float32(2) * od.array(grid()), od.Tensor)


def test_tensor_files(tmp_path):
    od.save_tensors(tmp_path / "f", {"a": grid().T, "note": "text"})
    loaded = od.load_tensors(tmp_path / "f")
    assert (loaded["a"].numpy().tolist(), loaded["note"]) == (grid().T.tolist(), "text")
    with pytest.raises(FileNotFoundError):
        od.save_tensors(tmp_path / "no/f", {})
