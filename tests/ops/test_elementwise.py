"""Special values, integer limits, promotion, and sizes and layouts that reach the vector paths."""

import itertools
import operator

import numpy as np
import pytest
import torch

import ebb
from against_torch import agree, laid_out, random, same_bits_on_any_threads

SPECIAL = np.array([0.0, -0.0, 0.1, 0.5, 1, -1, 2.5, -3, 3, 6, 30, -30, np.inf, -np.inf, np.nan])
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
UNARY = """abs neg sign floor ceil round trunc frac sqrt rsqrt reciprocal exp exp2 expm1 log log2 log10 log1p
sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh erf sigmoid relu isnan isinf isfinite
nan_to_num"""
BINARY = """add sub mul div floor_divide remainder fmod pow atan2 maximum minimum eq ne lt le gt ge
logaddexp isclose"""
PLAIN = ["relu", "sigmoid", "tanh", "silu", "hardswish", "hardsigmoid", "mish", "selu", "gelu"]
ACTIVATIONS = {name: {} for name in PLAIN} | {
    "logsigmoid": {},
    "relu6": {},
    "elu": {"alpha": 0.7},
    "celu": {"alpha": 0.7},
    "leaky_relu": {"negative_slope": 0.2},
    "softplus": {"beta": 2, "threshold": 12},
    "gelu tanh": {"approximate": "tanh"},
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", UNARY.split())
def test_unary_special_values(name, dtype):
    agree(lambda lib, x: getattr(lib, name)(x), SPECIAL.astype(dtype))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", BINARY.split())
def test_binary_special_values(name, dtype):
    x = SPECIAL.astype(dtype)
    agree(lambda lib, a, b: getattr(lib, name)(a, b), x[:, None], x)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_fused_activation_gradients(name):
    def function(lib, x):
        return getattr(lib.nn.functional, name.split()[0])(x, **ACTIVATIONS[name])

    agree(function, 4 * random(37, 29).T, gradients=True, rtol=1e-5, atol=2e-6)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_like_numpy(dtype):
    limits = np.iinfo(dtype)
    x = np.array([limits.min, limits.max, 0, 1, 2, 7, 64] + ([-1, -7] if limits.min else []), dtype)
    pairs = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "maximum": np.maximum, "lt": np.less}
    pairs |= {"bitwise_left_shift": np.left_shift, "bitwise_right_shift": np.right_shift}
    pairs |= {"floor_divide": np.floor_divide, "remainder": np.remainder, "fmod": np.fmod, "pow": np.power}
    for name, reference in pairs.items():
        y = x[x >= 0] if name == "pow" else x[x != 0]
        with np.errstate(all="ignore"):
            expected = reference(x[:, None], y)
        found = getattr(ebb, name)(ebb.from_numpy(x[:, None]), ebb.from_numpy(y))
        np.testing.assert_array_equal(found.numpy(), expected, err_msg=name, strict=True)


@pytest.mark.parametrize("divide", [operator.floordiv, operator.mod, ebb.fmod])
def test_integer_division_by_zero_is_an_error(divide):
    with pytest.raises(ebb.Error, match="division by zero"):
        divide(ebb.arange(100_000), ebb.arange(99_999, -1, -1))


def test_promotion():
    names = ["bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]
    operands = [*itertools.product(names, [(), (2,)]), True, 2, 2.5]

    def result(lib, *pair):
        values = [lib.ones(x[1], dtype=getattr(lib, x[0])) if isinstance(x, tuple) else x for x in pair]
        return str(lib.mul(*values).dtype).split(".")[-1]

    for a, b in itertools.product(operands[:-3], operands):
        assert result(ebb, a, b) == result(torch, a, b), (a, b)


def test_numbers_are_not_first_rounded_to_the_tensors_dtype():
    assert (ebb.tensor([2.0**-10], dtype=ebb.float16) * 2.0**17).item() == 128
    small = ebb.tensor([0, 255], dtype=ebb.uint8)
    assert (small < 256).tolist() == (small > -1).tolist() == [True, True]
    assert small.clamp(-5, 300).tolist() == [0, 255]


@pytest.mark.parametrize("shape", [(3, 5, 7), (2, 1100, 3), (5, 33, 310)])
def test_any_layout_and_broadcast(shape):
    a = random(*shape)
    others = [
        random(*[n if keep else 1 for n, keep in zip(shape, kept, strict=True)], seed=1)
        for kept in np.ndindex(2, 2, 2)
    ]
    for order, b in itertools.product(itertools.permutations(range(3)), [*others, a[::-1, :, ::-1]]):
        x, y = ebb.from_numpy(laid_out(a, order)), ebb.from_numpy(b)
        assert np.array_equal(ebb.where(x < y, y - x, x).numpy(), np.where(a < b, b - a, a))


def test_scaling_does_not_save_what_it_scales():
    x = ebb.ones(3, requires_grad=True)
    h = x + 1
    y = h * 2
    h += 1
    y.sum().backward()
    assert x.grad.tolist() == [2, 2, 2]


def test_an_exponent_that_is_a_view_keeps_its_gradient():
    base, source = ebb.zeros(2), ebb.full((2,), 2.0, requires_grad=True)
    exponent = base[0]
    base += source
    (ebb.tensor([3.0]) ** exponent).sum().backward()
    assert source.grad.tolist() == pytest.approx([9 * np.log(3), 0])


def test_results_stay_channels_last():
    x = ebb.from_numpy(laid_out(random(2, 8, 3, 5), (0, 2, 3, 1)))
    assert (ebb.ones(8, 1, 1) * x).relu().stride() == x.stride()


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_glu_on_any_axis_and_strides(axis):
    x = random(6, 10, 140)
    for strided in (x, laid_out(x, (2, 0, 1)), x[::-1, :, ::2]):
        agree(lambda lib, t: lib.nn.functional.glu(t, axis), strided, gradients=True, rtol=1e-5, atol=1e-6)


def test_threads_do_not_change_bits():
    x, y = ebb.from_numpy(random(301, 334)), ebb.from_numpy(random(334, 301).T)
    same_bits_on_any_threads(lambda: [ebb.nn.functional.glu(x), ebb.erf(y) + x])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: ebb.nn.functional.glu(x), r"glu: dimension 1 of \[2,3\] must be even"),
        (lambda x: x + ebb.ones(4), r"add: cannot broadcast \[2,3\] with \[4\]"),
        (lambda x: x & x, "bitwise_and: float32"),
        (lambda x: x.clamp(), "clamp: needs"),
        (lambda x: x.long() ** -1, "negative power"),
        (lambda x: ebb.where(x, x, x), "where: float32"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ebb.Error, match=message):
        call(ebb.ones(2, 3))
