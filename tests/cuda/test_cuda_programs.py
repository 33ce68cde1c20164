"""What PyTorch programs do around their layers, with no default device to hide a tensor made on the host."""

import copy

import pytest
from against_cpu import close

import ebb
from ebb import distributions, nn
from ebb.nn import functional
from ebb.utils.checkpoint import checkpoint


def writes_through_views(x):
    y = x * 2
    y[1:3] *= 3
    y[y > 1] = 0
    return y


def packs(x):
    packed = nn.utils.rnn.pack_padded_sequence(x.view(4, 3, 2), [2, 4, 1], enforce_sorted=False)
    return nn.utils.rnn.pad_packed_sequence(packed)[0]


def couples_with_momentum(x):
    blocks = [(nn.Linear(3, 3), nn.Linear(3, 3)) for _ in range(2)]
    return nn.ReversibleSequence(blocks, coupling=nn.MomentumCoupling(0.9)).to(x.device)(x)


CALLS = {
    "views": writes_through_views,
    "packed sequence": packs,
    "momentum": couples_with_momentum,
    "method": lambda x: x.diag_embed().roll(1, 0).lgamma().nan_to_num(posinf=0)[:, range(6), range(6)],
    "fold": lambda x: functional.fold(x[None], (3, 4), 2),
    "attention": lambda x: nn.MultiheadAttention(6, 2, add_zero_attn=True).to(x.device)(x, x, x)[0],
    "checkpoint": lambda x: checkpoint(nn.Dropout(0.5), x, use_reentrant=False),
    "vmap": lambda x: ebb.vmap(ebb.func.grad(lambda w, row: (w @ row).tanh()), in_dims=(None, 0))(x[0], x),
    "normal": lambda x: distributions.Normal(x, 2.0).rsample((2,)),
    "categorical": lambda x: (lambda d: d.log_prob(d.enumerate_support()))(
        distributions.Categorical(logits=x)
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_values_and_gradients(name):
    def on(device):
        ebb.manual_seed(0)
        x = (ebb.rand(4, 6) + 0.1).to(device).requires_grad_()
        y = CALLS[name](x)
        assert y.device.type == device
        return [y, *ebb.autograd.grad(y.square().sum(), [x])]

    close(on("cuda"), on("cpu"), tolerance=1e-4)


@pytest.mark.parametrize("kind", ["Adam", "RMSprop", "ASGD", "LBFGS"])
def test_an_optimizer_takes_its_state_to_its_parameters(kind):
    layer, x = nn.Linear(3, 2), ebb.randn(4, 3)

    def step(layer, state=None):
        optimizer = getattr(ebb.optim, kind)(layer.parameters(), lr=0.01)
        if state:
            optimizer.load_state_dict(state)

        def closure():
            optimizer.zero_grad()
            (loss := layer(x.to(layer.weight.device)).square().sum()).backward()
            return loss

        optimizer.step(closure)
        return optimizer.state_dict()

    state = step(layer)
    there = copy.deepcopy(layer).cuda()
    step(there, state), step(layer, state)
    close([there.weight], [layer.weight], tolerance=1e-4)


def test_a_module_from_a_file_moves_and_is_exported_again(tmp_path):
    module, x = nn.from_onnx("examples/digits/digits.onnx").eval(), ebb.rand(2, 1, 8, 8)
    expected = module(x)
    close([module.cuda()(x.cuda())], [expected], tolerance=1e-4)
    ebb.export(module, x.cuda(), tmp_path / "again.onnx", input_names=["x"], output_names=["y"])
    close([ebb.tensor(ebb.load(tmp_path / "again.onnx").run({"x": x})["y"])], [expected], tolerance=1e-4)


def test_reversing_takes_no_more_memory_at_a_greater_depth():
    def peak(memory, depth):
        block = nn.Linear(8, 8, device="cuda"), nn.Tanh()
        network = nn.ReversibleSequence([block] * depth, memory=memory)
        x = ebb.randn(256, 16, device="cuda", requires_grad=True)
        ebb.cuda.reset_peak_memory_stats()
        before = ebb.cuda.memory_allocated()
        network(x).sum().backward()
        return ebb.cuda.max_memory_allocated() - before

    stream = 256 * 8 * 4
    assert peak("reverse", 12) < peak("reverse", 3) + stream
    assert peak("store", 12) > peak("store", 3) + 9 * stream
