"""`ebb train` on ONNX folders that are quantised, or that generate a token at a time, against PEFT."""

import copy
import json
import shutil
from functools import cache, partial

import numpy as np
import onnx
import pytest
import torch
import transformers
from chat_jobs import ascii_tokenizer, labelled_chats, loaded_by_peft, with_adapter
from onnx import numpy_helper
from onnxruntime import quantization
from small_decoders import VOCABULARY, logits_of
from test_chat_training import (
    assert_descends_as_in_peft,
    assert_same_adapters,
    events,
    least_memory,
    losses_of,
    mean_loss,
)
from test_onnx_folders import Decoder

import ebb
from examples.text_generation.export import export

pytestmark = pytest.mark.filterwarnings("ignore")
IDS = next(labelled_chats())[0]
OTHER_MODELS = {
    "bloom": partial(transformers.BloomConfig, n_layer=2, n_head=4),
    "wide-head": partial(
        transformers.LlamaConfig,
        head_dim=260,
        num_attention_heads=1,
        num_hidden_layers=1,
        intermediate_size=64,
    ),
}


@pytest.fixture(scope="module")
def exports(saved_decoder, tmp_path_factory):
    @cache
    def save(name):
        folder = tmp_path_factory.mktemp(name)
        if name in OTHER_MODELS:
            torch.manual_seed(0)
            sizes = {"vocab_size": VOCABULARY, "hidden_size": 48, "max_position_embeddings": 256}
            config = OTHER_MODELS[name](**sizes, initializer_range=0.1)
            model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
            model.save_pretrained(source := folder / "source")
        else:
            model, source = saved_decoder(name)
        shutil.copytree(source, folder / "model", ignore=shutil.ignore_patterns("*.safetensors"))
        ascii_tokenizer().save_pretrained(folder / "model")
        export(str(source), str(folder / "model/model.onnx"))
        return model, folder / "model"

    return save


@pytest.fixture
def exported(exports, tmp_path):
    """A model of `transformers`, its folder and its ONNX file, all of which a test may change."""

    def copies(name):
        model, source = exports(name)
        folder = shutil.copytree(source, tmp_path / "model")
        return copy.deepcopy(model), folder, folder / "model.onnx"

    return copies


def fix_sizes(file, **sizes):
    graph = onnx.load(file)
    for axis in (axis for x in graph.graph.input for axis in x.type.tensor_type.shape.dim):
        if axis.dim_param in sizes:
            axis.dim_value = sizes[axis.dim_param]
    onnx.save(graph, file)


def assert_generates_as_in_peft(model, folder, adapter, tolerance):
    found = ebb.load_language_model(folder, adapter=adapter).logits(IDS)
    expected = logits_of(loaded_by_peft(model, adapter), IDS)
    assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)
    assert np.linalg.norm(logits_of(model, IDS) - expected) > 2 * tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("bloom", {}),  # ALiBi.
        ("gemma2", {"batch": 1}),  # A soft cap.
        ("llama-biases", {"batch": 1, "new": 1}),
    ],
    ids=str,
)
def test_graphs_that_generate_as_written(cli, job, exported, name, sizes, tmp_path):
    model, folder, file = exported(name)
    fix_sizes(file, **sizes)
    assert_descends_as_in_peft(cli, job, model, folder, tmp_path)
    assert_generates_as_in_peft(model, folder, tmp_path / "out", 1e-5)


def test_grouped_attention_with_a_bias(cli, job, tmp_path):
    ascii_tokenizer().save_pretrained(folder := Decoder("biased").save(tmp_path))
    done = cli(*job(folder, "--lora", 4, "--lr", 0.02, "--steps", 3, "--validation", tmp_path / "data.jsonl"))
    before, after = (mean_loss(ebb.load_language_model(folder, adapter=x)) for x in (None, tmp_path / "out"))
    assert losses_of(done)[0] == pytest.approx(before, rel=1e-5)
    assert events(done, "validation")[-1]["loss"] == pytest.approx(after, rel=1e-5)
    assert after < before - 0.1


def test_a_budget_changes_no_bit_of_whole_texts(cli, job, exported, tmp_path):
    folder = exported("gemma2")[1]
    flags = [folder, "--lora", 4, "--steps", 1]
    rows = [{"text": "tide " * 200}, {"text": "a"}]
    cli(*job(*flags, "--threads", 1, rows=rows, output="free"))
    least = ["--memory", f"{least_memory(cli, job(*flags, rows=rows))}MiB"]
    cli(*job(*flags, *least, rows=rows))
    assert_same_adapters(tmp_path / "out", tmp_path / "free")
    cost = cli("cost", folder, "--train", *job(*flags, *least, rows=rows)[2:]).stdout
    assert json.loads(cost)["total"]["recomputed_flops"] > 0


def test_graphs_that_cannot_take_a_text_are_refused(cli, job, exported, tmp_path):
    _, folder, file = exported("gemma2")
    graph = onnx.load(file)
    for node in graph.graph.node:
        if node.op_type == "Softmax":  # The scores from before the mask.
            node.input[0] = next(x for x in graph.graph.node if node.input[0] in x.output).input[0]
    onnx.save(graph, file)
    assert "with its causal mask" in cli(*job(folder, "--lora", 4), status=1).stderr
    fix_sizes(file, new=1)
    assert "with an open length" in cli(*job(folder, "--lora", 4), status=1).stderr
    assert not (tmp_path / "out").exists()


def linear_nodes(file):
    graph = onnx.load(file).graph
    stored = {x.name for x in graph.initializer}
    return [node for node in graph.node if node.op_type == "MatMul" and node.input[1] in stored]


def module_of(model, node):
    return model.get_submodule(node.name.removeprefix("/model/").rpartition("/")[0].replace("/", "."))


def take_quantized_weights(model, layers, file):
    """Returns the file's tensors."""
    stored = {x.name: numpy_helper.to_array(x) for x in onnx.load(file).graph.initializer}

    def values(name):
        codes, zero = (stored[f"{name}_{part}"].astype(np.float32) for part in ("quantized", "zero_point"))
        return torch.from_numpy((codes - zero) * stored[f"{name}_scale"])

    for node in layers:
        module_of(model, node).weight.data = values(node.input[1]).T.contiguous()
    if (table := "model.model.embed_tokens.weight") + "_quantized" in stored:
        model.get_input_embeddings().weight.data = values(table)
    return stored


def weights_bytes(cli, folder):
    cost = cli("cost", folder, "--train", "--lora", 1, "--json").stdout
    return json.loads(cost)["memory"]["weights_bytes"]


def bytes_saved_for_a_weight(cli, folder, as_floats, model):
    weights = sum(x.weight.numel() for x in model.modules() if isinstance(x, torch.nn.Linear))
    return (as_floats - weights_bytes(cli, folder)) / weights


@pytest.mark.parametrize(
    "options",
    [
        pytest.param(
            {"weight_type": quantization.QuantType.QInt8, "per_channel": True}, marks=pytest.mark.kernels
        ),
        {"weight_type": quantization.QuantType.QUInt8, "extra_options": {"MatMulConstBOnly": False}},
    ],
    ids=["signed", "unsigned, with attention"],
)
def test_dynamic_quantisation_trains_as_its_weights_do(cli, job, exported, options, tmp_path):
    model, folder, file = exported("llama-biases")
    layers, as_floats = linear_nodes(file), weights_bytes(cli, folder)
    quantization.quantize_dynamic(file, file, **options)
    take_quantized_weights(model, layers, file)
    assert_descends_as_in_peft(cli, job, model, folder, tmp_path)
    assert_generates_as_in_peft(model, folder, tmp_path / "out", 0.05)  # Generation rounds the activations.
    assert bytes_saved_for_a_weight(cli, folder, as_floats, model) > 2.6


def test_bytes_of_a_head_too_wide_for_one_exact_product(cli, job, exported, tmp_path):
    model, folder, file = exported("wide-head")
    layers = linear_nodes(file)
    quantization.quantize_dynamic(file, file, extra_options={"MatMulConstBOnly": False})
    take_quantized_weights(model, layers, file)
    assert_descends_as_in_peft(cli, job, model, folder, tmp_path)


class FirstChat(quantization.CalibrationDataReader):
    def __init__(self, file):
        ids = np.array([IDS])
        feeds = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "position_ids": np.arange(len(IDS))[None],
        }
        empty = np.zeros((1, 1, 0, 16), np.float32)
        self.batches = iter([{x.name: feeds.get(x.name, empty) for x in onnx.load(file).graph.input}])

    def get_next(self):
        return next(self.batches, None)


@pytest.mark.parametrize("form", [quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator], ids=str)
def test_static_quantisation_trains_within_its_ranges(cli, job, exported, form, tmp_path, monkeypatch):
    model, folder, file = exported("llama-biases")
    layers, as_floats = linear_nodes(file), weights_bytes(cli, folder)
    names = [node.name for node in layers]
    quantization.quantize_static(file, file, FirstChat(file), form, per_channel=True, nodes_to_quantize=names)
    stored = take_quantized_weights(model, layers, file)

    def saturated(x, name):
        return x.clamp(
            *(
                (code - int(stored[f"{name}_zero_point"])) * float(stored[f"{name}_scale"])
                for code in (-128, 127)
            )
        )

    def with_ranges(*arguments, make=with_adapter, **settings):
        adapted = make(*arguments, **settings)
        for node in layers:
            layer = module_of(adapted.base_model.model, node)
            layer.register_forward_pre_hook(lambda _, x, node=node: saturated(x[0], node.input[0]))
            if node is not layers[-1]:
                layer.register_forward_hook(
                    lambda layer, _, y, node=node: saturated(y - layer.bias, node.output[0]) + layer.bias
                )
        return adapted

    monkeypatch.setattr("test_chat_training.with_adapter", with_ranges)
    monkeypatch.setattr(
        "test_chat_training.loaded_by_peft", lambda *given: with_ranges(*given, make=loaded_by_peft)
    )
    assert_descends_as_in_peft(cli, job, model, folder, tmp_path)
    assert_generates_as_in_peft(model, folder, tmp_path / "out", 0.1)
    assert bytes_saved_for_a_weight(cli, folder, as_floats, model) > 2.6


def test_static_quantisation_of_the_cache_too(cli, job, exported, tmp_path):
    """The two formats round the same values, but only QOperator concatenates the cache as bytes."""
    _, folder, file = exported("llama-biases")
    floats, losses = onnx.load(file), []
    for form in (quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator):
        onnx.save(floats, file)
        quantization.quantize_static(
            file, file, FirstChat(file), form, op_types_to_quantize=["MatMul", "Concat"]
        )
        losses.append(losses_of(cli(*job(folder, "--lora", 4, "--lr", 0.02, "--steps", 3, output=str(form)))))
    np.testing.assert_allclose(*losses, rtol=1e-4)
    assert losses[1][-1] < losses[1][0] - 0.5


def test_halves_stay_halves(cli, job, exported, tmp_path):
    model, folder, file = exported("llama-biases")
    layers, as_floats, graph = linear_nodes(file), weights_bytes(cli, folder), onnx.load(file)
    for node in layers:
        stored = next(x for x in graph.graph.initializer if x.name == node.input[1])
        stored.CopyFrom(
            numpy_helper.from_array(numpy_helper.to_array(stored).astype(np.float16), f"{stored.name}_half")
        )
        graph.graph.node.insert(0, onnx.helper.make_node("Cast", [stored.name], [node.input[1]], to=1))
        module_of(model, node).weight.data = module_of(model, node).weight.half().float()
    onnx.save(graph, file)
    assert_descends_as_in_peft(cli, job, model, folder, tmp_path)
    assert bytes_saved_for_a_weight(cli, folder, as_floats, model) > 1.8


@pytest.mark.parametrize("is_quantized", [False, True])
def test_an_adapter_for_the_embedding_and_the_head_loads(exported, is_quantized, tmp_path):
    model, folder, file = exported("llama-biases")
    if is_quantized:
        layers = linear_nodes(file)
        quantization.quantize_dynamic(file, file)
        take_quantized_weights(model, layers, file)
    adapted = with_adapter(
        model, tmp_path / "adapter", target_modules=["embed_tokens", "lm_head"], lora_alpha=24
    )
    adapted.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    assert_generates_as_in_peft(model, folder, tmp_path / "adapter", 0.05 if is_quantized else 1e-5)
