"""Reads a checkpoint: a zip archive of a pickle and its storages, or the single stream of PyTorch before
1.6."""

from __future__ import annotations

import argparse
import dataclasses
import io
import struct
import sys
import types
import zipfile
import zlib
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping
from typing import IO, Any, cast

import numpy as np

from ebb import _ebb, _types
from ebb._checkpoints import STREAM_MAGIC, ZIP_MAGIC, builders, modules
from ebb._checkpoints.builders import Storage, StorageType, expect
from ebb._checkpoints.unpickling import Unpickler
from ebb._devices import names_gpu
from ebb._types import Device, Error
from ebb.nn._module import Module

MapLocation = Device | Mapping[str, str] | Callable[[Any, str], Any]

_CHUNK = 1 << 20
# What the readers of zip archives and of pickles raise, and builders given the wrong arguments.
_DAMAGE = (
    zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError, TypeError, LookupError,
    AttributeError, OverflowError, RecursionError, NotImplementedError,
)  # fmt: skip
_RENAMED = {"__builtin__": "builtins", "numpy.core.multiarray": "numpy._core.multiarray"}


def full_name(value: Any) -> str:
    return modules.pytorch_name(value) or f"{value.__module__}.{value.__qualname__}"


def _is_plain_class(cls: Any) -> bool:
    """True for one whose instances are nothing but their attributes."""
    return isinstance(cls, type) and (
        issubclass(cls, Module) or dataclasses.is_dataclass(cls) or cls is argparse.Namespace
    )


class Reader:
    """One load. It is its unpickler's `Policy`."""

    def __init__(
        self,
        map_location: MapLocation,
        weights_only: bool | None,
        safe: Iterable[tuple[Any, str]],
        encoding: str = "utf-8",
    ) -> None:
        if not callable(map_location) and not isinstance(map_location, Mapping):
            names_gpu(map_location)
        self._map_location, self._weights_only = map_location, weights_only
        self._encoding = encoding
        self._safe = {name: value for value, name in safe}
        arrays = {n: builder for n, builder in builders.ARRAYS.items() if not weights_only or n in self._safe}
        self._names = self._safe | builders.WEIGHTS | arrays
        self._callable = {id(x) for x in self._names.values() if not isinstance(x, type)}
        self._trusted = {id(x) for x in self._safe.values()}
        self._storages: dict[str, Storage] = {}
        self._archive: zipfile.ZipFile | None = None

    # The policy

    def find(self, module: str, name: str) -> Any:
        module = _RENAMED.get(module, module)
        if (path := f"{module}.{name}") in self._names:
            return self._names[path]
        found = modules.from_pytorch_name(module, name)
        if found is not None and (self._weights_only is False or id(found) in self._trusted):
            return found
        # Only what the program has imported already: an import would run code.
        found = getattr(sys.modules.get(module), "__dict__", {}).get(name)
        if self._weights_only is False and _is_plain_class(found):
            return found
        raise Error(
            f"the pickle names {path[:200]!r}, which is not allowed; if you trust it, "
            "import it and give it to serialization.add_safe_globals"
        )

    def is_trusted(self, cls: type) -> bool:
        return id(cls) in self._trusted

    def call(self, function: Any, args: tuple[Any, ...]) -> Any:
        if id(function) not in self._callable and id(function) not in self._trusted:
            raise Error(
                f"the pickle calls {getattr(function, '__name__', 'an object')}, which is not allowed"
            )
        return function(*args)

    def create(self, cls: Any, args: tuple[Any, ...]) -> Any:
        if self.is_trusted(cls):
            return cls.__new__(cls, *args)
        if not _is_plain_class(cls) or args:
            raise Error(f"the pickle creates a {getattr(cls, '__name__', 'object')}, which is not allowed")
        return object.__new__(cls)

    def fill(self, target: Any, state: Any) -> Any:
        cls = type(target)
        if cls is builders.UnfilledArray:
            return target.filled(state)
        if isinstance(target, np.dtype):
            return target.newbyteorder(
                expect(expect(state, tuple, "a dtype's state")[1], str, "a byte order")
            )
        if not (cls is OrderedDict or self.is_trusted(cls) or _is_plain_class(cls)):
            raise Error(f"the pickle sets the attributes of a {cls.__name__}, which is not allowed")
        if not hasattr(cls, "__setstate__"):
            return builders.set_attributes(target, state)
        if issubclass(cls, Module) and (isinstance(state, dict) or cls.__setstate__ is Module.__setstate__):
            modules.check_state(cls, state)
            self._room_for_layers -= modules.bytes_to_restore(target, state)
            if self._room_for_layers < 0:
                raise Error(f"a {cls.__name__} claims far more weights than the file has room for")
        target.__setstate__(state)
        return target

    def _place(self, storage: Storage, location: str) -> None:
        """Moves the storage to where it was saved from, or to where `map_location` sends it."""
        where = self._map_location
        if callable(where):
            placed = where(storage, location)
            where = location if placed is None else "cuda" if storage.memory.is_cuda else "cpu"
        elif isinstance(where, Mapping):
            where = where.get(location, location)
        if where is None or where == location:
            if location not in ("cpu", "cpu:0") and not (location == "cuda:0" and _ebb.is_gpu_available()):
                raise Error(f"a tensor was saved on {location[:40]!r}; load the file with map_location='cpu'")
            where = location
        if names_gpu(where):
            storage.cuda()

    def load_persistent(self, key: Any) -> Storage:
        tag, kind, name, location, count, *view = expect(key, tuple, "a storage's description")
        if expect(tag, str, "a tag") != "storage" or any(part is not None for part in view):
            raise Error("the pickle refers to something other than a whole storage")
        dtype = expect(kind, StorageType, "a storage's type").dtype
        size = expect(count, int, "a storage's size") * dtype.itemsize
        if expect(name, str, "a storage's name") not in self._storages:
            record = self._record(f"data/{name}") if self._archive else None
            if size < 0 or (record and record.file_size != size):
                raise Error(f"the storage {name[:40]!r} is not of the size that the pickle gives")
            self._claim(size)
            storage = self._storages[name] = Storage(_ebb.full((size,), 0, _types.uint8), dtype)
            if self._archive and record:
                with self._archive.open(record) as stream:
                    _read_into(storage, stream)
            self._place(storage, expect(location, str, "a device"))
        storage = self._storages[name]
        if size and storage.dtype is not dtype:
            raise Error(f"the storage {name[:40]!r} is given two dtypes")
        return storage if size else Storage(storage.memory[:0].clone(), dtype)

    # The containers

    def _claim(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise Error("the file claims far more data than it has room for")

    def _record(self, name: str) -> zipfile.ZipInfo:
        if (record := self._records.get(name)) is None:
            raise Error(f"the archive has no {name[:60]!r}, so it is not a checkpoint, or not a whole one")
        if record.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or record.flag_bits & 1:
            raise Error(
                f"the record {name[:60]!r} is encrypted, or compressed by a method other than deflate"
            )
        if record.header_offset < 0:
            raise Error(f"the record {name[:60]!r} lies outside the file")
        return record

    def _read_record(self, archive: zipfile.ZipFile, name: str) -> bytes:
        record = self._record(name)
        self._claim(record.file_size)
        with archive.open(record) as stream:
            return stream.read(record.file_size)

    def _read_archive(self, file: IO[bytes], unpickler: Unpickler) -> Any:
        with zipfile.ZipFile(file) as self._archive:
            listed = self._archive.infolist()
            pickles = [x.filename for x in listed if x.filename.partition("/")[2] == "data.pkl"]
            folder = pickles[0].removesuffix("data.pkl") if pickles else ""
            self._records = {x.filename[len(folder) :]: x for x in listed if x.filename.startswith(folder)}
            if "constants.pkl" in self._records:
                raise Error("it is a TorchScript archive, which holds code; save a state_dict() instead")
            if "byteorder" in self._records and self._read_record(self._archive, "byteorder") != b"little":
                raise Error("it was saved on a big-endian machine, which is not supported")
            return unpickler.load(io.BytesIO(self._read_record(self._archive, "data.pkl")))

    def _read_stream(self, file: IO[bytes], unpickler: Unpickler) -> Any:
        _, _, system, result, names = (unpickler.load(file) for _ in range(5))
        if expect(system, dict, "a description of the machine").get("little_endian") is not True:
            raise Error("it was saved on a big-endian machine, which is not supported")
        unread = dict(self._storages)
        for name in expect(names, list, "the names of storages"):
            storage = unread.pop(expect(name, str, "a storage's name"))
            if struct.unpack("<q", file.read(8))[0] * storage.dtype.itemsize != storage.memory.numel():
                raise Error(f"the storage {name[:40]!r} is not of the size that the pickle gives")
            _read_into(storage, file)
        if unread:
            raise Error(f"the storage {next(iter(unread))[:40]!r} is missing")
        return result

    def read(self, file: IO[bytes]) -> Any:
        start = file.tell()
        size = file.seek(0, io.SEEK_END) - file.seek(start)
        magic = file.read(len(STREAM_MAGIC))
        file.seek(start)
        unpickler = Unpickler(self, work=8 * size + (1 << 20), encoding=self._encoding)
        self._room_for_layers: float = 100 * size + (16 << 20)
        try:
            if magic.startswith(ZIP_MAGIC):
                self._room = 100 * size + (16 << 20)
                return self._read_archive(file, unpickler)
            if magic == STREAM_MAGIC:
                self._room = size
                bounded = types.SimpleNamespace(
                    read=lambda n: file.read(min(n, size)), readline=file.readline
                )
                return self._read_stream(cast(IO[bytes], bounded), unpickler)
        except _DAMAGE as error:
            raise Error(
                f"the checkpoint is damaged ({type(error).__name__}: {str(error)[:200]!r})"
            ) from error
        raise Error("the file is empty" if size == 0 else "it is not a checkpoint that `torch.save` wrote")


def _read_into(storage: Storage, stream: IO[bytes]) -> None:
    on_host = storage.memory.cpu()
    target = _ebb.to_array(on_host)
    for start in range(0, len(target), _CHUNK):
        part = target[start : start + _CHUNK]
        if len(data := stream.read(len(part))) != len(part):
            raise EOFError("a storage is cut short")
        memoryview(part)[:] = data
        if storage.dtype is _types.bool_:  # Kernels count on a bool being 0 or 1.
            part[:] = part != 0
    if storage.memory.is_cuda:
        storage.memory.copy_(on_host)
