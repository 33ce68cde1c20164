"""ebb.compile and ebb.export, beyond single layers and operators."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest

import ebb
from ebb import nn
from twins import array, assert_close, normal, open_export


def script_model(name):
    return runpy.run_path(Path(__file__).parent / "scripts" / f"{name}.py")["model"].eval()


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.lstm = nn.Conv1d(3, 4, 3, 2), nn.LSTM(4, 5, bidirectional=True, batch_first=True)

    def forward(self, x):
        y, (h, _) = self.lstm(self.conv(x).transpose(1, 2).flip(1))
        return y[:, -1] + h.transpose(0, 1).reshape(x.size(0), -1) / x.size(2)


def ids(*shape):
    return np.random.default_rng(0).integers(50, size=shape)


@pytest.mark.parametrize(
    ("make", "axes", "inputs"),
    [
        (lambda: script_model("cnn"), {0: "batch"}, [normal(2, 3, 12, 12), normal(5, 3, 12, 12)]),
        (lambda: script_model("transformer"), {0: "batch", 1: "length"}, [ids(2, 7), ids(1, 12), ids(3, 1)]),
        (Tagger, [0, -1], [normal(2, 3, 9), normal(1, 3, 20), normal(4, 3, 3)]),
        (
            lambda: nn.Sequential(nn.Upsample(None, 2), nn.AdaptiveAvgPool2d(3)),
            [2, 3],
            [normal(1, 2, 4, 5), normal(1, 2, 7, 3)],
        ),
        (lambda: lambda x: x[x > 0].sum(0, True) * x[: x.size(0) // 2], [0], [normal(4), normal(9)]),
    ],
)
def test_dynamic_axes(make, axes, inputs, tmp_path):
    model, options = make(), {"input_names": ["x"], "dynamic_axes": {"x": axes}}
    compiled = ebb.compile(model, inputs[0], **options)
    ebb.export(model, inputs[0], tmp_path / "m.onnx", output_names=["y"], **options)
    session, loaded = open_export(tmp_path / "m.onnx"), ebb.load(tmp_path / "m.onnx")
    for x in inputs:
        expected = model(ebb.tensor(x))
        for actual in (compiled(x), session.run(["y"], {"x": x})[0], loaded.run({"x": x})["y"]):
            assert_close(ebb.as_tensor(actual), expected)


def test_a_compiled_model_keeps_the_weights_that_it_was_given():
    net, x = nn.Sequential(nn.Linear(64, 64), nn.LayerNorm(64)), ebb.randn(2, 64)
    compiled, expected = ebb.compile(net, x), net(x)
    for parameter in net.parameters():
        nn.init.normal_(parameter)
    assert_close(compiled(x), expected)
    assert compiled.cost({})["total"]["macs"] == 2 * 64 * 64


def test_a_recurrent_layer_counts_its_products():
    compiled = ebb.compile(nn.LSTM(3, 5), ebb.ones(7, 2, 3))
    assert compiled.cost({})["total"]["macs"] == 7 * 2 * 4 * 5 * (3 + 5)


def test_arguments_and_results_keep_their_structure():
    def function(pair, scale):
        return {"sum": (pair["a"] + pair["b"]) * scale, "rest": (pair["a"], None, ebb.ones(1))}

    compiled = ebb.compile(function, ({"a": ebb.ones(1), "b": ebb.ones(1)}, 2))
    result = compiled({"a": ebb.tensor([1.0]), "b": ebb.tensor([2.0])}, 2)
    assert (result["sum"].item(), result["rest"][0].item(), result["rest"][1]) == (6, 1, None)
    with pytest.raises(ebb.Error, match="must equal the examples"):
        compiled({"a": ebb.ones(1), "b": ebb.ones(1)}, 3)
    with pytest.raises(ebb.Error, match="input_1"):
        compiled({"a": ebb.ones(1), "b": ebb.ones(2)}, 2)


def fills_a_slice(x):
    y = ebb.zeros_like(x)
    y[1:, 0] = x[0, :1]
    y[x > 1] = 7
    y[0] += 1
    return y


def changes_what_a_view_shows(x):
    y = x + 1
    row = y[0]
    y *= 2
    return row + 0


def writes_through_a_view(x):
    y = x + 1
    y.view(-1).add_(1)
    return y


def changes_an_alias(x):
    y = x + 1
    y.detach().zero_()
    return y


def changes_a_small_constant(x):
    step = ebb.ones(3)
    y = x + step
    step += 1
    return y * step


@pytest.mark.parametrize(
    "function",
    [
        fills_a_slice,
        changes_what_a_view_shows,
        writes_through_a_view,
        changes_an_alias,
        changes_a_small_constant,
    ],
)
def test_writes_are_traced_rightly_or_refused(function):
    x = ebb.arange(6.0).view(2, 3)
    try:
        compiled = ebb.compile(function, x)
    except ebb.Error as error:
        assert "trace" in str(error)
    else:
        assert_close(compiled(x), function(x))


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, {}, "cannot read a tensor's value"),
        (lambda x: x if x.size(0) > 1 else -x, {"dynamic_axes": {"input": [0]}}, "cannot tell whether"),
        (lambda x: x.add_(1), {}, '"input" is changed in place'),
        (nn.BatchNorm1d(3).forward, {}, "cannot change a tensor that it did not compute"),
        (lambda x: None, {}, "no outputs"),
        (abs, {"input_names": ["a", "b"]}, "2 names for 1 inputs"),
        (abs, {"input_names": ["a"], "output_names": ["a"]}, "used twice"),
        (abs, {"dynamic_axes": {"x": [0]}}, '"x", which is no input or output'),
        (abs, {"dynamic_axes": {"input": {0: "n", 1: "n"}}}, "sizes 2 and 3"),
        (abs, {"dynamic_axes": {"output": [0]}}, r"listed as dynamic, but its shape is \[2,3\]"),
    ],
)
def test_refusals(function, options, message, tmp_path):
    with pytest.raises(ebb.Error, match=message):
        ebb.compile(function, ebb.ones(2, 3), **options)
    with pytest.raises(ebb.Error, match=message):
        ebb.export(function, ebb.ones(2, 3), tmp_path / "m.onnx", **options)
    assert not list(tmp_path.iterdir())
    assert (ebb.ones(1) + 1).item() == 2


def test_export_evaluates_keeps_names_and_restores_modes(tmp_path):
    net = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout().eval(), nn.Dropout())
    ebb.export(net, ebb.ones(2, 3), tmp_path / "m.onnx")
    assert [module.training for module in net] == [True, True, False, True]
    graph = onnx.load(tmp_path / "m.onnx").graph
    assert [node.op_type for node in graph.node] == ["Gemm", "BatchNormalization", "Identity"]
    stored = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
    assert set(stored) == set(net.state_dict()) - {"1.num_batches_tracked"}
    np.testing.assert_array_equal(stored["0.weight"], array(net[0].weight))
