import numpy as np
import pytest
import torch

import ebb
from ebb import _ebb
from ebb.func import functional_call, grad, grad_and_value, vmap


def random(library, *shape):
    return library.tensor(np.random.default_rng(sum(shape)).standard_normal(shape))


def loss(w, x):
    return (x @ w).tanh().square().sum()


def nested(lib):
    outer = lib.vmap(lib.vmap(lambda a, b: (a * b).sum(), (None, 1)), (0, None), out_dims=1)
    return outer(random(lib, 3, 4), random(lib, 4, 5))


def structured(lib):
    mapped = lib.vmap(lambda d, k: {"a": d["x"] * k + d["y"], "b": (d["y"],)}, ({"x": 1, "y": None}, None))
    result = mapped({"x": random(lib, 2, 3), "y": random(lib, 2)}, 2.0)
    return result["a"] + result["b"][0]


def per_sample(lib):
    return lib.vmap(lib.func.grad(loss), (None, 0))(random(lib, 4, 2), random(lib, 5, 4))


def per_sample_twice_nested(lib):
    return lib.vmap(lib.vmap(lib.func.grad(loss), (None, 0)), (0, None))(
        random(lib, 3, 4, 2), random(lib, 5, 4)
    )


def gradient_of_a_map(lib):
    return lib.func.grad(lambda w: lib.vmap(loss, (None, 0))(w, random(lib, 5, 4)).exp().sum())(
        random(lib, 4, 2)
    )


def second_derivative(lib):
    return lib.vmap(lib.func.grad(lib.func.grad(lambda x: x.sin() * x)))(random(lib, 6))


def backward_through_per_sample_gradients(lib):
    w, x = random(lib, 4, 2).requires_grad_(), random(lib, 5, 4).requires_grad_()
    lib.vmap(lib.func.grad(loss), (None, 0))(w, x).square().sum().backward()
    return lib.cat([w.grad.flatten(), x.grad.flatten()])


def jacobian_by_mapped_cotangents(lib):
    x = random(lib, 3).requires_grad_()
    y = x.cumsum(0).sin()
    return lib.vmap(lambda v: lib.autograd.grad(y, x, v, retain_graph=True)[0])(lib.eye(3, dtype=x.dtype))


def writes(lib):
    def function(x):
        y = x * 2
        y[1:].mul_(x[0])
        y[0] = 5
        return y.relu_().sum()

    return lib.vmap(lib.func.grad(function))(random(lib, 4, 3))


@pytest.mark.parametrize(
    "program",
    [
        nested,
        structured,
        per_sample,
        per_sample_twice_nested,
        gradient_of_a_map,
        second_derivative,
        backward_through_per_sample_gradients,
        jacobian_by_mapped_cotangents,
        writes,
    ],
)
def test_agrees_with_pytorch(program):
    ours, theirs = program(ebb), program(torch)
    assert ours.requires_grad == theirs.requires_grad
    np.testing.assert_allclose(ours.detach().numpy(), theirs.detach().numpy(), 1e-10, 1e-12)


def test_per_sample_gradients_of_a_module_equal_a_loop():
    nn = ebb.nn
    net = nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), nn.Flatten(), nn.Linear(18, 3))
    images, labels = ebb.randn(4, 1, 5, 5), ebb.tensor([0, 2, 1, 1])

    def error(parameters, image, label):
        logits = functional_call(net, parameters, image[None])
        return nn.functional.cross_entropy(logits, label[None]), logits

    parameters = {name: p.detach() for name, p in net.named_parameters()}
    gradients, (_, logits) = vmap(grad_and_value(error, has_aux=True), (None, 0, 0))(
        parameters, images, labels
    )
    assert ebb.allclose(logits[:, 0], net(images), atol=1e-6)
    for i in range(4):
        net.zero_grad()
        nn.functional.cross_entropy(net(images[i : i + 1]), labels[i : i + 1]).backward()
        assert all(ebb.allclose(gradients[name][i], p.grad, atol=1e-6) for name, p in net.named_parameters())


def test_an_operator_without_a_rule_loops_and_warns():
    lstm, x = ebb.nn.LSTM(3, 4), ebb.randn(5, 6, 2, 3)
    with pytest.warns(UserWarning, match="recurrent has no batching rule"), ebb.no_grad():
        mapped = vmap(lambda x: lstm(x)[0])(x)
    assert ebb.allclose(mapped, ebb.stack([lstm(one)[0] for one in x]), atol=1e-6)


def test_randomness():
    def draw(mode):
        return vmap(lambda x: ebb.nn.functional.dropout(x) + ebb.rand(64), randomness=mode)(ebb.ones(2, 64))

    assert ebb.equal(*draw("same"))
    assert not ebb.equal(*draw("different").floor())
    with pytest.raises(ebb.Error, match="randomness"):
        draw("error")


def test_vmap_and_grad_can_be_traced():
    inputs = [random(ebb, 5, 4), random(ebb, 4, 2)]

    def function(given):
        return [vmap(grad(loss), (None, 0))(given[1], given[0])]

    assert ebb.allclose(_ebb.run_traced(function, inputs, symbolic=True)[0], function(inputs)[0])


def escape(x):
    kept = []
    vmap(lambda one: kept.append(one) or one)(x)
    return kept[0] + 1


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda x: vmap(ebb.add)(x, x.T), "sizes 2 and 3"),
        (lambda x: vmap(ebb.add, (0,))(x, x), "in_dims"),
        (lambda x: vmap(ebb.add)(x, 1), "must be tensors, not int"),
        (lambda x: vmap(ebb.neg, None)(x), "no input"),
        (lambda x: vmap(ebb.neg, out_dims=None)(x), "out_dims"),
        (lambda x: vmap(lambda one: one if one.sum() > 0 else -one)(x), "inside vmap"),
        (lambda x: vmap(lambda one: ebb.zeros(3).add_(one))(x), "all slices share"),
        (lambda x: vmap(lambda one: one @ ebb.ones(2, 2))(x), r"3\].*\[2,2\]"),
        (lambda x: vmap(lambda one: one.sum().backward())(x.requires_grad_()), "func.grad"),
        (lambda x: grad(ebb.neg)(x), r"scalar, not shape \[2,3\]"),
        (escape, "escaped"),
    ],
)
def test_misuse(misuse, message):
    with pytest.raises(ebb.Error, match=message):
        misuse(ebb.ones(2, 3))
