"""Blocks that are read from files."""

from __future__ import annotations

import os
import stat
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, cast

from opdock import _native
from opdock._files import Contents, Path, contents_of, existing, is_path
from opdock._native_block import NativeBlock
from opdock._operands import names_in

# A file this small may be read and replaced within one tick of the file system's clock.
_MOST_BYTES_HASHED_AT_ONCE = 4 << 20
_IN_MEMORY = "<memory>"


class _Stamp(NamedTuple):
    inode: int
    size: int
    modified: int
    is_regular: bool

    @classmethod
    def of(cls, path: str) -> Self:
        facts = os.stat(path)
        return cls(facts.st_ino, facts.st_size, facts.st_mtime_ns, stat.S_ISREG(facts.st_mode))


def _digest(path: str) -> str:
    import hashlib

    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclass
class _Source:
    """The file that a model came from. A copy of the model gets this, and a pickle the digest."""

    path: str
    digest: str | None = None  # that of a large file waits until a pickle needs it
    stamp: _Stamp | None = None
    model: weakref.ref[Model] | None = None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        if self.path == _IN_MEMORY:
            raise ValueError(
                "the model was loaded from memory, and a pickle holds only a path; pickle those "
                "bytes, or load the model from a file, or use copy.deepcopy"
            )
        if self.digest is None:
            digest = _digest(self.path) if self.stamp and self.stamp.is_regular else None
            if digest is None or _Stamp.of(self.path) != self.stamp:
                raise ValueError(
                    f"{self.path} has changed since the model was loaded, and a pickle holds only "
                    "the path; export the model to a new file and load that, or use copy.deepcopy"
                )
            self.digest = digest
        return _Source, (self.path, self.digest)


class Model(NativeBlock):
    """A block that was read from a file. A pickle of it holds that file's path and digest."""

    path: str
    _source: _Source

    def __init__(self, path: Path, section: dict[str, list[str]] | None = None) -> None:
        if section:
            self._attributes()["_section"] = section
        self._attributes()["path"] = os.fsdecode(os.path.abspath(existing(path)))
        self._restore()
        self.hybridize()

    @classmethod
    def _from_memory(
        cls,
        model: memoryview,
        format: str,
        others: dict[str, memoryview],
        section: dict[str, list[str]],
    ) -> Self:
        self = cls.__new__(cls)
        self._load_bytes(model, format, others, section)
        self._attributes()["path"] = _IN_MEMORY
        self._attributes()["_source"] = _Source(_IN_MEMORY, model=weakref.ref(self))
        self._take_stock()
        self.hybridize()
        return self

    def _restore(self) -> None:
        known: _Source = self._attributes().get("_source") or _Source(self.path)
        original = known.model() if known.model else None
        if original is None:
            digest, stamp = self.__read(known.digest)
        else:
            self._copy_native(original)
            digest, stamp = known.digest, known.stamp
        self._attributes()["_source"] = _Source(self.path, digest, stamp, weakref.ref(self))
        self._take_stock()

    def __read(self, expected: str | None) -> tuple[str | None, _Stamp | None]:
        path = existing(self.path)
        stamp = _Stamp.of(self.path)
        is_due = stamp.is_regular and (expected or stamp.size <= _MOST_BYTES_HASHED_AT_ONCE)
        digest = _digest(self.path) if is_due else None
        if expected in (None, digest):
            self._load(path, self._attributes().get("_section", {}))
        if _Stamp.of(self.path) != stamp:
            digest = None
        if expected not in (None, digest):
            raise ValueError(
                f"{self.path} is not the file that the pickled model was loaded from; put that "
                "file back, or load this one with od.load"
            )
        return digest, stamp

    def _check_assignment(self, name: str, value: Any) -> None:
        super()._check_assignment(name, value)
        if name in ("path", "inputs", "outputs") and "_source" in self._attributes():
            raise AttributeError(
                f"the {name} of a loaded model cannot be changed; load another file with od.load, "
                "or call the model from a block of your own"
            )

    def _described(self) -> str:
        return repr(self.path)


def load(
    path: Path | Contents,
    *,
    format: str | None = None,
    external_data: Mapping[str, Contents] | None = None,
    inputs: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    policy: Path | None = None,
    policy_text: str | None = None,
) -> Model:
    """Reads a model, such as an ONNX file, as a hybridized block.

    It takes its inputs by position or by name, and gives one tensor or a tuple of several. With
    `inputs` or `outputs`, it is only the section between the file's tensors of those names.

    With a `format`, such as "onnx", `path` may be the file's contents or an open file. Then
    `external_data` has the files that it refers to, by their names.

    `policy`, a file, or `policy_text` amends the runtime's policy for this model alone.
    """
    ends = {"inputs": inputs, "outputs": outputs}
    section = {end: names_in(names) for end, names in ends.items() if names is not None}
    model = _read(path, format, external_data, section)
    if policy is None and policy_text is None:
        return model
    return model.configure(policy, text=policy_text)


def describe_model(path: Path) -> dict[str, Any]:
    """What a model's file holds, as `opdock info` gives it, even if it cannot be loaded."""
    return _native.describe_model(existing(path))


def _read(
    path: Path | Contents,
    format: str | None,
    external_data: Mapping[str, Contents] | None,
    section: dict[str, list[str]],
) -> Model:
    if is_path(path) and (format is None or not isinstance(path, bytes)):
        name = os.fsdecode(cast(Path, path))
        if external_data is None and (format is None or name.lower().endswith(f".{format}")):
            return Model(cast(Path, path), section)
        with open(name, "rb") as file:
            path = file.read()
    if format is None:
        raise ValueError('a model in memory needs its format, such as format="onnx"')
    others = {name: contents_of(data) for name, data in (external_data or {}).items()}
    return Model._from_memory(contents_of(path), format, others, section)
