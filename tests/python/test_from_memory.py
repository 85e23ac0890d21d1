"""Models, parameters and stream states that are in memory rather than in files."""

import copy
import io
import pickle

import numpy as np
import onnx
import pytest
from onnx_models import noise, one_node

import opdock as od

X, W = noise(3, 64), noise(64, 128)
HOLDERS = [bytes, bytearray, memoryview, io.BytesIO, lambda data: np.frombuffer(data, np.uint8)]


@pytest.fixture
def product():
    return one_node("MatMul", X, constants=[W])


@pytest.fixture
def split(product, tmp_path):
    """The contents of a model and of its external data, which stays in the working folder."""
    onnx.save(product, tmp_path / "m.onnx", save_as_external_data=True, location="w.bin")
    return (tmp_path / "m.onnx").read_bytes(), (tmp_path / "w.bin").read_bytes()


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_model_loads(product, holder):
    model = od.load(holder(product.SerializeToString()), format="onnx")
    np.testing.assert_allclose(model(X), X @ W, atol=1e-4)


def test_the_memory_is_neither_changed_nor_needed_afterwards():
    large = noise(64, 4096)
    original = one_node("MatMul", X, constants=[large]).SerializeToString()
    data = bytearray(original)
    model = od.load(data, format="onnx")
    assert data == original
    data[:] = bytes(len(data))
    np.testing.assert_allclose(model(X), X @ large, atol=1e-4)


def test_external_data_comes_by_name(split):
    model = od.load(split[0], format="onnx", external_data={"./w.bin": split[1]})
    np.testing.assert_allclose(model(X), X @ W, atol=1e-4)


def test_external_data_is_not_looked_for_on_disk(split, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Exception, match=r'"w\.bin".*give this file with it'):
        od.load(split[0], format="onnx")


def test_external_data_that_is_cut_short_is_refused(split):
    with pytest.raises(Exception, match="go past its end"):
        od.load(split[0], format="onnx", external_data={"w.bin": split[1][:-1]})


@pytest.mark.parametrize(
    ("data", "format", "words"),
    [
        (b"", "onnx", "empty"),
        (b"<!DOCTYPE html>", "onnx", "an HTML page"),
        (b"\x08\0", None, 'format="onnx"'),
        (b"\x08\0", "onx", '"onx"'),
        (io.StringIO("text"), "onnx", '"rb"'),
    ],
)
def test_a_mistake_is_named(data, format, words):
    with pytest.raises(Exception, match=words):
        od.load(data, format=format)


def test_a_format_takes_the_place_of_an_extension(product, tmp_path):
    (tmp_path / "blob").write_bytes(product.SerializeToString())
    np.testing.assert_allclose(od.load(tmp_path / "blob", format="onnx")(X), X @ W, atol=1e-4)


def test_such_a_model_is_copied_but_not_pickled(product):
    model = od.load(product.SerializeToString(), format="onnx")
    twin = copy.deepcopy(copy.deepcopy(model))
    del model
    np.testing.assert_allclose(copy.deepcopy(twin)(X), X @ W, atol=1e-4)
    with pytest.raises(ValueError, match="loaded from memory"):
        pickle.dumps(twin)


@pytest.mark.parametrize("holder", HOLDERS)
def test_parameters_load(holder, tmp_path):
    trained, blank = od.nn.Dense(5), od.nn.Dense(5)
    expected = trained(X)
    trained.save_parameters(tmp_path / "p")
    blank.load_parameters(holder((tmp_path / "p").read_bytes()))
    np.testing.assert_array_equal(blank(X), expected)


def test_tensors_are_saved_as_in_a_file_and_refused_if_cut_short(tmp_path):
    tensors, file = {"w": od.array(W).T, "note": "é"}, io.BytesIO()
    od.save_tensors(file, tensors)
    od.save_tensors(tmp_path / "t", tensors)
    assert file.getvalue() == (tmp_path / "t").read_bytes()
    for length in (0, 7, 20, len(file.getvalue()) - 1):
        with pytest.raises(Exception, match="the file in memory"):
            od.load_tensors(file.getbuffer()[:length])


def test_a_stream_goes_on():
    x, file = noise(1, 2, 32), io.BytesIO()
    layer = od.nn.Conv1d(3, 5)
    whole = layer(x)
    first, second = (layer.stream(x[..., :16], time_axis=2) for _ in range(2))
    first(x[..., :16])
    first.save(file)
    second.load(file.getvalue())
    np.testing.assert_allclose(second(x[..., 16:]), whole[..., -16:], atol=1e-5)
