"""Writes a checkpoint as PyTorch does: a pickle that uses PyTorch's names, and a record for each storage."""

from __future__ import annotations

import copyreg
import io
import pickle
import struct
import zipfile
from collections import OrderedDict
from typing import IO, Any

from ebb import _ebb, _types
from ebb._checkpoints import builders, modules
from ebb._checkpoints.builders import Storage
from ebb._compiling.code import is_ours
from ebb._ebb import Tensor
from ebb._layout import as_real
from ebb.nn._module import Module
from ebb.nn.parameter import Buffer, Parameter
from ebb.sparse import SparseTensor

_ALIGNMENT = 64  # Of each record's bytes, so that PyTorch can map the file.
_LOCAL_HEADER, _EXTRA_HEADER, _ZIP64_EXTRA = 30, 4, 20
_NAMES = {id(value): name for name, value in reversed(builders.WEIGHTS.items()) if name.startswith("torch")}


class _Pickler(pickle._Pickler):
    """The one written in Python, since the one in C writes no name that it cannot import."""

    def __init__(self, file: IO[bytes], protocol: int) -> None:
        super().__init__(file, protocol)
        self.storages: dict[tuple[int, int, _types.dtype], tuple[str, Tensor]] = {}

    def save(self, obj: Any, save_persistent_id: bool = True) -> None:
        name = _NAMES.get(id(obj))
        if name is None and callable(obj) and is_ours(getattr(obj, "__module__", "")):
            name = modules.pytorch_name(obj)
        if name is None:
            super().save(obj, save_persistent_id)  # type: ignore[misc]
        else:
            self.write(pickle.GLOBAL + "{}\n{}\n".format(*name.rsplit(".", 1)).encode())  # type: ignore[attr-defined]

    def persistent_id(self, obj: Any) -> Any:
        if type(obj) is not Storage:
            return None
        key = (obj.memory.data_ptr(), obj.memory.numel(), obj.dtype)
        name, memory = self.storages.setdefault(key, (str(len(self.storages)), obj.memory))
        kind = builders.STORAGE_TYPES.get(obj.dtype, builders.UNTYPED)
        return "storage", kind, name, str(memory.device), memory.numel() // kind.dtype.itemsize

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Tensor):
            return _reduce_tensor(obj)
        if isinstance(obj, SparseTensor):
            parts = (obj._indices(), obj._values(), obj.shape, obj.is_coalesced())
            return builders.sparse_tensor, (_SparseLayout(), parts)
        if isinstance(obj, _SparseLayout):
            return builders.layout, ("torch.sparse_coo",)
        if isinstance(obj, _types.Size):
            return builders.size, (tuple(obj),)
        if isinstance(obj, _types.device):
            return builders.device, (obj.type,) if obj.index is None else (obj.type, obj.index)
        if isinstance(obj, Module) and not obj._overrides("__getstate__", "__reduce__", "__reduce_ex__"):
            return copyreg.__newobj__, (type(obj),), modules.describe(obj)  # type: ignore[attr-defined]
        return NotImplemented


class _SparseLayout:
    pass


def _reduce_elements(x: Tensor) -> tuple[Any, tuple[Any, ...]]:
    """Like PyTorch, it saves all the memory of which x is a part, so that views stay views."""
    data = x.detach().to_dense() if x.is_sparse else x.detach().resolve_conj()
    size, real = x.dtype.itemsize, as_real(data)
    is_whole = _ebb.memory_of(real).numel() % size == 0 and _ebb.byte_offset_of(real) % size == 0
    if not is_whole or any(stride < 0 for stride in data.stride()):
        data = data.clone(memory_format=_types.contiguous_format)
    place = (data.storage_offset(), tuple(x.shape), data.stride())
    arguments: Any = (Storage(_ebb.memory_of(as_real(data)), x.dtype), *place, x.requires_grad, OrderedDict())
    if x.dtype in builders.STORAGE_TYPES:
        return builders.tensor_v2, arguments
    return builders.tensor_v3, (*arguments, x.dtype)


def _reduce_tensor(x: Tensor) -> tuple[Any, tuple[Any, ...]]:
    attributes = {} if x.is_complex() else vars(x)
    if isinstance(x, Parameter):
        arguments: Any = (x.detach(), x.requires_grad, OrderedDict())
        if attributes:
            return builders.parameter_with_state, (*arguments, attributes)
        return builders.parameter, arguments
    build, elements = _reduce_elements(x)
    cls = Tensor if x.__class__ is Buffer else x.__class__
    if attributes or cls is not Tensor:
        return builders.tensor_of_class, (build, cls, elements, attributes)
    return build, elements


def _add_record(archive: zipfile.ZipFile, name: str, data: Any) -> None:
    record = zipfile.ZipInfo(f"archive/{name}")
    is_large = len(data) > zipfile.ZIP64_LIMIT // 2
    header = _LOCAL_HEADER + len(record.filename) + _EXTRA_HEADER + _ZIP64_EXTRA * is_large
    padding = -(archive.start_dir + header) % _ALIGNMENT
    record.extra = struct.pack("<2sH", b"FB", padding) + bytes(padding)
    with archive.open(record, "w", force_zip64=is_large) as stream:
        stream.write(data)


def pickled(obj: Any, protocol: int) -> dict[str, Any]:
    """The records of a checkpoint by name. Those of storages are the tensors' memory itself."""
    pickler = _Pickler(text := io.BytesIO(), protocol)
    pickler.dump(obj)
    storages = {f"data/{name}": memory.numpy(force=True).data for name, memory in pickler.storages.values()}
    return {"data.pkl": text.getbuffer(), "byteorder": b"little", **storages, "version": b"3\n"}


def write(records: dict[str, Any], file: IO[bytes]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in records.items():
            _add_record(archive, name, data)
