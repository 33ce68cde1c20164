"""Between real and complex tensors. `ebb._complex`, which has the latter, loads on first use."""

from __future__ import annotations

from ebb._ebb import Tensor
from ebb._lazy import complex_package
from ebb._types import Error, float32, float64
from ebb.amp import _in_float32

__all__ = ["complex", "imag", "polar", "real", "view_as_complex", "view_as_real"]


def _require_parts(name: str, *parts: Tensor) -> None:
    if {x.dtype for x in parts} not in ({float32}, {float64}):
        raise Error(f"{name}: expected float32 or float64, got {' and '.join(str(x.dtype) for x in parts)}")


def complex(real: Tensor, imag: Tensor) -> Tensor:
    _require_parts("complex", real, imag)
    z: Tensor = complex_package().tensor.joined(real, imag)
    return z


@_in_float32
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    _require_parts("polar", abs, angle)
    return complex(abs * angle.cos(), abs * angle.sin())


def real(input: Tensor) -> Tensor:
    return input.real


def imag(input: Tensor) -> Tensor:
    return input.imag


@_in_float32
def view_as_complex(input: Tensor) -> Tensor:
    _require_parts("view_as_complex", input)
    tensors = complex_package().tensor
    if input.shape[-1:] != (2,) or not tensors.is_interleaved(input):
        raise Error(f"view_as_complex: the last dimension of {list(input.shape)} must hold adjacent pairs")
    z: Tensor = tensors.ComplexTensor(input[...])
    return z


def view_as_real(input: Tensor) -> Tensor:
    if not input.is_complex() or input.is_conj():
        raise Error("view_as_real: expected a complex tensor; after conj, call resolve_conj")
    pairs: Tensor = input.pairs  # type: ignore[attr-defined]
    return pairs[...]
