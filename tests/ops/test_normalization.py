"""The fused float32 kernels, forward and backward, against PyTorch in float64."""

import numpy as np
import pytest

import ebb
from against_torch import agree, laid_out, random, same_bits_on_any_threads

CLOSE = {"gradients": True, "rtol": 2e-5, "atol": 3e-5}
CHANNELS_LAST = (0, 2, 3, 1)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_softmax(name, axis):
    for x in (random(3, 70, 133), laid_out(random(3, 1, 21), (2, 0, 1)), random(4, 9, 40)[:, ::-1, ::2]):
        agree(lambda lib, t: getattr(lib, name)(t, axis), x, **CLOSE)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_softmax_special_values(name, dtype):
    x = random(6, 19).astype(dtype)
    x[0], x[1, 2], x[2, 18], x[3, :9], x[4] = -np.inf, np.nan, np.inf, -np.inf, 1e30
    for values, axis in ((x, 1), (x.T.copy(), 0)):
        agree(lambda lib, t: getattr(lib, name)(t, axis), values, atol=1e-30)  # noqa: B023


@pytest.mark.parametrize(("dtype", "gap"), [("float32", 18), ("float64", 40)])
def test_log_softmax_keeps_a_tiny_loss(dtype, gap):
    x = ebb.from_numpy(np.array([[0, -gap, -gap]] * 2, dtype))
    for result in (x.log_softmax(1), x.T.contiguous().log_softmax(0)):
        assert result[0, 0].item() == pytest.approx(-2 * np.exp(-gap), rel=1e-6, abs=0)


@pytest.mark.parametrize(("shape", "axes"), [((5, 3), 1), ((130, 200), 1), ((3, 70, 41), 2), ((0, 8), 1)])
def test_layer_and_rms_norm(shape, axes):
    row = shape[-axes:]
    x, weight, bias = random(*shape) + 2, random(*row, seed=1), random(*row, seed=2)
    agree(lambda lib, *t: lib.nn.functional.layer_norm(t[0], row, *t[1:]), x, weight, bias, **CLOSE)
    agree(lambda lib, t: lib.nn.functional.layer_norm(t, row), x[::-1], **CLOSE)
    agree(lambda lib, t, w: lib.nn.functional.rms_norm(t, row, w, 1e-5), x, weight, **CLOSE)


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), CHANNELS_LAST])
def test_batch_norm(training, order):
    statistics = []

    def function(lib, x, weight, bias):
        mean, variance = lib.full((21,), 0.5, dtype=x.dtype), lib.full((21,), 2.0, dtype=x.dtype)
        result = lib.nn.functional.batch_norm(x, mean, variance, weight, bias, training, 0.25)
        statistics.append([mean.numpy(), variance.numpy()])
        return result

    agree(
        function, laid_out(random(9, 21, 14, 15) + 3, order), random(21, seed=1), random(21, seed=2), **CLOSE
    )
    np.testing.assert_allclose(*statistics, rtol=1e-6)


def test_an_empty_batch_leaves_the_statistics_alone():
    mean, variance, weight = ebb.zeros(3), ebb.ones(3), ebb.ones(3, requires_grad=True)
    ebb.nn.functional.batch_norm(ebb.ones(0, 3), mean, variance, weight, training=True).sum().backward()
    assert (mean.tolist(), variance.tolist(), weight.grad.tolist()) == ([0] * 3, [1] * 3, [0] * 3)


@pytest.mark.parametrize("groups", [1, 3, 12])
@pytest.mark.parametrize("order", [(0, 1, 2, 3), CHANNELS_LAST])
def test_group_norm(groups, order):
    x = laid_out(random(2, 12, 5, 7) + random(12, 1, 1), order)
    agree(
        lambda lib, t, w, b: lib.nn.functional.group_norm(t, groups, w, b), x, random(12), random(12), **CLOSE
    )


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "layer_norm", "rms_norm"])
def test_second_derivatives_of_fused_operators(name):
    def function(lib, x):
        settings = {"dim": 1} if "softmax" in name else {"normalized_shape": (7,), "eps": 1e-5}
        y = getattr(lib.nn.functional, name)(x, **settings)
        return lib.autograd.grad((y * y * y).sum(), x, create_graph=True)[0]

    agree(function, random(4, 7), gradients=True, rtol=1e-4, atol=1e-4)


def test_threads_do_not_change_bits():
    def run():
        x, weight = (ebb.from_numpy(a).requires_grad_() for a in (random(700, 100), random(100)))
        y = ebb.nn.functional.batch_norm(x, None, None, weight, training=True)
        y = ebb.nn.functional.layer_norm(y, (100,), weight).softmax(0).log_softmax(1)
        y.backward(ebb.from_numpy(random(700, 100, seed=1)))
        return y, x.grad, weight.grad

    same_bits_on_any_threads(run)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda f, x: f.layer_norm(x, (5,)), r"layer_norm: normalized_shape \[5\] .* \[1,6\]"),
        (lambda f, x: f.layer_norm(x, (6,), ebb.ones(5)), r"the weight must be \[6\]"),
        (lambda f, x: f.group_norm(x, 4), "do not divide into 4 groups"),
        (lambda f, x: f.batch_norm(x, ebb.ones(5), ebb.ones(6)), r"the mean must be \[6\]"),
        (lambda f, x: f.batch_norm(x, None, None, training=True), "more than one value per channel"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ebb.Error, match=message):
        call(ebb.nn.functional, ebb.ones(1, 6))
