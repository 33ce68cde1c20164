"""Models as ONNX Runtime's own tools leave them: fused, halved or quantised."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model

import ebb
from bench import models
from small_models import block_of_onnx_runtime


def errors(path, feeds):
    expected = onnxruntime.InferenceSession(path).run(None, feeds)
    found = ebb.load(path).run(feeds).values()
    return [np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(found, expected, strict=True)]


@pytest.mark.parametrize(("half", "tolerance"), [(False, 1e-4), (True, 1e-2)])
def test_the_transformer_optimiser(tmp_path, half, tolerance):
    fused = optimize_model(str(models.path("minilm")), "bert", num_heads=12, hidden_size=384)
    assert fused.get_fused_operator_statistics()["Attention"] == 6
    if half:
        fused.convert_float_to_float16()
    fused.save_model_to_file(str(tmp_path / "fused.onnx"))
    feeds = models.feeds("minilm", 2, 9)
    feeds["attention_mask"][1, 5:] = 0
    assert max(errors(tmp_path / "fused.onnx", feeds)) < tolerance


def test_a_fused_transformer_that_is_then_quantised(tmp_path):
    fused = optimize_model(str(models.path("minilm")), "bert", num_heads=12, hidden_size=384)
    fused.save_model_to_file(str(tmp_path / "fused.onnx"))
    floats = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantize_dynamic(tmp_path / "fused.onnx", tmp_path / "int8.onnx", reduce_range=True, extra_options=floats)
    assert "QAttention" in {node.op_type for node in onnx.load(tmp_path / "int8.onnx").graph.node}

    # The engines agree unless a last bit decides a byte, and even then they are equally far from the source.
    inputs = [models.feeds("minilm", 2, 9, seed) for seed in range(6)]
    assert min(max(errors(tmp_path / "int8.onnx", feeds)) for feeds in inputs) < 1e-4
    source, peer = map(onnxruntime.InferenceSession, (models.path("minilm"), tmp_path / "int8.onnx"))
    model = ebb.load(tmp_path / "int8.onnx")
    for feeds in inputs:
        (exact,), (theirs,), (ours,) = (
            source.run(None, feeds),
            peer.run(None, feeds),
            model.run(feeds).values(),
        )
        assert np.linalg.norm(ours - exact) < 1.05 * np.linalg.norm(theirs - exact)


@pytest.mark.parametrize("level", ["ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL"])
@pytest.mark.parametrize("name", ["minilm", "resnet18"])
def test_the_graph_optimiser(tmp_path, name, level, monkeypatch):
    monkeypatch.setenv("EBB_NCHWC_BLOCK", str(block_of_onnx_runtime(tmp_path)))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(models.path(name, "torchscript"), options)
    assert max(errors(tmp_path / "fused.onnx", models.feeds(name, 1, 9))) < 1e-4


def test_dynamic_quantisation(tmp_path):
    """One value that rounds the other way moves all that follow it, so the two agree only to a step."""
    quantize_dynamic(models.path("minilm"), tmp_path / "quantised.onnx")
    assert max(errors(tmp_path / "quantised.onnx", models.feeds("minilm", 2, 9))) < 0.1
