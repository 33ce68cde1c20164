"""Things that PyTorch scripts do to modules and tensors, each run in both libraries."""

import numpy as np
import pytest
import torch

import ebb
from twins import array, normal

IDIOMS = []


def idiom(function):
    IDIOMS.append(function)


def leaf(t, *shape):
    return t.tensor(normal(*shape)).requires_grad_()


def seeded(t, module):
    for parameter in module.parameters():
        parameter.data = t.tensor(normal(*parameter.shape, seed=3))
    return module


def with_gradient(t, function, *shape):
    x = leaf(t, *shape)
    y = function(x)
    return [y, *t.autograd.grad(y, x, t.tensor(normal(*y.shape, seed=5)), only_inputs=True)]


@idiom
def overridden_reset_parameters(t):
    class Ones(t.nn.Linear):
        def reset_parameters(self):
            t.nn.init.ones_(self.weight)

    class Later(t.nn.MultiheadAttention):
        def reset_parameters(self):
            raise AssertionError("PyTorch's attention does not call this")

    Later(4, 2)
    return [Ones(2, 3).weight]


@idiom
def child_replaced_through_modules(t):
    net = t.nn.Sequential(t.nn.ReLU(), t.nn.ReLU())
    net._modules["0"] = t.nn.Tanh()
    del net._modules["1"]
    return with_gradient(t, net, 5)


@idiom
def computed_weights(t):
    layer = seeded(t, t.nn.Linear(3, 3))
    del layer.weight, layer._parameters["bias"]

    def call(w):
        layer.weight, layer.bias = w * 2, w[0]
        return layer(t.eye(3))

    results = with_gradient(t, call, 3, 3) + with_gradient(t, call, 3, 3)
    assert not layer.state_dict()
    del layer.bias
    layer.bias = t.nn.Parameter(t.ones(3))
    assert list(layer.state_dict()) == ["bias"]
    return [*results, layer(t.eye(3))]


@idiom
def fast_weights(t):
    layer = seeded(t, t.nn.Linear(3, 3))

    def call(w):
        layer._parameters["weight"] = w * 2
        return layer(t.eye(3))

    return with_gradient(t, call, 3, 3)


@idiom
def padding_changed_from_same(t):
    layer = seeded(t, t.nn.Conv2d(1, 1, 3, padding="same"))
    assert layer.padding == "same"
    layer.padding = (0, 0)
    return with_gradient(t, layer, 1, 1, 5, 5)


@idiom
def running_statistics_reset(t):
    layer = t.nn.BatchNorm1d(3)
    layer(leaf(t, 4, 3))
    layer.reset_running_stats()
    return layer.state_dict().values()


@idiom
def pretrained_bags_with_a_scaled_sparse_gradient(t):
    bags = t.nn.EmbeddingBag.from_pretrained(leaf(t, 5, 3).detach(), False, mode="sum", sparse=True)
    bags(t.tensor([[0, 1], [1, 4]])).square().sum().backward()
    gradient = bags.weight.grad
    (gradient.data if t is ebb else gradient).mul_(0.5)  # PyTorch loses a write to a sparse tensor's data.
    assert bags.weight.grad.is_sparse
    t.optim.SGD(bags.parameters(), lr=0.1).step()
    return [bags.weight]


@idiom
def bare_decorators(t):
    x = t.autograd.Variable(t.ones(2), requires_grad=True)
    results = [mode(lambda: x * 2)() for mode in (t.inference_mode, t.no_grad, t.enable_grad)]
    assert [y.requires_grad for y in results] == [False, False, True]
    return results


@idiom
def windows_and_triangles(t):
    return [
        *with_gradient(t, lambda x: x.unfold(1, 3, 2), 2, 8, 3),
        *with_gradient(t, lambda x: (x * 2).t().fill_diagonal_(7), 3, 4),
        t.tril_indices(3, 4, -1),
        t.triu_indices(4, 3, 1),
    ]


@idiom
def composed_layers(t):
    nn = t.nn
    planar = [
        nn.ZeroPad2d((1, 0, 2, 1)),
        nn.ConstantPad2d(1, 2.5),
        nn.ReflectionPad2d(2),
        nn.ReplicationPad2d(1),
    ]
    planar += [nn.InstanceNorm2d(8, affine=True), nn.InstanceNorm3d(2), nn.PixelShuffle(2)]
    linear = [
        nn.ConstantPad1d((2, 0), 1),
        nn.ReflectionPad1d(1),
        nn.ReplicationPad1d(2),
        nn.InstanceNorm1d(8),
    ]
    return [
        *(y for layer in planar for y in with_gradient(t, seeded(t, layer), 2, 8, 3, 4)),
        *(y for layer in linear for y in with_gradient(t, layer, 2, 8, 5)),
        *with_gradient(t, lambda x: nn.CosineSimilarity(-1)(x, x.exp()), 3, 4),
    ]


@idiom
def joined_datasets(t):
    data = t.utils.data
    joined = data.ConcatDataset([range(3), [], range(10, 12)])
    assert joined[-1] == 11
    return data.DataLoader(joined, 2, sampler=data.SequentialSampler(joined))


@idiom
def tensors_like_another(t):
    x = leaf(t, 2, 3).detach().double()
    made = [x.new_ones(3), x.new_tensor([1, 2]), x.clone().bernoulli_(1), x.clone().bernoulli_(0)]
    assert [y.element_size() for y in made] == [8] * 4
    assert t.get_default_dtype() == t.float32
    return [*made, x.T.reshape_as(x), t.linalg.vector_norm(x, 3, dim=1, keepdim=True)]


@idiom
def unused_output_without_zeros(t):
    class Twice(t.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.set_materialize_grads(False)
            return 2 * x, 3 * x

        @staticmethod
        def backward(ctx, used, unused):
            assert unused is None
            return 2 * used

    x = leaf(t, 3)
    Twice.apply(x)[0].sum().backward()
    return [x.grad]


@pytest.mark.parametrize("run", IDIOMS, ids=lambda run: run.__name__)
def test_idiom(run):
    for found, expected in zip(run(ebb), run(torch), strict=True):
        assert found.shape == expected.shape
        np.testing.assert_allclose(array(found), array(expected), rtol=1e-4, atol=1e-5)


def test_samplers():
    data = ebb.utils.data
    assert sorted(data.RandomSampler(range(3), num_samples=6)) == [0, 0, 1, 1, 2, 2]
    assert set(data.RandomSampler(range(3), replacement=True, num_samples=200)) == {0, 1, 2}
    assert sorted(data.SubsetRandomSampler([7, 3, 5])) == [3, 5, 7]
    assert set(data.WeightedRandomSampler([1, 0, 2], 200)) == {0, 2}
    assert (
        len(data.DataLoader(range(9), 2, sampler=data.SubsetRandomSampler([7, 3, 5]), pin_memory=True)) == 2
    )


def test_looking_for_a_gpu():
    assert ebb.cuda.device_count() == 0
    assert not ebb.backends.mps.is_available()
    assert not ebb.backends.cudnn.is_available()
