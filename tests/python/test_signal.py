"""Frames and Fourier transforms, against NumPy."""

import numpy as np
import pytest
from onnx_models import load, parse, results

import opdock as od

random = np.random.default_rng(0)


def as_pairs(bins):
    return np.stack([bins.real, bins.imag], -1)


@pytest.mark.parametrize("backend", ["simd", "reference"])
@pytest.mark.parametrize("n", [*range(1, 20), 60, 77, 101, 400, 512, 1000, 1018, 4096])
def test_a_transform_of_any_length_and_its_inverse(policy, backend, n):
    policy(f'dispatch.prefer = ["{backend}"]')
    x = random.standard_normal((2, 11, n), np.float32)
    right = as_pairs(np.fft.rfft(x.astype("f8")))
    with od.explain() as records:
        bins = od.rfft(x)
    assert [each["backend"] for each in records if each["op"] == "rfft"] == [backend]
    np.testing.assert_allclose(bins, right, atol=1e-6 * abs(right).max())
    np.testing.assert_allclose(od.irfft(right.astype("f"), n), x, atol=4e-6)


@pytest.mark.parametrize("n", [None, 7, 16])
@pytest.mark.parametrize("axis", [0, 1, -1, -2])
def test_the_axis_and_the_length_are_numpy_s(axis, n):
    x = random.standard_normal((9, 10, 11))
    bins = np.fft.rfft(x, n, axis)
    np.testing.assert_allclose(od.rfft(x, n, axis), as_pairs(bins), atol=1e-12)
    bins += 1j  # which the first bin cannot have
    back = od.irfft(as_pairs(bins), n, axis)
    np.testing.assert_allclose(back, np.fft.irfft(bins, n, axis), atol=1e-12)


def test_windows_are_a_view(counted):
    x = random.standard_normal((2, 20, 3), np.float32)
    tensor, copied = od.array(x), counted("bytes_copied")
    windows = od.unfold(tensor, 1, 6, 4)
    assert counted("bytes_copied") == copied
    right = np.lib.stride_tricks.sliding_window_view(x, 6, 1)[:, ::4]
    np.testing.assert_array_equal(windows, right)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match=r"windows of 9, 1 apart, do not fit axis 0"):
        od.unfold(od.zeros(8), 0, 9)
    with pytest.raises(ValueError, match=r"has no samples"):
        od.rfft(od.zeros((2, 0)))
    with pytest.raises(ValueError, match=r"it must end in \(5, 2\)"):
        od.irfft(od.zeros((5, 3)))


def test_an_exported_angle_is_pytorchs_on_the_real_axis(tmp_path, hybridized):
    model = parse("""g (float[6] y, float[6] x) => (float[6] angle, float[6] bare) {
        zero = Constant <value = float {0}> ()  pi = Constant <value = float {3.14159265}> ()
        slope = Div (y, x)  a = Atan (slope)  above = Add (a, pi)  below = Sub (a, pi)
        is_above = Greater (y, zero)  is_left = Less (x, zero)
        left = Where (is_above, above, below)  angle = Where (is_left, left, a)
        inverse = Div (x, y)  bare = Atan (inverse) }""")
    y, x = np.float32([0, 1, -1, 2, np.nan, 0]), np.float32([0, 0, -3, 1, 0, -2])
    angle, bare = results(load(tmp_path, model).hybridize(hybridized), y, x)
    np.testing.assert_allclose(angle, np.arctan2(y, x), atol=1e-6)
    assert np.isnan(bare[0])
