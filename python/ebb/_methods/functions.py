"""The functions that are methods too, and their forms that work in place."""

from __future__ import annotations

import copyreg
from collections.abc import Callable
from typing import Any

from ebb import _ebb, _keywords, _layout, _ops, _random
from ebb._ebb import Tensor
from ebb._methods.registry import METHODS, attach, method

# Functions that do not start from one tensor.
_NOT_METHODS = {
    "_sample_dirichlet", "_standard_gamma", "_standard_gamma_grad", "alias_copy", "as_strided_copy",
    "atleast_1d", "atleast_2d", "atleast_3d", "bartlett_window", "binomial", "blackman_window", "block_diag",
    "broadcast_shapes", "broadcast_tensors", "bucketize", "can_cast", "cartesian_prod", "cat", "cdist",
    "chain_matmul", "column_stack", "combinations", "complex", "concat", "concatenate", "constant_pad_nd",
    "cumulative_trapezoid", "diagonal_copy", "dstack", "einsum", "expand_copy", "fill", "gradient",
    "hamming_window", "hann_window", "histogramdd", "hstack", "imag", "is_tensor", "isin", "kaiser_window",
    "lu_unpack", "meshgrid", "pca_lowrank", "pdist", "permute_copy", "poisson", "polar", "polygamma",
    "promote_types", "real", "result_type", "row_stack", "rsub", "searchsorted", "split_with_sizes_copy",
    "squeeze_copy", "stack", "std_mean", "svd_lowrank", "t_copy", "tensordot", "transpose_copy", "trapezoid",
    "trapz", "unbind_copy", "unfold_copy", "unravel_index", "unsqueeze_copy", "vander", "var_mean",
    "view_as_complex", "view_as_real", "view_copy", "vstack", "where",
}  # fmt: skip

# Functions whose result can replace their first argument, as `x.exp_()`.
IN_PLACE = (
    "abs", "absolute", "acos", "acosh", "addbmm", "addcdiv", "addcmul", "addmm", "addmv", "addr", "arccos",
    "arccosh", "arcsin", "arcsinh", "arctan", "arctan2", "arctanh", "asin", "asinh", "atan", "atan2", "atanh",
    "baddbmm", "bitwise_and", "bitwise_left_shift", "bitwise_not", "bitwise_or", "bitwise_right_shift",
    "bitwise_xor", "ceil", "clamp", "clamp_max", "clamp_min", "clip", "conj_physical", "copysign", "cos",
    "cosh", "cumprod", "cumsum", "deg2rad", "digamma", "div", "divide", "eq", "erf", "erfc", "erfinv", "exp",
    "exp2", "expm1", "fix", "float_power", "floor", "floor_divide", "fmod", "frac", "gcd", "ge", "greater",
    "greater_equal", "gt", "heaviside", "hypot", "i0", "igamma", "igammac", "index_add", "index_copy",
    "index_fill", "index_put", "index_reduce", "lcm", "ldexp", "le", "lerp", "less", "less_equal", "lgamma",
    "log", "log10", "log1p", "log2", "logical_and", "logical_not", "logical_or", "logical_xor", "logit", "lt",
    "masked_fill", "masked_scatter", "multiply", "mvlgamma", "nan_to_num", "ne", "neg", "negative",
    "nextafter", "not_equal", "polygamma", "pow", "put", "rad2deg", "reciprocal", "relu", "remainder",
    "renorm", "round", "rsqrt", "scatter", "scatter_add", "scatter_reduce", "sgn", "sigmoid", "sign", "sin",
    "sinc", "sinh", "sqrt", "square", "subtract", "tan", "tanh", "tril", "triu", "true_divide", "trunc",
    "xlogy",
)  # fmt: skip


# These take the tensor second.


@method
def where(self: Tensor, condition: Tensor, other: Tensor | float) -> Tensor:
    return _ebb.where(condition, self, other)


@method
def polygamma(self: Tensor, n: int) -> Tensor:
    return _ops.gamma.polygamma(n, self)


def _in_place(name: str, function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    compute = _keywords.adapted(function, "ebb.Tensor", name) if name[:-1] in _keywords.FACTORS else function

    def call(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return _ebb.update_(name, self, lambda: compute(self, *args, **kwargs))

    call.__name__ = name
    call.__wrapped__ = function  # type: ignore[attr-defined]
    return call


def _reshaping_in_place(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def call(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return _ebb.become_view(self, function(self, *args, **kwargs))

    call.__wrapped__ = function  # type: ignore[attr-defined]
    return call


def _attach_all() -> None:
    for module in (_ebb, _layout, *_ops.FAMILIES):
        for name in sorted(set(module.__all__) - _NOT_METHODS):
            attach(name, getattr(module, name))
    for name in (
        "add_", "data_ptr", "detach_", "fill_", "item", "mul_",
        "requires_grad_", "retain_grad", "size", "sub_", "unfold", "zero_",
    ):  # fmt: skip
        attach(name, getattr(_ebb, name))
    for name in IN_PLACE:
        attach(f"{name}_", _in_place(f"{name}_", METHODS[name]))
    for name in ("as_strided", "squeeze", "swapaxes", "swapdims", "t", "transpose", "unsqueeze"):
        attach(f"{name}_", _reshaping_in_place(METHODS[name]))
    for name in ("cauchy_", "exponential_", "geometric_", "log_normal_"):
        attach(name, getattr(_ops.sampling, name))
    attach("resize_", _ops.strided.resize_)
    attach("dim", _ebb.rank_of)
    attach("ndimension", _ebb.rank_of)
    attach("nelement", _ebb.numel)
    attach("contiguous", _layout.contiguous)
    attach("is_contiguous", _layout.is_contiguous)
    attach("bernoulli", _random.bernoulli)
    attach("multinomial", _random.multinomial)
    # A module may keep a function such as `tanh`. Like those written in Python, it is pickled by its name.
    copyreg.pickle(type(_ebb.tanh), lambda function: function.__name__)


_attach_all()
