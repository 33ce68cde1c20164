"""Tensor's properties."""

from __future__ import annotations

from dataclasses import dataclass

from ebb import _ebb, _types
from ebb._devices import GPU
from ebb._ebb import Tensor
from ebb._types import Error


@dataclass(frozen=True)
class GradFn:
    """Names the operator that computed a tensor."""

    operator: str

    def __repr__(self) -> str:
        return f"<{self.operator}>"


def _grad_fn(self: Tensor) -> GradFn | None:
    name = _ebb.step_name(self)
    return None if name is None else GradFn(name)


def _reversed_axes(self: Tensor) -> Tensor:
    return _ebb.permute(self, range(self.ndim - 1, -1, -1))


def _transposed_matrices(self: Tensor) -> Tensor:
    return _ebb.transpose(self, -2, -1)


def _adjoint(self: Tensor) -> Tensor:
    return self.t()


def _itself(self: Tensor) -> Tensor:
    return self


def _imag(self: Tensor) -> Tensor:
    raise Error(f"imag: expected a complex tensor, got {self.dtype}")


def _layout_of(self: Tensor) -> _types.layout:
    return _types.strided


def _itemsize(self: Tensor) -> int:
    return self.dtype.itemsize


def _nbytes(self: Tensor) -> int:
    return self.numel() * self.dtype.itemsize


def _device(self: Tensor) -> _types.device:
    return GPU if _ebb.is_on_gpu(self) else _types.CPU


def _no(self: Tensor) -> bool:
    return False


def _is_cuda(self: Tensor) -> bool:
    return _ebb.is_on_gpu(self)


def _is_cpu(self: Tensor) -> bool:
    return not _ebb.is_on_gpu(self)


def _set_requires_grad(self: Tensor, flag: bool) -> None:
    _ebb.requires_grad_(self, flag)


def _clear_grad(self: Tensor) -> None:
    _ebb.set_grad(self, None)


PROPERTIES = {
    "shape": property(_ebb.shape_of),
    "dtype": property(_ebb.dtype_of),
    "ndim": property(_ebb.rank_of),
    "device": property(_device),
    "is_cpu": property(_is_cpu),
    "is_cuda": property(_is_cuda),
    **dict.fromkeys(
        ("is_meta", "is_mkldnn", "is_mps", "is_nested", "is_quantized", "is_xla", "is_xpu"),
        property(_no),
    ),
    "is_sparse": property(_ebb.is_sparse),
    "T": property(_reversed_axes),
    "mT": property(_transposed_matrices),
    "H": property(_adjoint),
    "mH": property(_transposed_matrices),
    "real": property(_itself),
    "imag": property(_imag),
    "layout": property(_layout_of),
    "itemsize": property(_itemsize),
    "nbytes": property(_nbytes),
    "requires_grad": property(_ebb.requires_grad, _set_requires_grad),
    "grad": property(_ebb.grad_of, _ebb.set_grad, _clear_grad),
    "data": property(_ebb.data_of, _ebb.set_data),
    "is_leaf": property(_ebb.is_leaf),
    "grad_fn": property(_grad_fn),
    "_version": property(_ebb.version_of),
}


for _name, _property in PROPERTIES.items():
    setattr(Tensor, _name, _property)
