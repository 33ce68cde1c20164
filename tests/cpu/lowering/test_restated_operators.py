"""Operators that the CPU restates as others give what the written graph does."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto
from onnx.helper import make_node

import ebb
from small_models import small_model


def compared(nodes, feeds, weights):
    """Checks the result against ONNX Runtime's, and returns the operators that ran."""
    inputs = {name: (x.dtype, ["batch", *x.shape[1:]]) for name, x in feeds.items()}
    proto = small_model(nodes, inputs, weights=weights, opset=17).SerializeToString()
    model = ebb.load(proto)
    (expected,) = onnxruntime.InferenceSession(proto).run(None, feeds)
    np.testing.assert_allclose(model.run(feeds)["y"], expected, rtol=1e-4, atol=1e-5)
    return model._ops()


ONE_HOTS = {
    "operator": [make_node("OneHot", ["x", "depth", "values"], ["hot"])],
    "written out": [
        make_node("Unsqueeze", ["x", "last"], ["column"]),
        make_node("Equal", ["classes", "column"], ["flags"]),
        make_node("Cast", ["flags"], ["hot"], to=TensorProto.FLOAT),
    ],
}


@pytest.mark.parametrize("spelling", ONE_HOTS)
@pytest.mark.parametrize("is_plain", [True, False])
@pytest.mark.parametrize("corner", [1, np.inf])
def test_a_one_hot_product_is_a_lookup(spelling, is_plain, corner):
    matrix = np.random.default_rng(0).standard_normal((40, 30), "f4")
    matrix[0, 0] = corner
    weights = {"w": matrix, "depth": 40, "last": [-1], "values": np.float32([0 if is_plain else 0.5, 1])}
    weights["classes"] = np.arange(40)[:: 1 if is_plain else -1]
    labels = np.array([[0, 39, 40, 7], [-1, -40, -41, 2**40]])
    ran = compared([*ONE_HOTS[spelling], make_node("MatMul", ["hot", "w"], ["y"])], {"x": labels}, weights)
    assert ("fused_linear" not in ran) == is_plain


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("strides", [[2, 2], [1, 3], [4, 2]])
def test_upsampling_to_few_channels(channels, strides):
    normal = np.random.default_rng(0).standard_normal
    weights = {"w": normal((5, channels, *strides), "f4"), "b": normal(channels, "f4")}
    node = make_node("ConvTranspose", ["x", "w", "b"], ["y"], strides=strides)
    compared([node], {"x": normal((2, 5, 6, 7), "f4")}, weights)


@pytest.mark.parametrize("sizes", [(50,), (6, 9)])
def test_a_norm_over_pixels_stays_channels_last(sizes):
    normal = np.random.default_rng(0).standard_normal
    axes = list(range(2, 2 + len(sizes)))
    nodes = [
        make_node("Conv", ["x", "w"], ["h"]),
        make_node("ReduceMean", ["h"], ["mean"], axes=axes),
        make_node("Sub", ["h", "mean"], ["centred"]),
        make_node("Mul", ["centred", "centred"], ["squares"]),
        make_node("ReduceMean", ["squares"], ["variance"], axes=axes),
        make_node("Add", ["variance", "eps"], ["raised"]),
        make_node("Sqrt", ["raised"], ["deviation"]),
        make_node("Div", ["centred", "deviation"], ["y"]),
    ]
    weights = {"w": normal((20, 4, *[1] * len(sizes)), "f4"), "eps": np.float32(0.1)}
    assert "moments" in compared(nodes, {"x": normal((3, 4, *sizes), "f4") + 2}, weights)


@pytest.mark.parametrize(("taps", "stride"), [(16, 8), (8, 4), (6, 2), (3, 3), (7, 3)])
@pytest.mark.parametrize(("pads", "extra"), [([0, 0], 0), ([2, 1], 0), ([1, 1], 1), ([0, 0], 1)])
@pytest.mark.parametrize("length", [2, 150])
def test_upsampling_along_a_line(taps, stride, pads, extra, length):
    normal = np.random.default_rng(0).standard_normal
    weights = {"w": normal((24, 18, taps), "f4") / 20, "b": normal(18, "f4")}
    node = make_node(
        "ConvTranspose", ["x", "w", "b"], ["y"], strides=[stride], pads=pads, output_padding=[extra]
    )
    compared([node], {"x": normal((2, 24, length), "f4")}, weights)


def test_a_wide_pointwise_convolution_with_its_epilogue():
    normal = np.random.default_rng(0).standard_normal
    nodes = [
        make_node("Conv", ["x", "up", "b"], ["wide"]),
        make_node("HardSwish", ["wide"], ["h"]),
        make_node("Conv", ["h", "down"], ["narrow"]),
        make_node("Add", ["narrow", "x"], ["y"]),
    ]
    weights = {"up": normal((600, 130, 1, 1), "f4") / 11, "down": normal((130, 600, 1, 1), "f4") / 25}
    ran = compared(nodes, {"x": normal((2, 130, 7, 9), "f4")}, weights | {"b": normal(600, "f4")})
    assert ran == ["packed_convolution"] * 2


def test_dynamically_quantised_convolutions_stay_channels_last():
    random = np.random.default_rng(0)
    nodes = [
        make_node("DynamicQuantizeLinear", ["x"], ["bytes", "scale", "zero"]),
        make_node("ConvInteger", ["bytes", "w", "zero", "w_zero"], ["sums"], pads=[1, 1]),
        make_node("Cast", ["sums"], ["floats"], to=TensorProto.FLOAT),
        make_node("Mul", ["floats", "scale"], ["h"]),
        make_node("ReduceMean", ["h"], ["mean"], axes=[2]),
        make_node("Sub", ["h", "mean"], ["centred"]),
        make_node("Mul", ["centred", "centred"], ["squares"]),
        make_node("ReduceMean", ["squares"], ["variance"], axes=[2]),
        make_node("Add", ["variance", "eps"], ["raised"]),
        make_node("Sqrt", ["raised"], ["deviation"]),
        make_node("Div", ["centred", "deviation"], ["y"]),
    ]
    weights = {"w": random.integers(50, 80, (20, 16, 3), "u1"), "w_zero": np.uint8(64), "eps": np.float32(1)}
    assert "moments" in compared(nodes, {"x": random.standard_normal((3, 16, 40), "f4")}, weights)


@pytest.mark.parametrize(("taps", "stride"), [(16, 1), (257, 2), (700, 3)])
def test_a_long_filter_on_one_channel(taps, stride):
    normal = np.random.default_rng(0).standard_normal
    node = make_node("Conv", ["x", "w", "b"], ["y"], strides=[stride], pads=[5, 9])
    weights = {"w": normal((1, 1, taps), "f4") / 20, "b": normal(1, "f4")}
    compared([node], {"x": normal((2, 1, 1000), "f4")}, weights)
