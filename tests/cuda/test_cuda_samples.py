"""Every operator sample, on the device and on the CPU."""

import pytest
from against_cpu import agree, run_on, with_gradients

import ebb
from ebb import _ebb
from samples import all_samples

# The operators that the samples reach and the device has no kernel for.
REFUSED = {
    *("ctc", "determinant", "fourier_transform", "pool_regions", "recurrent"),
    *("quantize_rows", "dequantize_rows", "suppress_overlaps"),
}


def inputs_of(sample, dtype=None, shapes=None):
    return [ebb.tensor(array) for array in sample.arrays(dtype or sample.usual_dtype, shapes=shapes)]


def function_of(sample, dtype=None):
    """With gradients, if the sample has any."""

    def call(*inputs):
        return sample.call(ebb, *inputs)

    positions = [i for i, x in enumerate(sample.inputs) if x.dtype is None]
    differentiates = (
        sample.derivatives and positions and (dtype or sample.usual_dtype) in ("float32", "float64")
    )
    return with_gradients(call, positions) if differentiates else call


def refused_in(sample):
    return REFUSED & _ebb.operators_called(lambda: sample.call(ebb, *inputs_of(sample)))


def samples_where(condition):
    chosen = {name: sample for name, sample in all_samples().items() if condition(sample)}
    return pytest.mark.parametrize("sample", chosen.values(), ids=chosen.keys())


@samples_where(lambda sample: not refused_in(sample))
def test_values_and_gradients_in_every_dtype(sample):
    for dtype in sample.dtypes:
        agree(function_of(sample, dtype), *inputs_of(sample, dtype), context=dtype)


def reversed_axes(x):
    order = list(reversed(range(x.ndim)))
    return x.permute(order).contiguous().permute(order)


def with_gaps(x):
    return ebb.stack([x, x], -1)[..., 1]


def misaligned(x):
    return ebb.cat([x.new_zeros(1), x.flatten()])[1:].view(x.shape)


@samples_where(lambda sample: sample.inputs and not refused_in(sample))
def test_other_layouts(sample):
    for layout in (reversed_axes, with_gaps, misaligned):

        def call(*inputs, layout=layout):
            return function_of(sample)(*map(layout, inputs))

        agree(call, *inputs_of(sample), context=layout.__name__)


@samples_where(
    lambda sample: sample.empty and sample.inputs and sample.inputs[0].shape and not refused_in(sample)
)
def test_empty_inputs(sample):
    size = sample.inputs[0].shape[0]
    inputs = inputs_of(
        sample, shapes=[(0, *x.shape[1:]) if x.shape[:1] == (size,) else x.shape for x in sample.inputs]
    )
    try:
        run_on("cpu", function_of(sample), inputs)
    except ebb.Error:
        with pytest.raises(ebb.Error):
            run_on("cuda", function_of(sample), inputs)
            ebb.cuda.synchronize()
    else:
        agree(function_of(sample), *inputs)


@samples_where(refused_in)
def test_an_operator_without_a_kernel_is_refused_by_name(sample):
    with pytest.raises(ebb.Error, match=f"({'|'.join(refused_in(sample))}): .*cuda back end"):
        run_on("cuda", function_of(sample), inputs_of(sample))
