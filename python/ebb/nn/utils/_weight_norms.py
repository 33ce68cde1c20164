"""Weight and spectral normalisation as hooks, which set a layer's weight before each call."""

from __future__ import annotations

from typing import Any, TypeVar

from ebb import _ebb
from ebb._ebb import Tensor
from ebb._types import Error
from ebb.autograd import no_grad
from ebb.nn._module import Module
from ebb.nn.parameter import Parameter

_Module = TypeVar("_Module", bound=Module)


def norm_except(weight: Tensor, dim: int | None) -> Tensor:
    """Over all other axes, which are kept. For None, and as in PyTorch for -1, over all axes."""
    if dim is None or dim == -1:
        return weight.norm()
    others = [axis for axis in range(weight.ndim) if axis != dim % weight.ndim]
    return weight.norm(2, others, True) if others else weight.abs()


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.size(dim), -1)


def output_axis(module: Module, dim: int | None) -> int:
    """By default that of the layer's outputs, which a transposed convolution has second."""
    return int(getattr(module, "_kind", "").startswith("ConvTranspose")) if dim is None else dim


def unit(vector: Tensor, eps: float) -> Tensor:
    return vector / vector.norm().clamp(eps)


def random_unit_vectors(matrix: Tensor, eps: float) -> list[Tensor]:
    return [unit(_ebb.randn((size,), matrix.dtype).to(matrix.device), eps) for size in matrix.shape]


def largest_singular_value(matrix: Tensor, u: Tensor, v: Tensor) -> Tensor:
    """The vectors are copied, since a second call may move them before this one's backward."""
    return u.clone() @ (matrix @ v.clone())


class _Reweighting:
    """A pre-hook. `suffixes` are those of the tensors that it keeps beside the weight's name."""

    suffixes: tuple[str, ...]
    name: str

    def compute_weight(self, module: Module, do_power_iteration: bool = False) -> Tensor:
        raise NotImplementedError

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module, module.training))

    def _take_weight(self, module: Module) -> Parameter:
        weight = module._parameters.get(self.name)
        if not isinstance(weight, Parameter):
            raise Error(
                f"{type(module).__name__} has no parameter {self.name!r}, or it is normalised already"
            )
        delattr(module, self.name)
        module.register_forward_pre_hook(self)
        return weight

    @classmethod
    def remove_from(cls, module: Module, name: str) -> None:
        for number, hook in module._forward_pre_hooks.items():
            if isinstance(hook, cls) and hook.name == name:
                weight = Parameter(hook.compute_weight(module).detach())
                del module._forward_pre_hooks[number]
                for suffix in ("", *hook.suffixes):
                    delattr(module, name + suffix)
                return module.register_parameter(name, weight)
        raise Error(f"{type(module).__name__} has no {cls.__name__} on {name!r}")


class WeightNorm(_Reweighting):
    suffixes = ("_g", "_v")

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, dim

    def compute_weight(self, module: Module, do_power_iteration: bool = False) -> Tensor:
        length, direction = (getattr(module, self.name + suffix) for suffix in self.suffixes)
        weight: Tensor = direction * (length / norm_except(direction, self.dim))
        return weight


class SpectralNorm(_Reweighting):
    suffixes = ("_orig", "_u", "_v")

    def __init__(self, name: str, n_power_iterations: int, dim: int, eps: float) -> None:
        if n_power_iterations < 1:
            raise Error(f"spectral_norm: expected a positive n_power_iterations, found {n_power_iterations}")
        self.name, self.n_power_iterations, self.dim, self.eps = name, n_power_iterations, dim, eps

    def compute_weight(self, module: Module, do_power_iteration: bool = False) -> Tensor:
        weight, u, v = (getattr(module, self.name + suffix) for suffix in self.suffixes)
        matrix = as_matrix(weight, self.dim)
        with no_grad():
            for _ in range(self.n_power_iterations * do_power_iteration):
                v.copy_(unit(u @ matrix, self.eps))
                u.copy_(unit(matrix @ v, self.eps))
        normalised: Tensor = weight / largest_singular_value(matrix, u, v)
        return normalised

    def note_version(self, module: Module, state: Any, prefix: str, metadata: dict[str, Any]) -> None:
        """Without it, PyTorch takes the state for that of its first releases."""
        metadata.setdefault("spectral_norm", {})[f"{self.name}.version"] = 1


def weight_norm(module: _Module, name: str = "weight", dim: int | None = 0) -> _Module:
    """Trains the weight's length, as NAME_g, apart from its direction, NAME_v."""
    hook = WeightNorm(name, dim)
    weight = hook._take_weight(module).detach()
    module.register_parameter(f"{name}_g", Parameter(norm_except(weight, dim)))
    module.register_parameter(f"{name}_v", Parameter(weight))
    hook(module, ())
    return module


def spectral_norm(
    module: _Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> _Module:
    """Divides the weight, kept as NAME_orig, by its largest singular value. Each call in training mode
    improves the estimate of that."""
    hook = SpectralNorm(name, n_power_iterations, output_axis(module, dim), eps)
    weight = hook._take_weight(module)
    module.register_parameter(f"{name}_orig", weight)
    setattr(module, name, weight.data)
    for suffix, vector in zip("uv", random_unit_vectors(as_matrix(weight, hook.dim), eps), strict=True):
        module.register_buffer(f"{name}_{suffix}", vector)
    module.register_state_dict_post_hook(hook.note_version)
    return module


def remove_weight_norm(module: _Module, name: str = "weight") -> _Module:
    WeightNorm.remove_from(module, name)
    return module


def remove_spectral_norm(module: _Module, name: str = "weight") -> _Module:
    SpectralNorm.remove_from(module, name)
    return module
