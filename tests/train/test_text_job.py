"""`ebb train` on a table of texts, and `ebb run --text`."""

import json
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
import transformers
from torch.nn import functional
from training_jobs import assert_close, events, weights_of

import ebb
import stock_models
from distributed.ranks import launch
from ebb._tuning.encoder import Encoder
from resident import measure
from stock_models import TOPICS, WIDTH, feeds_for, first_output, tickets, write_encoder, write_table

NAMES = sorted(TOPICS)
ROWS = [*tickets(20), *tickets(2, longest=250)]  # The long ones make a step of several parts.
TEXTS = [text for text, _ in ROWS]
CLASSES = torch.tensor([NAMES.index(topic) for _, topic in ROWS])
DESCENT = ["--optimizer", "sgd", "--lr", 0.2, "--schedule", "constant", "--steps", 3, "--hold-out", 0]


@pytest.fixture
def network(tmp_path):
    return write_encoder(tmp_path / "model")


@pytest.fixture
def train(cli, tmp_path):
    def run(*flags, data="data.csv", output="out.onnx", **options):
        return cli("train", "model", "--data", data, "--output", output, *flags, cwd=tmp_path, **options)

    return run


def descend(forward, parameters, feeds, columns, loss_of):
    """The same three steps in PyTorch, on one padded batch. Returns the head's output."""
    inputs = [torch.from_numpy(x) for x in feeds.values()]
    weight, bias = torch.zeros(columns, WIDTH, requires_grad=True), torch.zeros(columns, requires_grad=True)

    def predict():
        x, mask = forward(*inputs), inputs[1][..., None]
        return functional.linear((x * mask).sum(1) / mask.sum(1) if x.ndim == 3 else x, weight, bias)

    optimizer = torch.optim.SGD([*parameters, weight, bias], lr=0.2)
    for _ in range(3):
        optimizer.zero_grad()
        loss_of(predict()).backward()
        optimizer.step()
    return predict().detach().numpy()


def classify(logits):
    return functional.cross_entropy(logits, CLASSES)


def test_classes_match_pytorch(train, network, tmp_path):
    write_table(tmp_path / "data.csv", ROWS)
    train(*DESCENT)
    expected = descend(network, network.parameters(), feeds_for(TEXTS), 3, classify)
    assert_close(first_output(tmp_path / "out.onnx", feeds_for(TEXTS)), expected)

    written = onnx.load(tmp_path / "out.onnx")
    onnx.checker.check_model(written, full_check=True)
    assert [x.name for x in written.graph.input] == stock_models.INPUTS
    metadata = {entry.key: entry.value for entry in written.metadata_props}
    assert json.loads(metadata["labels"]) == NAMES
    assert json.loads(metadata["tokenizer"])["truncation"] is None
    # The rows of words that do not occur are in their places too.
    assert_close(weights_of(tmp_path / "out.onnx")["words.weight"], network.words.weight.detach().numpy())
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data.csv", "model", "out.onnx"]


def test_several_labels_in_json_lines_match_pytorch(train, network, tmp_path):
    tags = [[topic, "urgent"][: i % 3] for i, (_, topic) in enumerate(ROWS)]
    lines = [json.dumps({"id": i, "body": text, "tags": tags[i]}) for i, text in enumerate(TEXTS)]
    (tmp_path / "data.jsonl").write_text("\n".join(lines))
    train(*DESCENT, data="data.jsonl")
    names = sorted({tag for row in tags for tag in row})
    target = torch.tensor([[float(name in row) for name in names] for row in tags])
    loss_of = lambda logits: functional.binary_cross_entropy_with_logits(logits, target)  # noqa: E731
    expected = descend(network, network.parameters(), feeds_for(TEXTS), len(names), loss_of)
    assert_close(first_output(tmp_path / "out.onnx", feeds_for(TEXTS)), expected)


def test_numbers_for_pairs_match_pytorch(cli, train, network, tmp_path):
    pairs = [(TEXTS[i], TEXTS[i + 1]) for i in range(20)]
    scores = torch.linspace(3, 4, 20)
    rows = [(*pair, score) for pair, score in zip(pairs, scores.tolist(), strict=True)]
    write_table(tmp_path / "data.csv", rows, ("sentence1", "sentence2", "score"))
    train(*DESCENT)
    mean, deviation = scores.mean().item(), scores.std(correction=0).item()
    loss_of = lambda y: functional.mse_loss(y[:, 0] * deviation + mean, scores)  # noqa: E731
    expected = descend(network, network.parameters(), feeds_for(pairs), 1, loss_of) * deviation + mean
    assert_close(first_output(tmp_path / "out.onnx", feeds_for(pairs)) - mean, expected - mean, 1e-3)
    printed = cli("run", tmp_path / "out.onnx", "--text", pairs[0][0], "--text", pairs[0][1]).stdout.split()
    assert (float(printed[0]), printed[1]) == (pytest.approx(expected[0, 0], rel=1e-4), "score")


@pytest.mark.parametrize(
    "form", [{"classes": 5, "opset": 11}, {"axes": (1,)}, {"axes": (), "length": 256}], ids=str
)
def test_classifiers_and_fixed_sizes(train, tmp_path, form):
    network = write_encoder(tmp_path / "model", **form)
    if network.classifier:
        network.classifier = torch.nn.Identity()
    write_table(tmp_path / "data.csv", ROWS)
    train(*DESCENT)
    expected = descend(network, network.parameters(), feeds_for(TEXTS), 3, classify)
    assert_close(first_output(tmp_path / "out.onnx", feeds_for(TEXTS[:2], form.get("length"))), expected[:2])
    assert "classifier.weight" not in weights_of(tmp_path / "out.onnx")


@pytest.mark.parametrize("masking", ["fill", "learnt bias"])
def test_other_masks_match_pytorch(train, tmp_path, masking):
    network = write_encoder(tmp_path / "model", masking=masking)
    write_table(tmp_path / "data.csv", ROWS)
    train(*DESCENT)
    expected = descend(network, network.parameters(), feeds_for(TEXTS), 3, classify)
    assert_close(first_output(tmp_path / "out.onnx", feeds_for(TEXTS)), expected)
    if network.distances:
        found = weights_of(tmp_path / "out.onnx")["distances.weight"]
        np.testing.assert_allclose(found, network.distances.weight.detach().numpy(), rtol=0, atol=1e-6)


class Deberta(torch.nn.Module):
    """Its attention has a bias that is computed from its queries and keys."""

    def __init__(self):
        super().__init__()
        sizes = {
            "hidden_size": WIDTH,
            "intermediate_size": 32,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
        }
        relative = {"relative_attention": True, "max_relative_positions": 8, "pos_att_type": ["c2p", "p2c"]}
        config = transformers.DebertaV2Config(vocab_size=100, initializer_range=0.3, **sizes, **relative)
        self.body = transformers.DebertaV2Model(config)

    def forward(self, ids, mask, segments):
        return self.body(ids + 0 * segments, mask).last_hidden_state


@pytest.mark.filterwarnings("ignore")
def test_deberta_is_packed_and_matches_pytorch(cli, train, tmp_path):
    torch.manual_seed(0)
    network = write_encoder(tmp_path / "model", opset=17, network=Deberta())
    write_table(tmp_path / "data.csv", ROWS)
    train(*DESCENT)
    expected = descend(network, network.parameters(), feeds_for(TEXTS), 3, classify)
    assert_close(first_output(tmp_path / "out.onnx", feeds_for(TEXTS)), expected)
    assert "span_attention" in cli("cost", "model", "--train", "--data", "data.csv", cwd=tmp_path).stdout


def calls_for_texts(cli, folder, *words):
    """The costs of the calls in the largest part of a batch, whose texts have so many words."""
    write_table(folder / "data.csv", zip(("late " * n for n in words), NAMES, strict=False))
    flags = ["--data", "data.csv", "--train", "--json", "--hold-out", 0]
    return json.loads(cli("cost", "model", *flags, cwd=folder).stdout)["nodes"]


@pytest.mark.parametrize(
    "form",
    [{}, {"classes": 5, "masking": "fill"}, {"masking": "learnt bias"}, {"axes": (), "length": 64}],
    ids=str,
)
def test_padding_is_not_computed(cli, tmp_path, form):
    write_encoder(tmp_path / "model", **form)
    nodes = calls_for_texts(cli, tmp_path, 3, 10)
    assert (
        max(node["macs"] for node in nodes if node["name"].startswith("/qkv/"))
        == (5 + 12) * WIDTH * 3 * WIDTH
    )


@pytest.mark.parametrize("place", ["scores", "embeddings"])
def test_dropout_brings_no_padding_back(cli, train, tmp_path, place):
    """It drops too little to matter. Among the scores it prevents packing."""
    torch.manual_seed(0)
    network = write_encoder(tmp_path / "model", network=stock_models.Encoder(dropout=place))
    write_table(tmp_path / "data.csv", ROWS)
    train(*DESCENT)
    expected = descend(network, network.parameters(), feeds_for(TEXTS), 3, classify)
    assert_close(first_output(tmp_path / "out.onnx", feeds_for(TEXTS)), expected)
    nodes = calls_for_texts(cli, tmp_path, 7, 11, 11)
    assert "random" in {node["op"] for node in nodes}
    tokens = max(node["macs"] for node in nodes if node["name"].startswith("/qkv/")) / (3 * WIDTH * WIDTH)
    assert tokens == {"scores": 13 + 13, "embeddings": 9 + 13 + 13}[place]
    assert 3 * 13 * WIDTH * 4 not in {node["bytes_written"] for node in nodes}


def test_dropout_at_a_fixed_length_is_scored_without_it(train, tmp_path):
    torch.manual_seed(0)
    write_encoder(tmp_path / "model", axes=(0,), length=16, network=stock_models.Encoder(dropout="scores"))
    write_table(tmp_path / "data.csv", ROWS[:20])
    done = train(*DESCENT[:-2], "--validation", "data.csv", "--json")
    logits = torch.from_numpy(first_output(tmp_path / "out.onnx", feeds_for(TEXTS[:20], 16)))
    expected = functional.cross_entropy(logits, CLASSES[:20]).item()
    assert events(done, "validation")[-1]["loss"] == pytest.approx(expected, rel=1e-5)


class AfterConvolution(stock_models.Encoder):
    """Its attention can be packed, but what comes before would read a neighbour that is padding."""

    def __init__(self):
        super().__init__()
        self.mix = torch.nn.Conv1d(WIDTH, WIDTH, 3, padding=1)

    def dropped(self, x, place):
        return self.mix(x.transpose(1, 2)).transpose(1, 2) if place == "embeddings" else x


def test_a_convolution_never_reads_padding(train, tmp_path):
    torch.manual_seed(0)
    network = write_encoder(tmp_path / "model", network=AfterConvolution())
    write_table(tmp_path / "data.csv", ROWS)
    train(*DESCENT)

    def each_alone(ids, mask, segments):
        texts = [[x[None, i, :length] for x in (ids, mask, segments)] for i, length in enumerate(mask.sum(1))]
        return torch.cat([network(*text).mean(1) for text in texts])

    expected = descend(each_alone, network.parameters(), feeds_for(TEXTS), 3, classify)
    found = [first_output(tmp_path / "out.onnx", feeds_for([text])) for text in TEXTS[:3]]
    assert_close(np.concatenate(found), expected[:3])


class MeanOfTokens(stock_models.Encoder):
    """It pools as sentence-transformers does."""

    def forward(self, ids, mask, segments):
        x = super().forward(ids, mask, segments)
        weights = mask[..., None].expand(x.shape).float()
        return (x * weights).sum(1) / mask.sum(1, keepdim=True)


def test_a_models_own_pooling_matches_pytorch(train, tmp_path):
    torch.manual_seed(0)
    network = write_encoder(tmp_path / "model", network=MeanOfTokens())
    write_table(tmp_path / "data.csv", ROWS)
    train(*DESCENT)
    expected = descend(network, network.parameters(), feeds_for(TEXTS), 3, classify)
    assert_close(first_output(tmp_path / "out.onnx", feeds_for(TEXTS)), expected)


@pytest.mark.parametrize(
    "form", [{}, {"classes": 5}, {"network": MeanOfTokens()}], ids=["mean", "first", "own"]
)
def test_padding_is_neither_embedded_nor_pooled(cli, tmp_path, form):
    write_encoder(tmp_path / "model", **form)
    sizes = {node["bytes_written"] for node in calls_for_texts(cli, tmp_path, 3, 9, 21)}
    assert (5 + 11 + 23) * WIDTH * 4 in sizes and 3 * 23 * WIDTH * 4 not in sizes


def test_adapters_match_pytorch_and_are_merged(train, network, tmp_path):
    write_table(tmp_path / "data.csv", ROWS)
    flags = ["--lora", 2, "--lora-alpha", 6, "--checkpoint", "saved"]
    # The head starts at zero, so its first step leaves the adapters as they began.
    train(*flags, *[1 if word == 3 else word for word in DESCENT])
    saved = safetensors.torch.load_file(tmp_path / "saved")
    train(*flags, *DESCENT, "--resume")
    factors = {
        f"{name}.weight": [
            saved[f"weight/{name}.weight.lora_{side}"].requires_grad_() for side in ("left", "right")
        ]
        for name in ("qkv", "up", "down")
    }
    assert all(left.any() and not right.any() for left, right in factors.values())

    def forward(*inputs):
        merged = {name: network.get_parameter(name) + 3 * (a @ b).T for name, (a, b) in factors.items()}
        return torch.func.functional_call(network, merged, inputs)

    expected = descend(forward, [x for pair in factors.values() for x in pair], feeds_for(TEXTS), 3, classify)
    assert_close(first_output(tmp_path / "out.onnx", feeds_for(TEXTS)), expected, 1e-5)
    before, after = weights_of(tmp_path / "model/onnx/model.onnx"), weights_of(tmp_path / "out.onnx")
    changes = [after[name] - x for name, x in before.items() if (after[name] != x).any()]
    assert [np.linalg.matrix_rank(change, 1e-6) for change in changes] == [2, 2, 2]


def test_defaults_learn_and_the_report_is_right(cli, train, network, tmp_path):
    write_table(tmp_path / "data.csv", tickets(240) + tickets(90, 1)[::3])
    held_out = tickets(40, 2)
    write_table(tmp_path / "other.csv", held_out, ("TEXT", "Label"))
    (done,) = events(train("--validation", "other.csv", "--json"), "done")
    logits = first_output(tmp_path / "out.onnx", feeds_for([text for text, _ in held_out]))
    wanted = np.array([NAMES.index(topic) for _, topic in held_out])
    right = logits.argmax(1) == wanted
    assert done["accuracy"] == pytest.approx(right.mean()) and right.mean() > 0.8
    assert done["baseline"] == pytest.approx(14 / 40)  # Billing is the commonest in training.
    for i, label in enumerate(done["labels"]):
        assert (label["label"], label["examples"]) == (NAMES[i], sum(wanted == i))
        assert label["accuracy"] == pytest.approx(right[wanted == i].mean())

    lines = cli("run", tmp_path / "out.onnx", "--text", held_out[0][0]).stdout.splitlines()
    probabilities = dict(zip(NAMES, torch.from_numpy(logits[0]).softmax(0).tolist(), strict=True))
    assert {line.split()[1]: float(line.split()[0]) for line in lines} == pytest.approx(
        probabilities, abs=1e-4
    )
    limited = ["run", tmp_path / "out.onnx", "--text", held_out[0][0], "--memory"]
    assert cli(*limited, "128MiB").stdout.splitlines() == lines
    assert "needs" in cli(*limited, "32MiB", status=1).stderr
    assert "takes --text" in cli("run", tmp_path / "out.onnx", "--image", "x.png", status=1).stderr

    # The result brings its own tokenizer to the next job, which replaces its head.
    again = cli(
        "train", "out.onnx", "--data", "other.csv", "--output", "next.onnx", "--steps", 1, cwd=tmp_path
    )
    assert "36, and 4 held out" in again.stdout and 'always "billing"' in again.stdout
    assert weights_of(tmp_path / "next.onnx").keys() == weights_of(tmp_path / "out.onnx").keys()


@pytest.mark.memory
def test_a_budget_holds_and_changes_no_bit(cli, train, network, tmp_path):
    write_table(tmp_path / "data.csv", tickets(120, longest=280))
    train("--epochs", 1, "--threads", 1, output="free.onnx")
    flags = ["model", "--data", "data.csv", "--epochs", 1]
    cost = json.loads(cli("cost", *flags, "--train", "--json", cwd=tmp_path).stdout)
    least = cost["memory"]["peak_bytes"]
    status, peak, error = measure(
        "ebb", "train", *flags, "--output", "out.onnx", "--memory", least, cwd=tmp_path
    )
    assert status == 0 and peak <= least, error
    assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "free.onnx").read_bytes()
    assert "needs" in train("--memory", least - (2 << 20), status=1).stderr


def test_a_killed_job_resumes_to_the_same_bits(train, network, tmp_path):
    write_table(tmp_path / "data.csv", tickets(50))
    flags = ["--batch", "4", "--steps", "700", "--threads", "1"]
    train(*flags, output="whole.onnx")
    command = ["ebb", "train", "model", "--data", "data.csv", "--output", "out.onnx", *flags, "--json"]
    # It cannot finish, since it prints more than the pipe holds.
    with subprocess.Popen(
        [*command, "--checkpoint-every", "25"], cwd=tmp_path, stdout=subprocess.PIPE
    ) as job:
        next(line for line in job.stdout if json.loads(line).get("step") == 30)
        job.send_signal(signal.SIGKILL)
    assert not (tmp_path / "out.onnx").exists()
    write_table(tmp_path / "other.csv", tickets(50, 1))
    assert "belongs to another" in train(*flags, "--resume", data="other.csv", status=1).stderr
    assert events(train(*flags, "--resume", "--json"), "resume")[0]["step"] >= 25
    assert (tmp_path / "out.onnx").read_bytes() == (tmp_path / "whole.onnx").read_bytes()


def test_two_ranks_match_pytorch(network, tmp_path):
    data = write_table(tmp_path / "data.csv", ROWS)
    launch(
        2,
        "ebb",
        "train",
        tmp_path / "model",
        "--data",
        data,
        "--output",
        tmp_path / "out.onnx",
        "--batch",
        12,
        *DESCENT,
    )
    expected = descend(network, network.parameters(), feeds_for(TEXTS), 3, classify)
    assert_close(first_output(tmp_path / "out.onnx", feeds_for(TEXTS)), expected)


def test_a_long_text_is_cut_only_when_asked(train, network, tmp_path):
    write_table(tmp_path / "data.csv", [*tickets(6), ("late " * 400, "delivery")])
    refusal = train(status=1).stderr
    assert "takes 300 tokens at most" in refusal and "row 8 has 402 tokens" in refusal
    assert "row 8 has 402 tokens" in train("--max-length", 300, "--steps", 1).stderr


def test_named_columns_make_a_table_of_what_looks_like_chats(train, network, tmp_path):
    rows = (json.dumps({"prompt": text, "completion": topic}) for text, topic in tickets(6))
    (tmp_path / "data.jsonl").write_text("\n".join(rows))
    flags = ["--text-column", "prompt", "--label-column", "completion", "--steps", 1, "--json"]
    assert events(train(*flags, data="data.jsonl"), "plan")[0]["labels"] == NAMES


@pytest.mark.parametrize("config", [None, {"architectures": ["BertModel"]}])
@pytest.mark.parametrize("flags", [[], ["--lora", 8]])
def test_an_encoder_refuses_chats(train, network, tmp_path, config, flags):
    (tmp_path / "data.jsonl").write_text(json.dumps({"messages": [{"role": "assistant", "content": "late"}]}))
    (tmp_path / "model/config.json").unlink(missing_ok=True)
    if config:
        (tmp_path / "model/config.json").write_text(json.dumps(config))
    assert "holds chats, which need a language model" in train(*flags, data="data.jsonl", status=1).stderr


def test_a_tokenizers_with_another_interface_is_named(monkeypatch):
    monkeypatch.setattr("tokenizers.__version__", "1.0.1")
    with pytest.raises(ebb.Error, match=r"tokenizers before 1, not 1\.0\.1"):
        Encoder("{}", "tokenizer.json", 8)


def test_an_error_names_the_users_model(train, network, tmp_path):
    write_table(tmp_path / "data.csv", ROWS)
    assert "model/onnx/model.onnx: the pattern" in train("--freeze", "nothing.*", status=1).stderr


def test_the_output_replaces_no_input(train, network, tmp_path):
    write_table(tmp_path / "data.csv", ROWS)
    for path in ("data.csv", "model/tokenizer.json", "model/onnx/model.onnx"):
        assert "it is one of the inputs" in train(output=path, status=1).stderr


def test_it_needs_no_other_engine():
    program = "import sys, ebb._tuning.cli; print({'torch', 'onnx', 'transformers', 'PIL'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
