"""The limits of docs/limits.md that no test of their own subject covers."""

import numpy as np
import pytest
from onnx_models import load, results

import opdock as od

MIB = 1 << 20


def test_rank():
    assert od.zeros((1,) * 24).ndim == 24
    with pytest.raises(ValueError, match="rank 25 is above the limit of 24"):
        od.expand_dims(od.zeros((1,) * 24), axis=0)


def test_tiles():
    x = od.zeros((2, 2))
    assert x.to(layout="AB" + "2a2b" * 4).shape == (2, 2)
    with pytest.raises(ValueError, match="at most 8 tiles"):
        x.to(layout="AB" + "2a2b" * 4 + "2a")


def test_the_size_of_a_tensor():
    one = od.zeros(1, dtype="uint8")
    assert od.broadcast_to(one, (2**60,)).shape == (2**60,)
    with pytest.raises(ValueError, match="overflows"):
        od.broadcast_to(one, (2**60 + 1,))


def test_a_tensor_beyond_the_machines_memory(counted):
    with pytest.raises(MemoryError, match="more than the machine has"):
        od.zeros(2**44)
    with pytest.raises(MemoryError, match="more than the machine has"):
        od.exp(od.broadcast_to(od.zeros(1), (2**44,)))
    assert counted("bytes_in_use") < MIB


def test_repeats_beyond_the_machines_memory():
    with pytest.raises(MemoryError, match="more than the machine has"):
        od.repeat(od.zeros(2), [2**44, 1], axis=0)


def test_a_header_too_long_to_load_is_not_saved(tmp_path):
    path = tmp_path / "notes.safetensors"
    od.save_tensors(path, {"note": "short"})
    with pytest.raises(ValueError, match=f"more than {16 * MIB} could not be loaded"):
        od.save_tensors(path, {"note": "x" * 16 * MIB})
    assert od.load_tensors(path) == {"note": "short"}


def test_a_header_with_too_many_values_to_load_is_not_saved(tmp_path):
    x = od.zeros((1,) * 10)  # 16 values in the header
    with pytest.raises(ValueError, match=f"needs {2**20 + 1} values"):
        od.save_tensors(tmp_path / "many.safetensors", {str(i): x for i in range(2**16)})
    assert list(tmp_path.iterdir()) == []


def test_the_policys_limit_on_memory(policy, hybridized):
    class Widen(od.Block):
        def forward(self, x):
            return od.concat([x, x + 1, x + 2])

    x = od.zeros((1024, 1024))
    block = Widen().hybridize(hybridized)
    megabytes = od.counters()["bytes_in_use"] // MIB + 10
    policy(f"memory.limit_megabytes = {megabytes}")
    with pytest.raises(MemoryError, match=f"limit_megabytes = {megabytes}"):
        block(x)
    assert od.counters()["bytes_in_use"] <= megabytes * MIB
    assert float(od.sum(block(x[:4]))) == 12 * 1024
    policy("")
    assert float(od.sum(block(x))) == 3 * 1024**2


def test_nesting_of_values():
    class Same(od.Block):
        def forward(self, x):
            return x

    nested = od.zeros(1)
    for _ in range(60):
        nested = [nested]
    Same().hybridize()(nested)
    with pytest.raises(ValueError, match="nested more than 64 deep"):
        Same().hybridize()([[[[[[nested]]]]]])


def test_nesting_of_blocks():
    block = od.nn.Identity()
    for _ in range(250):
        block = od.nn.Sequential(block)
    assert block(od.ones(1)).tolist() == [1]
    with pytest.raises(ValueError, match="nested more than 256 deep"):
        for _ in range(10):
            block = od.nn.Sequential(block)


def test_threads():
    with pytest.raises(ValueError, match="from 0 to 1024"):
        od.set_threads(1025)
    with pytest.raises(ValueError, match="from 1 to 1024"):
        od.configure(text="dispatch.threads = 1025")


@pytest.mark.parametrize(
    ("option", "most"), [("workers", 1024), ("prefetch", 1024), ("batch_size", 2**31 - 1)]
)
def test_a_loaders_options(option, most):
    data = od.ArrayDataset(np.zeros(3))
    assert len(list(od.DataLoader(data, **{option: most}))) in (1, 3)
    with pytest.raises(ValueError, match=f"{option} is {most + 1}, .* to {most}"):
        list(od.DataLoader(data, **{option: most + 1}))


def test_samples_in_a_data_set():
    def samples(count):
        return od.ArrayDataset(od.broadcast_to(od.zeros(1, dtype="uint8"), (count,)))

    assert len(od.DataLoader(samples(2**59))) == 2**59
    with pytest.raises(MemoryError, match="more than the machine has"):
        next(iter(od.DataLoader(samples(2**59), shuffle=True)))
    with pytest.raises(ValueError, match=f"to {2**59}"):
        len(od.DataLoader(samples(2**59 + 1)))


def test_a_streams_history():
    layer = od.nn.Conv1d(1, 2, dilation=2**23 + 1)
    with pytest.raises(NotImplementedError, match=str(2**23)):
        layer.stream(od.zeros((1, 1, 4)), time_axis=2)


def test_a_streams_strides():
    layers = od.nn.Sequential(*(od.nn.Conv1d(1, 2**7, stride=2**7) for _ in range(3)))
    with pytest.raises(NotImplementedError, match=f"multiply to more than {2**20}"):
        layers.stream(od.zeros((1, 1, 4)), time_axis=2)


def test_calls_in_a_trace():
    class Count(od.Block):
        def forward(self, x, one):
            for _ in range(2**18 + 1):
                x = x + one
            return x

    with pytest.warns(Warning, match=f"eagerly, because it makes more than {2**18} calls"):
        assert Count().hybridize()(od.zeros(1), od.ones(1)).tolist() == [2**18 + 1]


@pytest.mark.parametrize("operands", ["n, ", "n, yes"])
def test_trips_of_a_loop(tmp_path, operands):
    source = f"""g (float[1] x) => (float[1] y) <int64 n = {{{2**62}}}, bool yes = {{1}}> {{
      y = Loop ({operands}, x) <body = b (int64 i, bool c, float[1] v) => (bool c, float[1] v) {{}}>
    }}"""
    with pytest.raises(ValueError, match=f"more than {2**22} trips"):
        results(load(tmp_path, source), np.float32([1]))


def test_freed_buffers():
    od.trim()
    buffers = [od.zeros(2048) for _ in range(300)]
    buffers.clear()
    assert od.counters()["bytes_cached"] == 256 * 8192


@pytest.mark.parametrize(("views", "packs"), [(32, 32), (33, 66)])
def test_packed_forms_of_a_weight(counted, views, packs):
    weights = od.zeros((views, 1, 1, 1), dtype="float16")  # a cast is kept like any packing
    for i in [*range(views)] * 2:
        od.conv(od.ones((1, 1, 1, 1)), weights[i : i + 1])
    assert counted("packs") == packs


def test_events_of_a_profile():
    x = od.zeros(1)
    with od.profile() as report:
        for _ in range(2**20 + 5):
            od.relu(x)
    assert report["dropped_events"] == 5
    assert report["operators"][0]["count"] == 2**20 + 5
