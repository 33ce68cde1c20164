"""Runs a function on both back ends, and compares. The CPU's is itself tested against PyTorch."""

import contextlib

import numpy as np

import ebb

# Relative to the largest element of the CPU's result.
TOLERANCE = {ebb.float16: 4e-3, ebb.bfloat16: 3e-2, ebb.float32: 2e-5, ebb.float64: 1e-10}


@contextlib.contextmanager
def default_device(name):
    ebb.set_default_device(name)
    try:
        yield
    finally:
        ebb.set_default_device("cpu")


def listed(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def values_of(x):
    x = x.detach().cpu()
    return (x.double() if x.is_floating_point() else x).numpy()


def close(actual, expected, context="", tolerance=None):
    """A tolerance of zero asks for equal values. None takes that of each dtype."""
    assert [(x.shape, x.dtype) for x in actual] == [(x.shape, x.dtype) for x in expected], context
    for i, (x, y) in enumerate(zip(actual, expected, strict=True)):
        got, wanted, message = values_of(x), values_of(y), f"{context}, output {i}"
        if tolerance == 0 or not x.is_floating_point():
            np.testing.assert_array_equal(got, wanted, message)
            continue
        limit = max(tolerance or 0, TOLERANCE[x.dtype])
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(got, wanted, limit, limit * max(scale, 1e-2), err_msg=message)


def run_on(device, function, inputs):
    moved = [x.clone().to(device) for x in inputs]
    ebb.manual_seed(0)
    with default_device(device):
        results = listed(function(*moved))
    assert {x.device.type for x in results} <= {device}
    return results


def agree(function, *inputs, tolerance=None, context=""):
    """The inputs are on the host. Returns the device's results."""
    actual = run_on("cuda", function, inputs)
    close(actual, run_on("cpu", function, inputs), context, tolerance)
    return actual


def with_gradients(function, positions=None):
    """Also gives the gradients of the floating inputs, or of those at `positions`."""

    def both(*inputs):
        chosen = positions or [i for i, x in enumerate(inputs) if x.is_floating_point()]
        inputs = [x.detach().requires_grad_() if i in chosen else x for i, x in enumerate(inputs)]
        outputs = listed(function(*inputs))
        roots = [y for y in outputs if y.requires_grad]
        if not roots:
            return outputs
        rng = np.random.default_rng(1)
        seeds = [ebb.from_numpy(np.array(rng.uniform(-1, 1, y.shape))).to(y.device, y.dtype) for y in roots]
        return [
            *outputs,
            *ebb.autograd.grad(roots, [inputs[i] for i in chosen], seeds, materialize_grads=True),
        ]

    return both
