"""A published transformer, all-MiniLM-L6-v2, against ONNX Runtime."""

from collections import Counter

import huggingface_hub
import numpy as np
import onnxruntime as ort
import pytest

import opdock as od


@pytest.fixture(scope="module")
def path():
    try:
        return huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    except OSError as error:
        pytest.skip(f"the model could not be downloaded: {error}")


@pytest.fixture(scope="module")
def model(path):
    return od.load(path)


@pytest.fixture(scope="module")
def session(path):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession(path, options)


def sentences(lengths):
    """Random tokens, padded to the longest."""
    mask = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
    random = np.random.default_rng(lengths)
    return {
        "input_ids": random.integers(1000, 30000, mask.shape) * mask,
        "attention_mask": mask,
        "token_type_ids": random.integers(0, 2, mask.shape) * mask,
    }


def call(model, feed):
    return model(**{name: od.array(value) for name, value in feed.items()}).numpy()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("lengths", [[1], [7], [128], [37, 5, 20], [9] * 8, [2, 257]], ids=str)
def test_it_matches_onnx_runtime(model, session, lengths, hybridized, policy):
    policy('[dispatch]\nfallback = "error"')
    model.hybridize(hybridized)
    feed = sentences(lengths)
    (expected,) = session.run(None, feed)
    y, is_token = call(model, feed), feed["attention_mask"] == 1
    np.testing.assert_allclose(y[is_token], expected[is_token], 0, 2e-5, strict=True)
    # Far into the padding rounding is magnified: ONNX Runtime itself is 4e-5 from float64 there.
    np.testing.assert_allclose(y, expected, 0, 3e-4, strict=True)


def test_its_layers_are_fused_and_nothing_is_reordered(model, policy, counted):
    policy('[plugins]\ndisable = ["onednn"]')
    model.hybridize()
    feed = sentences([64, 40])
    call(model, feed)
    with od.explain() as records:
        call(model, feed)
    ran = Counter(record["op"] for record in records)
    assert (ran["simd.dense"], ran["attention"], ran["simd.norm"]) == (36, 6, 13)
    assert not ran.keys() & {"matmul", "softmax", "mean", "erf", "copy"}
    assert counted("reorders") == 0
