# mypy: disable-error-code="import-not-found,import-untyped"
"""Writes a file that series.py reads. Usage: NAME PATH [SOURCE]."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import onnx
from tokenizers import Tokenizer

from racing.peers.architectures import built_network
from racing.peers.narrowed import write_narrowed

HEADER = '<ir_version: 8, opset_import: ["": 17]>'


def any_picture(name: str) -> Any:
    model = built_network(name)
    for axis, word in (2, "height"), (3, "width"):
        model.graph.input[0].type.tensor_type.shape.dim[axis].dim_param = word
    return model


def ranking(k: int, count: int) -> Any:
    return onnx.parser.parse_model(f"""{HEADER} g (float[1, {count}] x) => (float[] v, int64[] i) {{
        k = Constant <value = int64[1] {{{k}}}> ()
        v, i = TopK (x, k) }}""")


def suppressing_detector() -> Any:
    """The depthwise detector's first four channels are boxes, and the others scores."""
    model = built_network("depthwise_detector")
    ending = onnx.parser.parse_model(f"""{HEADER} g () => (int64[] kept) {{
        widths = Constant <value = int64[2] {{4, 12}}> ()
        most = Constant <value = int64[1] {{10}}> ()
        half = Constant <value = float[1] {{0.5}}> ()
        sides, odds = Split <axis = 1> ({model.graph.output[0].name}, widths)
        places = Sigmoid (sides)
        boxes = Transpose <perm = [0, 2, 1]> (places)
        scores = Sigmoid (odds)
        kept = NonMaxSuppression <center_point_box = 1> (boxes, scores, most, half, half) }}""")
    model.graph.node.extend(ending.graph.node)
    model.graph.output[0].CopyFrom(onnx.helper.make_empty_tensor_value_info("kept"))
    return model


MODELS: dict[str, Callable[[], Any]] = {
    "mobilenet_v3": partial(any_picture, "mobilenet_v3"),
    "detector": partial(built_network, "depthwise_detector"),
    "suppressing_detector": suppressing_detector,
    "top_300": partial(ranking, 300, 672_000),
    "top_40": partial(ranking, 40, 50_257),
}


def main(name: str, path: str, source: str = "") -> None:
    if name == "story":
        tokenizer = Tokenizer.from_file(str(Path(source).with_name("tokenizer.json")))
        np.save(path, tokenizer.encode(" ".join(topics["execmodel"].split())).ids)
    elif name in MODELS:
        onnx.save(MODELS[name](), path)
    else:
        write_narrowed(name, Path(path), source)


if __name__ == "__main__":
    main(*sys.argv[1:])
