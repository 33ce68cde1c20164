import numpy as np
import pytest
from onnx.helper import make_node

import ebb
from small_models import small_model


def test_futures_carry_results_and_errors():
    model = ebb.load(small_model([make_node("Neg", ["x"], ["y"])], {"x": ("i8", ["n"])}).SerializeToString())
    futures = [model.run_async({"x": np.arange(n)}) for n in range(20)]
    failing = model.run_async({"z": np.arange(1)})
    del model
    for n, future in enumerate(futures):
        np.testing.assert_array_equal(future.result(timeout=30)["y"], -np.arange(n))
    with pytest.raises(ebb.Error, match='no input "z"'):
        failing.result(timeout=30)
