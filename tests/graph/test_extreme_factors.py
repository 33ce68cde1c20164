"""A scale is not moved into weights that it would overflow."""

import numpy as np
import pytest
from onnx.helper import make_node as node
from onnx.reference import ReferenceEvaluator

import ebb
from small_models import small_model

pytestmark = pytest.mark.parametrize("layer", ["MatMul", "Conv"])


def check(layer, channels, last, constants):
    """Returns the operators. Inputs are small and weights large, so only weights overflow."""
    random = np.random.default_rng(0)
    is_product = layer == "MatMul"
    x = (random.integers(-9, 9, (3, 16) if is_product else (3, 16, 1, 1)) / 4096).astype("f4")
    weight = random.integers(-20, 20, (16, channels) if is_product else (channels, 16, 1, 1)).astype("f4")
    nodes = [node(layer, ["x", "w"], ["h"]), last]
    proto = small_model(nodes, {"x": ("f4", x.shape)}, weights={"w": weight, **constants})
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(proto).run(None, {"x": x})
    model = ebb.load(proto.SerializeToString())
    np.testing.assert_allclose(model.run({"x": x})["y"], expected, rtol=1e-5, atol=1e-6)
    return model._ops()


def scaled(layer, channels, op, value):
    factor = np.full(channels if layer == "MatMul" else (channels, 1, 1), 2, "f4")
    factor[1] = value
    return check(layer, channels, node(op, ["h", "k"], ["y"]), {"k": factor})


@pytest.mark.parametrize(
    ("channels", "op", "value"),
    [(8, "Div", 0), (8, "Div", 1e-38), (8, "Mul", np.inf), (8, "Mul", 1e38), (2000, "Div", 0)],
)
def test_one_extreme_channel(layer, channels, op, value):
    scaled(layer, channels, op, value)


def test_one_infinity_for_many_channels(layer):
    check(layer, 2000, node("Mul", ["h", "k"], ["y"]), {"k": np.float32(np.inf)})


def test_batch_norm_without_variance(layer):
    zeros, ones = np.zeros(8, "f4"), np.ones(8, "f4")
    norm = node("BatchNormalization", ["h", "ones", "zeros", "zeros", "zeros"], ["y"], epsilon=0.0)
    check(layer, 8, norm, {"zeros": zeros, "ones": ones})


@pytest.mark.parametrize("channels", [8, 2000])
def test_a_dead_channel_still_folds(layer, channels):
    assert not {"mul", "elementwise"} & set(scaled(layer, channels, "Mul", 0))
