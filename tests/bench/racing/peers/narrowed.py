# mypy: disable-error-code="import-not-found,import-untyped"
"""What ONNX Runtime's tools make of a float32 model: `source`, or else a ResNet."""

import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers import float16, optimizer

from racing.peers.architectures import built_network
from racing.peers.networks import evaluate, light_network
from racing.peers.work import noise


class Pictures(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self) -> None:
        self.feeds = ({"x": noise((1, 3, 224, 224), seed)} for seed in range(1, 9))

    def get_next(self) -> Any:
        return next(self.feeds, None)


def static(style: str, model: Any, path: Path) -> Any:
    onnx.save(model, path)
    options = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True}
    quantization.quantize_static(path, path, Pictures(), quantization.QuantFormat[style], **options)
    return onnx.load(path)


def four_bits(model: Any, _: Path) -> Any:
    quantizer = MatMulNBitsQuantizer(model, block_size=32)
    quantizer.process()
    return quantizer.model.model


WAYS: dict[str, Callable[[Any, Path], Any]] = {
    "float32": lambda model, _: model,
    "qdq": partial(static, "QDQ"),
    "qoperator": partial(static, "QOperator"),
    "int4": four_bits,
    "float16": lambda model, _: float16.convert_float_to_float16(model, keep_io_types=True),
    "optimized": lambda model, _: optimizer.optimize_model(model, opt_level=0).model,
    "published": lambda *_: onnx.load(
        hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
    ),
}


def write_narrowed(name: str, path: Path, source: str) -> None:
    """Beside it go inputs and the original's result, unless it has a cache."""
    logging.disable(logging.WARNING)
    network, _, way = name.rpartition("-")
    build = light_network if network == "resnet50" else built_network
    model = onnx.load(source) if source else build(network)
    names = [port.name for port in model.graph.input]
    if not any(name.startswith("past") for name in names):
        inputs, expected = evaluate(model)
        feed: dict[str, Any] = dict(zip(names, inputs, strict=True))
        np.savez(path.with_suffix(".npz"), expected=expected, **feed)
    onnx.save(WAYS[way](model, path), path)
