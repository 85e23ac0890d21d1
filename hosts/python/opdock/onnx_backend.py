"""Opdock as a backend of the onnx package, which must be installed.

`prepare`, `run_model` and `run_node` are those of `onnx.backend.base.Backend`. A model that uses
something unsupported raises NotImplementedError.
"""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy
import onnx
from numpy.typing import NDArray
from onnx.backend import base

from opdock._dtypes import bfloat16
from opdock._exchange import array
from opdock._model import Model, load
from opdock._native import Tensor

__all__ = [
    "Backend",
    "PreparedModel",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

_BFLOAT16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)


def _to_tensor(value: Any) -> Tensor:
    if getattr(value, "dtype", None) == _BFLOAT16:
        return array(value.astype(numpy.float32), dtype=bfloat16)
    return array(value)


def _to_numpy(tensor: Tensor) -> NDArray[Any]:
    return tensor.numpy().astype(_BFLOAT16) if tensor.dtype is bfloat16 else tensor.numpy()


def _declared(name: str, value: Any) -> onnx.ValueInfoProto:
    given = numpy.asarray(value)
    element_type = onnx.helper.np_dtype_to_tensor_dtype(given.dtype)
    return onnx.helper.make_tensor_value_info(name, element_type, given.shape)


class PreparedModel(base.BackendRep):
    """A loaded model, whose `block` takes and gives tensors."""

    def __init__(self, block: Model) -> None:
        self.block = block
        self._results = base.namedtupledict("Outputs", [port.name for port in block.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes one array, a list or a dict by name. Its results go by position or by name."""
        if isinstance(inputs, Mapping):
            given = self.block(**{name: _to_tensor(value) for name, value in inputs.items()})
        else:
            values = inputs if isinstance(inputs, list | tuple) else [inputs]
            given = self.block(*map(_to_tensor, values))
        results: tuple[Any, ...] = self._results(
            *map(_to_numpy, given if isinstance(given, tuple) else [given])
        )
        return results


class Backend(base.Backend):
    """Runs ONNX models on the CPU. It has no options, and ignores those of other backends."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """Whether `device` is "CPU"."""
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the model loads. Some forms of an operator are refused only when they run."""
        try:
            cls.prepare(model, device)
        except NotImplementedError:
            return False
        return True

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """Loads a model, which must hold its own weights."""
        if not cls.supports_device(device):
            raise NotImplementedError(f'device "{device}" is not supported; "CPU" is')
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "model.onnx")
            path.write_bytes(model.SerializeToString())
            return PreparedModel(load(path))

    @classmethod
    def run_node(
        cls,
        node: onnx.NodeProto,
        inputs: Any,
        device: str = "CPU",
        outputs_info: Sequence[tuple[numpy.dtype[Any], tuple[int, ...]]] | None = None,
        **kwargs: Any,
    ) -> tuple[Any, ...]:
        """Runs one node, in the opset `opset_version` or else the onnx package's newest."""
        if not isinstance(inputs, Mapping):
            inputs = dict(zip(filter(None, node.input), inputs, strict=True))
        graph = onnx.helper.make_graph(
            [node],
            node.op_type,
            [_declared(name, value) for name, value in inputs.items()],
            [onnx.helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        version = kwargs.get("opset_version", onnx.defs.onnx_opset_version())
        model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", version)])
        return cls.prepare(model, device).run({k: numpy.asarray(v) for k, v in inputs.items()})


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
