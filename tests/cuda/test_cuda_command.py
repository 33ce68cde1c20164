"""`--device cuda`, against the same command on the CPU."""

import json
import os
import re

import numpy as np
import pytest

import ebb
from ebb import nn
from stock_models import tickets, write_encoder, write_table

DIGITS = ["examples/digits/digits.onnx", "--input", "examples/digits/samples.npz"]
CUDA = ["--device", "cuda"]


def test_run(cli, tmp_path):
    for device in ("cpu", "cuda"):
        shown = cli("run", *DIGITS, "--device", device, "--output", tmp_path / f"{device}.npy").stdout
    np.testing.assert_allclose(
        np.load(tmp_path / "cuda.npy"), np.load(tmp_path / "cpu.npy"), rtol=1e-4, atol=1e-5
    )
    assert "float32[10,10]" in shown


def test_cost_states_the_limit_that_a_run_needs(cli):
    report, on_cpu = (json.loads(cli("cost", *DIGITS, "--json", *flags).stdout) for flags in (CUDA, []))
    assert report["total"]["macs"] == on_cpu["total"]["macs"] and report["predicted_seconds"] > 0
    peak = report["memory"]["peak_bytes"]
    cli("run", *DIGITS, *CUDA, "--memory", peak)
    assert "memory limit" in cli("run", *DIGITS, *CUDA, "--memory", peak - 1, status=1).stderr


def test_profile(cli):
    report = json.loads(cli("profile", *DIGITS, *CUDA, "--seconds", 0, "--json").stdout)
    assert ebb.cuda.get_device_name() in json.dumps(report)
    assert all(node["seconds"] > 0 for node in report["nodes"])
    assert "--partition needs --device cpu" in cli("profile", *DIGITS, *CUDA, "--partition", status=2).stderr


def test_a_missing_device_is_named(cli):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": "", "EBB_EMULATED_DEVICES": "0"}
    assert "no CUDA device" in cli("run", *DIGITS, *CUDA, status=1, env=hidden).stderr


@pytest.fixture
def train(cli, tmp_path):
    """Trains a small classifier, and returns its outputs afterwards."""
    x = ebb.randn(12, 40)
    network = nn.Sequential(nn.Linear(40, 48), nn.LayerNorm(48), nn.GELU(), nn.Linear(48, 3))
    ebb.export(
        network,
        x,
        tmp_path / "in.onnx",
        input_names=["x"],
        output_names=["y"],
        dynamic_axes={"x": {0: "batch"}},
    )
    np.savez(tmp_path / "data.npz", x=x.numpy(), target=np.arange(12) % 3)
    data = ["--data", tmp_path / "data.npz", "--validation", tmp_path / "data.npz", "--loss", "cross-entropy"]

    def run(name, *flags):
        output = tmp_path / f"{name}.onnx"
        cli("train", tmp_path / "in.onnx", *data, "--output", output, "--batch", 4, "--lr", 0.01, *flags)
        return ebb.load(output).run({"x": x})["y"]

    return run


@pytest.mark.parametrize(
    "flags",
    [[], ["--accumulate", 2, "--clip", 0.5, "--optimizer", "sgd"], ["--lora", 2, "--memory", "64MiB"]],
)
def test_train(train, flags):
    expected = train("cpu", "--steps", 4, *flags)
    assert np.abs(expected - train("untrained", "--steps", 1, *flags)).max() > 1e-3
    np.testing.assert_allclose(train("cuda", "--steps", 4, *flags, *CUDA), expected, atol=1e-4)


def test_training_resumes_with_the_same_bits(train, tmp_path):
    checkpoint = ["--checkpoint", tmp_path / "checkpoint"]
    train("half", "--steps", 2, *checkpoint, *CUDA)
    resumed = train("resumed", "--steps", 4, *checkpoint, "--resume", *CUDA)
    np.testing.assert_array_equal(resumed, train("whole", "--steps", 4, *CUDA))


def test_a_table_of_texts(cli, tmp_path):
    write_encoder(tmp_path / "model")
    write_table(tmp_path / "data.csv", tickets(8))

    def scores(device):
        descent = ["--optimizer", "sgd", "--lr", 0.2, "--steps", 2, "--hold-out", 0, "--device", device]
        cli("train", "model", "--data", "data.csv", "--output", f"{device}.onnx", *descent, cwd=tmp_path)
        shown = cli(
            "run", f"{device}.onnx", "--text", "a text", "--json", "--device", device, cwd=tmp_path
        ).stdout
        return [float(number) for number in re.findall(r"\d\.\d+(?:e-\d+)?", shown)]

    assert scores("cuda") == pytest.approx(expected := scores("cpu"), abs=1e-4) and len(expected) > 1
