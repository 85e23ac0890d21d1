"""Opdock: a tensor operator runtime that never moves data, or repeats work, that need not be."""

from opdock import _pickling  # noqa: F401
from opdock import nn as nn
from opdock._block import Block as Block
from opdock._catalog import Model as Model
from opdock._catalog import PluginBlock as PluginBlock
from opdock._catalog import blocks as blocks
from opdock._catalog import load as load
from opdock._catalog import ops as ops
from opdock._containers import BlockDict as BlockDict
from opdock._containers import BlockList as BlockList
from opdock._dtypes import DType as DType
from opdock._dtypes import bfloat16 as bfloat16
from opdock._dtypes import bool_
from opdock._dtypes import float16 as float16
from opdock._dtypes import float32 as float32
from opdock._dtypes import float64 as float64
from opdock._dtypes import int8 as int8
from opdock._dtypes import int16 as int16
from opdock._dtypes import int32 as int32
from opdock._dtypes import int64 as int64
from opdock._dtypes import uint8 as uint8
from opdock._dtypes import uint16 as uint16
from opdock._dtypes import uint32 as uint32
from opdock._dtypes import uint64 as uint64
from opdock._exchange import array as array
from opdock._exchange import from_dlpack as from_dlpack
from opdock._files import load_tensors as load_tensors
from opdock._files import save_tensors as save_tensors
from opdock._native import Tensor as Tensor
from opdock._runtime import configure as configure
from opdock._runtime import counters as counters
from opdock._runtime import devices as devices
from opdock._runtime import explain as explain
from opdock._runtime import is_training as is_training
from opdock._runtime import load_plugin as load_plugin
from opdock._runtime import operators as operators
from opdock._runtime import plugins as plugins
from opdock._runtime import profile as profile
from opdock._runtime import seed as seed
from opdock._runtime import set_threads as set_threads
from opdock._runtime import training as training
from opdock._runtime import trim as trim
from opdock._runtime import wait as wait

bool = bool_
