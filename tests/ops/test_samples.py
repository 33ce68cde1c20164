"""Every check that applies to all operators, driven by the tables in tests/samples."""

import contextlib
import itertools
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch

import ebb
from ebb import _ebb
from samples import ANY, FLOATING, all_samples

SAMPLES = all_samples()
# Relative to the largest element of the expected result.
TOLERANCE = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 2e-5, "float64": 1e-10}
# What the reference computes in, where PyTorch would round more or lacks the operator.
WIDER = dict.fromkeys(FLOATING, "float64") | dict.fromkeys(("uint16", "uint32", "uint64"), "int64")


def samples_where(condition=lambda sample: True):
    chosen = {name: sample for name, sample in SAMPLES.items() if condition(sample)}
    return pytest.mark.parametrize("sample", chosen.values(), ids=chosen.keys())


def listed(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def run(sample, *inputs):
    ebb.manual_seed(0)
    return listed(sample.call(ebb, *inputs))


def tensors(arrays):
    return [ebb.tensor(array) for array in arrays]


def dtype_name(x):
    return str(x.dtype).partition(".")[2]


def values_of(x):
    x = x.detach()
    return (x.double() if x.is_floating_point() else x).numpy()


def run_reference(sample, arrays, dtype):
    inputs = []
    for array, spec in zip(arrays, sample.inputs, strict=True):
        exact = array.astype("float32") if array.dtype.name == "bfloat16" else array.copy()
        inputs.append(torch.from_numpy(exact).to(getattr(torch, spec.dtype or dtype)))
    with warnings.catch_warnings(action="ignore"):
        return listed((sample.reference or sample.call)(torch, *inputs))


def assert_close(actual, expected, context="", tolerance=None):
    assert [tuple(x.shape) for x in actual] == [tuple(x.shape) for x in expected], context
    for i, (x, y) in enumerate(zip(actual, expected, strict=True)):
        got, wanted, message = values_of(x), values_of(y), f"{context}, output {i}"
        if not x.is_floating_point():
            np.testing.assert_array_equal(got, wanted.astype(got.dtype), message)
            continue
        limit = max(tolerance or 0, TOLERANCE[dtype_name(x)])
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(got, wanted, limit, limit * max(scale, 1e-2), err_msg=message)


def assert_like_reference(sample, arrays, dtype):
    actual = run(sample, *tensors(arrays))
    try:
        expected = run_reference(sample, arrays, dtype)
    except (RuntimeError, TypeError):
        if dtype not in WIDER:
            raise
    else:
        assert list(map(dtype_name, actual)) == list(map(dtype_name, expected)), dtype
    if dtype in WIDER:
        try:
            expected = run_reference(sample, arrays, WIDER[dtype])
        except RuntimeError:  # An input with a dtype of its own must match the others.
            expected = run_reference(sample, arrays, dtype)
    if sample.random:
        assert [tuple(x.shape) for x in actual] == [tuple(x.shape) for x in expected]
    else:
        assert_close(actual, expected, dtype, TOLERANCE.get(dtype))


def differentiable(sample):
    return [i for i, x in enumerate(sample.inputs) if x.dtype is None]


def like(x, seed):
    """Random values of the type of x. The first size may be symbolic."""
    rows = ebb.arange(x.numel(), dtype=ebb.float64).reshape(x.shape)
    return (rows * 1.7 + seed + 0.3).sin().to(x.dtype)


def pull_back(function, inputs, positions, cotangents=None, create_graph=False):
    """The gradients of the inputs at `positions`, given those of the floating outputs."""
    inputs = list(inputs)
    for i in positions:
        inputs[i] = inputs[i] if inputs[i].requires_grad else inputs[i].detach().requires_grad_()
    outputs = [y for y in function(*inputs) if y.is_floating_point()]
    cotangents = cotangents or [like(y, i) for i, y in enumerate(outputs)]
    pairs = [(y, g) for y, g in zip(outputs, cotangents, strict=True) if y.requires_grad]
    variables = [inputs[i] for i in positions]
    if not pairs:
        return [ebb.zeros_like(x) for x in variables]
    outputs, cotangents = zip(*pairs, strict=True)
    return list(ebb.autograd.grad(outputs, variables, cotangents, None, create_graph, materialize_grads=True))


def gradients(sample, inputs, positions=None, **options):
    return pull_back(lambda *xs: run(sample, *xs), inputs, positions or differentiable(sample), **options)


def check_by_finite_differences(function, inputs, positions, step=1e-6):
    """Along a random direction for each input, which any wrong entry of the Jacobian would show in."""

    def scalar(*xs):
        outputs = [y.detach() for y in function(*xs) if y.is_floating_point()]
        return sum((y * like(y, i)).nan_to_num(0, 0, 0).sum().item() for i, y in enumerate(outputs))

    rng = np.random.default_rng(1)
    for i, gradient in zip(positions, pull_back(function, inputs, positions), strict=True):
        direction = ebb.tensor(rng.standard_normal(inputs[i].shape), dtype=ebb.float64)
        ahead, behind = (
            scalar(*inputs[:i], inputs[i] + h * direction, *inputs[i + 1 :]) for h in (step, -step)
        )
        slope = (gradient * direction).sum().item()
        assert slope == pytest.approx((ahead - behind) / (2 * step), rel=1e-5, abs=1e-6), f"input {i}"


def layouts(array):
    """The same values with other strides."""
    yield np.asfortranarray(array).reshape(array.shape)
    if array.ndim:
        yield np.flip(np.flip(array).copy())
        yield np.repeat(array, 2, -1)[..., ::2]
        yield np.moveaxis(np.moveaxis(array, min(1, array.ndim - 1), -1).copy(), -1, min(1, array.ndim - 1))
    else:
        yield from [array] * 3


def described_operators():
    """The first string of each descriptor in src/ops, the two that a template chooses between, and the
    names of the activations' fused gradients."""
    sources = "".join(file.read_text() for file in (Path(__file__).parents[2] / "src/ops").rglob("*.cc"))
    starts = re.findall(r'^constexpr Operator k\w+\b[^";]*("\w+"(?: : "\w+")?)', sources, re.MULTILINE)
    starts += re.findall(r'through<("\w+")', sources)
    return set(re.findall(r"\w+", " ".join(starts)))


# No public function calls these. The tests of tracing, reversible layers, and quantised and language models
# reach them.
INTERNAL = {
    *("sizes", "integer_matmul", "byte_convolution", "quantize_dynamically", "max_pool_bytes"),
    *("add_fixed_point", "hash_words"),
    *("forest", "support_sums", "squared_distances", "contests"),
    *("block_linear", "block_lookup", "dequantize_blocks", "cached_attention"),
    *("token_spans", "token_indices", "span_attention", "span_attention_backward"),
    *("sort_rows", "sample_plane", "to_device"),
}


def test_every_operator_has_samples():
    covered = {name for sample in SAMPLES.values() for name in sample.names}
    for sample in SAMPLES.values():
        if sample.derivatives:
            covered |= operators_called(sample) - operators_called(sample, backward=False)
    assert sorted(described_operators() ^ covered) == sorted(INTERNAL)


def operators_called(sample, backward=True):
    inputs = tensors(sample.arrays(sample.usual_dtype))
    called = _ebb.operators_called(lambda: run(sample, *inputs))
    if backward and sample.derivatives and differentiable(sample) and sample.usual_dtype in FLOATING:
        for create_graph in (False, True)[: sample.derivatives]:
            called |= _ebb.operators_called(lambda c=create_graph: gradients(sample, inputs, create_graph=c))
    return called


@samples_where()
def test_it_calls_the_operators_that_it_names(sample):
    assert set(sample.names) <= operators_called(sample)


@samples_where()
def test_declared_dtypes_agree_with_the_reference(sample):
    for dtype in sample.dtypes:
        assert_like_reference(sample, sample.arrays(dtype), dtype)


@samples_where(differentiable)
def test_other_dtypes_raise(sample):
    for dtype in sorted(set(ANY) - set(sample.dtypes)):
        with pytest.raises(ebb.Error):
            run(sample, *tensors(sample.arrays(dtype)))
            pytest.fail(f"{dtype} works, but is not declared")


def has_gradient(sample, order=1):
    return sample.derivatives >= order and "float64" in sample.dtypes and differentiable(sample)


@samples_where(has_gradient)
def test_first_derivatives(sample):
    inputs, positions = tensors(sample.arrays("float64")), differentiable(sample)
    check_by_finite_differences(lambda *xs: run(sample, *xs), inputs, positions)
    together = gradients(sample, inputs)
    for i, expected in zip(positions, together, strict=True):
        assert_close(gradients(sample, inputs, [i]), [expected], f"input {i} alone")


@samples_where(has_gradient)
def test_gradients_in_narrower_dtypes(sample):
    for dtype in sorted(set(sample.dtypes) & {"float32", "bfloat16"}):
        inputs = tensors(sample.arrays(dtype))
        actual = gradients(sample, inputs)
        assert {dtype_name(x) for x in actual} == {dtype}
        if dtype == "float32" and not sample.random:
            wide = [x if spec.dtype else x.double() for x, spec in zip(inputs, sample.inputs, strict=True)]
            assert_close(actual, gradients(sample, wide), dtype, 1e-4)


@samples_where(lambda sample: has_gradient(sample, 2))
def test_second_derivatives(sample):
    inputs, count = tensors(sample.arrays("float64")), len(sample.inputs)
    assert_close(gradients(sample, inputs, create_graph=True), gradients(sample, inputs), "recorded")
    cotangents = [like(y, i) for i, y in enumerate(y for y in run(sample, *inputs) if y.is_floating_point())]
    check_by_finite_differences(
        lambda *xs: gradients(sample, xs[:count], cotangents=xs[count:], create_graph=True),
        inputs + cotangents,
        differentiable(sample) + list(range(count, count + len(cotangents))),
    )


@samples_where(lambda sample: sample.inputs)
def test_strided_inputs(sample):
    arrays = sample.arrays(sample.usual_dtype)
    broadcast = [
        np.broadcast_to(array[:1], array.shape) if array.ndim > 1 and spec.values is None else array
        for array, spec in zip(arrays, sample.inputs, strict=True)
    ]
    for number, variant in enumerate([*zip(*map(layouts, arrays), strict=True), broadcast]):
        strided, dense = [ebb.from_numpy(x) for x in variant], tensors(x.copy(order="C") for x in variant)
        assert_close(run(sample, *strided), run(sample, *dense), f"layout {number}")
        assert_close(strided, dense, "the inputs afterwards")
        if has_gradient(sample) and variant is not broadcast:
            outputs = [y for y in run(sample, *dense) if y.is_floating_point()]
            cotangents = [like(y, i).numpy() for i, y in enumerate(outputs)]
            cotangents = [
                ebb.from_numpy(next(itertools.islice(layouts(g), number, None))) for g in cotangents
            ]
            actual = gradients(sample, strided, cotangents=cotangents)
            assert_close(actual, gradients(sample, dense), f"gradients in layout {number}", 1e-4)


@samples_where(lambda sample: sample.empty and sample.inputs and sample.inputs[0].shape)
def test_empty_inputs(sample):
    size, dtype = sample.inputs[0].shape[0], sample.usual_dtype
    shapes = [(0, *x.shape[1:]) if x.shape[:1] == (size,) else x.shape for x in sample.inputs]
    arrays = sample.arrays(dtype, shapes=shapes)
    try:
        run_reference(sample, arrays, dtype)
    except (RuntimeError, IndexError, ValueError):
        with contextlib.suppress(ebb.Error):  # Where PyTorch refuses, so may we, but cleanly.
            run(sample, *tensors(arrays))
        return
    assert_like_reference(sample, arrays, dtype)
    if has_gradient(sample):
        found = gradients(sample, tensors(arrays))
        assert [g.shape for g in found] == [arrays[i].shape for i in differentiable(sample)]


@samples_where(lambda sample: sample.method)
def test_method_and_in_place_forms(sample):
    inputs = tensors(sample.arrays(sample.usual_dtype))
    expected = run(sample, *inputs)
    forms = [sample.method]
    same_type = [(y.shape, y.dtype) for y in expected] == [(inputs[0].shape, inputs[0].dtype)]
    if same_type and hasattr(ebb.Tensor, sample.method + "_"):
        forms.append(sample.method + "_")
    for form in forms:

        def call(first, *rest, form=form):
            ebb.manual_seed(0)
            own = first.clone()
            address = own.data_ptr()
            result = getattr(own, form)(*rest, *sample.args)
            assert form == sample.method or (result is own and own.data_ptr() == address)
            return listed(result)

        assert_close(call(*inputs), expected, form)
        if has_gradient(sample):
            assert_close(pull_back(call, inputs, differentiable(sample)), gradients(sample, inputs), form)


@samples_where(lambda sample: sample.batched and sample.inputs)
@pytest.mark.filterwarnings("ignore:vmap.*no batching rule")
def test_vmap_agrees_with_a_loop(sample):
    batch = [tensors(sample.arrays(sample.usual_dtype, seed)) for seed in range(3)]
    positions = range(len(sample.inputs))
    functions = [lambda *xs: run(sample, *xs)]
    if has_gradient(sample):
        functions.append(lambda *xs: per_sample_gradients(sample, xs))
    for function, mapped in itertools.product(functions, {tuple(positions), *((i,) for i in positions)}):
        slices = [[inputs[i] if i in mapped else batch[0][i] for i in positions] for inputs in batch]
        expected = [ebb.stack(ys) for ys in zip(*(function(*inputs) for inputs in slices), strict=True)]
        stacked = [ebb.stack([xs[i] for xs in batch], -1) if i in mapped else batch[0][i] for i in positions]
        dims = tuple(-1 if i in mapped else None for i in positions)
        assert_close(
            ebb.vmap(function, dims, randomness="same")(*stacked), expected, f"mapping {mapped}", 1e-4
        )


def per_sample_gradients(sample, inputs):
    def scalar(*xs):
        outputs = [y for y in run(sample, *xs) if y.is_floating_point()]
        return sum(((y * like(y, i)).sum() for i, y in enumerate(outputs)), ebb.zeros(()))

    return ebb.func.grad(scalar, differentiable(sample))(*inputs)


@samples_where(lambda sample: sample.traced)
def test_a_trace_agrees(sample):
    inputs = tensors(sample.arrays(sample.usual_dtype))
    functions = [lambda xs: run(sample, *xs)]
    if has_gradient(sample):
        functions.append(lambda xs: gradients(sample, xs))
    for function, symbolic in itertools.product(functions, {False, sample.symbolic}):
        actual = _ebb.run_traced(function, inputs, symbolic)
        expected = function(inputs)
        assert list(map(dtype_name, actual)) == list(map(dtype_name, expected))
        if not sample.random:
            assert_close(actual, expected, f"symbolic={symbolic}", 1e-4)


@samples_where(lambda sample: sample.traced and sample.inputs and not sample.random)
def test_a_result_that_is_a_copy_is_one_in_a_trace(sample):
    def overwrite(inputs, side):
        sources = [x.clone() for x in inputs]
        results = run(sample, *sources)
        for x in (sources, results)[side]:
            x[...] = 0
        return (results, sources)[side]

    inputs = tensors(sample.arrays(sample.usual_dtype))
    sources = [x.clone() for x in inputs]
    memory = set(map(_ebb.memory_id, sources))
    results = run(sample, *sources)
    if len(results) > 1 or _ebb.memory_id(results[0]) in memory:
        return  # A trace refuses writes through views, which several results may be of each other.
    if "contiguous" in getattr(getattr(sample.call, "__code__", None), "co_names", ()):
        return  # Whether it copies depends on strides, which a trace lacks, so the write is refused.
    for side in (0, 1):
        actual = _ebb.run_traced(lambda xs, side=side: overwrite(xs, side), inputs, False)
        assert_close(actual, overwrite(inputs, side), f"side {side}", 1e-4)
