"""Fused attention and its backward pass against the formula, which PyTorch evaluates in float64."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import ebb

attention = ebb._ebb.scaled_dot_product_attention


def reference(arrays, incoming, mask=None, **options):
    operands = [torch.tensor(x.copy(), dtype=torch.float64, requires_grad=True) for x in arrays]
    if mask is not None:
        mask = torch.tensor(mask if mask.dtype == bool else mask.astype(np.float64))
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
        result = torch.nn.functional.scaled_dot_product_attention(*operands, mask, **options)
    result.backward(torch.tensor(incoming))
    return [result.detach().numpy(), *(x.grad.numpy() for x in operands)]


def fused(arrays, incoming, mask=None, threads=1, **options):
    before = ebb.get_num_threads()
    ebb.set_num_threads(threads)
    try:
        operands = [ebb.from_numpy(x).requires_grad_() for x in arrays]
        result = attention(*operands, None if mask is None else ebb.from_numpy(mask), **options)
        result.backward(ebb.from_numpy(incoming))
    finally:
        ebb.set_num_threads(before)
    return [result.detach().numpy(), *(x.grad.numpy() for x in operands)]


def check(arrays, incoming, **options):
    found = fused(arrays, incoming, **options)
    threaded = fused(arrays, incoming, threads=3, **options)
    for x, same, expected in zip(found, threaded, reference(arrays, incoming, **options), strict=True):
        np.testing.assert_array_equal(x, same)
        np.testing.assert_allclose(x, expected, rtol=1e-4, atol=1e-4)


def noise(random, *shape):
    order = random.permutation(len(shape)) if random.random() < 0.5 else np.arange(len(shape))
    return random.standard_normal([shape[axis] for axis in order], np.float32).transpose(np.argsort(order))


@settings(max_examples=80)
@given(st.integers(0, 10**6))
def test_values_and_gradients(seed):
    random = np.random.default_rng(seed)
    batch, kv_heads, group = random.integers(1, 4, 3)
    queries, keys = random.choice([1, 2, 7, 16, 49, 130, 270], 2)
    depth, value_depth = random.choice([1, 5, 32, 80], 2)
    kv_batch = random.choice([1, batch])
    arrays = [
        noise(random, batch, kv_heads * group, queries, depth),
        noise(random, kv_batch, kv_heads, keys, depth),
        noise(random, kv_batch, kv_heads, keys, value_depth),
    ]
    options = [
        {},
        {"is_causal": True},
        {"mask": noise(random, queries, keys) > -0.3},
        {"mask": noise(random, batch, 1, 1, keys), "scale": 0.1},
        {"mask": noise(random, queries, 1)},
    ][seed % 5]
    check(arrays, noise(random, batch, kv_heads * group, queries, value_depth), enable_gqa=True, **options)


@pytest.mark.parametrize(("leading", "shared"), [((), ()), ((3,), ()), ((2, 1, 3), (4, 1)), ((1,), (2, 3))])
def test_leading_axes_broadcast(leading, shared):
    random = np.random.default_rng(0)
    arrays = [noise(random, *leading, 5, 4), noise(random, *shared, 6, 4), noise(random, *shared, 6, 3)]
    both = np.broadcast_shapes(leading, shared)
    check(arrays, noise(random, *both, 5, 3), mask=noise(random, *both, 5, 6))


@pytest.mark.parametrize(("queries", "keys", "depth"), [(0, 3, 4), (3, 0, 4), (3, 4, 0)])
def test_empty_axes(queries, keys, depth):
    random = np.random.default_rng(0)
    arrays = [
        noise(random, 1, 2, queries, depth),
        noise(random, 1, 2, keys, depth),
        noise(random, 1, 2, keys, 3),
    ]
    check(arrays, noise(random, 1, 2, queries, 3), scale=1.0)


@pytest.mark.parametrize("operand", range(4))
def test_causality_does_not_hide_nan(operand):
    arrays = np.random.default_rng(0).standard_normal((4, 1, 2, 100, 8), np.float32)
    arrays[operand, 0, 0, 90 if operand in (1, 2) else 3, 1] = np.nan
    check(list(arrays[:3]), arrays[3], is_causal=True)


def test_merging_the_heads_is_a_view():
    result = attention(*[ebb.ones(2, 5, 3, 4).transpose(1, 2)] * 3)
    assert result.transpose(1, 2).is_contiguous()


def test_dropout_zeroes_weights_and_rescales_the_rest():
    ebb.manual_seed(0)
    weights = attention(ebb.zeros(200, 4), ebb.zeros(50, 4), ebb.eye(50), dropout_p=0.2).numpy()
    np.testing.assert_allclose(weights[weights > 0], 1 / 50 / 0.8, rtol=1e-6)
    assert (weights == 0).mean() == pytest.approx(0.2, abs=0.02)


@pytest.mark.parametrize(
    ("shapes", "options", "message"),
    [
        ([(2, 3), (4, 5), (4, 3)], {}, "differ in their last axis"),
        ([(2, 3), (4, 3), (5, 3)], {}, "differ in length"),
        ([(3,), (4, 3), (4, 3)], {}, "at least two axes"),
        ([(4, 2, 3), (2, 2, 3), (2, 2, 3)], {}, "broadcast"),
        ([(4, 2, 3), (3, 2, 3), (3, 2, 3)], {"enable_gqa": True}, "must divide"),
        ([(2, 3), (4, 3), (4, 3), (2, 5)], {}, r"a mask of \[2,5\] does not broadcast to scores of \[2,4\]"),
        ([(2, 3)] * 3, {"dropout_p": 2.0}, "between 0 and 1"),
    ],
)
def test_refuses(shapes, options, message):
    with pytest.raises(ebb.Error, match="scaled_dot_product_attention: .*" + message):
        attention(*(ebb.ones(shape) for shape in shapes), **options)


@pytest.mark.parametrize("seed", range(60))
def test_a_query_has_the_same_bits_beside_any_others(seed):
    random = np.random.default_rng(seed)
    queries, keys = 53, random.choice([3, 40, 64, 150])
    depth, value_depth = random.choice([3, 8, 15, 40, 150], 2)
    group = random.choice([1, 3, 6])
    query = noise(random, 2, 2 * group, queries, depth)
    key, value = noise(random, 2, 2, keys, depth), random.standard_normal((2, 2, keys, value_depth), "f4")
    mask = np.where(noise(random, 2, 2 * group, queries, keys) > 1, -np.inf, noise(random, queries, keys))
    mask[0, :, 1], mask[1, 1, 2, 0] = -np.inf, np.nan
    value[0, 1, 2, 0] = np.inf
    scale = random.choice([0.2, 1, 1.5])

    def rows(count):
        operands = (query[:, :, :count], key, value, mask[:, :, :count])
        return attention(*map(ebb.from_numpy, operands), scale=scale, enable_gqa=True).numpy()

    whole = rows(queries)
    assert not whole[0, :group, 1].any()
    for count in (1, 2, 4, 5, 9, 17, 33):
        np.testing.assert_array_equal(rows(count), whole[:, :, :count])


def test_many_light_keys_beside_a_heavy_one_keep_their_weight():
    scores = np.full((1, 20_000), np.log(4e-8), np.float32)
    scores[0, 0] = 0
    value = (np.arange(20_000) == 0).astype(np.float32)[:, None]
    found = attention(ebb.zeros(9, 1), ebb.zeros(20_000, 1), ebb.from_numpy(value), ebb.from_numpy(scores))
    # One rounding for each chunk of 64 keys, and for each key of the first. One long sum would lose 8e-4.
    bound = (20_000 / 64 + 64) * 2.0**-24
    np.testing.assert_allclose(found.numpy(), 1 / np.exp(scores.astype(np.float64)).sum(), rtol=bound)
