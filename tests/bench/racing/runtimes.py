# mypy: disable-error-code="import-not-found,import-untyped"
# ruff: noqa: PLC0415 - a process holds one runtime, and its memory is measured
"""Opdock and its peers, as series.py calls them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

from racing.row import THREADS

Feed = dict[str, Any]


class Model(Protocol):
    shapes: dict[str, Any]  # of the inputs
    outputs: list[str]

    def __call__(self, feed: Feed) -> Sequence[Any]: ...


class Opdock:
    def __init__(self, path: str, threads: int) -> None:
        import opdock

        if threads != THREADS:
            opdock.set_threads(threads)
        self.block = opdock.load(path)
        self.shapes: dict[str, Any] = {port.name: port.shape for port in self.block.inputs}
        self.outputs = [port.name for port in self.block.outputs]

    def __call__(self, feed: Feed) -> Sequence[Any]:
        results = self.block(**feed)
        return results if isinstance(results, tuple) else (results,)


class OnnxRuntime:
    def __init__(self, path: str, threads: int) -> None:
        from racing.peers.onnxruntime import open_session

        self.session = open_session(path, threads)
        self.shapes = {port.name: port.shape for port in self.session.get_inputs()}
        self.outputs = [port.name for port in self.session.get_outputs()]

    def __call__(self, feed: Feed) -> Sequence[Any]:
        return self.session.run(None, feed)  # type: ignore[no-any-return]


class OpenVino:
    def __init__(self, path: str, threads: int, precision: str = "f32") -> None:
        from racing.peers.openvino import compile_model

        self.request = compile_model(path, threads, precision=precision).create_infer_request()
        self.shapes = {port.any_name: port.partial_shape for port in self.request.model_inputs}
        self.outputs = [port.any_name for port in self.request.model_outputs]

    def __call__(self, feed: Feed) -> Sequence[Any]:
        return list(self.request.infer(feed, share_outputs=True).values())


def llama_decoder(path: str, threads: int) -> Model:
    from racing.peers.llama import Decoder

    return Decoder(path, threads)


def python_layer(mode: str, _: int) -> Model:
    from racing.ours.layer import Layer

    return Layer(mode)


RUNTIMES: dict[str, Callable[[str, int], Model]] = {
    "opdock": Opdock,
    "ONNX Runtime": OnnxRuntime,
    "OpenVINO": OpenVino,
    "OpenVINO, in bfloat16": partial(OpenVino, precision="bf16"),
    "opdock, in Python": python_layer,
    "llama.cpp": llama_decoder,
}
