"""Ready-made parametrizations."""

from __future__ import annotations

import functools
from typing import Any

from ebb import _creation, _ebb, linalg
from ebb._ebb import Tensor
from ebb._types import Error, finfo
from ebb.autograd import no_grad
from ebb.nn._module import Module
from ebb.nn.utils._weight_norms import (
    as_matrix,
    largest_singular_value,
    norm_except,
    output_axis,
    random_unit_vectors,
    unit,
)
from ebb.nn.utils.parametrize import register_parametrization

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]


def _tensor_of(module: Module, name: str) -> Tensor:
    if not isinstance(weight := getattr(module, name, None), Tensor):
        raise Error(f"{type(module).__name__} has no tensor {name!r}")
    return weight.detach()


class _WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, length: Tensor, direction: Tensor) -> Tensor:
        return direction * (length / norm_except(direction, self.dim))

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return norm_except(weight, self.dim), weight


def _rename_hook_keys(name: str, state: dict[str, Any], prefix: str, *rest: object) -> None:
    for i, suffix in enumerate("gv"):
        if (key := f"{prefix}{name}_{suffix}") in state:
            state[f"{prefix}parametrizations.{name}.original{i}"] = state.pop(key)


def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Any:
    """Trains the weight's length apart from its direction. It also loads what `utils.weight_norm` saved."""
    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module._register_load_state_dict_pre_hook(functools.partial(_rename_hook_keys, name))
    return module


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int, dim: int, eps: float) -> None:
        if n_power_iterations < 1:
            raise Error(f"spectral_norm: expected a positive n_power_iterations, found {n_power_iterations}")
        super().__init__()
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim, eps
        if weight.ndim > 1:
            matrix = as_matrix(weight, dim)
            for name, vector in zip(("_u", "_v"), random_unit_vectors(matrix, eps), strict=True):
                self.register_buffer(name, vector)
            self._iterate(matrix, 15)

    @no_grad()
    def _iterate(self, matrix: Tensor, count: int) -> None:
        for _ in range(count):
            self._u.copy_(unit(matrix @ self._v, self.eps))
            self._v.copy_(unit(self._u @ matrix, self.eps))

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return unit(weight, self.eps)
        matrix = as_matrix(weight, self.dim)
        self._iterate(matrix, self.n_power_iterations * self.training)
        return weight / largest_singular_value(matrix, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Any:
    """Divides the weight by its largest singular value. Each reading in training mode improves the
    estimate."""
    norm = _SpectralNorm(_tensor_of(module, name), n_power_iterations, output_axis(module, dim), eps)
    return register_parametrization(module, name, norm)


def _nearest_orthogonal(matrix: Tensor) -> Tensor:
    q, r = linalg.qr(matrix)
    columns: Tensor = q * r.diagonal(0, -2, -1).sign().unsqueeze(-2)
    return columns


class _Orthogonal(Module):
    """The weight is `base` times an orthogonal matrix that starts as the identity."""

    def __init__(self, orthogonal_map: str) -> None:
        super().__init__()
        self.orthogonal_map = orthogonal_map
        self.register_buffer("base", None)

    def forward(self, x: Tensor) -> Tensor:
        rows, columns = x.shape[-2:]
        if rows < columns:
            return self.forward(x.mT).mT
        if self.orthogonal_map == "householder":
            reflectors = x.tril(-1)
            q = linalg.householder_product(reflectors, 2 / (1 + reflectors.square().sum(-2)))
            q = q * x.diagonal(0, -2, -1).int().unsqueeze(-2)
        else:
            lower = _ebb.pad(x.tril(), (0, rows - columns))
            skew, identity = lower - lower.mT, _creation.eye(rows, dtype=x.dtype, device=x.device)
            if self.orthogonal_map == "matrix_exp":
                q = linalg.matrix_exp(skew)[..., :columns]
            else:
                q = linalg.solve(identity - skew / 2, identity + skew / 2)[..., :columns]
        weight: Tensor = self.base @ q
        return weight

    def right_inverse(self, weight: Tensor) -> Tensor:
        q = weight.mT if weight.size(-2) < weight.size(-1) else weight
        rows, columns = q.shape[-2:]
        square = _ebb.cat([q, _ebb.randn((*q.shape[:-1], rows - columns), q.dtype)], -1)
        error = (square.mT @ square - _creation.eye(rows, dtype=q.dtype)).abs().max()
        self.base = square if error < 10 * rows * finfo(q.dtype).eps else _nearest_orthogonal(square)
        start = _creation.zeros_like(weight)
        start.diagonal(0, -2, -1).fill_(-1)
        return start


def orthogonal(
    module: Module,
    name: str = "weight",
    orthogonal_map: str | None = None,
    *,
    use_trivialization: bool = True,
) -> Any:
    """Keeps the rows or the columns of the weight, whichever are fewer, orthonormal."""
    weight = _tensor_of(module, name)
    if not use_trivialization:
        raise Error("orthogonal: use_trivialization=False is not supported")
    if weight.ndim < 2 or orthogonal_map not in (None, "matrix_exp", "cayley", "householder"):
        raise Error('orthogonal: expected a matrix, and a map of "matrix_exp", "cayley" or "householder"')
    default = "matrix_exp" if weight.size(-2) == weight.size(-1) else "householder"
    return register_parametrization(module, name, _Orthogonal(orthogonal_map or default), unsafe=True)
