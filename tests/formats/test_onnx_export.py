"""Every operator's samples, exported and run by ONNX Runtime."""

import numpy as np
import pytest

import ebb
from samples import all_samples
from twins import array, flat, open_export

SAMPLES = {name: sample for name, sample in all_samples().items() if sample.traced}
# Operators that ONNX cannot express, which must say so.
REFUSED = (
    "bit_cast",
    "ctc",
    "cumprod",
    "determinant",
    "fourier_transform",
    "multinomial",
    "pool_regions",
    "quantize_rows",
    "random",
    "suppress_overlaps",
)


@pytest.mark.parametrize("symbolic", [False, True], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES.keys())
def test_sample(sample, symbolic, tmp_path):
    arrays = sample.arrays(sample.usual_dtype)
    feeds = {f"x{i}": a for i, a in enumerate(arrays)}
    inputs = tuple(map(ebb.tensor, arrays))
    is_open = symbolic and sample.symbolic and arrays and arrays[0].ndim > 0
    options = {"input_names": list(feeds), "dynamic_axes": {"x0": [0]} if is_open else {}}
    try:
        ebb.export(lambda *x: flat(sample.call(ebb, *x)), inputs, tmp_path / "m.onnx", **options)
    except ebb.Error as error:
        assert str(error).startswith(tuple(f"export: {name}: " for name in REFUSED))
        return
    results = open_export(tmp_path / "m.onnx").run(None, feeds)
    for actual, expected in zip(results, map(array, flat(sample.call(ebb, *inputs))), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if not sample.random:
            np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
