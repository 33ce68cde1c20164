"""Runs the same code in Ebb and in PyTorch, and compares what comes out."""

import numpy as np
import onnx
import onnxruntime
import torch

import ebb


def array(x):
    return x.detach().numpy()


def flat(result):
    """The tensors in a nest of tuples."""
    if isinstance(result, tuple | list):
        return [x for item in result for x in flat(item)]
    return [] if result is None else [result]


def assert_close(actual, expected, name="", tolerance=2e-5):
    actual, expected = array(actual), array(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), name
    scale = max(1, np.abs(expected[np.isfinite(expected)]).max(initial=0))
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance * scale, err_msg=name)


def assert_same_state(ours, theirs, tolerance=2e-5):
    assert list(ours) == list(theirs)
    for name in ours:
        assert_close(ours[name], theirs[name], name, tolerance)


def copy_state(source, target):
    target.load_state_dict({name: ebb.tensor(array(x)) for name, x in source.state_dict().items()})


def twins(make):
    """`make(nn)` from each library, with the same weights. They are perturbed, so none is just 0 or 1."""
    torch.manual_seed(0)
    ours, theirs = make(ebb.nn), make(torch.nn)
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    copy_state(theirs, ours)
    return ours, theirs


def open_export(path):
    """Checks an ONNX file, and opens it in ONNX Runtime."""
    onnx.checker.check_model(path, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, settings)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def assert_same_call(ours, theirs, arrays, differentiable=1, tolerance=2e-5):
    """Compares results, and the gradients of the first inputs, after a backward through every result."""
    outcomes = []
    for library, function in ((ebb, ours), (torch, theirs)):
        inputs = [library.tensor(a) for a in arrays]
        leaves = [x.requires_grad_() for x in inputs[:differentiable] if x.is_floating_point()]
        results = flat(function(*inputs))
        tracked = [y for y in results if y.requires_grad]
        sum((y * library.tensor(np.asarray(normal(*y.shape, seed=1)))).sum() for y in tracked).backward()
        outcomes.append(results + [x.grad for x in leaves])
    for i, (actual, expected) in enumerate(zip(*outcomes, strict=True)):
        assert_close(actual, expected, f"result {i}", tolerance)


def assert_same_gradients(ours, theirs, tolerance=2e-5):
    assert_same_state(
        *({name: p.grad for name, p in m.named_parameters()} for m in (ours, theirs)), tolerance
    )
