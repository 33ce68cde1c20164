"""Distributions, and what a seed fixes. Bounds are five standard errors, or their like."""

import math

import numpy as np
import pytest

import ebb
from ebb import _ebb
from ebb.nn import functional as F

COUNT = 200_000


@pytest.fixture(autouse=True)
def _seeded():
    ebb.manual_seed(7)


def distance_from(cdf, x):
    """Kolmogorov's statistic, times the root of the count: above 2 once in 1,500 times."""
    values = np.sort(x.double().numpy())
    return np.abs(cdf(values) - np.arange(0.5, len(values)) / len(values)).max() * math.sqrt(len(values))


def assert_frequencies(draws, probabilities):
    expected = np.asarray(probabilities) * draws.numel()
    found = np.bincount(draws.numpy().ravel(), minlength=len(expected))
    assert np.all(np.abs(found - expected) <= 5 * np.sqrt(expected))


def threefry(counter, key, rounds=13):
    """Threefry-4x32, after Salmon, Moraes, Dror and Shaw (2011)."""
    rotations = [(10, 26), (11, 21), (13, 27), (23, 5), (6, 20), (17, 11), (25, 10), (18, 20)]
    key = [*key, 0x1BD11BDA ^ key[0] ^ key[1] ^ key[2] ^ key[3]]
    x = [(c + k) % 2**32 for c, k in zip(counter, key, strict=False)]
    for r in range(rounds):
        for (a, b), n in zip([(0, 3), (2, 1)] if r % 2 else [(0, 1), (2, 3)], rotations[r % 8], strict=True):
            x[a] = (x[a] + x[b]) % 2**32
            x[b] = (x[b] << n | x[b] >> 32 - n) % 2**32 ^ x[a]
        if r % 4 == 3:
            turn = r // 4 + 1
            x = [(x[i] + key[(turn + i) % 5] + turn * (i == 3)) % 2**32 for i in range(4)]
    return x


def test_the_stream_is_threefry_on_every_instruction_set():
    assert threefry([0] * 4, [0] * 4) == [0x531C7E4F, 0x39491EE5, 0x2C855A92, 0x3D6ABF9A]
    ebb.manual_seed(5 << 32 | 9)
    ebb.rand(1)
    words = [threefry([i % 16, i // 64, 0, 0], [9, 5, 1, 0])[i // 16 % 4] for i in range(130)]
    assert ebb.rand(130).tolist() == [(word >> 8) / 2**24 for word in words]


@pytest.mark.parametrize("dtype", [ebb.float32, ebb.float64])
def test_uniform_and_normal(dtype):
    assert distance_from(lambda x: x, ebb.rand(COUNT, dtype=dtype)) < 2
    normal = ebb.randn(COUNT, dtype=dtype)
    assert distance_from(np.vectorize(lambda x: math.erfc(-x / math.sqrt(2)) / 2), normal) < 2
    for lag in (1, 16, 32, 64):
        for x in (normal, (normal.square() - 1) / math.sqrt(2)):
            assert abs((x[lag:] * x[:-lag]).mean().item()) < 5 / math.sqrt(COUNT)


@pytest.mark.parametrize("dtype", [ebb.float16, ebb.bfloat16])
def test_rounding_never_gives_one(dtype):
    assert 0.99 < ebb.rand(COUNT, dtype=dtype).max().item() < 1


def test_fills():
    assert distance_from(lambda x: (x + 1) / 4, ebb.empty(COUNT).uniform_(-1, 3)) < 2
    x = ebb.empty(COUNT).normal_(3, 0.5)
    assert (x.mean().item(), x.std().item()) == pytest.approx((3, 0.5), abs=0.006)


def test_discrete_distributions():
    assert_frequencies(ebb.randint(-3, 4, (COUNT,)) + 3, [1 / 7] * 7)
    assert_frequencies((ebb.randint(-(2**63), 2**63 - 1, (COUNT,)) > 0).long(), [0.5, 0.5])
    assert_frequencies(ebb.bernoulli(ebb.full((COUNT,), 0.2)).long(), [0.8, 0.2])
    assert_frequencies(ebb.stack([ebb.randperm(4)[0] for _ in range(2000)]), [0.25] * 4)
    assert sorted(ebb.randperm(1000).tolist()) == list(range(1000))
    weights = ebb.tensor([0.0, 1, 0, 3, 4, 0])
    assert_frequencies(ebb.multinomial(weights, COUNT, True), weights.numpy() / 8)
    draws = ebb.multinomial(weights.expand(20_000, 6), 3)
    assert_frequencies(draws[:, 0], weights.numpy() / 8)
    assert (draws.sort(1)[0] == ebb.tensor([1, 3, 4])).all()


@pytest.mark.parametrize("dtype", [ebb.float32, ebb.float64])
def test_dropout_and_its_gradient_share_a_mask(dtype):
    x = ebb.ones(COUNT + 3, dtype=dtype, requires_grad=True)
    y = F.dropout(x, 0.2)
    y.sum().backward()
    assert set(y.tolist()) == {0, 1.25}
    assert_frequencies((y > 0).long(), [0.2, 0.8])
    assert (x.grad == y).all()
    assert not F.dropout(x, 1.0).any()


def test_the_state_fixes_the_numbers_on_any_threads():
    def draw(threads):
        ebb.set_rng_state(state)
        ebb.set_num_threads(threads)
        return ebb.cat([ebb.randn(50_001), F.dropout(ebb.rand(50_001), 0.5)])

    state, before = ebb.get_rng_state(), ebb.get_num_threads()
    try:
        assert (draw(1) == draw(3)).all()
    finally:
        ebb.set_num_threads(before)
    assert not (ebb.rand(10) == ebb.rand(10)).any()


def test_a_trace_neither_folds_nor_merges_draws():
    first, second = _ebb.run_traced(lambda xs: [ebb.rand(4), ebb.rand(4)], [ebb.zeros(1)], False, True)
    assert not (first == second).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ebb.multinomial(ebb.tensor([1, -1.0]), 1), "row 0 has the weight -1"),
        (
            lambda: ebb.multinomial(ebb.tensor([[1, 1.0], [0, 1]]), 2),
            "row 1 has 1 positive weights, but needs 2",
        ),
        (lambda: ebb.randint(3, 3, (1,)), r"\[3, 3\) is empty"),
        (lambda: ebb.randint(0, 257, (1,), dtype=ebb.uint8), "does not fit in uint8"),
        (lambda: ebb.rand(1, dtype=ebb.int32), "must be floating"),
        (lambda: F.dropout(ebb.ones(1), math.nan), "between 0 and 1"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(ebb.Error, match=message):
        call()
