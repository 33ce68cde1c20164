import numpy as np
import pytest
import torch
from onnx.helper import make_node as node

import ebb
from small_models import small_model


def exact(x, weight, pads, **options):
    axes = x.ndim - 2
    padded = np.pad(x, [(0, 0), (0, 0), *zip(pads[:axes], pads[axes:], strict=True)])
    convolve = getattr(torch.nn.functional, f"conv{axes}d")
    return convolve(
        torch.tensor(padded, dtype=torch.float64), torch.tensor(weight, dtype=torch.float64), **options
    ).numpy()


@pytest.mark.parametrize("seed", range(24))
def test_sums_are_exact(seed):
    random = np.random.default_rng(seed)
    axes, (x_dtype, w_dtype) = 1 + seed % 3, random.choice(["int8", "uint8"], 2)
    kernel, strides, dilations = (random.integers(1, 4, axes).tolist() for _ in range(3))
    pads = random.integers(0, 3, 2 * axes).tolist()
    x = random.integers(0, 256, (2, 5, *random.integers(7, 10, axes))).astype(x_dtype)
    weights = {
        "w": random.integers(0, 256, (6, 5, *kernel)).astype(w_dtype),
        "xz": np.array(9, x_dtype),
        "wz": np.arange(6, dtype=w_dtype),
    }
    nodes = [
        node("ConvInteger", ["x", "w", "xz", "wz"], ["y"], strides=strides, dilations=dilations, pads=pads)
    ]
    model = ebb.load(
        small_model(nodes, {"x": (x_dtype, ["n", 5, *"hwd"[:axes]])}, weights=weights).SerializeToString()
    )
    centred = weights["w"] - np.arange(6).reshape(-1, *[1] * (axes + 1))
    np.testing.assert_array_equal(
        model.run({"x": x})["y"], exact(x.astype(int) - 9, centred, pads, stride=strides, dilation=dilations)
    )
    assert "integer_linear" in model._ops()


@pytest.mark.parametrize(("axis", "groups", "fuses"), [(0, 1, True), (1, 1, False), (0, 2, False)])
def test_dequantised_operands_are_convolved_as_bytes(axis, groups, fuses):
    random = np.random.default_rng(0)
    x, w = (
        random.integers(0, 256, (2, 32, 6, 7), "u1"),
        random.integers(-127, 128, (32, 32 // groups, 3, 3), "i1"),
    )
    scales, bias = random.uniform(1e-3, 2e-3, 32).astype("f4"), random.standard_normal(32, "f4")
    nodes = [
        node("DequantizeLinear", ["x", "xs", "xz"], ["a"]),
        node("DequantizeLinear", ["w", "ws"], ["b"], axis=axis),
        node("Conv", ["a", "b", "bias"], ["y"], pads=[1] * 4, group=groups),
    ]
    weights = {"w": w, "ws": scales, "bias": bias, "xs": np.float32(0.25), "xz": np.uint8(100)}
    model = ebb.load(small_model(nodes, {"x": ("u1", x.shape)}, weights=weights).SerializeToString())
    scaled = w * scales.reshape(-1, *[1] * (3 - axis))
    expected = exact((x - 100.0) / 4, scaled, [1] * 4, groups=groups) + bias[:, None, None]
    assert np.linalg.norm(model.run({"x": x})["y"] - expected) < 1e-5 * np.linalg.norm(expected)
    assert ("integer_linear" in model._ops()) == fuses
