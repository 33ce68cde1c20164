import numpy as np
import pytest
import torch
from onnx import helper
from training_jobs import Encoder, assert_close, convolutional, export

import ebb
from small_models import saved, small_model


@pytest.mark.parametrize("kind", ["encoder", "convolutional"])
def test_parameters_and_gradients_are_those_of_pytorch(kind, tmp_path):
    torch.manual_seed(0)
    network = Encoder() if kind == "encoder" else convolutional()
    for parameter in network.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)  # The exporter merges equal initializers.
    x = torch.randint(50, (3, 24)) if kind == "encoder" else torch.randn(3, 2, 8, 8)
    module = ebb.nn.from_onnx(export(network, x[:2], tmp_path / "model.onnx"))
    (tmp_path / "model.onnx").write_bytes(b"gone")

    network(x).square().sum().backward()
    module(ebb.from_numpy(x.numpy())).square().sum().backward()
    found = dict(module.named_parameters())
    assert found.keys() == dict(network.named_parameters()).keys()
    for name, parameter in network.named_parameters():
        assert_close(found[name].grad.numpy(), parameter.grad.numpy())


def test_a_shared_initializer_stays_tied_and_can_be_frozen(tmp_path):
    w = np.float32([[1, 2], [3, 4]])
    nodes = [helper.make_node("MatMul", ["x", "w"], ["a"]), helper.make_node("Gemm", ["a", "w", "b"], ["y"])]
    path = saved(
        small_model(nodes, {"x": ("float32", [1, 2])}, weights={"w": w, "b": np.float32([0, 1])}), tmp_path
    )
    module = ebb.nn.from_onnx(path, freeze="b*")
    module(ebb.ones(1, 2)).sum().backward()
    ones = np.ones((2, 2))
    np.testing.assert_array_equal(module.w.grad.numpy(), ones @ w.T + w.T @ ones)
    assert module.b.grad is None
    with pytest.raises(ebb.Error, match='"bias" matches no parameter'):
        ebb.nn.from_onnx(path, freeze=["bias"])


def branching_model():
    """y = x w w if the sum of x is positive, by a loop, and otherwise -x."""

    def body(nodes, inputs, outputs):
        return helper.make_graph(
            nodes,
            "body",
            *([helper.make_empty_tensor_value_info(n) for n in names] for names in (inputs, outputs)),
        )

    step = body([helper.make_node("MatMul", ["h", "w"], ["next"])], ["i", "go", "h"], ["go", "next"])
    twice = body([helper.make_node("Loop", ["two", "", "x"], ["looped"], body=step)], [], ["looped"])
    negated = body([helper.make_node("Neg", ["x"], ["negated"])], [], ["negated"])
    nodes = [
        helper.make_node("ReduceSum", ["x"], ["total"], keepdims=0),
        helper.make_node("Greater", ["total", "zero"], ["positive"]),
        helper.make_node("If", ["positive"], ["y"], then_branch=twice, else_branch=negated),
    ]
    weights = {"w": np.float32([[1, 2], [3, 4]]), "two": np.int64(2), "zero": np.float32(0)}
    return small_model(nodes, {"x": ("float32", ["n", 2])}, weights=weights)


def test_gradients_pass_through_branches_and_loops(tmp_path):
    module = ebb.nn.from_onnx(saved(branching_model(), tmp_path))
    module(ebb.ones(1, 2)).sum().backward()
    assert module.w.grad.tolist() == [[7, 11], [9, 13]]


def test_a_model_that_has_no_plan_trains_eagerly_but_not_under_a_budget(cli, tmp_path):
    np.savez(tmp_path / "data.npz", x=np.ones((4, 2), "f4"), target=np.zeros((4, 2), "f4"))
    job = [
        "train",
        saved(branching_model(), tmp_path),
        "--data",
        tmp_path / "data.npz",
        "--loss",
        "mse",
        "--output",
        tmp_path / "out.onnx",
    ]
    assert "cannot be planned" in cli(*job, "--memory", "1GiB", status=1).stderr
    assert "without a plan" in cli(*job, "--lr", 0.1).stderr
    np.testing.assert_allclose(
        ebb.nn.from_onnx(tmp_path / "out.onnx").w.detach().numpy(), [[0.9, 1.9], [2.9, 3.9]], atol=0.01
    )
