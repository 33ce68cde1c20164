"""Special functions against SciPy, in float64 and far into their tails."""

import numpy as np
import pytest
import scipy.special as reference

import ebb
from ebb import special

POSITIVE = np.concatenate([np.geomspace(1e-12, 600, 300), np.linspace(0.05, 25, 300)])
EITHER = np.concatenate([POSITIVE, -POSITIVE[300:] - 0.0123])
SHARES = np.concatenate([np.geomspace(1e-300, 0.5, 200), 1 - np.geomspace(1e-15, 0.5, 100)])

CASES = [
    ("gammaln", reference.gammaln, EITHER, 1e-13),
    ("digamma", reference.digamma, EITHER, 1e-12),
    ("erfc", reference.erfc, EITHER, 1e-300),
    ("erfcx", reference.erfcx, EITHER, 0),
    ("erfinv", reference.erfinv, np.concatenate([SHARES, -SHARES]), 0),
    ("ndtri", reference.ndtri, SHARES, 1e-15),
    ("ndtr", reference.ndtr, EITHER, 0),
    ("log_ndtr", reference.log_ndtr, np.concatenate([EITHER, -POSITIVE]), 1e-300),
    *((name, getattr(reference, name), EITHER, 0) for name in ("i0", "i1", "i0e", "i1e")),
    *((f"bessel_{name}", getattr(reference, name), POSITIVE, 3e-11) for name in ("j0", "j1", "y0", "y1")),
    *((f"modified_bessel_{name}", getattr(reference, name), POSITIVE, 0) for name in ("k0", "k1")),
]


@pytest.mark.parametrize(("name", "expected", "x", "atol"), CASES, ids=[case[0] for case in CASES])
def test_values_and_slopes(name, expected, x, atol):
    function = getattr(special, name)
    np.testing.assert_allclose(function(ebb.tensor(x)).numpy(), expected(x), rtol=1e-12, atol=atol)
    points = ebb.tensor([0.3, 0.6, 0.9], dtype=ebb.float64, requires_grad=True)
    assert ebb.autograd.gradcheck(function, [points])
    assert ebb.autograd.gradgradcheck(function, [points])


def test_erfinv_in_float32_over_several_blocks():
    y = np.concatenate([np.linspace(-1, 1, 70_001), 1 - np.geomspace(6e-8, 0.1, 500), [1e-30, 2]]).astype(
        np.float32
    )
    np.testing.assert_allclose(
        ebb.tensor(y).erfinv().numpy(), reference.erfinv(y.astype(np.float64)), rtol=1e-6
    )


@pytest.mark.parametrize("name", ["erfc", "erfcx", "ndtr", "log_ndtr", "ndtri"])
def test_the_shorter_forms_in_float32(name):
    x = np.concatenate([SHARES, np.linspace(0, 1, 5001)] if name == "ndtri" else [np.linspace(-15, 15, 5001)])
    x = np.concatenate([x, [np.inf, -np.inf, np.nan, 1e15, -1e15]]).astype(np.float32)
    with np.errstate(over="ignore"):
        expected = getattr(reference, name)(x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(getattr(special, name)(ebb.tensor(x)).numpy(), expected, 1e-6, 1e-37)


@pytest.mark.parametrize("name", ["gammaln", "digamma", "erfcx", "i1e", "bessel_j1"])
def test_an_element_does_not_depend_on_which_branches_the_others_take(name):
    function, x = getattr(special, name), ebb.tensor([-30.5, -0.5, 0.5, 30.5], dtype=ebb.float64)
    assert (
        function(x).tolist() == [function(each).item() for each in x] == ebb.compile(function, x)(x).tolist()
    )


@pytest.mark.parametrize("n", [1, 2, 5, 9])
def test_polygamma(n):
    found = special.polygamma(n, ebb.tensor(EITHER)).numpy()
    np.testing.assert_allclose(found, reference.polygamma(n, EITHER), rtol=1e-10)


def test_incomplete_gamma_functions():
    a, x = np.meshgrid(np.geomspace(1e-3, 3e3, 25), np.geomspace(1e-6, 4e3, 40))
    a, x = np.concatenate([a, a]), np.concatenate([x, a + 1])
    for ours, theirs in ((special.gammainc, reference.gammainc), (special.gammaincc, reference.gammaincc)):
        np.testing.assert_allclose(
            ours(ebb.tensor(a), ebb.tensor(x)).numpy(), theirs(a, x), rtol=1e-10, atol=1e-290
        )


@pytest.mark.parametrize(
    "name", ["gammaln", "erfc", "erfcx", "erfinv", "ndtri", "ndtr", "log_ndtr", "i0e", "entr"]
)
def test_poles_and_infinities(name):
    x = np.array([0.0, 1.0, -1.0, 2.0, np.inf, np.nan])
    found = getattr(special, name)(ebb.tensor(x)).numpy()
    np.testing.assert_allclose(found, getattr(reference, name)(x), rtol=1e-12)


SAMPLERS = {
    "exponential": (lambda x: x.exponential_(2), 0.5, 0.25),
    "geometric": (lambda x: x.geometric_(0.25), 4, 12),
    "log_normal": (lambda x: x.log_normal_(1, 0.5).log(), 1, 0.25),
    "cauchy": (lambda x: ((x.cauchy_(1, 2) - 1) / 2).atan(), 0, np.pi**2 / 12),
    "poisson": (lambda x: ebb.poisson(x + 3), 3, 3),
    "binomial": (lambda x: ebb.binomial(x + 10, x + 0.2), 2, 1.6),
    "gamma": (lambda x: ebb._standard_gamma(x + 2.5), 2.5, 2.5),
    "alpha_dropout": (lambda x: ebb.nn.functional.alpha_dropout(x.normal_(), 0.3, True), 0, 1),
    "rrelu": (lambda x: ebb.nn.functional.rrelu(x - 1, 0.2, 0.8, True), -0.5, 0.03),
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_samples_have_their_moments_and_follow_the_seed(name):
    draw, mean, variance = SAMPLERS[name]
    first, second = (ebb.manual_seed(1) and draw(ebb.zeros(40_000)) for _ in range(2))
    assert ebb.equal(first, second)
    assert first.mean().item() == pytest.approx(mean, abs=4 * (variance / 40_000) ** 0.5)
    assert first.var().item() == pytest.approx(variance, rel=0.06)


def test_a_gamma_sample_moves_with_its_concentration():
    a = ebb.tensor([0.05, 0.7, 3.0, 400.0], dtype=ebb.float64, requires_grad=True)
    ebb.manual_seed(0)
    (x := ebb._standard_gamma(a)).sum().backward()
    shape = a.detach().numpy()
    quantile = reference.gammainc(shape, x.detach().numpy())
    above, below = (reference.gammaincinv(shape * (1 + step), quantile) for step in (1e-6, -1e-6))
    np.testing.assert_allclose(a.grad.numpy(), (above - below) / (2e-6 * shape), rtol=1e-5)
