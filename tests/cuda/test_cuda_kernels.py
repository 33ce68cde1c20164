"""What the samples are too small or too tame for: several blocks, ragged ends, NaN and bad indices."""

import itertools
import math

import numpy as np
import pytest
from against_cpu import agree, close, with_gradients

import ebb
from ebb import randint, randn
from ebb.nn import functional
from samples import ANY

SPECIAL = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    -2.5,
    3.0,
    -3.0,
    30.0,
    -30.0,
    1e30,
    -1e30,
    math.inf,
    -math.inf,
    math.nan,
]


def test_every_conversion():
    values = ebb.tensor(
        [*SPECIAL, 255.9, 65520.0, 2.0**31, 2.0**63, 1 + 2.0**-11 + 2.0**-40], dtype=ebb.float64
    )
    dtypes = [getattr(ebb, name) for name in ANY]
    for source in dtypes:
        agree(
            lambda x: [x.to(dtype) for dtype in dtypes], values.to(source), tolerance=0, context=str(source)
        )


@pytest.mark.parametrize("dtype", [ebb.uint8, ebb.float16, ebb.float32, ebb.int64])
def test_permuted_copies(dtype):
    x = randint(200, (3, 37, 2, 48)).to(dtype)
    orders = list(itertools.permutations(range(4)))
    agree(lambda x: [x.permute(order).contiguous() for order in orders], x, tolerance=0)
    agree(lambda x: [x[..., start:].contiguous() for start in (1, 2, 4, 8, 16)], x, tolerance=0)


def test_split_and_stack_of_many_pieces():
    x = randn(5, 70, 6)
    agree(with_gradients(lambda x: ebb.stack(x.unbind(1)[::-1], 2)), x, tolerance=0)
    agree(lambda x: ebb.cat(x.split([1, 0, 30, 30, 9], 1)[::-1], 1), x, tolerance=0)


def test_the_pieces_of_a_stack_share_launches(counted):
    pieces = randn(5, 70, 6).to("cuda").unbind(1)
    assert counted(lambda: ebb.stack(pieces))["kernels"] == 3


def test_too_many_axes_that_cannot_be_merged_are_refused():
    x = ebb.zeros([2] * 13).to("cuda")
    with pytest.raises(ebb.Error, match="13 axes that cannot be merged"):
        x.permute(list(reversed(range(13)))).contiguous()


UNARY = "abs sign floor ceil round trunc sqrt rsqrt reciprocal exp expm1 log log1p erf sin atan sinh"
UNARY += " relu sigmoid tanh"


@pytest.mark.parametrize("dtype", [ebb.float32, ebb.float64])
def test_special_values(dtype):
    x = ebb.tensor(SPECIAL, dtype=dtype)
    for function in [*(getattr(ebb, name) for name in UNARY.split()), functional.softplus, functional.elu]:
        # One at a time, so that each is judged by its own size.
        agree(lambda x, function=function: function(x).unbind(), x, context=function.__name__)
    exact = [ebb.maximum, ebb.minimum, ebb.div, ebb.fmod, ebb.remainder, ebb.eq, ebb.ne, ebb.le]
    agree(lambda x: [function(x[:, None], x) for function in exact], x, tolerance=0)
    agree(
        lambda x: [x.sort().indices, x.sort(descending=True).indices, x.argmax(), x.argmin(), x.amax()],
        x,
        tolerance=0,
    )


@pytest.mark.parametrize("shape", [(40_001,), (129, 3), (7, 260), (3, 5, 8, 9)])
def test_broadcasting_over_many_blocks(shape):
    def call(x, row, mask):
        return ebb.where(mask, x * row, x[..., :1]), x > row, x.transpose(0, -1) + 1

    agree(call, randn(shape), randn(shape[-1]), randn(shape) > 0, tolerance=0)


@pytest.mark.parametrize("shape", [(70_001,), (3, 9001), (9001, 3), (600, 70), (20, 33, 50), (3000, 2, 5)])
def test_reductions(shape):
    def call(x, whole):
        axes = [*range(x.ndim), tuple({0, x.ndim - 1})]
        return [
            *(reduce(x, axis) for axis in axes for reduce in (ebb.sum, ebb.var, ebb.amax)),
            *(
                reduce(whole, axis)
                for axis in axes[:-1]
                for reduce in (ebb.argmax, ebb.argmin, ebb.sum, ebb.cumsum)
            ),
            x.cumsum(-1),
        ]

    agree(call, randn(shape) + 100, randint(50, shape))


@pytest.mark.parametrize("shape", [(300, 3), (70, 33), (9, 384), (3, 1025), (2, 5000)])
def test_norms_and_softmax(shape):
    def call(x, weight, bias):
        row = weight.shape
        return (
            functional.layer_norm(x, row, weight, bias),
            functional.rms_norm(x, row, weight),
            x.softmax(1),
            x.log_softmax(1),
        )

    agree(with_gradients(call), 3 * randn(shape) + 5, randn(shape[1]), randn(shape[1]), tolerance=1e-4)
    agree(with_gradients(lambda x: (x.softmax(0), x.log_softmax(0))), randn(shape))


def test_softmax_of_masked_and_broken_rows():
    x = randn(5, 40)
    x[0], x[1, 3:], x[2, 7], x[3, 9] = -math.inf, -math.inf, math.nan, math.inf
    agree(lambda x: (x.softmax(1), x.log_softmax(1)), x)


@pytest.mark.parametrize("length", [1, 31, 32, 33, 64, 100, 2500])
def test_sorting_is_stable(length):
    def call(x):
        return (
            *x.sort(stable=True),
            *x.sort(dim=0, descending=True, stable=True),
            *x.topk(min(length, 5)),
            x.nonzero(),
        )

    agree(call, randint(-5, 5, (3, length)).float(), tolerance=0)


def test_repeated_indices_are_summed_in_the_order_of_the_cpu():
    ids = randint(20, (700,))
    agree(lambda x, ids, rows: x.index_add(0, ids, rows), randn(20, 36), ids, randn(700, 36), tolerance=0)
    agree(
        with_gradients(lambda table, ids: functional.embedding(ids, table)),
        randn(20, 8),
        ids.view(7, 100),
        tolerance=0,
    )
    for axis, reduce in itertools.product((0, 1), ("sum", "prod", "amax")):
        agree(
            lambda x, index, source, axis=axis, reduce=reduce: x.scatter_reduce(axis, index, source, reduce),
            *(randn(50, 45), randint(9, (50, 40)), randn(50, 40)),
            tolerance=0,
        )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda x, i: x.index_select(0, i),
            "index_select: index 1000000 is out of range for an axis of size 4",
        ),
        (lambda x, i: functional.embedding(-i, x), "embedding: index -1000000 is out of range"),
        (lambda x, i: x.gather(1, i.view(2, 1)), "gather: index 1000000"),
        (lambda x, i: x.index_add(0, i, x[:2]), "index_update: index 1000000"),
        (lambda x, i: x.scatter(1, i.view(2, 1), x), "scatter: index 1000000"),
        (lambda x, i: x[i, i], "index 1000000"),
        (lambda x, i: 1 // i, "integer division by zero"),
        (lambda x, i: functional.embedding_bag(i * 0, x, i), "do not divide a list of 2 entries"),
        (lambda x, i: ebb.multinomial(-x, 1), "multinomial: row . needs finite weights"),
    ],
)
def test_bad_input_raises_and_the_device_goes_on(call, message):
    x, index = ebb.ones(4, 3).to("cuda"), ebb.tensor([0, 1_000_000]).to("cuda")
    with pytest.raises(ebb.Error, match=message):
        call(x, index).cpu()
    assert x.sum().item() == 12


def test_random_numbers_are_those_of_the_cpu():
    def exact(x):
        uniform = [
            ebb.rand(1001, dtype=dtype) for dtype in (ebb.bfloat16, ebb.float16, ebb.float32, ebb.float64)
        ]
        return *uniform, randint(-(2**62), 2**62, (333,)), functional.dropout(x, 0.3), ebb.randperm(200)

    agree(exact, randn(20_001), tolerance=0)
    agree(lambda: (randn(20_001), randn(333, dtype=ebb.float64)))


@pytest.mark.parametrize("dtype", [ebb.float32, ebb.float64, ebb.int32])
def test_products_of_any_strides(dtype):
    def call(a, b, bias):
        return [
            a @ b,
            a @ b[0, 0],
            a[0, 0] @ b,
            a[:, :1] @ b[:1],
            a.mT @ a,
            a.transpose(0, 1) @ b[0, 0],
            a[..., 1:] @ b[..., 1:, 1:],
            a[..., ::2] @ b[..., ::2, :],
            a[..., :1, :].expand_as(a) @ b,
            a[..., :1] @ b[..., :1, :],
            a[..., :0] @ b[..., :0, :],
            functional.linear(a, b[0, 0].T, bias),
            functional.linear(a[0, 0, 0], b[0, 0].T[1:], bias[1:]),
        ]

    agree(call, *((3 * randn(shape)).to(dtype) for shape in [(2, 3, 17, 12), (2, 3, 12, 20), (20,)]))


def test_more_matrices_than_a_grid_takes():
    agree(ebb.matmul, randn(66_000, 1, 2), randn(66_000, 2, 1))


CONVOLUTIONS = [
    ((2, 8, 9, 10), (12, 8, 3, 3), {"padding": 1}),
    ((2, 3, 16, 15), (8, 3, 7, 7), {"stride": 2, "padding": 3}),
    ((2, 8, 8, 8), (4, 8, 1, 1), {}),
    ((2, 8, 8, 8), (4, 8, 1, 1), {"stride": 2}),
    ((2, 8, 9, 9), (6, 4, 3, 2), {"groups": 2, "dilation": 2}),
    ((3, 40, 20, 21), (40, 1, 3, 3), {"groups": 40, "padding": 1}),
    ((2, 4, 9, 9), (12, 1, 5, 3), {"groups": 4, "stride": (2, 3), "dilation": (1, 2), "padding": 2}),
    ((2, 4, 7, 7), (4, 4, 4, 2), {"padding": "same"}),
    ((2, 4, 30), (6, 4, 5), {"stride": 3}),
    ((1, 4, 5, 6, 7), (2, 4, 3, 2, 3), {"padding": (1, 0, 2)}),
]


@pytest.mark.filterwarnings("ignore:.*same")
@pytest.mark.parametrize(("shape", "weight", "options"), CONVOLUTIONS)
def test_convolutions(shape, weight, options):
    convolve = getattr(functional, f"conv{len(shape) - 2}d")
    for dtype in (ebb.float32, ebb.float64):
        inputs = [randn(sizes, dtype=dtype) for sizes in (shape, weight, weight[:1])]
        agree(with_gradients(lambda *operands: convolve(*operands, **options)), *inputs)


def test_misaligned_and_cropped_convolutions():
    def call(x, weight):
        x = x[1:].view(2, 6, 6, 4).permute(0, 3, 1, 2)
        widened = functional.conv_transpose2d(x, weight, stride=3, output_padding=2)
        return (
            functional.conv2d(x, weight, padding=1),
            widened,
            functional.conv_transpose2d(x, weight, padding=3),
        )

    agree(with_gradients(call), randn(289), randn(4, 4, 3, 3))


@pytest.mark.parametrize(
    ("weight", "groups", "library"),
    [((8, 8, 3, 3), 1, "convolutions"), ((8, 8, 1, 1), 1, "products"), ((8, 1, 3, 3), 8, None)],
)
def test_who_computes_a_convolution_and_its_gradients(counted, weight, groups, library):
    x, weight = randn(2, 8, 8, 8).to("cuda"), randn(weight).to("cuda")
    stride = 1 if library == "products" else 2
    calls = counted(
        lambda: with_gradients(lambda x, w: functional.conv2d(x, w, stride=stride, groups=groups))(x, weight)
    )
    assert {name: calls[name] for name in ("convolutions", "products") if calls[name]} == (
        {library: 3} if library else {}
    )


@pytest.mark.parametrize("size", [(40, 3), (7, 50)])
def test_resizing(size):
    def call(x):
        plain = [functional.interpolate(x, size, mode=mode) for mode in ("nearest", "bilinear", "bicubic")]
        return *plain, functional.interpolate(x, size, mode="bicubic", antialias=True)

    agree(with_gradients(call), randn(2, 3, 23, 19))


def test_pooling():
    def call(x):
        return [
            *functional.max_pool2d(x, 3, 2, 1, return_indices=True),
            functional.max_pool2d(x, (2, 3), 1, 1, dilation=2, ceil_mode=True),
            functional.avg_pool2d(x, 3, 2, 1, ceil_mode=True),
            functional.avg_pool2d(x, 4, 3, 2, ceil_mode=True, count_include_pad=False),
            functional.adaptive_avg_pool2d(x, (5, 31)),
            functional.adaptive_max_pool2d(x, (20, 3)),
            functional.max_pool3d(x[None], 2),
        ]

    x = randint(6, (2, 5, 17, 14)).float()
    agree(with_gradients(call), x)
    x[0, 0, 3, 3], x[1] = math.nan, -math.inf
    agree(lambda x: functional.max_pool2d(x, 3, 2, 1, return_indices=True), x, tolerance=0)


@pytest.mark.parametrize(
    ("queries", "keys", "depth", "value_depth"),
    [(1, 200, 32, 32), (64, 64, 64, 64), (130, 70, 40, 7), (65, 129, 80, 130)],
)
@pytest.mark.parametrize("masking", ["none", "causal", "mask"])
def test_attention(queries, keys, depth, value_depth, masking):
    def call(query, key, value, mask):
        mask = mask if masking == "mask" else None
        return functional.scaled_dot_product_attention(
            query, key, value, mask, is_causal=masking == "causal", enable_gqa=True
        )

    mask = randn(2, 1, queries, keys) > 0
    mask[0, 0, 0], mask[1, ..., :66] = False, False
    query = 3 * randn(2, queries, 4, depth).transpose(1, 2)
    agree(
        with_gradients(call),
        query,
        randn(2, 2, keys, depth),
        randn(2, 2, keys, value_depth),
        mask,
        tolerance=1e-4,
    )


def test_the_same_call_gives_the_same_bits():
    def call(x, table, ids):
        attended = functional.scaled_dot_product_attention(x, x, x)
        return functional.layer_norm(attended, [8], table[0]), x.sum(), functional.embedding(ids, table)

    inputs = [x.to("cuda") for x in (randn(2, 2, 300, 8), randn(5, 8), randint(5, (900,)))]
    close(with_gradients(call)(*inputs), with_gradients(call)(*inputs), tolerance=0)


@pytest.mark.parametrize("seed", range(20))
def test_random_views(seed):
    """Slices, permutations and broadcasts of a random shape, through a copy, a function and a reduction."""
    rng = np.random.default_rng(seed)
    shape = rng.choice([1, 2, 3, 4, 8, 17, 32], rng.integers(1, 5)).tolist()
    order, axis = rng.permutation(len(shape)).tolist(), int(rng.integers(len(shape)))
    cuts = tuple(
        slice(int(rng.integers(size) * rng.integers(2)), None, int(rng.integers(1, 3))) for size in shape
    )

    def call(x):
        view = x[cuts].permute(order)
        return (
            view.contiguous(),
            view * view.narrow(axis, 0, 1),
            view.sum(axis),
            view.double(),
            view.flip(axis),
        )

    agree(call, randint(-9, 9, shape).float(), tolerance=0)
