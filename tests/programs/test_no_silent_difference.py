"""What has PyTorch's name behaves as it does there, or raises."""

import contextlib
import itertools

import numpy as np
import pytest
import torch

import ebb
import ebb.torch

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def run(program, library):
    names = {"t": library, "np": np, "x": library.ones(3), "minus": library.tensor([-1])}
    exec(program, names)
    return names["x"]


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("t.arange(0, 5, -1)", "arange: a step of -1"),
        ("t.arange(-3)", "arange: a step of 1"),
        ("t.arange(t.tensor(2), 1, 0.5)", "arange: a step of 0.5"),
        *[(f"x {op}= {z}", "complex") for op in ("+", "-", "*", "/", "**") for z in ("1j", "t.tensor([1j])")],
        ("t.tensor([1, 300], dtype=t.uint8)", "300"),
        ("t.tensor([1j]).conj().numpy()", "resolve_conj"),
        ("t.bernoulli(x * 2)", "between 0 and 1"),
        ("x.gather(0, minus)", "gather: index -1"),
        ("x.index_select(0, minus)", "index_select: index -1"),
        ("x.scatter_(0, minus, 2.0)", "scatter: index -1"),
        ("x.scatter_add(0, minus, x)", "scatter: index -1"),
        ("x.index_add(0, minus, x[:1])", "index_add: index -1"),
        ("x.index_copy(0, minus, x[:1])", "index_copy: index -1"),
    ],
)
def test_both_refuse(program, message):
    with pytest.raises((RuntimeError, IndexError)):
        run(program, torch)
    with pytest.raises(ebb.Error, match=message):
        run(program, ebb)


@pytest.mark.parametrize(
    "program",
    [
        "x = t.arange(2, 2, -1)",
        "x = t.arange(2, 0, -1)",
        "view = x[:2]; view += 1; view **= 2",
        "x = x.index_fill(0, minus, 5)",
        "x = t.take_along_dim(t.arange(3), minus, 0)",
        "x = t.vmap(lambda i: t.arange(3).gather(0, i))(t.tensor([[2], [0]]))",
        "x = t.tensor([1.0, np.float64(0.1)])",
        "x = t.tensor([[np.float32(1), 0.5]])",
        "x = t.tensor([np.int64(1), 0.5])",
        "x = t.tensor([1j, np.complex128(1)])",
        "z = t.tensor([2j], requires_grad=True); (z.conj().imag ** 3).backward(); x = z.grad",
        "x = t.tensor([2j]); x.conj().imag = 3",
        "x = t.tensor([2j]); y = x.conj().imag * x.conj().imag; x.mul_(y)",
        "view = x[:2]; x.resize_(9).fill_(2); x = view",
        "x[1:].resize_(9).fill_(2)",
        "data = x.data; x.resize_(9); data.add_(1); x = x[:3]",
        "view = x[:2]; x.share_memory_(); view.add_(1); assert view.is_shared()",
        "x.data.share_memory_().add_(1); assert x.is_shared()",
        "(x.requires_grad_() * x).sum().backward(); x.grad.data.share_memory_().add_(1); x = x.grad",
        "y = (x.mul_(2).requires_grad_() * x).sum(); x.share_memory_(); y.backward(); x = x.grad",
        "m = t.nn.ReLU(); m.register_buffer('z', x * (1 + 2j)); x = m.to(t.float64).z",
        "m = t.nn.ReLU(); m.z = t.nn.Parameter(x * 1j); x = m.double().half().z",
        "m = t.nn.BatchNorm1d(3); m.register_buffer('running_mean', x, False); x = m.running_mean",
        "x = t.tensor([0, 2, -1], dtype=t.bool)",
        "x = t.nn.Linear(1, 1).to('cpu', t.float64, True).weight * 0 + 1",
        "m = t.nn.ReLU(); m.register_forward_hook(lambda *_: minus); m._forward_hooks = {}; x = m(x)",
    ],
)
def test_both_give_the_same(program):
    found, expected = (run(program, library).detach().numpy() for library in (ebb, torch))
    np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("write", ["part.add_(1)", "part[0] = 5", "part[:1].zero_()", "t.neg(x, out=part)"])
@pytest.mark.parametrize("grad", [False, True])
def test_a_write_through_a_conjugate_is_not_lost(write, grad):
    program = (
        f"z = x.clone().requires_grad_({grad}) * 1j; part = z.conj().imag\nwith t.no_grad(): {write}\nx = z"
    )
    assert run(program, torch)[0] != 1j or "out=" in write
    with pytest.raises(ebb.Error, match="read-only"):
        run(program, ebb)


TRANSFORMS = {
    "eager": lambda function, x: function(x),
    "vmap": lambda function, x: ebb.vmap(function)(x[None])[0],
    "trace": lambda function, x: ebb.compile(function, x)(x),
    "trace of vmap": lambda function, x: ebb.compile(ebb.vmap(function), x[None])(x[None])[0],
}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("size", [3, 5000])  # A trace computes small constants at once.
@pytest.mark.parametrize("source", ["x * 1", "t.ones(x.shape)", "outside"])
@pytest.mark.parametrize(
    "write",
    [
        "z.conj().imag.add_(1)",
        "z.conj().imag[:1].zero_()",
        "z.conj().imag[0] = 5",
        "part = z.conj().imag[1:]; pairs.mul_(2); z = part * 1j",
    ],
)
def test_the_imaginary_part_of_a_conjugate_never_parts_from_it(write, source, size, transform):
    def program(write):
        def function(x):
            names = {"t": ebb, "x": x, "outside": ebb.from_numpy(np.ones((size, 2), np.float32))}
            exec(f"pairs = {source}; z = t.view_as_complex(pairs); {write}", names)
            return names["z"].conj().imag + x.sum()

        return TRANSFORMS[transform](function, ebb.ones(size, 2))

    assert program("pass").tolist() == [2 * size - 1] * size
    with pytest.raises(ebb.Error, match="read-only|a trace cannot|changed in place"):
        program(write)


@pytest.mark.parametrize("view", ["weight[0]", "weight.T.data", "weight.data[0]", "weight.detach().T[1:]"])
@pytest.mark.parametrize("size", [3, 5000])
def test_a_trace_loses_no_write_through_a_view_of_a_weight(view, size):
    layer = ebb.nn.Linear(size, 2)

    @ebb.no_grad()
    def function(x):
        eval(view, {"weight": layer.weight}).zero_()
        return layer(x)

    with pytest.raises(ebb.Error, match="a trace cannot"):
        ebb.compile(function, ebb.ones(1, size))


def test_a_trace_follows_the_default_dtype():
    def function(x):
        return (x / 3 + x.sqrt()) * (x * 0.1)

    x, layer = ebb.arange(1, 4), ebb.nn.Linear(3, 1).double()
    step = ebb.compile_step(layer, lambda x: layer(function(x)).sum(), ebb.optim.SGD(layer.parameters(), 0))
    ebb.set_default_dtype(ebb.float64)
    try:
        found, loss = ebb.compile(function, x)(x), step(x)
    finally:
        ebb.set_default_dtype(ebb.float32)
    expected = function(torch.arange(1, 4).double()).numpy()
    np.testing.assert_allclose(found.numpy(), expected, rtol=1e-14, strict=True)
    assert loss.item() == pytest.approx(layer(found).item(), rel=1e-12)


def test_a_complex_parameter_is_not_left_out_of_a_conversion():
    program = "x = t.nn.Linear(1, 1); x.z = t.nn.Parameter(t.tensor([1j]))"
    assert run(program, torch).to(torch.float64).z.dtype is torch.float64
    with pytest.raises(ebb.Error, match="imaginary part of the parameter 'z'"):
        (module := run(program, ebb)).to(ebb.float64)
    assert module.weight.dtype is ebb.float32


@pytest.mark.parametrize("library", [torch, ebb])
@pytest.mark.parametrize(
    "call",
    [
        "register_buffer('weight', x)",
        "register_buffer('plain', x)",
        "register_parameter('running_mean', None)",
        "add_module('bias', t.nn.ReLU())",
    ],
)
def test_a_name_is_not_registered_as_another_kind(call, library):
    with pytest.raises(KeyError, match="already exists"):
        run(f"m = t.nn.BatchNorm1d(3); m.plain = 1; m.{call}", library)


@pytest.mark.parametrize(("library", "compile"), [(torch, torch.compile), (ebb, ebb.torch.compile)])
def test_an_unknown_backend_is_refused(library, compile):
    for call in (compile, library.nn.Module.compile):
        call(library.nn.ReLU(), backend="eager")
        with pytest.raises(RuntimeError, match="indoctor"):
            call(library.nn.ReLU(), backend="indoctor")


def test_nothing_is_recorded_in_inference_mode():
    def history(t):
        w = t.ones(1, requires_grad=True)
        blocks = [t.inference_mode, lambda: t.inference_mode(False), t.no_grad, t.enable_grad]
        for nest in itertools.product([*blocks, lambda: t.set_grad_enabled(True)], repeat=3):
            with contextlib.ExitStack() as stack:
                for block in nest:
                    stack.enter_context(block())
                yield (w * 2).requires_grad, t.is_grad_enabled(), t.is_inference_mode_enabled()
            yield (w * 2).requires_grad
        with t.inference_mode():
            yield t.func.grad(lambda x: x * x)(t.tensor(3.0)).item()

    assert list(history(ebb)) == list(history(torch))
    with ebb.inference_mode(), pytest.raises(ebb.Error, match="inference_mode"):
        ebb.autograd.functional.jacobian(ebb.sin, ebb.ones(1))  # PyTorch gives zeros.


def test_the_default_dtype_holds_for_numbers_from_numpy():
    ebb.set_default_dtype(ebb.float64)
    try:
        assert ebb.full((1,), np.float64(0.1)).dtype is ebb.arange(np.float64(2)).dtype is ebb.float64
    finally:
        ebb.set_default_dtype(ebb.float32)


def test_what_is_lacking_is_named():
    class Logged(ebb.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None): ...

    with pytest.raises(ebb.Error, match="Logged: __torch_function__"):
        Logged([1.0])
    with pytest.raises(ebb.Error, match="register_backward_hook.*register_full_backward_hook"):
        ebb.nn.ReLU().register_backward_hook(print)


def test_a_loader_does_not_round_positions():
    data = ebb.utils.data
    with pytest.raises((IndexError, TypeError)):
        list(data.DataLoader(data.TensorDataset(ebb.ones(3)), sampler=[1.5]))


def test_a_compiled_module_has_the_length_of_its_original():
    assert len(ebb.torch.compile(ebb.nn.Sequential(ebb.nn.ReLU()))) == 1
    assert ebb.torch.compile(ebb.nn.ReLU())


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("has_grad", [False, True])
@pytest.mark.parametrize(
    ("padding", "options"),
    [([0, 1, 1], {}), ([1, 0, 0], {}), ([0, 0, 1], {"norm_first": True}), ([0, 0, 1], {"nhead": 1})],
)
def test_an_encoder_gives_zeros_for_padding_when_pytorch_does(padding, options, has_grad, is_training):
    x, state, results = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32), None, []
    for t in (torch, ebb):
        layer = t.nn.TransformerEncoderLayer(
            4, dim_feedforward=4, dropout=0, batch_first=True, **{"nhead": 2} | options
        )
        encoder = t.nn.TransformerEncoder(layer, 1, t.nn.Linear(4, 2)).train(is_training)
        encoder.load_state_dict(state := state or encoder.state_dict())
        with t.set_grad_enabled(has_grad):
            y = encoder(t.tensor(x), src_key_padding_mask=t.tensor([padding, [0, 0, 1]]).bool())
        results.append(y.detach().numpy())
    np.testing.assert_allclose(*results, atol=1e-5)


def test_checks_of_values_do_not_stop_a_trace():
    class Picks(ebb.nn.Linear):
        def forward(self, x):
            y = super().forward(x).index_select(1, self.order).gather(1, ebb.tensor([[1, 0]]))
            return y + ebb.bernoulli(ebb.ones(2)) + ebb.arange(x.size(0))

    model, x = Picks(2, 3), ebb.ones(1, 2)
    model.register_buffer("order", ebb.tensor([2, 0]))
    ebb.testing.assert_close(ebb.compile(model, (x,))(x), model(x))
    step = ebb.compile_step(model, lambda x: model(x).sum(), ebb.optim.SGD(model.parameters(), 0.0))
    ebb.testing.assert_close(step(x), model(x).sum())
