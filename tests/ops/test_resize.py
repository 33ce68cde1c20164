"""ONNX's Resize against its reference implementation, on seeded random modes."""

import random

import numpy as np
import pytest
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator

import ebb
from small_models import small_model

COORDINATES = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_crop_and_resize",
]


def resize_model(x, operands, at_run_time, **attributes):
    names = [name if name in operands else "" for name in ("roi", "scales", "sizes")]
    feeds = {"x": x} | (operands if at_run_time else {})
    inputs = {name: (array.dtype, array.shape) for name, array in feeds.items()}
    inputs["x"] = (x.dtype, [f"size{axis}" for axis in range(x.ndim)])
    nodes = [make_node("Resize", ["x", *names], ["y"], **attributes)]
    return small_model(nodes, inputs, weights=None if at_run_time else operands), feeds


@pytest.mark.parametrize("coordinates", COORDINATES)
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_modes(mode, coordinates):
    for seed in range(8):
        rng = random.Random(f"{mode} {coordinates} {seed}")
        attributes = {
            "mode": mode,
            "coordinate_transformation_mode": coordinates,
            "axes": rng.sample([0, 1, 2], 2),
        }
        if mode == "nearest":
            attributes["nearest_mode"] = rng.choice(
                ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
            )
        else:
            attributes |= {"antialias": rng.randint(0, 1), "exclude_outside": rng.randint(0, 1)}
            attributes["cubic_coeff_a"] = rng.choice([-0.75, -0.5])
        operands = {}
        if coordinates == "tf_crop_and_resize":
            operands["roi"] = np.float32([0.125, -0.25, 0.75, 1.125])
            attributes["extrapolation_value"] = 10.0
        if coordinates != "tf_crop_and_resize" and rng.random() < 0.5:
            operands["scales"] = np.float32(rng.choices([0.5, 0.61, 1, 1.37, 2, 3], k=2))
        else:
            operands["sizes"] = np.int64(rng.choices([2, 3, 5, 9], k=2))
        x = np.random.default_rng(seed).normal(size=(4, 8, 4)).astype(np.float32)
        model, feeds = resize_model(x, operands, seed % 2, **attributes)
        (expected,) = ReferenceEvaluator(model).run(None, feeds)
        found = ebb.load(model.SerializeToString()).run(feeds)["y"]
        np.testing.assert_allclose(
            found, expected, atol=1e-5, strict=True, err_msg=f"{attributes} {operands}"
        )


def test_integers_are_rounded_and_saturated():
    x = np.uint8([0, 0, 255, 255])
    model, feeds = resize_model(x, {"scales": np.float32([2])}, False, mode="cubic")
    assert ebb.load(model.SerializeToString()).run(feeds)["y"].tolist() == [0, 0, 0, 58, 197, 255, 255, 255]


@pytest.mark.parametrize("scale", [-1, np.nan, np.inf, 1e30])
def test_bad_scale_at_run_time(scale):
    model, feeds = resize_model(np.ones(4, np.float32), {"scales": np.float32([scale])}, True)
    loaded = ebb.load(model.SerializeToString())
    with pytest.raises(ebb.Error):
        loaded.run(feeds)
