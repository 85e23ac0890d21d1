"""Datasets, and batches of them."""

import atexit
import os
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Protocol, Self

# Fork handlers run in reverse, so the workers are gone before _runtime's waits for other threads.
from opdock import _native, _runtime  # noqa: F401
from opdock._exchange import array, from_dlpack
from opdock._native import Tensor

atexit.register(_native.pause_workers)
os.register_at_fork(
    before=_native.pause_workers,
    after_in_parent=partial(_native.resume_workers, False),
    after_in_child=partial(_native.resume_workers, True),
)


class Dataset(Protocol):
    """A sample is a tensor, an array, a number or a string, or tuples, lists and dicts of those."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


def _as_tensors(data: Any) -> Any:
    if isinstance(data, Mapping):
        return {key: _as_tensors(item) for key, item in data.items()}
    if isinstance(data, tuple):
        return tuple(map(_as_tensors, data))
    try:
        return from_dlpack(data)
    except (BufferError, TypeError):
        return array(data)


def _sample(arrays: Any, index: Any) -> Any:
    if isinstance(arrays, Tensor):
        return arrays[index]
    if isinstance(arrays, dict):
        return {key: _sample(item, index) for key, item in arrays.items()}
    return tuple(_sample(item, index) for item in arrays)


class ArrayDataset:
    """Arrays with a sample at each index of axis 0. A loader gathers each batch in one call.

    A sample is a tuple for several arrays, a dict for keywords and a tensor for a single array;
    an argument may itself be a tuple or dict of arrays. Arrays are shared, not copied.
    """

    def __init__(self, *arrays: Any, **named: Any) -> None:
        if arrays and named:
            raise TypeError("give the arrays either by position or by name")
        self.arrays = _as_tensors(named or (arrays[0] if len(arrays) == 1 else arrays))
        self._length = _native.Batches(self.arrays, True, shard_count=1).length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any, /) -> Any:
        return _sample(self.arrays, index)


class DataLoader:
    """The batches of a dataset. Each loop over it is the next epoch.

    `seed` and the epoch's number fix the order. `workers` threads each make up to `prefetch`
    batches ahead. `device`, such as "cpu_pinned", is where batches go. `shard` is a pair of this
    loader's index and the number of shards; by default, each process of `world()` takes one.
    """

    def __init__(
        self,
        dataset: Dataset,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        drop_last: bool = False,
        seed: int = 0,
        workers: int = 0,
        prefetch: int = 2,
        device: str | None = None,
        shard: tuple[int, int] | None = None,
    ) -> None:
        if not all(hasattr(type(dataset), name) for name in ("__len__", "__getitem__")):
            raise TypeError(
                f"a dataset needs __len__ and __getitem__, unlike a {type(dataset).__name__}"
            )
        if shard is not None and shard[1] < 1:
            raise ValueError(f"shard is {shard}, but there must be at least one")
        self.dataset = dataset
        self.batch_size = batch_size
        self.shuffle = shuffle
        self.drop_last = drop_last
        self.seed = seed
        self.workers = workers
        self.prefetch = prefetch
        self.device = device
        self.shard = shard
        self._position = (0, 0)
        self._next_epoch = 0
        self._batches()  # refuses bad settings here, rather than at the first loop

    def __len__(self) -> int:
        return self._batches().length

    def __iter__(self) -> Iterator[Any]:
        return self.epoch(self._next_epoch)

    def epoch(self, number: int, first_batch: int = 0) -> "_Epoch":
        """The batches of that epoch from `first_batch` on. The next loop is the epoch after it."""
        epoch = _Epoch(self, number, first_batch)
        self._next_epoch = number + 1
        return epoch

    @property
    def position(self) -> tuple[int, int]:
        """The epoch and batch after the last one given. `epoch(*position)` resumes there."""
        return self._position

    def _batches(self) -> _native.Batches:
        data: Any = self.dataset
        # A subclass may make its samples in its own way.
        has_arrays = all(
            getattr(type(data), name) is getattr(ArrayDataset, name)
            for name in ("__len__", "__getitem__")
        )
        shard, shard_count = self.shard or (0, 0)
        return _native.Batches(
            data.arrays if has_arrays else data,
            has_arrays,
            batch_size=self.batch_size,
            shuffle=bool(self.shuffle),
            drop_last=bool(self.drop_last),
            seed=int(self.seed) % 2**64,
            workers=self.workers,
            prefetch=self.prefetch,
            shard=shard,
            shard_count=shard_count,
            device=self.device,
        )


class _Epoch:
    """An iterator whose length is the batches left. After an error it goes on with the next."""

    def __init__(self, loader: DataLoader, number: int, first_batch: int) -> None:
        self._loader = loader
        self._number = number
        self._batches = loader._batches()
        self._batches.begin(number, first_batch)
        self._length = self._batches.length
        self._note_position()

    def __len__(self) -> int:
        return self._length - self._batches.position

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        try:
            batch = self._batches.next()
        except StopIteration as error:  # it would end the loop in silence
            raise RuntimeError("the dataset raised StopIteration") from error
        if batch is None:
            raise StopIteration
        self._note_position()
        return batch

    def _note_position(self) -> None:
        done = self._batches.position
        self._loader._position = (
            (self._number, done) if done < self._length else (self._number + 1, 0)
        )
