"""The class of complex tensors."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ebb import _ebb, _layout, _types
from ebb._ebb import Tensor
from ebb._methods import Hook
from ebb._methods.printing import describe
from ebb._types import Error, Size, bool_, dtype, float32, float64

_F = TypeVar("_F", bound=Callable[..., Any])

# The complex versions of public functions, by name.
FUNCTIONS: dict[str, Callable[..., Any]] = {}


def version(function: _F) -> _F:
    FUNCTIONS[function.__name__.removeprefix("complex_")] = function
    return function


def is_complex(x: object) -> bool:
    return isinstance(x, ComplexTensor | complex | np.complexfloating)


def lifted(x: Any) -> Any:
    """An operand of arithmetic, or None if it cannot be one."""
    if isinstance(x, np.ndarray):
        return from_array(x) if x.dtype.kind == "c" else _ebb.from_numpy(x)
    return x if isinstance(x, Tensor | int | float | complex | np.number) else None


def parts(x: Any) -> tuple[Any, Any]:
    """Of a tensor or a number. A real tensor's imaginary part is a tensor too."""
    if isinstance(x, Tensor) and not is_complex(x):
        return x, _layout.arranged_like(_ebb.full_like(x, 0), x)
    if isinstance(x, ComplexTensor) and x.is_conj():  # Unlike `imag`, this leaves x writable.
        return x.real, -x._stored[..., 1]
    return x.real, x.imag


def joined(real: Tensor, imag: Tensor) -> Any:
    """A new tensor, whose axes are nested in memory as those of `real` are."""
    kind = _ebb.result_type(real, imag)
    kind = float64 if kind is float64 else float32 if kind.is_floating_point else _types.default_dtype()
    shape = _ebb.broadcast_shapes(real.shape, imag.shape)
    pieces = [x.to(kind).expand(shape) for x in (real, imag)]
    model = pieces[0] if real.shape == shape else real.detach() + imag.detach()
    if not _ebb.has_layout(real) or model.is_contiguous():
        return ComplexTensor(_ebb.stack(pieces, -1).contiguous())
    strides = _ebb.preserved_strides(model)
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    pairs = _ebb.stack([x.permute(order) for x in pieces], -1).contiguous()
    return ComplexTensor(pairs.permute(*map(order.index, range(len(shape))), -1))


def is_interleaved(pairs: Tensor) -> bool:
    if not _ebb.has_layout(pairs) or pairs.numel() == 0:
        return True
    steps = [step for step, size in zip(pairs.stride()[:-1], pairs.shape, strict=False) if size > 1]
    return pairs.stride(-1) == 1 and not any(step % 2 for step in (*steps, pairs.storage_offset()))


def from_pairs(pairs: Tensor, is_conjugate: bool = False) -> Any:
    """Shares their memory, if that is laid out as complex numbers are."""
    return ComplexTensor(pairs if is_interleaved(pairs) else joined(*pairs.unbind(-1))._stored, is_conjugate)


def from_array(array: NDArray[Any]) -> Any:
    """Shares the array's memory."""
    return ComplexTensor(_ebb.from_numpy(array[..., None].view(array.real.dtype)))


def viewed(z: Any, view: Callable[[Tensor], Any]) -> Any:
    """Applies a function that takes views of a real tensor. vmap hides the axis of the pairs from it."""
    is_one = True

    def run(part: tuple[Tensor, ...]) -> list[Tensor]:
        nonlocal is_one
        is_one = isinstance(views := view(part[0]), Tensor)
        return [views] if is_one else list(views)

    stacked = _ebb.vmap(run, [z._stored.movedim(-1, 0)], 0)
    results = tuple(from_pairs(x.movedim(0, -1), z._is_conjugate) for x in stacked)
    return results[0] if is_one else results


def through_pairs(grad: Callable[..., Any], outputs: list[Any], inputs: list[Any], given: list[Any]) -> Any:
    """`autograd.grad`, which knows a complex tensor by its pairs."""
    ys, gs = ([x.pairs if is_complex(x) else x for x in each] for each in (outputs, given))
    found = grad(ys, [x._stored if is_complex(x) else x for x in inputs], gs)
    return tuple(
        from_pairs(g, x.is_conj()) if is_complex(x) and g is not None else g
        for x, g in zip(inputs, found, strict=True)
    )


class ComplexTensor:
    """In `isinstance` it passes for what its pairs are, a Tensor or a Parameter.

    As in PyTorch, `conj` gives a view: it has the same pairs, and a flag. The package attaches the methods
    that are not written here.
    """

    __array_priority__ = 1001

    def __init__(self, pairs: Tensor, is_conjugate: bool = False) -> None:
        self._stored, self._is_conjugate = pairs, is_conjugate

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._stored)

    def __getattr__(self, name: str) -> Any:
        if name in ("device", "is_cuda", "is_cpu", "is_sparse", "layout", "is_leaf", "grad_fn", "_version"):
            return getattr(self._stored, name)
        if name.startswith("_") or not hasattr(Tensor, name):
            raise AttributeError(f"a complex tensor has no attribute {name!r}")
        raise Error(f"{name} is not supported for complex tensors")

    @property
    def pairs(self) -> Tensor:
        """[..., 2]"""
        return joined(*parts(self))._stored if self._is_conjugate else self._stored

    @property
    def real(self) -> Tensor:
        return self._stored[..., 0]

    @real.setter
    def real(self, value: Any) -> None:
        self._stored[..., 0] = value

    @property
    def imag(self) -> Tensor:
        stored = self._stored[..., 1]
        return _ebb.negated_view(stored) if self._is_conjugate else stored

    @imag.setter
    def imag(self, value: Any) -> None:
        self._stored[..., 1] = -value if self._is_conjugate else value

    def conj(self) -> ComplexTensor:
        return ComplexTensor(self._stored[...], not self._is_conjugate)

    def is_conj(self) -> bool:
        return self._is_conjugate

    def resolve_conj(self) -> ComplexTensor:
        return ComplexTensor(self.pairs) if self._is_conjugate else self

    # Shape and layout

    @property
    def dtype(self) -> dtype:
        return self._stored.dtype.to_complex()

    @property
    def shape(self) -> Size:
        return self._stored.shape[:-1]

    @property
    def ndim(self) -> int:
        return self._stored.ndim - 1

    def size(self, dim: int | None = None) -> Any:
        return self.shape if dim is None else self.shape[dim]

    def stride(self, dim: int | None = None) -> Any:
        strides = tuple(step // 2 for step in self._stored.stride()[:-1])
        return strides if dim is None else strides[dim]

    def storage_offset(self) -> int:
        return self._stored.storage_offset() // 2

    def data_ptr(self) -> int:
        return self._stored.data_ptr()

    def _dense_model(self) -> Tensor:
        """A real tensor with this one's strides, if those leave no gaps."""
        return _ebb.zeros_with_strides(self.shape, self.stride(), bool_)

    def is_contiguous(self, memory_format: _types.memory_format = _types.contiguous_format) -> bool:
        if memory_format is _types.contiguous_format:
            return self._stored.is_contiguous()
        return self._dense_model().is_contiguous(memory_format)

    def contiguous(self, memory_format: _types.memory_format = _types.contiguous_format) -> Any:
        return self if self.is_contiguous(memory_format) else self.clone(memory_format=memory_format)

    @property
    def T(self) -> Any:
        return viewed(self, lambda x: x.T)

    @property
    def mT(self) -> Any:
        return viewed(self, lambda x: x.mT)

    @property
    def H(self) -> Any:
        return viewed(self, lambda x: x.H).conj()

    @property
    def mH(self) -> Any:
        return self.mT.conj()

    def where(self, condition: Tensor, other: Any) -> Any:
        return FUNCTIONS["where"](condition, self, other)

    def __len__(self) -> int:
        return len(self.real)

    def __iter__(self) -> Iterator[Any]:
        yield from viewed(self, lambda x: x.unbind())

    def __getitem__(self, key: Any) -> Any:
        keys = key if isinstance(key, tuple) else (key,)
        if all(isinstance(each, int | slice | None) or each is ... for each in keys):
            return viewed(self, lambda x: x[key])
        return from_pairs(
            self._stored[(*keys, *([] if any(each is ... for each in keys) else [...]), slice(None))],
            self._is_conjugate,
        )

    def __setitem__(self, key: Any, value: Any) -> None:
        value = lifted(np.asarray(value) if isinstance(value, list | tuple) else value)
        real, imag = (x.clone() if isinstance(x, Tensor) else x for x in parts(value))
        self._stored[..., 0][key] = real
        self._stored[..., 1][key] = -imag if self._is_conjugate else imag

    def copy_(self, src: Any, non_blocking: bool = False) -> ComplexTensor:
        self[...] = src
        return self

    def fill_(self, value: Any) -> ComplexTensor:
        return self.copy_(value)

    def zero_(self) -> ComplexTensor:
        return self.copy_(0)

    def resize_(self, *sizes: Any) -> ComplexTensor:
        self._stored.resize_(*(sizes[0] if isinstance(sizes[0], tuple | list) else sizes), 2)
        return self

    # Autograd. The gradient of the pairs is the pairs of PyTorch's gradient.

    @property
    def requires_grad(self) -> bool:
        return self._stored.requires_grad

    @requires_grad.setter
    def requires_grad(self, flag: bool) -> None:
        self._stored.requires_grad = flag

    def requires_grad_(self, requires_grad: bool = True) -> ComplexTensor:
        self.requires_grad = requires_grad
        return self

    @property
    def grad(self) -> Any:
        return None if (pairs := self._stored.grad) is None else from_pairs(pairs, self._is_conjugate)

    @grad.setter
    def grad(self, value: Any) -> None:
        self._stored.grad = None if value is None else self._as_stored(value)

    @property
    def data(self) -> ComplexTensor:
        return ComplexTensor(self._stored.data, self._is_conjugate)

    @data.setter
    def data(self, value: Any) -> None:
        self._stored.data = self._as_stored(value)

    def _as_stored(self, value: Any) -> Tensor:
        pairs: Tensor = (value.conj() if self._is_conjugate else value).pairs
        return pairs

    def detach(self) -> ComplexTensor:
        return ComplexTensor(self._stored.detach(), self._is_conjugate)

    def retain_grad(self) -> None:
        self._stored.retain_grad()

    def register_hook(self, hook: Callable[[Any], Any]) -> Hook:
        flag = self._is_conjugate

        def on_pairs(pairs: Tensor) -> Any:
            changed = hook(from_pairs(pairs, flag))
            return None if changed is None else (changed.conj() if flag else changed).pairs

        return self._stored.register_hook(on_pairs)

    def backward(
        self, gradient: Any = None, retain_graph: bool | None = None, create_graph: bool = False
    ) -> None:
        if gradient is None:
            raise Error("backward: a complex tensor needs a gradient to start from")
        self._stored.backward(self._as_stored(gradient), retain_graph, create_graph)

    # Conversion

    def to_dense(self) -> ComplexTensor:
        return self

    def numpy(self, *, force: bool = False) -> NDArray[Any]:
        if self._is_conjugate and not force:
            raise Error("numpy: an array cannot share a conjugate's memory; use resolve_conj().numpy()")
        pairs = self.pairs.numpy(force=force)
        return pairs.view(np.promote_types(pairs.dtype, np.complex64))[..., 0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        array = self.numpy()
        return array.astype(dtype or array.dtype, copy=bool(copy))

    def tolist(self) -> Any:
        return self.numpy(force=True).tolist()

    def item(self) -> complex:
        return complex(self.real.item(), self.imag.item())

    __complex__ = item

    def __bool__(self) -> bool:
        return bool(self.item())

    def __neg__(self) -> ComplexTensor:
        return ComplexTensor(-self.pairs)

    def __abs__(self) -> Any:
        return self.abs()

    __hash__ = object.__hash__

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return from_pairs, (self._stored, self._is_conjugate)

    def __deepcopy__(self, memo: dict[int, Any]) -> ComplexTensor:
        return type(self)(copy.deepcopy(self._stored, memo), self._is_conjugate)

    def __format__(self, spec: str) -> str:
        return format(self.item() if self.ndim == 0 else repr(self), spec)

    def __repr__(self) -> str:
        return describe(self)  # type: ignore[arg-type]
