"""What scripts use around a model. Each function runs on both libraries, and must give the same."""

import copy
import io

import pytest
import torch

import ebb
from twins import (
    assert_close,
    assert_same_call,
    assert_same_gradients,
    assert_same_state,
    flat,
    normal,
    twins,
)

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def same(function):
    assert function(ebb) == function(torch)


def close(function, tolerance=2e-5):
    for found, expected in zip(flat(function(ebb)), flat(function(torch)), strict=True):
        assert_close(found, expected, tolerance=tolerance)


def name_of(x):
    return str(x.dtype).partition(".")[2]


def test_autocast_gives_pytorchs_dtypes():
    def dtypes(lib):
        nn, F, x = lib.nn, lib.nn.functional, lib.ones(2, 4, 4, requires_grad=True)
        with lib.autocast("cpu"):
            low = nn.Linear(4, 4)(x)
            results = [low, x @ x, x.bmm(x), lib.addmm(x[0], x[0], x[0]), lib.einsum("bij,bjk->bik", x, x)]
            results += [nn.Conv1d(4, 4, 1)(x), nn.ConvTranspose1d(4, 4, 1)(x), nn.PReLU()(low)]
            results += [nn.MultiheadAttention(4, 2)(x, x, x)[0], nn.TransformerEncoderLayer(4, 2, 8)(x)]
            results += [
                nn.LayerNorm(4)(low),
                nn.BatchNorm1d(4)(low),
                low + x,
                low.softmax(1),
                x.double() @ x.double(),
            ]
            results += [x[0].mv(x[0, 0]), x[0, 0].dot(x[0, 0]), lib.cdist(low, low), lib.fft.rfft(low).real]
            results += [lib.linalg.svdvals(low), lib.linalg.inv(lib.eye(2).bfloat16())]
            results += [F.mse_loss(low, x), nn.CrossEntropyLoss()(low, lib.zeros(2, 4).long())]
            with lib.autocast("cpu", enabled=False):
                results += [x @ x]
            with lib.autocast("cuda", enabled=False):
                results += [x @ x]
            results += [low.prod(), lib.prod(low, 1), low[0].trace(), low.quantile(0.5)]
            results += [F.pad(low, (1, 1), mode) for mode in ("reflect", "replicate", "circular", "constant")]
            cube = low[None, None]
            results += [nn.ReflectionPad2d(1)(low), nn.ReflectionPad3d(1)(cube), nn.ReplicationPad3d(1)(cube)]
            results += [pool(1)(cube) for pool in (nn.AvgPool3d, nn.MaxPool3d, nn.AdaptiveMaxPool3d)]
            results += [F.soft_margin_loss(low, low.detach()), nn.Bilinear(4, 4, 1)(x, x)]
        sum(y.sum() for y in results).backward()
        return [*map(name_of, [*results, x @ x, x.grad])]

    same(dtypes)


@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM", "projected", "RNNCell", "GRUCell", "LSTMCell"])
@pytest.mark.parametrize("input_dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("state_dtype", [None, "float32", "bfloat16"])
def test_recurrent_layers_under_autocast(kind, input_dtype, state_dtype):
    name, options = ("LSTM", {"proj_size": 2}) if kind == "projected" else (kind, {})
    is_cell, weights, results = "Cell" in name, None, []
    for lib in (torch, ebb):
        layer = getattr(lib.nn, name)(4, 4, **options)
        layer.load_state_dict(weights := weights or layer.state_dict())
        x, state = lib.linspace(-1, 1, 24).view(3, 2, 4).to(getattr(lib, input_dtype)), None
        if state_dtype:
            state = lib.ones((2, 4) if is_cell else (1, 2, 4), dtype=getattr(lib, state_dtype))
            state = (state[..., : options.get("proj_size")], state) if "LSTM" in name else state
        with lib.autocast("cpu"):
            if is_cell:
                results.append(flat(layer(x[0], state)))
            else:  # Packed, since PyTorch's plain LSTM needs a CPU with bfloat16 instructions.
                y, state = layer(lib.nn.utils.rnn.pack_padded_sequence(x, [3, 2]), state)
                results.append(flat([y.data, state]))
    for expected, found in zip(*results, strict=True):
        assert name_of(found) == name_of(expected)
        assert_close(found.float(), expected.float(), tolerance=2e-2)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float64"])
@pytest.mark.parametrize(
    "call",
    [
        *(f"t.einsum('{equation}', m)" for equation in ("ii", "ij->j", "ij->ji")),
        *(f"t.einsum('{equation}', m, m)" for equation in ("ij,jk", "ij,ij->ij", "ij,kl->ik", "ij , ij")),
        *(f"t.einsum('{equation}', m, m)" for equation in ("...i,...i->i", "...i,...j", "i...,j...->ij")),
        *(f"t.einsum('{equation}', m, m, m)" for equation in ("ij,jk,kl", "ij,jk,ik->ik", "ij,ij,ij->i")),
        "t.einsum('ij,jk', m[:, :1], m[:1])",
        "t.einsum('ij,jk', m, m[:1])",
        "t.inner(m[0], m[1])",
        "t.inner(m, m[1])",
        "t.tensordot(m, m.T)",
        "t.tensordot(m, m, 0)",
        "t.addbmm(m[:1, :1], m[None, :1], m[None, :, :1])",
        "t.linalg.vecdot(m, m)",
        "t.linalg.pinv(m.float())",
        "t.pinverse(m)",
        "t.pdist(m.float())",
        "t.linalg.matrix_power(m, -1)",
        "t.linalg.matrix_power(m, -2)",
        "m.index_copy(0, t.tensor([1]), t.ones(1, 2, dtype=t.promote_types(m.dtype, t.float32)))",
        "t.normal(m, t.zeros(2))",
    ],
)
def test_autocast_rounds_what_pytorch_computes_by_a_product(call, dtype):
    def result(lib):
        with lib.autocast("cpu"):
            return eval(call, {"t": lib, "m": lib.tensor([[1, 0.5], [-0.25, 2]], dtype=getattr(lib, dtype))})

    found, expected = result(ebb), result(torch)
    assert name_of(found) == name_of(expected)
    assert_close(found.float(), expected.float(), tolerance=2e-2)


def test_recomputation_remembers_autocast():
    layer, x = ebb.nn.Linear(8, 8), ebb.tensor(normal(3, 8), requires_grad=True)
    gradients = []
    for call in (lambda f, x: f(x), ebb.utils.checkpoint.checkpoint):
        with ebb.autocast("cpu"):
            y = call(lambda x: layer(x).sin(), x)
        gradients += ebb.autograd.grad(y.sum(), x)
    assert ebb.equal(*gradients)


def test_the_scaler_skips_overflows_and_grows():
    def history(lib):
        w = lib.ones(1, requires_grad=True)
        optimizer, scaler = lib.optim.SGD([w], lr=0.5), lib.amp.GradScaler("cpu", 4.0, growth_interval=2)
        for factor in (1, 1, lib.inf, 1, lib.nan, 1):
            optimizer.zero_grad()
            scaler.scale((w * factor).sum()).backward()
            scaler.step(optimizer)
            scaler.update()
            yield w.item(), scaler.state_dict()
        yield lib.cuda.amp.GradScaler().is_enabled()

    same(lambda lib: list(history(lib)))


def test_the_default_dtype():
    def dtypes(lib):
        lib.set_default_dtype(lib.float64)
        try:
            whole = lib.arange(3)
            made = [
                lib.tensor([1.5]),
                lib.Tensor(2),
                lib.zeros(1),
                lib.full((1,), 1.0),
                lib.arange(2.0),
                lib.eye(1),
            ]
            made += [lib.rand(1), lib.randn(1), lib.linspace(0, 1, 2), whole / 2, whole * 0.5, whole.sqrt()]
            made += [lib.FloatTensor(1) * 2.0, lib.nn.Linear(1, 1).weight, lib.nn.BatchNorm1d(1).running_var]
            return [*map(name_of, made), repr(lib.ones(1))]
        finally:
            lib.set_default_dtype(lib.float32)

    same(dtypes)


def test_generators_can_be_saved_and_restored():
    for generator in (ebb.Generator().manual_seed(3), ebb.manual_seed(3)):
        state, first = generator.get_state(), ebb.rand(3, generator=generator)
        with ebb.random.fork_rng():
            ebb.rand(5)
        second = ebb.rand(3, generator=generator)
        generator.set_state(state)
        assert [ebb.rand(3, generator=generator).tolist() for _ in "ab"] == [first.tolist(), second.tolist()]


def test_inference_mode_can_be_asked_about():
    def answers(lib):
        inside = lib.inference_mode()(lambda: (lib.is_inference_mode_enabled(), lib.is_grad_enabled()))
        return inside(), lib.is_inference_mode_enabled()

    same(answers)


def test_hooks_see_and_change_what_pytorchs_do():
    def seen(lib):
        class Scaled(lib.nn.Module):
            def forward(self, x, constant, factor=1):
                return x * constant * factor, constant

        layer, notes = Scaled(), []

        def note(module, of_inputs, of_outputs):
            notes.append([None if g is None else g.tolist() for g in (*of_inputs, *of_outputs)])
            return of_inputs[0] + 1, None

        layer.register_forward_pre_hook(lambda _, args, kwargs: (args, {"factor": 3}), with_kwargs=True)
        layer.register_forward_hook(lambda *_: notes.append("second"))
        layer.register_forward_hook(lambda *_: notes.append("first"), prepend=True)
        layer.register_full_backward_pre_hook(lambda _, gradients: (gradients[0] * 10, None))
        layer.register_full_backward_hook(note)
        x = lib.ones(2, requires_grad=True)
        layer(x, lib.full((2,), 2.0))[0].sum().backward()
        first = lib.nn.Linear(2, 1)
        first.register_full_backward_hook(lambda _, of_inputs, of_outputs: notes.append(of_inputs))
        first(lib.ones(2)).sum().backward()
        return notes, x.grad.tolist(), len(layer._forward_hooks)

    same(seen)


def test_a_subclass_takes_part_in_its_state():
    def states(lib):
        class Renamed(lib.nn.Linear):
            note = "first"

            def get_extra_state(self):
                return {"note": self.note}

            def set_extra_state(self, state):
                self.note = state["note"]

            def _load_from_state_dict(self, state, prefix, *rest):
                state[prefix + "bias"] = state.pop(prefix + "offset")
                super()._load_from_state_dict(state, prefix, *rest)

            def _apply(self, fn):
                self.loose = fn(lib.ones(1))
                return super()._apply(fn)

        net, offset = lib.nn.Sequential(Renamed(1, 1), lib.nn.BatchNorm1d(1)), lib.full((1,), 7.0)
        state = {"0.offset": offset, "0._extra_state": {"note": "second"}, "0.other": 1, "2.weight": 1}
        keys = net.load_state_dict(state, strict=False, assign=True)
        offset += 1
        return (
            sorted(keys[0]),
            sorted(keys[1]),
            list(net.state_dict()),
            net[0].note,
            net[0].bias.item(),
            name_of(net.double()[0].loose),
        )

    same(states)


def test_a_subclass_can_replace_a_block_of_a_transformer():
    def make(nn):
        class Gated(nn.TransformerDecoderLayer):
            def _ff_block(self, x):
                return self.linear2(self.activation(self.linear1(x))) * x

            def _sa_block(self, x, *masks):
                return -super()._sa_block(x, *masks)

        return Gated(4, 2, 8, 0, "gelu")

    assert_same_call(*twins(make), [normal(3, 2, 4), normal(5, 2, 4)], 2)


@pytest.mark.parametrize("need_weights", [True, False])
def test_attention_with_added_positions(need_weights):
    ours, theirs = twins(lambda nn: nn.MultiheadAttention(4, 2, 0, True, True, True, 3, 5, batch_first=True))
    arrays = [normal(2, 3, 4), normal(2, 6, 3), normal(2, 6, 5), normal(2, 6) > 1]
    assert_same_call(*(lambda *x, m=m: m(*x, need_weights) for m in (ours, theirs)), arrays, 3)
    assert_same_gradients(ours, theirs)


@pytest.mark.parametrize("lengths", [None, [2, 5, 3]])
def test_an_lstm_with_a_projection(lengths):
    def call(lib, layer):
        rnn = lib.nn.utils.rnn
        if lengths is None:
            return lambda x: (layer(x), layer(x[0]))
        return lambda x: layer(rnn.pack_padded_sequence(x, lengths, True, False))

    ours, theirs = twins(lambda nn: nn.LSTM(4, 5, 2, batch_first=True, bidirectional=True, proj_size=3))
    assert_same_call(call(ebb, ours), call(torch, theirs), [normal(3, 5, 4)])
    assert_same_gradients(ours, theirs)


@pytest.mark.parametrize(
    "code",
    [
        "utils.weight_norm(nn.Conv1d(3, 2, 2))",
        "utils.weight_norm(nn.GRU(4, 2), 'weight_hh_l0', None)",
        "utils.spectral_norm(nn.ConvTranspose1d(3, 2, 2))",
        "utils.parametrizations.weight_norm(nn.Linear(4, 2), dim=1)",
        "utils.parametrizations.spectral_norm(nn.Conv1d(3, 2, 2))",
        "utils.parametrizations.orthogonal(nn.Linear(4, 4))",
        "utils.parametrizations.orthogonal(nn.Linear(4, 2), orthogonal_map='cayley')",
        "utils.parametrizations.orthogonal(nn.RNN(4, 6), 'weight_ih_l0')",
        "utils.parametrize.register_parametrization(nn.LayerNorm(4), 'bias', nn.Softplus())",
    ],
)
def test_computed_weights(code):
    ours, theirs = twins(lambda nn: eval(code, {"nn": nn, "utils": nn.utils}))
    for _ in range(2):
        assert_same_call(ours, theirs, [normal(3, 4)], tolerance=1e-4)
    assert_same_gradients(ours, theirs, 1e-4)
    ebb.serialization.save(ours.state_dict(), file := io.BytesIO())
    assert_same_state(ours.state_dict(), theirs.state_dict())
    theirs.load_state_dict(torch.load(io.BytesIO(file.getvalue())))


def test_computed_weights_can_be_set_copied_and_made_plain():
    def results(lib):
        utils, weight = lib.nn.utils, lib.tensor(normal(2, 3))
        old = lib.nn.Linear(3, 2, bias=False)
        old.weight.data = weight.clone()
        new = utils.parametrizations.weight_norm(lib.nn.Linear(3, 2, bias=False))
        new.load_state_dict(utils.weight_norm(old).state_dict())
        twin = copy.deepcopy(new)
        twin.weight = 2 * weight
        values = [twin(weight), utils.remove_weight_norm(old)(weight)]
        utils.parametrize.remove_parametrizations(new, "weight")
        assert type(new) is lib.nn.Linear
        return *values, utils.parameters_to_vector([*old.parameters(), *new.parameters()])

    close(results)


def test_jacobians_and_hessians():
    def derivatives(lib):
        f, x, y = lib.autograd.functional, lib.tensor(normal(2, 3)), lib.tensor(normal(3))
        vector, scalar = (lambda x, y: ((x * y).sin(), y * y)), (lambda x, y: (x @ y).cos().sum())
        products = [
            f.vjp(vector, (x, y), (x, y)),
            f.jvp(vector, (x, y), (x, y)),
            f.hvp(scalar, (x, y), (x, y)),
        ]
        return f.jacobian(vector, (x, y)), f.jacobian(lib.exp, x), f.hessian(scalar, (x, y)), products

    close(derivatives)


def test_lists_of_tensors_at_once():
    def results(lib):
        tensors = [lib.tensor(normal(n)) for n in (2, 3)]
        lib._foreach_mul_(tensors, [2, 3])
        lib._foreach_addcmul_(tensors, tensors, lib._foreach_add(tensors, tensors, alpha=2), 0.5)
        return tensors

    close(results)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_sparse_products_and_their_gradients(dtype):
    def results(lib):
        values, x = (lib.tensor(normal(*shape).astype(dtype), requires_grad=True) for shape in [(5,), (3, 2)])
        a = lib.sparse_coo_tensor([[3, 0, 3, 1, 0], [2, 1, 2, 0, 0]], values, (5, 3))
        found = [
            lib.sparse.mm(a, x),
            lib.mm(a.detach().coalesce(), x),
            lib.matmul(x.T, a.t().detach()),
            x.new_ones(5, 3) + a,
        ]
        sum(y.sin().sum() for y in found).backward()
        found += [(a * 2).coalesce().values(), a.coalesce().indices(), lib.sparse.sum(a, 1).to_dense()]
        return *found, x.grad, values.grad, x.detach().relu().to_sparse().to_dense()

    close(results)


def test_a_sparse_tensor_is_refused_where_it_would_be_misread():
    with pytest.raises(ebb.Error, match="do not fit the size"):
        ebb.sparse_coo_tensor([[2]], [1.0], (2,))
    with pytest.raises(TypeError, match="SparseTensor"):
        ebb.exp(ebb.eye(2).to_sparse())


def test_older_spellings():
    def results(lib):
        x, nn = lib.autograd.Variable(lib.ones(2)), lib.nn
        x.add_(2, x).addcmul_(0.5, x, x).addcdiv_(-1, x, x.sub(0.5, x))
        joined = nn.Sequential(nn.ReLU()) + nn.Sequential(nn.Hardtanh())
        return x.tolist(), joined(x).tolist(), isinstance(x, lib.autograd.Variable)

    same(results)


def test_any_device_can_be_named_but_only_the_cpu_used():
    same(lambda lib: [(repr(d), str(d), d == lib.ones(1).device) for d in map(lib.device, ("cpu", "cuda:1"))])
    with pytest.raises(ebb.Error, match="mps.*not supported"):
        ebb.ones(1).to(ebb.device("mps"))


@pytest.mark.parametrize(
    "code",
    [
        "x, x + 1e-6",
        "x, x + 1e-4",
        "x, x.double()",
        "x, x[:1]",
        "{'a': [x]}, {'a': [x]}",
        "x.long(), x.long() + 1",
        "1.0, 1.000001",
    ],
)
def test_assert_close_agrees(code):
    def passes(lib):
        try:
            lib.testing.assert_close(*eval(code, {"x": lib.ones(2)}))
        except AssertionError:
            return False
        return True

    same(passes)
