"""`ebb train` on chats, against PEFT."""

import json
import re
import shutil
import signal
import subprocess
from functools import cache

import gguf
import numpy as np
import onnx
import pytest
import torch
import transformers
from chat_jobs import (
    CHATS,
    ascii_tokenizer,
    gguf_vocabulary,
    labelled_chats,
    loaded_by_peft,
    messages_of,
    train_in_peft,
    with_adapter,
)
from safetensors.numpy import load_file
from small_decoders import build, logits_of
from test_onnx_folders import Decoder

import ebb
from bench import gguf_files
from distributed.ranks import launch
from examples.text_generation.export import export
from resident import measure

pytestmark = pytest.mark.filterwarnings("ignore")
DESCENT = ["--optimizer", "sgd", "--lr", 0.1, "--batch", len(CHATS)]
TENSORS = "adapter_model.safetensors"


@pytest.fixture(scope="session")
def decoder(saved_decoder, tmp_path_factory):
    """A small decoder, and its folder with a tokenizer."""

    @cache
    def save(name):
        model, source = saved_decoder(name)
        folder = shutil.copytree(source, tmp_path_factory.mktemp(name) / "model")
        ascii_tokenizer().save_pretrained(folder)
        return model, folder

    return save


def events(finished, kind):
    return [line for line in map(json.loads, finished.stdout.splitlines()) if line["event"] == kind]


def losses_of(finished):
    return [line["loss"] for line in events(finished, "step")]


def mean_loss(model):
    """Of the usual chats, by the logits that generation uses."""
    terms = []
    for ids, labels in labelled_chats():
        logits, wanted = torch.from_numpy(model.logits(ids[:-1])), torch.tensor(labels[1:])
        terms.append(torch.nn.functional.cross_entropy(logits, wanted, reduction="none")[wanted >= 0])
    return torch.cat(terms).mean().item()


def assert_same_adapters(one, other, tolerance=0):
    ours, theirs = load_file(one / TENSORS), load_file(other / TENSORS)
    assert ours.keys() == theirs.keys()
    for name, expected in theirs.items():
        assert np.linalg.norm(ours[name] - expected) <= tolerance * np.linalg.norm(expected), name


def assert_descends_as_in_peft(cli, job, model, path, tmp_path, **settings):
    adapted = with_adapter(model, tmp_path / "start", **settings)
    done = cli(*job(path, "--adapter", tmp_path / "start", *DESCENT, "--steps", 2))
    expected = train_in_peft(adapted, torch.optim.SGD(adapted.parameters(), lr=0.1), 2)
    np.testing.assert_allclose(losses_of(done), expected, rtol=1e-5)
    adapted.save_pretrained(tmp_path / "theirs")
    assert_same_adapters(tmp_path / "out", tmp_path / "theirs", 1e-5)
    ids = next(labelled_chats())[0]
    np.testing.assert_allclose(
        logits_of(loaded_by_peft(model, tmp_path / "out"), ids), logits_of(adapted, ids), atol=1e-4
    )


@pytest.mark.parametrize("name", ["gemma3", "phi3-partly-rotated"])
def test_from_safetensors(cli, job, decoder, name, tmp_path):
    assert_descends_as_in_peft(cli, job, *decoder(name), tmp_path)


@pytest.mark.parametrize(
    "name", ["llama-biases", "smollm3", pytest.param("gemma2", marks=pytest.mark.kernels)]
)
def test_from_gguf(cli, job, decoder, name, tmp_path):
    model, folder = decoder(name)
    assert_descends_as_in_peft(
        cli, job, model, gguf_files.write(folder, tmp_path / "m.gguf", gguf_vocabulary()), tmp_path
    )


def test_from_an_exported_graph(cli, job, decoder, tmp_path):
    model, source = decoder("mistral-window")
    folder = shutil.copytree(source, tmp_path / "exported", ignore=shutil.ignore_patterns("*.safetensors"))
    export(str(source), str(folder / "model.onnx"))
    assert_descends_as_in_peft(cli, job, model, folder, tmp_path)
    ids = next(labelled_chats())[0]
    found = ebb.load_language_model(folder, adapter=tmp_path / "out").logits(ids)
    np.testing.assert_allclose(found, logits_of(loaded_by_peft(model, tmp_path / "out"), ids), atol=1e-4)


def test_an_adapter_for_some_modules_goes_on_as_it_was(cli, job, decoder, tmp_path):
    settings = {"target_modules": ["v_proj", "down_proj"], "layers_to_transform": [1], "use_rslora": True}
    assert_descends_as_in_peft(cli, job, *decoder("llama"), tmp_path, rank_pattern={"v_proj": 2}, **settings)


def test_twenty_steps_of_adamw_from_a_new_adapter(cli, job, decoder, tmp_path):
    model, folder = decoder("llama")
    cli(*job(folder, "--lora", 8, "--lr", 0, "--steps", 1, output="start"))
    config = json.loads((tmp_path / "start/adapter_config.json").read_text())
    assert (config["r"], config["lora_alpha"], len(config["target_modules"])) == (8, 16, 7)
    adapted = loaded_by_peft(model, tmp_path / "start", is_trainable=True)
    expected = train_in_peft(adapted, torch.optim.AdamW(adapted.parameters(), lr=1e-3), 21)
    done = cli(
        *job(folder, "--lora", 8, "--lr", 1e-3, "--steps", 20, "--validation", tmp_path / "data.jsonl")
    )
    found = [*losses_of(done), events(done, "validation")[-1]["loss"]]
    np.testing.assert_allclose(found, expected, atol=1e-4, rtol=0)


@pytest.mark.kernels
def test_blocks_of_every_type_train_as_their_values_do(cli, job, tmp_path):
    """The vocabulary takes several chunks, and ends within a panel."""
    width, wide, random = 256, 512, np.random.default_rng(0)
    kinds = ["Q6_K", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "IQ4_NL"]
    layer = dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_output"], (width, width))
    layer |= {"ffn_gate": (wide, width), "ffn_up": (wide, width), "ffn_down": (width, wide)}
    shapes = {"token_embd": (4201, width)} | {
        f"blk.{i}.{name}": layer[name] for i in (1, 0) for name in layer
    }
    types = {f"{name}.weight": kinds[i % len(kinds)] for i, name in enumerate(shapes)}
    blocks = {
        name: gguf_files.seeded_blocks(types[name], *shape, 0.06, random)
        for name, shape in zip(types, shapes.values(), strict=True)
    }
    values = {name: gguf.dequantize(x, gguf.GGMLQuantizationType[types[name]]) for name, x in blocks.items()}
    norms = ["output", *(f"blk.{i}.{part}" for i in (0, 1) for part in ("attn", "ffn"))]
    ones = {f"{name}_norm.weight": np.ones(width, np.float32) for name in norms}
    sizes = {"block_count": 2, "context_length": 256, "embedding_length": width, "feed_forward_length": wide}
    sizes |= {"attention.head_count": 4, "attention.layer_norm_rms_epsilon": 1e-5}
    metadata = gguf_vocabulary() | {f"llama.{key}": value for key, value in sizes.items()}
    losses = []
    for name, tensors, kind in [("blocks", blocks, types.get), ("values", values, "F32")]:
        file = gguf_files.write_tensors(
            tmp_path / f"{name}.gguf", "llama", metadata, (tensors | ones).items(), kind
        )
        losses.append(losses_of(cli(*job(file, "--lora", 4, *DESCENT, "--steps", 2, output=name))))
    assert_same_adapters(tmp_path / "blocks", tmp_path / "values", 1e-4)

    np.testing.assert_allclose(
        [losses[0][0], losses[1][0]], mean_loss(ebb.load_language_model(file)), rtol=1e-5
    )


def test_a_folder_from_genai_learns_under_the_names_of_transformers(cli, job, tmp_path):
    folder = Decoder(product="4 bits").save(tmp_path)
    graph = onnx.load(folder / "decoder.onnx")
    names = [f"/model/layers.{i}/attn/{name}_proj/MatMul_Q4" for i in (0, 1) for name in ("qkv", "o")]
    for node, name in zip((x for x in graph.graph.node if x.op_type == "MatMulNBits"), names, strict=False):
        node.name = name
    onnx.save(graph, folder / "decoder.onnx")
    ascii_tokenizer().save_pretrained(folder)
    flags = ["--lora", 8, "--lr", 0.02, "--steps", 10, "--validation", tmp_path / "data.jsonl"]
    done = cli(*job(folder, *flags))
    found = mean_loss(ebb.load_language_model(folder, adapter=tmp_path / "out"))
    # Generation rounds the activations.
    assert found == pytest.approx(events(done, "validation")[-1]["loss"], abs=0.01)
    assert found < losses_of(done)[0] - 0.5
    tensors = load_file(tmp_path / "out" / TENSORS)
    assert tensors["base_model.model.model.layers.1.self_attn.k_proj.lora_B.weight"].shape == (32, 8)


def test_an_adapter_from_four_bits_changes_the_answer(cli, job, decoder, tmp_path):
    model, folder = decoder("llama")
    file = gguf_files.write(folder, tmp_path / "model.gguf", gguf_vocabulary(), "Q4_0")
    question, answer = messages_of(["Is the tide in?", "Not yet."])
    cli(*job(file, "--lora", 8, "--lr", 0.01, "--steps", 40, rows=[{"messages": [question, answer]}]))
    said = cli("chat", file, "--adapter", tmp_path / "out", "--max-tokens", 20, input=question["content"])
    assert said.stdout.strip() == answer["content"]
    prompt = ebb.load_language_model(file).encode([question])
    new = loaded_by_peft(model, tmp_path / "out").generate(torch.tensor([prompt]), max_new_tokens=9)
    assert ascii_tokenizer().decode(new[0, len(prompt) :]) == answer["content"] + "<|end|>"


def texts_of_many_lengths():
    random = np.random.default_rng(0)
    return [
        {"text": "".join(random.choice([*"tide "], n)) + "."} for n in [1000, 1, *random.integers(2, 400, 4)]
    ]


def least_memory(cli, words):
    return int(re.search(r"--memory (\d+)MiB would fit", cli(*words, "--memory", "1MiB", status=1).stderr)[1])


@pytest.mark.memory
def test_neither_a_budget_nor_the_threads_change_a_bit(cli, job, tmp_path):
    config = build("llama").config
    config.update({"num_hidden_layers": 6, "intermediate_size": 2048, "hidden_size": 32})
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder := tmp_path / "model")
    ascii_tokenizer().save_pretrained(folder)

    def words(output, *flags):
        return job(
            folder,
            "--lora",
            4,
            "--batch",
            3,
            "--epochs",
            1,
            *flags,
            rows=texts_of_many_lengths(),
            output=output,
        )

    free = events(cli(*words("free", "--threads", 1)), "plan")[0]["memory"]["peak_bytes"] >> 20
    least = least_memory(cli, words("refused"))
    assert least < 0.6 * free
    assert not (tmp_path / "refused").exists()
    for budget in (least, (least + free) // 2):
        status, peak, error = measure("ebb", *words(f"in{budget}", "--memory", f"{budget}MiB"))
        assert (status, peak <= budget << 20) == (0, True), (peak, error)
        assert_same_adapters(tmp_path / f"in{budget}", tmp_path / "free")
    cost = cli("cost", folder, "--train", *words("", "--memory", f"{least}MiB")[2:]).stdout
    assert json.loads(cost)["memory"]["peak_bytes"] <= least << 20
    assert json.loads(cost)["total"]["recomputed_flops"] > 0


def test_a_killed_job_resumes_to_the_same_bits(cli, job, decoder, tmp_path):
    flags = [decoder("llama")[1], "--lora", 4, "--batch", 2, "--steps", 30, "--schedule", "cosine"]
    cli(*job(*flags, output="whole"))
    with subprocess.Popen(
        ["ebb", *map(str, job(*flags, "--checkpoint-every", 3))], stdout=subprocess.PIPE
    ) as run:
        while json.loads(run.stdout.readline()).get("step") != 4:
            pass
        run.send_signal(signal.SIGKILL)
    assert "another adapter" in cli(*job(*flags, "--resume", "--lora-alpha", 3), status=1).stderr
    other = [{"messages": messages_of(texts[::-1])} for texts in CHATS]
    assert "another set of data" in cli(*job(*flags, "--resume", rows=other), status=1).stderr
    assert events(cli(*job(*flags, "--resume")), "resume")[0]["step"] >= 3
    assert_same_adapters(tmp_path / "out", tmp_path / "whole")


def test_ranks_and_batches_share_the_mean_of_their_step(cli, job, decoder, tmp_path):
    flags = [decoder("llama")[1], "--lora", 4, "--optimizer", "sgd", "--lr", 0.1, "--steps", 3]
    cli(*job(*flags, "--batch", 3, output="one"))
    launch(2, "ebb", *job(*flags, "--batch", 1, "--accumulate", 2, "--threads", 1))
    assert_same_adapters(tmp_path / "out", tmp_path / "one", 1e-5)


def test_a_file_gives_the_same_adapter_however_it_was_saved(cli, job, decoder, tmp_path):
    rows = [{"text": "a"}, {"prompt": "Tides", "completion": " turn"}, {"messages": messages_of(CHATS[1])}]
    flags = [decoder("llama")[1], "--lora", 2, "--batch", 1, "--epochs", 1]
    cli(*job(*flags, rows=rows, output="clean"))
    words, data = job(*flags, rows=rows), tmp_path / "data.jsonl"
    data.write_bytes(data.read_text().replace("\n", "\r\n\r\n").replace('"text"', '"Text"').encode("utf-16"))
    cli(*(f"{word}/" if word == tmp_path / "out" else word for word in words))
    assert_same_adapters(tmp_path / "out", tmp_path / "clean")


def test_every_bad_row_is_reported_before_the_first_step(cli, job, decoder, tmp_path):
    rows = [{"text": "fine"}, {"messages": messages_of("a")}, {"text": "x" * 2000}, {"text": ""}]
    done = cli(*job(decoder("llama")[1], "--lora", 4, rows=rows), status=1)
    assert re.search(
        r"2: the chat has no message.*\n.*3: .*2001 tokens.*1024.*\n.*4: \"text\" is empty", done.stderr
    )
    assert not done.stdout
    assert not (tmp_path / "out").exists()


def test_long_rows_are_cut_only_on_request(cli, job, decoder):
    rows = [{"text": "fine"}, {"text": "x" * 2000}]
    done = cli(*job(decoder("llama")[1], "--lora", 4, "--max-length", 10, rows=rows))
    assert "1 of 2 examples" in done.stderr
    assert events(done, "plan")[0]["tokens"] == 15
    rows = [{"prompt": "x" * 20, "completion": "y"}]
    assert (
        "nothing to learn"
        in cli(*job(decoder("llama")[1], "--lora", 4, "--max-length", 10, rows=rows), status=1).stderr
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [([], "--lora"), (["--lora", 65], "from 1 to 64"), (["--lora", 4, "--freeze", "x"], "--freeze")],
)
def test_flags_that_cannot_apply(cli, job, decoder, flags, message):
    assert message in cli(*job(decoder("llama")[1], *flags), status=1).stderr


def test_the_adapter_that_is_read_is_not_replaced(cli, job, decoder, tmp_path):
    model, folder = decoder("llama")
    with_adapter(model, tmp_path / "out")
    before = (tmp_path / "out" / TENSORS).read_bytes()
    assert not cli(*job(folder, "--adapter", tmp_path / "out"), status=1).stdout
    assert (tmp_path / "out" / TENSORS).read_bytes() == before
