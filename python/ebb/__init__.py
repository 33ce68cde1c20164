"""Ebb runs and trains neural networks on CPUs. Its eager API follows PyTorch's."""

from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from ebb import _creation, _ebb, _keywords, _layout, _ops, _random, _types
from ebb import _methods as _methods
from ebb import amp as amp
from ebb import autograd as autograd
from ebb import backends as backends
from ebb import cuda as cuda
from ebb import sparse as sparse
from ebb import utils as utils
from ebb._creation import *
from ebb._ebb import *
from ebb._ebb import Tensor as Tensor
from ebb._ebb import fake_quantize_half as fake_quantize_half
from ebb._ebb import fake_quantize_per_channel_affine as fake_quantize_per_channel_affine
from ebb._ebb import fake_quantize_per_tensor_affine as fake_quantize_per_tensor_affine
from ebb._ebb import get_num_threads as get_num_threads
from ebb._ebb import instruction_set as instruction_set
from ebb._ebb import release_memory as release_memory
from ebb._ebb import set_flush_denormal as set_flush_denormal
from ebb._ebb import set_num_threads as set_num_threads
from ebb._ebb import version as _version
from ebb._layout import *
from ebb._lazy import lazy_attribute as _lazy_attribute
from ebb._methods.printing import set_printoptions as set_printoptions
from ebb._methods.storage import *
from ebb._model import Model as Model
from ebb._model import State as State
from ebb._model import TensorInfo as TensorInfo
from ebb._model import load as load
from ebb._ops import foreach as _foreach
from ebb._ops.complexes import *
from ebb._ops.elementwise import *
from ebb._ops.embedding import *
from ebb._ops.gamma import *
from ebb._ops.indexing import *
from ebb._ops.matrices import *
from ebb._ops.probability import *
from ebb._ops.products import *
from ebb._ops.reductions import *
from ebb._ops.sampling import *
from ebb._ops.shapes import *
from ebb._ops.signals import *
from ebb._ops.sorting import *
from ebb._ops.statistics import *
from ebb._ops.strided import *
from ebb._random import *
from ebb._reports import *
from ebb._settings import *
from ebb._types import Error as Error
from ebb._types import OutOfMemoryError as OutOfMemoryError
from ebb._types import Size as Size
from ebb._types import channels_last as channels_last
from ebb._types import channels_last_3d as channels_last_3d
from ebb._types import contiguous_format as contiguous_format
from ebb._types import device as device
from ebb._types import dtype as dtype
from ebb._types import finfo as finfo
from ebb._types import iinfo as iinfo
from ebb._types import layout as layout
from ebb._types import memory_format as memory_format
from ebb._types import preserve_format as preserve_format
from ebb._types import strided as strided
from ebb.amp import GradScaler as GradScaler
from ebb.amp import autocast as autocast
from ebb.amp import get_autocast_dtype as get_autocast_dtype
from ebb.amp import is_autocast_enabled as is_autocast_enabled
from ebb.autograd import enable_grad as enable_grad
from ebb.autograd import inference_mode as inference_mode
from ebb.autograd import is_grad_enabled as is_grad_enabled
from ebb.autograd import is_inference_mode_enabled as is_inference_mode_enabled
from ebb.autograd import no_grad as no_grad
from ebb.autograd import set_grad_enabled as set_grad_enabled
from ebb.sparse import mm as _sparse_mm
from ebb.sparse import sparse_coo as sparse_coo
from ebb.sparse import sparse_coo_tensor as sparse_coo_tensor

if _TYPE_CHECKING:  # At run time, these load on first use.
    from ebb import backend as backend
    from ebb import distributed as distributed
    from ebb import distributions as distributions
    from ebb import fft as fft
    from ebb import func as func
    from ebb import jit as jit
    from ebb import linalg as linalg
    from ebb import multiprocessing as multiprocessing
    from ebb import nn as nn
    from ebb import onnx as onnx
    from ebb import onnxruntime as onnxruntime
    from ebb import optim as optim
    from ebb import random as random
    from ebb import serialization as serialization
    from ebb import signal as signal
    from ebb import special as special
    from ebb import testing as testing
    from ebb import torch as torch
    from ebb._compiling.step import compile_step as compile_step
    from ebb._compiling.tracing import CompiledModel as CompiledModel
    from ebb._compiling.tracing import compile as compile
    from ebb._compiling.tracing import export as export
    from ebb._language.model import LanguageModel as LanguageModel
    from ebb._language.model import load_language_model as load_language_model
    from ebb._serialization import save as save
    from ebb.func import vmap as vmap

__version__ = _version()

spmm = _sparse_mm

bool = _types.bool_
int8 = _types.int8
int16 = short = _types.int16
int32 = int = _types.int32
int64 = long = _types.int64
uint8 = _types.uint8
uint16 = _types.uint16
uint32 = _types.uint32
uint64 = _types.uint64
float16 = half = _types.float16
bfloat16 = _types.bfloat16
float32 = float = _types.float32
float64 = double = _types.float64
complex64 = cfloat = _types.complex64
complex128 = cdouble = _types.complex128
newaxis = None

# In-place methods that PyTorch also has as functions.
clamp_, exp_, fill_, relu_, sigmoid_, sqrt_, tanh_, zero_ = (
    _methods.METHODS[f"{name}_"]
    for name in ("clamp", "exp", "fill", "relu", "sigmoid", "sqrt", "tanh", "zero")
)

_keywords.adapt_all(
    globals(),
    {name for module in (_creation, _ebb, _layout, _random, *_ops.FAMILIES) for name in module.__all__},
)

# Functions of `nn.functional` that PyTorch also has here, with the same arguments.
_LAYERS = (
    "adaptive_avg_pool1d", "avg_pool1d", "bilinear", "celu", "channel_shuffle", "conv1d", "conv2d", "conv3d",
    "conv_transpose1d", "conv_transpose2d", "conv_transpose3d", "cosine_similarity", "dropout", "group_norm",
    "layer_norm", "max_pool1d", "max_pool2d", "max_pool3d", "pairwise_distance", "pixel_shuffle",
    "pixel_unshuffle", "prelu", "rms_norm", "rrelu", "selu", "threshold",
)  # fmt: skip

_LAZY = {
    "backend": None,
    "onnxruntime": None,
    "nn": None,
    "optim": None,
    "func": None,
    "fft": None,
    "linalg": None,
    "signal": None,
    "special": None,
    "distributed": None,
    "distributions": None,
    "jit": None,
    "multiprocessing": None,
    "onnx": None,
    "random": None,
    "serialization": None,
    "testing": None,
    "torch": None,
    "vmap": "func",
    **dict.fromkeys(_LAYERS, "nn.functional"),
    "LanguageModel": "_language.model",
    "load_language_model": "_language.model",
    "save": "_serialization",
    "compile": "_compiling.tracing",
    "CompiledModel": "_compiling.tracing",
    "export": "_compiling.tracing",
    "compile_step": "_compiling.step",
}


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})


def __getattr__(name: str) -> _Any:
    if name.startswith(_foreach.PREFIX):
        return _foreach.foreach(name.removeprefix(_foreach.PREFIX))
    globals()[name] = value = _lazy_attribute(__name__, name, _LAZY)
    return value
