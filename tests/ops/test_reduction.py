"""Reductions and scans over every choice of axes and layout, at sizes that are cut into tiles and chunks."""

import itertools

import numpy as np
import pytest

import ebb
from against_torch import agree, laid_out, random, same_bits_on_any_threads

AXES = [axes for count in (1, 2, 3) for axes in itertools.combinations(range(3), count)]


def layouts(x):
    yield from (laid_out(x, order) for order in itertools.permutations(range(3)))
    yield x[::-1, ::2, ::-1]
    yield np.broadcast_to(x[:, :1], x.shape)


@pytest.mark.parametrize("shape", [(3, 5, 7), (2, 1031, 37), (70, 3, 1100)])
def test_any_axes_and_layout(shape):
    for x in layouts(random(*shape) + 3):
        tensor, wide = ebb.from_numpy(x), x.astype(np.float64)
        for axes in AXES:
            np.testing.assert_allclose(tensor.sum(axes).numpy(), wide.sum(axes), rtol=1e-6, atol=1e-6)
            np.testing.assert_allclose(tensor.var(axes).numpy(), wide.var(axes, ddof=1), rtol=2e-6, atol=1e-9)
            assert np.array_equal(tensor.amax(axes).numpy(), x.max(axes))
        for axis in range(3):
            assert np.array_equal(tensor.argmin(axis).numpy(), x.argmin(axis))
            assert np.array_equal(tensor.cumsum(axis).numpy(), wide.cumsum(axis).astype(np.float32))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int32", "int64", "float64"])
def test_other_dtypes_in_chunks(dtype):
    x = (random(40_000, 5) * 30).astype(np.int64).astype(dtype)
    for name, axis in itertools.product(["sum", "amax", "amin"], [0, 1]):
        agree(lambda lib, t: getattr(lib, name)(t, axis), x)  # noqa: B023


def test_long_sums_keep_their_digits():
    x = ebb.full((1 << 22,), 0.1)
    for mean in (x.mean(), x.reshape(-1, 4).mean(0)[0], x[::2].mean()):
        assert mean.item() == pytest.approx(0.1, rel=1e-6)
    assert (ebb.from_numpy(random(10_000)) + 10_000).var().item() == pytest.approx(
        random(10_000).var(ddof=1), rel=1e-4
    )


@pytest.mark.parametrize("name", ["amax", "amin", "argmax", "argmin", "logsumexp"])
def test_nan_infinities_and_ties(name):
    x = np.round(random(6, 70))
    x[0, 69] = x[1, 3] = x[1, 40] = np.nan
    x[2], x[3, 17], x[4] = -np.inf, np.inf, -1
    for axis in (0, 1):
        agree(lambda lib, t: getattr(lib, name)(t, axis), x, atol=1e-6)  # noqa: B023


@pytest.mark.parametrize("name", ["sum", "mean", "prod", "all", "any", "logsumexp", "cumsum"])
def test_no_elements(name):
    for axis in (0, 1):
        agree(lambda lib, t: getattr(lib, name)(t, axis), random(0, 4, 3))  # noqa: B023


@pytest.mark.parametrize("name", ["amax", "argmin"])
def test_no_elements_have_no_extreme(name):
    with pytest.raises(ebb.Error, match=rf"{name}: .* of \[0,4\] holds? no elements"):
        getattr(ebb, name)(ebb.ones(0, 4), 0)


@pytest.mark.parametrize("name", ["prod", "cumprod"])
def test_product_gradients_at_zeros(name):
    x = random(4, 6)
    x[0, 0] = x[1, 2] = x[1, 4] = x[2, 5] = 0
    agree(lambda lib, t: getattr(lib, name)(t, 1), x, gradients=True, rtol=1e-5, atol=1e-6)


def test_norm_and_std_have_no_gradient_at_zero():
    agree(lambda lib, t: t.norm(dim=1) + t.std(1), np.zeros((2, 3), np.float32), gradients=True)


def test_threads_do_not_change_bits():
    x = ebb.from_numpy(random(50, 130, 70))
    same_bits_on_any_threads(lambda: [x.sum(axes) for axes in AXES] + [x.var(axes) for axes in AXES])
