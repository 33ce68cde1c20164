"""Whole models and the lowering. The weights are seeded, so nothing is downloaded."""

import numpy as np
import pytest
import torch
import transformers
from against_cpu import close

import ebb
from bench import models
from ebb.nn import functional

pytestmark = pytest.mark.filterwarnings("ignore")


class Output(torch.nn.Module):
    """The first output of a model of `transformers`, which is given the named arguments."""

    def __init__(self, model, names):
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs):
        return self.model(**dict(zip(self.names, inputs, strict=True)))[0]


def exported(model, example, axes, folder):
    network = Output(model, list(example)).eval()
    with torch.no_grad():
        for parameter in network.parameters():
            if parameter.ndim == 1:  # Biases start as zeros, which would hide a fault in adding them.
                parameter += 0.1 * torch.randn_like(parameter)
    models.export(
        network, example, dict.fromkeys(example, axes), ["output"], "torchscript", folder / "model.onnx"
    )
    return network, folder / "model.onnx"


def texts(batch, length):
    feeds = models.feeds("minilm", batch, length)
    return feeds | {"input_ids": feeds["input_ids"] % 1000}


def images(batch):
    return {"pixel_values": np.random.default_rng(batch).standard_normal((batch, 3, 32, 32), np.float32)}


@pytest.fixture(scope="module")
def minilm(tmp_path_factory):
    """all-MiniLM-L6-v2, with a small vocabulary."""
    torch.manual_seed(0)
    config = transformers.BertConfig(
        vocab_size=1000, hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    model = transformers.BertModel(config, add_pooling_layer=False)
    return exported(model, texts(2, 8), {0: "batch", 1: "length"}, tmp_path_factory.mktemp("minilm"))


@pytest.fixture(scope="module")
def resnet18(tmp_path_factory):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=10
    )
    model = transformers.ResNetForImageClassification(config)
    return exported(model, images(2), {0: "batch"}, tmp_path_factory.mktemp("resnet18"))


def output_of(model, feeds):
    return ebb.as_tensor(model.run(feeds)["output"]).cpu()


def check_runs(network, path, batches):
    """Against PyTorch and the CPU. The later runs of a shape replay a graph, and must repeat its bits."""
    on_device, on_cpu = ebb.load(path, device="cuda"), ebb.load(path)
    for feeds in batches:
        first = output_of(on_device, feeds)
        with torch.no_grad():
            expected = ebb.tensor(network(*map(torch.from_numpy, feeds.values())).numpy())
        close([first, first], [expected, output_of(on_cpu, feeds)], tolerance=1e-4)
    close([output_of(on_device, feeds) for _ in range(2)], [first] * 2, tolerance=0)


def test_minilm(minilm):
    check_runs(*minilm, [texts(3, 9), texts(1, 5)])


def test_resnet18(resnet18):
    check_runs(*resnet18, [images(2), images(1)])


def test_a_layer_of_minilm_is_four_products_and_four_kernels(minilm, counted):
    model = ebb.load(minilm[1], device="cuda")
    calls = counted(lambda: model.run(texts(1, 4)))
    assert calls["products"] == 6 * 4
    assert calls["kernels"] < 6 * 4 + 24  # The rest are for the embeddings and the mask.


def test_a_convolution_of_resnet18_is_followed_by_at_most_one_kernel(resnet18, counted):
    model = ebb.load(resnet18[1], device="cuda")
    calls = counted(lambda: model.run(images(1)))
    assert (calls["convolutions"], calls["products"]) == (20, 1)
    assert calls["kernels"] <= 20 + 3  # The rest are the input's layout and two poolings.


@pytest.mark.parametrize(
    "layer", [ebb.nn.Linear(64, 64), ebb.nn.Conv2d(64, 64, 3), ebb.nn.Conv2d(64, 64, 1)], ids=str
)
def test_operands_are_rounded_only_on_request(layer, tmp_path, emulator):
    x = ebb.randn(1, 64, 4, 64)
    ebb.export(layer, x, tmp_path / "layer.onnx", input_names=["x"], output_names=["output"])
    exact = layer.double()(x.double()).detach()

    def error(precision):
        model = ebb.load(tmp_path / "layer.onnx", device="cuda", precision=precision)
        return ((output_of(model, {"x": x.numpy()}) - exact).norm() / exact.norm()).item()

    assert error("f32") < 2e-6
    assert error("tf32") < 2e-3
    assert error("bf16") < 2e-2
    if emulator:  # A real library may keep to float32 even so.
        assert min(error("tf32"), error("bf16")) > 1e-4


def chains(x, gate, row):
    chain = ebb.where(x > 0.5, functional.gelu(x * row + 1), gate.sigmoid() * x) / 3
    for i in range(12):  # Longer than one kernel takes.
        chain = (chain * (1 + i / 8) - row).tanh()
    return functional.layer_norm(chain + x, [37]), chain < gate


@pytest.fixture
def operands():
    return tuple(x.to("cuda") for x in (ebb.randn(50, 37), ebb.randn(50, 1), ebb.randn(37)))


def test_fusing_changes_no_bit(operands):
    close(ebb.compile(chains, operands)(*operands), chains(*operands), tolerance=0)


def test_fusing_saves_launches(operands, counted):
    compiled = ebb.compile(chains, operands)
    assert 4 * counted(lambda: compiled(*operands))["kernels"] < counted(lambda: chains(*operands))["kernels"]
