"""`ebb train` on ONNX folders that have unusual graphs, or that generate a token at a time, against PEFT."""

import json
import signal
import subprocess

import numpy as np
import onnx
import pytest
from chat_jobs import ascii_tokenizer
from exported_folders import (
    assert_generates_as_in_peft,
    branch_on_values,
    edit,
    fix_sizes,
    insert_before,
    last_named,
    stored_as,
)
from onnx import helper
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
from resident import measure

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("bloom", {}),  # ALiBi.
        ("neox", {}),  # Its layers are not under "model" or "transformer".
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


def lose_the_causal_mask(graph):
    for node in graph.node:
        if node.op_type == "Softmax":  # The scores from before the mask.
            node.input[0] = next(x for x in graph.node if node.input[0] in x.output).input[0]


def take_one_token(graph):
    for x in graph.input:
        if x.name in ("input_ids", "position_ids"):
            x.type.tensor_type.shape.dim[1].dim_value = 1


def size_by_values(graph):
    """Takes the positive elements out and puts them back, as a mixture of experts does with tokens."""
    insert_before(
        graph,
        last_named(graph, "mlp"),
        ("Greater", ["x", np.float32(0)], "positive", {}),
        ("NonZero", ["positive"], "found", {}),
        ("Transpose", ["found"], "places", {}),
        ("GatherND", ["x", "places"], "taken", {}),
        ("ScatterND", ["x", "places", "taken"], "y", {}),
    )


def end_in_an_odd_head(graph):
    graph.node.append(helper.make_node("Identity", ["scores"], ["logits"], "end"))
    next(node for node in graph.node if "logits" in node.output).output[0] = "scores"
    insert_before(graph, graph.node[-1], ("LogSoftmax", ["x"], "y", {"axis": -1}))


def keep_the_last_token(graph):
    ends = [np.array([i]) for i in (-1, 2**62, 1)]
    insert_before(graph, last_named(graph, "lm_head"), ("Slice", ["x", *ends], "y", {}))


def merge_as_optimum_does(graph):
    def branch(nodes):
        return helper.make_graph(nodes, "branch", [], graph.output)

    first = [helper.make_node("Identity", ["input_ids"], [x.name]) for x in graph.output]
    outputs = [x.name for x in graph.output]
    choice = helper.make_node(
        "If", ["use_cache_branch"], outputs, then_branch=branch(graph.node), else_branch=branch(first)
    )
    del graph.node[:]
    graph.node.append(choice)
    graph.input.append(helper.make_tensor_value_info("use_cache_branch", onnx.TensorProto.BOOL, [1]))


def takes_single_tokens(cli, folder):
    return json.loads(cli("cost", folder, "--train", "--lora", 1, "--json").stdout)["takes_single_tokens"]


@pytest.mark.parametrize(
    ("name", "change", "steps"),
    [
        ("bloom", take_one_token, True),
        ("bloom", lose_the_causal_mask, False),  # That shows only once the weights are read.
        ("llama-biases", branch_on_values, True),
        ("llama-biases", size_by_values, True),
        ("llama-biases", end_in_an_odd_head, True),
        ("gemma2", keep_the_last_token, False),
        ("llama-biases", merge_as_optimum_does, False),
    ],
    ids=lambda x: getattr(x, "__name__", x),
)
def test_any_graph_that_generates_trains(cli, job, exported, name, change, steps, tmp_path):
    model, folder, file = exported(name)
    edit(file, change)
    if change is merge_as_optimum_does:
        file.rename(folder / "decoder_model_merged.onnx")
    assert_descends_as_in_peft(cli, job, model, folder, tmp_path)
    assert takes_single_tokens(cli, folder) == steps
    if change is not end_in_an_odd_head:
        assert_generates_as_in_peft(model, folder, tmp_path / "out", 1e-5)


def test_a_cache_that_is_rewritten_is_refused(cli, job, exported):
    def decay(graph):
        take_one_token(graph)
        present = graph.output[1].name
        for names in (names for node in graph.node for names in (node.input, node.output)):
            names[:] = ["whole" if name == present else name for name in names]
        graph.node.append(helper.make_node("Mul", ["whole", stored_as(graph, np.float32(0.9))], [present]))

    _, folder, file = exported("bloom")
    edit(file, decay)
    assert "a cache that only grows" in cli(*job(folder, "--lora", 2), status=1).stderr


def test_settings_need_not_name_an_architecture(cli, job, exported, tmp_path):
    model, folder, _ = exported("bloom")
    settings = json.loads((folder / "config.json").read_text())
    del settings["architectures"]
    (folder / "config.json").write_text(json.dumps(settings))
    assert_descends_as_in_peft(cli, job, model, folder, tmp_path)


@pytest.mark.memory
def test_single_tokens_keep_to_a_budget_and_resume_to_the_same_bits(cli, job, exported, tmp_path):
    _, folder, file = exported("llama-biases")
    edit(file, size_by_values)
    rows = [{"text": "tide " * 30}, *({"text": text} for text in ("a", "ebb", "flow"))]
    flags = [folder, "--lora", 4, "--batch", 2, "--steps", 8]
    cli(*job(*flags, "--threads", 1, rows=rows, output="free"))
    least = least_memory(cli, job(*flags, rows=rows))
    words = job(*flags, "--memory", f"{least}MiB", "--checkpoint-every", 1, rows=rows)
    with subprocess.Popen(["ebb", *map(str, words)], stdout=subprocess.PIPE) as run:
        while json.loads(run.stdout.readline()).get("step") != 2:
            pass
        run.send_signal(signal.SIGKILL)
    status, peak, error = measure("ebb", *words, "--resume")
    assert (status, peak <= least << 20) == (0, True), (peak, error)
    assert_same_adapters(tmp_path / "out", tmp_path / "free")


def test_a_cache_of_halves_is_not_rounded(cli, job, exported, tmp_path):
    def declare_halves(graph):
        for x in [*graph.input, *graph.output]:
            if not x.name.startswith(("past", "present")):
                continue
            x.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
            for names in (names for node in graph.node for names in (node.input, node.output)):
                names[:] = [f"{name}.wide" if name == x.name else name for name in names]
            if x.name.startswith("past"):
                graph.node.insert(0, helper.make_node("Cast", [x.name], [f"{x.name}.wide"], to=1))
            else:
                graph.node.append(helper.make_node("Cast", [f"{x.name}.wide"], [x.name], to=10))

    model, folder, file = exported("llama-biases")
    edit(file, branch_on_values)
    edit(file, declare_halves)
    assert_descends_as_in_peft(cli, job, model, folder, tmp_path)
