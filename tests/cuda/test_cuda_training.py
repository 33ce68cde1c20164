"""Optimisers, reversible layers and whole training steps."""

import copy

import pytest
from against_cpu import agree, close

import ebb
from ebb import nn, optim
from ebb.nn import functional

WIDTH, HEADS = 16, 2


@pytest.mark.parametrize("dtype", [ebb.float32, ebb.float64, ebb.bfloat16])
@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (optim.SGD, {}),
        (optim.SGD, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}),
        (optim.Adam, {"amsgrad": True, "weight_decay": 0.1, "maximize": True}),
        (optim.AdamW, {}),
        (optim.Adagrad, {"lr_decay": 0.1}),
    ],
)
def test_optimizers(kind, options, dtype):
    def three_steps(start, gradients):
        parameter = nn.Parameter(start)
        optimizer = kind([parameter], lr=0.1, **options)
        for gradient in gradients:
            parameter.grad = gradient.clone()
            optimizer.step()
        return parameter

    agree(three_steps, ebb.randn(30, 37).to(dtype), ebb.randn(3, 30, 37).to(dtype))


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.qkv, self.out = (
            nn.LayerNorm(WIDTH),
            nn.Linear(WIDTH, 3 * WIDTH),
            nn.Linear(WIDTH, WIDTH),
        )

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4).unbind()
        return self.out(
            functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        )


def feed_forward():
    layers = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GLU(), nn.Linear(2 * WIDTH, WIDTH)
    return nn.Sequential(*layers, nn.Dropout(0.1))


def transformer(memory, depth=3):
    ebb.manual_seed(0)
    body = nn.ReversibleSequence([(Attention(), feed_forward()) for _ in range(depth)], memory=memory)
    return nn.Sequential(nn.Embedding(20, 2 * WIDTH), body, nn.LayerNorm(2 * WIDTH), nn.Linear(2 * WIDTH, 20))


def loss_of(model, ids):
    return functional.cross_entropy(model(ids[:, :-1]).flatten(0, 1), ids[:, 1:].flatten())


def trained(model, device, ids, loss=loss_of, compiles=False):
    """The losses of three steps, and the parameters after them."""
    model, ids = copy.deepcopy(model).to(device), ids.to(device)
    optimizer = optim.SGD(model.parameters(), lr=0.05, momentum=0.9)

    def eager_step(ids):
        optimizer.zero_grad()
        value = loss(model, ids)
        value.backward()
        optimizer.step()
        return value

    step = ebb.compile_step(model, lambda ids: loss(model, ids), optimizer) if compiles else eager_step
    ebb.manual_seed(1)
    return [*(step(ids) for _ in range(3)), *model.parameters()]


def test_a_reversible_transformer_trains_as_on_the_cpu_and_with_the_bits_of_a_stored_one():
    ids = ebb.randint(20, (3, 13))
    reversible = trained(transformer("reverse"), "cuda", ids)
    close(reversible, trained(transformer("reverse"), "cpu", ids), tolerance=1e-4)
    for memory in ("store", "recompute"):
        close(reversible, trained(transformer(memory), "cuda", ids), memory, tolerance=0)


class Scale(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = nn.Parameter(ebb.tensor(factor))

    def forward(self, x):
        return x * self.factor


@pytest.mark.parametrize("dtype", [ebb.float32, ebb.float64])
def test_streams_that_outgrow_their_units_are_undone_exactly(dtype):
    """Every number changes its unit in one addition, which is more than one launch has room to record."""

    def call(x):
        blocks = [(Scale(1e6), Scale(-3e-7)), (Scale(-2e5), Scale(5e6))]
        net = nn.ReversibleSequence(blocks).to(x.device, dtype)
        y = net(x.requires_grad_())
        return y, *ebb.autograd.grad(y.sum(), [x])

    x = ebb.randn(9, 600, dtype=dtype)
    x[0] = 0
    agree(call, x, tolerance=0)


@pytest.mark.parametrize("compiles", [False, True])
def test_a_convolutional_network_trains_as_on_the_cpu(compiles):
    model = nn.Sequential(
        *(nn.Conv2d(3, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)),
        *(
            nn.Conv2d(8, 8, 3, groups=8),
            nn.SiLU(),
            nn.Conv2d(8, 12, 1),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
        ),
    )
    images = ebb.randn(4, 3, 12, 12)

    def loss(model, images):
        return model(images).logsumexp(1).mean()

    close(trained(model, "cuda", images, loss, compiles), trained(model, "cpu", images, loss), tolerance=1e-4)


def test_a_compiled_transformer_draws_new_masks_in_every_step():
    model = nn.Sequential(nn.Embedding(20, WIDTH), Attention(), feed_forward(), nn.Linear(WIDTH, 20))
    ids = ebb.randint(20, (3, 13))
    close(
        trained(model, "cuda", ids, compiles=True), trained(model, "cpu", ids, compiles=True), tolerance=1e-4
    )
