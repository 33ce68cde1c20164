"""matmul, linear and einsum against NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import ebb


def strided(random, shape, dtype):
    """Small whole numbers, so that products are exact, with axes in any order, some spaced or reversed."""
    order = random.permutation(len(shape))
    steps = random.choice([1, 1, 1, 2, -1], len(shape))
    x = random.integers(-4, 5, [shape[axis] * abs(steps[axis]) for axis in order]).astype(dtype)
    return x.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]


@settings(max_examples=150)
@given(
    mutually_broadcastable_shapes(signature=np.matmul.signature, max_dims=3, min_side=0, max_side=7),
    st.sampled_from(["float32", "float32", "float64", "float16", "int8", "uint16", "int32", "int64"]),
    st.integers(0, 1000),
)
def test_matmul(shapes, dtype, seed):
    a, b = (
        strided(np.random.default_rng(seed + i), shape, dtype) for i, shape in enumerate(shapes.input_shapes)
    )
    np.testing.assert_array_equal(
        ebb.matmul(ebb.from_numpy(a), ebb.from_numpy(b)).numpy(), a @ b, strict=True
    )


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64"])
def test_integer_products_wrap(dtype):
    a = np.full((4, 5), np.iinfo(dtype).max - 2, dtype)
    np.testing.assert_array_equal(ebb.matmul(ebb.from_numpy(a), ebb.from_numpy(a.T)).numpy(), a @ a.T)


@pytest.mark.parametrize("shape", [(40,), (1, 40), (3, 50, 40), (0, 40), (2, 3, 0)])
@pytest.mark.parametrize("bias_shape", [(70,), (1,), ()])
def test_linear(shape, bias_shape):
    random = np.random.default_rng(0)
    x, weight, bias = (strided(random, s, "float32") for s in (shape, (70, shape[-1]), bias_shape))
    found = ebb._ebb.linear(*map(ebb.from_numpy, (x, weight, bias)))
    np.testing.assert_array_equal(found.numpy(), x @ weight.T + bias, strict=True)


@st.composite
def equations(draw):
    sizes = {label: draw(st.integers(0, 4)) or draw(st.integers(0, 3)) for label in "abcDe"}
    terms = draw(st.lists(st.text("abcDe", max_size=3), min_size=1, max_size=4))
    shapes = []
    for i, term in enumerate(terms):
        broadcast = draw(st.sampled_from("abcDe-----"))
        shapes.append([1 if label == broadcast else sizes[label] for label in term])
        if draw(st.booleans()):
            at = draw(st.integers(0, len(term)))
            terms[i] = term[:at] + "..." + term[at:]
            shapes[i][at:at] = draw(st.sampled_from([[], [3], [2, 1], [2, 3]]))
    equation = ",".join(terms)
    if draw(st.booleans()):
        result = draw(st.permutations(sorted(set(equation) - set(",."))))[: draw(st.integers(0, 4))]
        result.insert(draw(st.integers(0, len(result))), "...")
        equation += " -> " + "".join(result)
    return equation, shapes


@settings(max_examples=200)
@given(equations())
def test_einsum(case):
    equation, shapes = case
    operands = [strided(np.random.default_rng(i), shape, "float32") for i, shape in enumerate(shapes)]
    found = ebb.einsum(equation, *map(ebb.from_numpy, operands))
    np.testing.assert_array_equal(found.numpy(), np.einsum(equation, *operands), strict=True)


def test_einsum_avoids_a_huge_intermediate():
    x = ebb.ones(1 << 20)
    assert ebb.einsum("i,j,i,j->", x, x, x, x).item() == 2.0**40


@pytest.mark.parametrize(
    ("equation", "shapes", "message"),
    [
        ("ij,jk", [(2, 3)], "describes 2 operands; found 1"),
        ("ij,jk", [(2, 3), (4, 5)], r"subscript j has size 4 in operand 1, which is \[4,5\], but size 3"),
        ("ijk", [(2, 3)], r"do not fit operand 0, which is \[2,3\]"),
        ("ii", [(1, 3)], "subscript i is repeated"),
        ("i1", [(2, 3)], "must be letters"),
        ("i..j", [(2, 3)], "dots must form"),
        ("ij->ii", [(2, 3)], "subscript i is repeated"),
        ("ij->k", [(2, 3)], "subscript k belongs to no operand"),
        ("i->i->i", [(2,)], "must be letters"),
    ],
)
def test_einsum_refuses(equation, shapes, message):
    with pytest.raises(ebb.Error, match="einsum: .*" + message):
        ebb.einsum(equation, *(ebb.ones(shape) for shape in shapes))


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ((2, 3), (4, 5), r"\[2,3\] by \[4,5\]: 3 != 4"),
        ((3,), (4,), r"\[3\] by \[4\]: 3 != 4"),
        ((2, 1, 3), (3, 3, 1), "do not broadcast"),
        ((), (3,), "at least one axis"),
    ],
)
def test_matmul_refuses(a, b, message):
    with pytest.raises(ebb.Error, match="matmul: cannot multiply .*" + message):
        ebb.matmul(ebb.ones(a), ebb.ones(b))
