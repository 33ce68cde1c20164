"""Running ONNX models."""

from __future__ import annotations

import os
import stat
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import NDArray

from ebb import _ebb, _reports
from ebb._checkpoints import is_checkpoint
from ebb._devices import names_gpu
from ebb._types import Device, Error

if TYPE_CHECKING:
    from concurrent.futures import Executor, Future


@cache
def _callers() -> Executor:
    """The threads behind `run_async`. Each run at once needs an arena, so they are few."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(max(2, _ebb.get_num_threads()), thread_name_prefix="ebb")


os.register_at_fork(after_in_child=_callers.cache_clear)


class TensorInfo(NamedTuple):
    """An input or output. `dtype` is NumPy's name, "string" or an ONNX type. Open sizes are named."""

    name: str
    dtype: str
    shape: tuple[int | str, ...]


class State:
    """A decoder's key-value cache. Its length is the number of positions that its longest part holds."""

    def __init__(self, native: _ebb.NativeState) -> None:
        self._native = native
        self._lock = threading.Lock()

    def run(self, feeds: Mapping[str, Any]) -> dict[str, NDArray[Any]]:
        """As `Model.run`, without the cache's inputs and outputs."""
        with self._lock:
            outputs: dict[str, NDArray[Any]] = self._native.run(dict(feeds))
        return outputs

    def truncate(self, length: int = 0) -> None:
        """Goes back to when the state had this length. Raises if that moment is lost, or never was."""
        with self._lock:
            self._native.truncate(length)

    def __len__(self) -> int:
        return self._native.length()


class Model:
    """A loaded model. It is immutable, and any number of threads may run it at once."""

    def __init__(self, loaded: _ebb.LoadedModel) -> None:
        self._loaded = loaded

    @property
    def inputs(self) -> list[TensorInfo]:
        return [TensorInfo(*described) for described in self._loaded.inputs()]

    @property
    def outputs(self) -> list[TensorInfo]:
        return [TensorInfo(*described) for described in self._loaded.outputs()]

    @property
    def metadata(self) -> dict[str, str]:
        """The keys and values that the file holds for its readers."""
        properties: dict[str, str] = self._loaded.metadata()
        return properties

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Runs the model without the GIL. Returns new arrays, lists or dicts, in the order of `outputs`."""
        outputs: dict[str, Any] = self._loaded.run(feeds)
        return outputs

    def run_async(self, feeds: Mapping[str, Any]) -> Future[dict[str, Any]]:
        """`run` on another thread. The arrays must not change until the result is ready."""
        return _callers().submit(self.run, dict(feeds))

    def new_state(self, capacity: int) -> State:
        """An empty key-value cache with room for so many positions. The model stays as it is."""
        return State(_ebb.NativeState(self._loaded, capacity))

    def cost(self, shapes: Mapping[str, Sequence[int | str]] | None = None) -> dict[str, Any]:
        """The same as `ebb cost --json`. An input that is left out keeps its declared shape."""
        return _reports.cost_of(self._loaded, shapes or {})

    def profile(self, feeds: Mapping[str, Any], seconds: float = 0.5) -> _reports.Profile:
        """Runs the model for about `seconds`, and at least three times, timing every kernel call."""
        return _reports.profile_of(self._loaded, feeds, seconds)

    def _ops(self) -> list[str]:
        return list(self._loaded.operator_names())

    def __repr__(self) -> str:
        def listed(tensors: list[TensorInfo]) -> str:
            return ", ".join(f"{x.name}: {x.dtype}[{','.join(map(str, x.shape))}]" for x in tensors)

        return f"<ebb.Model ({listed(self.inputs)}) -> ({listed(self.outputs)})>"


def _holds_tensors(source: str | os.PathLike[str]) -> bool:
    path = os.fsencode(source)
    return path.endswith(b".safetensors") or _ebb.is_safetensors(path) or is_checkpoint(source)


@contextmanager
def _rereadable(source: object) -> Iterator[None]:
    """Lets a path be opened more than once, even if it names a pipe."""
    held = []
    if (
        isinstance(source, str | os.PathLike)
        and os.path.exists(source)
        and stat.S_ISFIFO(os.stat(source).st_mode)
    ):
        held.append(_ebb._HeldInput(os.fsencode(source)))
    try:
        yield
    finally:
        held.clear()


def load(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview,
    threads: int | None = None,
    precision: str = "f32",
    optimize: bool = True,
    memory_limit: int | str | None = None,
    *,
    winograd: bool = True,
    split: str = "auto",
    skip_padding: bool = False,
    device: Device = None,
    map_location: Device = None,
    weights_only: bool = True,
) -> Model | Any:
    """Loads an ONNX model from a path or from its bytes. Neither is held afterwards.

    The path of a safetensors file, or of a PyTorch checkpoint, gives what was saved there. That runs no code,
    whatever `weights_only` says.
    """
    on_gpu = names_gpu(device) | names_gpu(map_location)
    options = (threads, precision, optimize, memory_limit, winograd, split, skip_padding)
    if precision not in ("f32", "bf16", "tf32"):
        raise Error(f'load: precision {precision!r} is not supported; expected "f32", "bf16" or "tf32"')
    if threads is not None and not 0 < threads < 2**31:
        raise Error(f"load: threads is {threads}; expected a positive number, or None")
    if isinstance(memory_limit, str):
        memory_limit = int(_ebb._parse_bytes(memory_limit))
    if memory_limit is not None and not 0 < memory_limit < 2**63:
        raise Error(f"load: memory_limit is {memory_limit}; expected a positive number of bytes, or None")
    if isinstance(source, bytes | bytearray | memoryview):
        is_scattered = isinstance(source, memoryview) and not source.c_contiguous
        data, is_path = bytes(source) if is_scattered else source, False
    else:
        data, is_path = os.fsencode(source), True
        if b"\0" in data:
            raise Error(f"load: the path {source!r} holds a null character")
    with _rereadable(source):
        if isinstance(source, str | os.PathLike) and _holds_tensors(source):
            if options != (None, "f32", True, None, True, "auto", False):
                raise Error(f"load: {os.fspath(source)} holds tensors, so a model's options do not apply")
            from ebb import _serialization, serialization

            if is_checkpoint(source):
                return serialization.load(
                    source, map_location if device is None else device, weights_only=weights_only
                )
            return _serialization.load_saved(source, on_gpu)
        limit = int(memory_limit or 0)
        return Model(
            _ebb.load_model(
                data, is_path, threads or 0, precision, optimize, winograd, split, limit, skip_padding, on_gpu
            )
        )
