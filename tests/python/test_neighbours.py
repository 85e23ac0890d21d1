"""Opdock in one process with PyTorch and ONNX Runtime."""

import gc
import os
import subprocess
import sys
import weakref

import neighbours
import numpy as np
import pytest

import opdock as od


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def python(*arguments, **variables):
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"} | variables
    finished = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=300
    )
    assert finished.returncode == 0, finished.stderr
    return finished


@pytest.mark.parametrize(
    "order",
    ["opdock torch", "torch opdock", "opdock onnxruntime onnx", "onnx onnxruntime opdock"]
    + ["onnxruntime torch opdock"],
)
def test_the_order_of_imports_does_not_matter(order, tmp_path, monkeypatch):
    for name in ["onnx", *order.split()]:
        pytest.importorskip(name)
    monkeypatch.chdir(tmp_path)
    neighbours.write_model()
    finished = python(neighbours.__file__, *order.split())
    assert finished.stdout == "done\n"
    assert "leaked" not in finished.stderr


def test_importing_opdock_before_anything_leaves_torch_its_cpp_library(torch):
    # Were NumPy first, it would load that library.
    python("-c", "import opdock as od; od.plugins(); import torch")


DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()
VIEWS = {
    "whole": np.s_[...],
    "offset": np.s_[1:],
    "strided": np.s_[:, 1::2, ::3],
    "scalar": np.s_[1, 2, 3],
}


def counting(torch, dtype="float32"):
    return torch.arange(60).reshape(3, 4, 5).to(getattr(torch, dtype))


def values(x):
    return x.to(dtype="float64").numpy().tolist()


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_torch_tensor_comes_in_without_a_copy(torch, dtype, view):
    theirs = counting(torch, dtype)[view]
    ours = od.from_dlpack(theirs)
    assert (ours.dtype.name, ours.shape) == (dtype, theirs.shape)
    assert values(ours) == theirs.tolist()
    theirs.zero_()
    assert values(ours) == theirs.tolist()


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_tensor_goes_to_torch_without_a_copy(torch, dtype, view):
    ours = od.array(np.arange(60).reshape(3, 4, 5)).to(dtype=dtype)
    expected = counting(torch, dtype)[view]
    whole, part = torch.from_dlpack(ours), torch.from_dlpack(ours[view])
    assert part.dtype == expected.dtype
    assert torch.equal(part, expected)
    assert part.data_ptr() == whole[view].data_ptr()


def test_transposed_and_broadcast_tensors_make_the_round_trip(torch):
    x = counting(torch)
    for theirs in (x.permute(2, 0, 1), x[:, :1].expand(3, 7, 5)):
        back = torch.from_dlpack(od.from_dlpack(theirs))
        assert (back.data_ptr(), back.stride()) == (theirs.data_ptr(), theirs.stride())
        assert values(od.from_dlpack(theirs) + 1) == (theirs + 1).tolist()


def test_empty_tensors_cross(torch):
    assert od.from_dlpack(torch.zeros(0, 3)).shape == (0, 3)
    assert torch.from_dlpack(od.array(np.zeros((2, 3)))[:0]).shape == (0, 3)


def test_what_torch_cannot_describe_is_converted(torch):
    # PyTorch aborts the process on a negative stride.
    x = np.arange(96, dtype=np.float32).reshape(1, 16, 2, 3)
    assert torch.from_dlpack(od.array(x)[:, ::-2]).tolist() == x[:, ::-2].tolist()
    assert torch.from_dlpack(od.array(x)[::-1]).tolist() == x.tolist()
    assert torch.from_dlpack(od.array(x).to(layout="nChw8c")).tolist() == x.tolist()


def test_writes_by_torch_show_and_ours_leave_its_memory_alone(torch):
    ours = od.array([1.0, 2.0])
    theirs = torch.from_dlpack(ours)
    theirs += 1
    assert values(ours) == [2, 3]
    ours += 10
    assert (values(ours), theirs.tolist()) == ([12, 13], [2, 3])


def test_memory_lives_until_its_last_user_is_gone(torch):
    origin = np.arange(4.0)
    alive = weakref.ref(origin)
    last = torch.from_dlpack(od.from_dlpack(torch.from_numpy(origin))[1:])
    del origin
    gc.collect()
    assert alive() is not None and last.tolist() == [1, 2, 3]
    del last
    assert alive() is None


def test_a_parameter_comes_in_as_its_values(torch):
    assert values(od.from_dlpack(torch.nn.Parameter(torch.ones(2)))) == [1, 1]


def test_a_dtype_that_we_lack_is_an_error(torch):
    with pytest.raises(BufferError, match="complex64"):
        od.from_dlpack(torch.ones(2, dtype=torch.complex64))
