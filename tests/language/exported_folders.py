"""Exports small decoders to ONNX folders, and edits their graphs."""

import shutil
from functools import partial

import numpy as np
import onnx
import torch
import transformers
from chat_jobs import ascii_tokenizer, labelled_chats, loaded_by_peft
from onnx import helper, numpy_helper
from small_decoders import VOCABULARY, logits_of

import ebb
from examples.text_generation.export import export

IDS = next(labelled_chats())[0]
OTHER_MODELS = {
    "bloom": partial(transformers.BloomConfig, n_layer=2, n_head=4),
    "neox": partial(
        transformers.GPTNeoXConfig, num_hidden_layers=1, num_attention_heads=2, intermediate_size=64
    ),
    "wide-head": partial(
        transformers.LlamaConfig,
        head_dim=260,
        num_attention_heads=1,
        num_hidden_layers=1,
        intermediate_size=64,
    ),
}


def export_decoder(name, folder, saved_decoder):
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


def edit(file, change, *arguments):
    model = onnx.load(file)
    del model.graph.value_info[:]
    change(model.graph, *arguments)
    onnx.save(model, file)


def stored_as(graph, value, name=None):
    graph.initializer.append(numpy_helper.from_array(np.asarray(value), name or f"c{len(graph.initializer)}"))
    return graph.initializer[-1].name


def insert_before(graph, reader, *nodes):
    """The reader's first input passes through the nodes. Each is an operator, its inputs, its outputs and its
    attributes. "x" is the old input, and the last output the new one."""
    at, reader = next((i, node) for i, node in enumerate(graph.node) if node.name == reader.name)
    own = {name: f"{reader.name}/{name}" for _, _, outputs, _ in nodes for name in outputs.split()}
    own["x"] = reader.input[0]
    reader.input[0] = own[nodes[-1][2]]
    for op, inputs, outputs, attributes in reversed(nodes):
        names = [own.get(x, x) if isinstance(x, str) else stored_as(graph, x) for x in inputs]
        graph.node.insert(at, helper.make_node(op, names, [own[x] for x in outputs.split()], **attributes))


def last_named(graph, part):
    return [node for node in graph.node if part in node.name and node.op_type == "MatMul"][-1]


def branch_on_values(graph):
    """Either way gives the input back, and about half of the tokens take each."""
    reader = last_named(graph, "mlp")

    def branch(*ops):
        names = [reader.input[0], *(f"{ops[0]}{i}" for i in range(len(ops)))]
        nodes = [helper.make_node(op, [names[i]], [names[i + 1]]) for i, op in enumerate(ops)]
        return helper.make_graph(nodes, ops[0], [], [helper.make_empty_tensor_value_info(names[-1])])

    branches = {"then_branch": branch("Neg", "Neg"), "else_branch": branch("Identity")}
    test = [("ReduceSum", ["x"], "sum", {"keepdims": 0}), ("Greater", ["sum", np.float32(0)], "sign", {})]
    insert_before(graph, reader, *test, ("If", ["sign"], "y", branches))
