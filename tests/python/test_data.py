"""What a DataLoader gives. test_data_workers.py has the life of its threads."""

import collections
import pickle
import sys
import time
import traceback

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opdock as od

IMAGES = np.arange(23 * 6, dtype=np.float32).reshape(23, 3, 2)
LABELS = np.arange(23)


class Made:
    def __init__(self, length, make):
        self.length = length
        self.make = make

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.make(index)


@pytest.fixture(params=["arrays", "items"])
def pairs(request):
    if request.param == "arrays":
        return od.ArrayDataset(IMAGES, LABELS)
    return Made(23, lambda i: (IMAGES[i], LABELS[i]))


@pytest.fixture(params=[0, 3], ids=["alone", "workers"])
def workers(request):
    return request.param


def labels(batches):
    found = []
    for images, indices in batches:
        assert_array_equal(images.numpy(), IMAGES[indices.numpy()])
        found.append(indices.tolist())
    return found


def flat(batches):
    return sum(labels(batches), [])


def batch_of(*samples, **options):
    (batch,) = od.DataLoader(samples, len(samples), **options)
    return batch


def test_the_last_batch_is_kept_or_dropped(pairs, workers):
    kept = od.DataLoader(pairs, 10, workers=workers)
    assert labels(kept) == [list(range(10)), list(range(10, 20)), [20, 21, 22]]
    dropped = od.DataLoader(pairs, 10, drop_last=True, workers=workers)
    assert flat(dropped) == list(range(20))
    assert (len(kept), len(dropped)) == (3, 2)


def test_no_samples_give_no_batches(workers):
    for dataset in [], od.ArrayDataset(IMAGES[:0]):
        assert list(od.DataLoader(dataset, 4, shuffle=True, workers=workers)) == []
    assert list(od.DataLoader([1], 2, drop_last=True, workers=workers)) == []


def test_the_seed_and_the_epoch_alone_fix_the_order(pairs, workers):
    loader = od.DataLoader(pairs, 4, shuffle=True, seed=7, workers=workers)
    first, second = flat(loader), flat(loader)
    assert first[:8] == [5, 7, 12, 10, 16, 9, 6, 8]  # a checkpoint from any machine relies on it
    assert sorted(first) == sorted(second) == list(range(23))
    assert first != second
    assert flat(od.DataLoader(pairs, 9, shuffle=True, seed=7).epoch(1)) == second
    assert flat(od.DataLoader(pairs, 4, shuffle=True, seed=8)) not in (first, second)


def test_all_orders_are_equally_likely():
    loader = od.DataLoader(range(4), 4, shuffle=True)
    counts = collections.Counter(tuple(next(iter(loader)).tolist()) for _ in range(4800))
    assert len(counts) == 24
    assert sum((count - 200) ** 2 / 200 for count in counts.values()) < 50  # chi squared, p = 0.001


def test_an_epoch_resumes_where_it_was_left(pairs, workers):
    options = {"batch_size": 5, "shuffle": True, "workers": workers}
    whole = od.DataLoader(pairs, **options)
    expected = labels(whole.epoch(3)) + labels(whole)
    stopped = od.DataLoader(pairs, **options)
    epoch = stopped.epoch(3)
    before = labels([next(epoch), next(epoch)])
    assert (stopped.position, len(epoch)) == ((3, 2), 3)
    resumed = od.DataLoader(pairs, **options)
    assert before + labels(resumed.epoch(*stopped.position)) + labels(resumed) == expected
    assert resumed.position == (5, 0)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("count, size", [(2, 4), (3, 2), (4, 5), (7, 1), (30, 2)])
def test_shards_have_equally_many_batches_which_join_to_one_loaders(pairs, count, size, shuffle):
    for drop_last in False, True:
        options = {"shuffle": shuffle, "drop_last": drop_last}
        shards = [od.DataLoader(pairs, size, shard=(i, count), **options) for i in range(count)]
        joined = labels(od.DataLoader(pairs, size * count, **options))
        for whole, *parts in zip(joined, *map(labels, shards), strict=True):
            assert sum(parts, []) == (whole * count)[: max(len(whole), count)]
            assert max(map(len, parts)) - min(map(len, parts)) <= 1


def test_a_batch_takes_one_pass_over_its_samples(pairs, counted):
    list(od.DataLoader(pairs, 8, shuffle=True))
    assert IMAGES.nbytes <= counted("bytes_copied") <= IMAGES.nbytes + LABELS.nbytes


def test_an_array_dataset_takes_one_call_for_each_array():
    with od.explain() as records:
        list(od.DataLoader(od.ArrayDataset(IMAGES, LABELS), 8, shuffle=True))
    assert [record["op"] for record in records] == ["gather"] * 6


def test_unshuffled_batches_of_arrays_are_views(counted):
    dataset = od.ArrayDataset(IMAGES)
    assert all(np.shares_memory(np.from_dlpack(b), IMAGES) for b in od.DataLoader(dataset, 8))
    assert counted("bytes_copied") == 0


def test_pinned_batches_take_no_second_copy(pairs, workers, counted):
    batches = list(od.DataLoader(pairs, 8, shuffle=True, device="cpu_pinned", workers=workers))
    assert counted("bytes_copied") == IMAGES.nbytes + LABELS.nbytes
    batches += od.DataLoader(pairs, 8, device="cpu_pinned", workers=workers)
    assert {tensor.device for batch in batches for tensor in batch} == {"cpu_pinned"}
    assert sorted(flat(batches)) == sorted(2 * list(range(23)))


def test_an_array_dataset_keeps_its_nesting():
    blocked = od.array(IMAGES[..., None]).to(layout="nChw8c")
    dataset = od.ArrayDataset(x=(blocked, IMAGES.astype(">f4")), y=LABELS.tolist())
    assert (len(dataset), dataset[4]["y"].item()) == (23, 4)
    for batch in od.DataLoader(pickle.loads(pickle.dumps(dataset)), 5, shuffle=True):
        assert_array_equal(batch["x"][0].numpy()[..., 0], IMAGES[batch["y"].numpy()])
        assert_array_equal(batch["x"][1].numpy(), IMAGES[batch["y"].numpy()])


def test_a_subclass_makes_its_own_samples():
    class Doubled(od.ArrayDataset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)

    assert next(iter(od.DataLoader(Doubled(LABELS), 3))).tolist() == [0, 2, 4]


def test_nested_samples_are_stacked_leaf_by_leaf(workers):
    point = collections.namedtuple("point", "x y")
    first = {"a": [od.ones(2), point(1, 0.5)], "name": "one", "no": None, "ok": True}
    second = collections.OrderedDict(ok=False, no=None, name="twö", a=[np.zeros(2, "f"), (2, 3)])
    batch = batch_of(first, second, workers=workers)
    assert list(batch) == list(first)
    assert (type(batch["a"]), type(batch["a"][1])) == (list, tuple)
    tensors = batch["a"][0], *batch["a"][1], batch["ok"]
    assert [t.tolist() for t in tensors] == [[[1, 1], [0, 0]], [1, 2], [0.5, 3], [True, False]]
    assert [t.dtype for t in tensors] == [od.float32, od.int64, od.float32, od.bool]
    assert (batch["name"], batch["no"]) == (["one", "twö"], None)


@pytest.mark.parametrize("dtype", "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 >i4 >f8".split())
def test_numpys_arrays_and_scalars_keep_their_dtype(dtype):
    data = (IMAGES % 5).astype(dtype)
    unaligned = np.frombuffer(b" " + data.tobytes(), dtype, offset=1).reshape(data.shape)
    for samples in data, data[:, ::-1].transpose(0, 2, 1), data[:, 1, 1], data[:, :0], unaligned:
        batch = batch_of(*samples).numpy()
        assert_array_equal(batch, samples)
        assert batch.dtype == np.dtype(dtype).newbyteorder("=")


@pytest.mark.parametrize("backend", ["simd", "reference"])
def test_a_batch_neither_follows_nor_keeps_its_arrays(workers, backend, policy):
    if backend == "reference":
        policy("plugins.disable = ['simd', 'onednn']\ndispatch.fallback = 'allow'")
    sample = np.ones(3)
    owners = sys.getrefcount(sample)
    batch = batch_of(sample, workers=workers)
    sample[:] = 2
    assert batch.tolist() == [[1, 1, 1]]
    assert sys.getrefcount(sample) == owners


def refilled(buffer, give):
    def make(index):
        buffer[...] = index
        time.sleep(0.001)  # another worker's chance to overwrite it
        return give(buffer)

    return make


def array_under_a_tensor():
    tensor = od.zeros(2)
    return refilled(np.from_dlpack(tensor), lambda array: tensor)


def one_dict():
    sample = {}

    def make(index):
        sample["x"] = [index]
        time.sleep(0.001)
        return sample

    return make


REUSERS = {
    "array": lambda: refilled(np.zeros(2), lambda array: array),
    "large array": lambda: refilled(np.zeros(1 << 16), lambda array: array),
    "scalar array": lambda: refilled(np.zeros((), np.int16), lambda array: array),
    "strided view": lambda: refilled(np.zeros(6), lambda array: array[::2]),
    "nested": lambda: refilled(np.zeros(2), lambda array: {"x": [(array[:1], array)]}),
    "shared tensor": lambda: refilled(np.zeros(2), od.from_dlpack),
    "exported tensor": array_under_a_tensor,
    "tensor": lambda: refilled(od.zeros(2), lambda tensor: tensor),
    "dict": one_dict,
}


@pytest.mark.parametrize("batch_size", [1, 4])
@pytest.mark.parametrize("reuser", REUSERS.values(), ids=REUSERS)
def test_samples_may_reuse_one_buffer(reuser, workers, batch_size):
    firsts = []
    for batch in od.DataLoader(Made(12, reuser()), batch_size, workers=workers):
        while not isinstance(batch, od.Tensor):
            batch = batch["x"] if isinstance(batch, dict) else batch[-1]
        firsts += batch.reshape(batch_size, -1)[:, -1].tolist()
    assert firsts == list(range(12))


def test_random_transforms_depend_on_the_batch_and_not_on_who_makes_it():
    def draws(workers):
        dataset = Made(8, lambda i: (od.random.uniform(size=()), od.is_training()))
        loader = od.DataLoader(dataset, 2, workers=workers)
        with od.training():
            batches = [*loader, *loader]
        assert not any(od.any(training) for _, training in batches)
        return [value for numbers, _ in batches for value in numbers.tolist()]

    od.seed(1)
    alone = draws(0)
    callers = od.random.uniform(size=()).item()
    assert draws(3) == alone
    assert len(set(alone)) == 16
    od.seed(1)
    assert od.random.uniform(size=()).item() == callers


@pytest.mark.parametrize("shuffle", [False, True])
def test_no_gradient_flows_back_through_a_batch(shuffle):
    x = od.array(IMAGES)
    x.attach_grad()
    with od.record():
        for dataset in od.ArrayDataset(x), Made(23, lambda i: x[i] * 2), [x]:
            assert not next(iter(od.DataLoader(dataset, 23, shuffle))).is_tracked
        assert (x * 2).is_tracked


def test_a_datasets_exception_keeps_its_type_and_traceback(workers):
    class Torn(OSError):
        pass

    def read_the_file(index):
        if index == 5:
            raise Torn("at byte 9")
        return index

    epoch = iter(od.DataLoader(Made(8, read_the_file), 2, workers=workers))
    assert [next(epoch).tolist(), next(epoch).tolist()] == [[0, 1], [2, 3]]
    with pytest.raises(Torn, match="at byte 9") as caught:
        next(epoch)
    assert caught.value.__notes__ == ["while loading sample 5"]
    assert traceback.extract_tb(caught.tb)[-1].name == "read_the_file"
    assert [batch.tolist() for batch in epoch] == [[6, 7]]


def test_stop_iteration_in_a_dataset_does_not_end_the_loop_in_silence(workers):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(od.DataLoader(Made(4, lambda i: next(iter(()))), workers=workers))


CYCLE = []
CYCLE.append(CYCLE)


@pytest.mark.parametrize(
    "good, bad, kind, message",
    [
        (IMAGES[0], IMAGES[0].T, ValueError, r"sample 3 has shape \(2, 3\), but sample 2 .*\(3, 2"),
        ({"x": (1, 2)}, {"x": (1, LABELS)}, ValueError, r'item \["x"\]\[1\] of sample 3 has shape'),
        ((1, 2), (1,), ValueError, "sample 3 has length 1, but sample 2 has length 2"),
        ({"x": 1}, {"y": 1}, ValueError, 'sample 3 lacks the key "x" of sample 2'),
        (1, "one", TypeError, "sample 3 is a string, but sample 2 is an integer"),
        (1, None, TypeError, "sample 3 is none"),
        (1, object(), TypeError, "sample 3: a tensor cannot be made from this object"),
        (1, np.datetime64(1, "s"), TypeError, "sample 3: a tensor cannot be made"),
        (1, 2**70, OverflowError, "while loading sample 3"),
        ("a", "a\0b", ValueError, "sample 3: .* null character"),
        ({"x": 1}, {0: 1}, TypeError, "sample 3: its keys must be strings"),
        (1, CYCLE, ValueError, "sample 3: it is nested more than 64 deep"),
    ],
)
def test_a_sample_that_does_not_fit_is_named(good, bad, kind, message, workers):
    with pytest.raises(kind, match=message):
        list(od.DataLoader([good, good, good, bad], 2, workers=workers))


@pytest.mark.parametrize(
    "make, kind, message",
    [
        (lambda: od.DataLoader([1], 0), ValueError, "batch_size is 0"),
        (lambda: od.DataLoader([1], workers=-1), ValueError, "workers is -1"),
        (lambda: od.DataLoader([1], prefetch=2000), ValueError, "prefetch is 2000"),
        (lambda: od.DataLoader([1], shard=(2, 2)), ValueError, "shard is 2"),
        (lambda: od.DataLoader([1], shard=(0, 0)), ValueError, "at least one"),
        (lambda: od.DataLoader([1], device="pinned"), ValueError, "pinned"),
        (lambda: od.DataLoader(iter([1])), TypeError, "needs __len__ and __getitem__"),
        (lambda: od.DataLoader([1]).epoch(0, 2), IndexError, "batch 2 of 1"),
        (lambda: od.DataLoader([1]).epoch(-1), ValueError, "negative"),
        (lambda: list(od.DataLoader([None])), TypeError, "sample 0 is none"),
        (lambda: od.ArrayDataset(), ValueError, "no arrays"),
        (lambda: od.ArrayDataset(LABELS, 1), ValueError, r"array 1 has shape \(\)"),
        (lambda: od.ArrayDataset(IMAGES, LABELS[1:]), ValueError, r"\(22\), but axis 0 must be 23"),
        (lambda: od.ArrayDataset(IMAGES, y=LABELS), TypeError, "by position or by name"),
    ],
)
def test_bad_settings_are_refused(make, kind, message):
    with pytest.raises(kind, match=message):
        make()
