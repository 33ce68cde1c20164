"""`ebb train` on ONNX folders that are quantised, or that generate a token at a time, against PEFT."""

import copy
import json
import shutil
import signal
import subprocess
from functools import cache, partial

import numpy as np
import onnx
import pytest
import torch
import transformers
from chat_jobs import ascii_tokenizer, labelled_chats, loaded_by_peft, train_in_peft, with_adapter
from onnx import helper, numpy_helper
from onnxruntime import GraphOptimizationLevel, InferenceSession, SessionOptions, quantization
from small_decoders import VOCABULARY, logits_of
from test_chat_training import (
    DESCENT,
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
from resident import measure

pytestmark = pytest.mark.filterwarnings("ignore")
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


def lose_the_causal_mask(graph):
    for node in graph.node:
        if node.op_type == "Softmax":  # The scores from before the mask.
            node.input[0] = next(x for x in graph.node if node.input[0] in x.output).input[0]


def take_one_token(graph):
    for x in graph.input:
        if x.name in ("input_ids", "position_ids"):
            x.type.tensor_type.shape.dim[1].dim_value = 1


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


@pytest.mark.parametrize("kind", ["ConvInteger", "QLinearConv"])
def test_integer_convolutions(cli, job, exported, kind, tmp_path):
    """A pointwise convolution whose weights, scales and bias leave its input as it is."""
    model, folder, file = exported("llama-biases")
    identity, zero = 4 * np.eye(96, dtype=np.uint8)[..., None] + np.uint8(9), np.uint8(9)
    scale, middle = np.float32(1), np.uint8(128)
    middles = {
        "ConvInteger": [
            ("DynamicQuantizeLinear", ["turned"], "bytes scale zero", {}),
            ("ConvInteger", ["bytes", identity, "zero", zero], "sums", {}),
            ("Cast", ["sums"], "floats", {"to": 1}),
            ("Mul", ["scale", scale / 4], "scales", {}),
            ("Mul", ["floats", "scales"], "result", {}),
        ],
        "QLinearConv": [
            ("QuantizeLinear", ["turned", scale, middle], "bytes", {}),
            (
                "QLinearConv",
                ["bytes", scale, middle, identity, scale / 4, zero, scale, middle, np.full(96, 4, np.int32)],
                "convolved",
                {},
            ),
            ("DequantizeLinear", ["convolved", scale, middle + np.uint8(1)], "result", {}),
        ],
    }
    turn = {"perm": [0, 2, 1]}
    nodes = [("Transpose", ["x"], "turned", turn), *middles[kind], ("Transpose", ["result"], "y", turn)]
    edit(file, lambda graph: insert_before(graph, last_named(graph, "down_proj"), *nodes))
    adapted = with_adapter(model, tmp_path / "start")
    losses = losses_of(cli(*job(folder, "--adapter", tmp_path / "start", *DESCENT, "--steps", 3)))
    expected = train_in_peft(adapted, torch.optim.SGD(adapted.parameters(), lr=0.1), 3)
    np.testing.assert_allclose(losses, expected, rtol=1e-4)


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


def product_in_few_bits(form, depth, outputs, random):
    """The nodes that multiply "x" by a seeded matrix, and their tensors."""
    kind, bits, block, has_zeros = form
    sizes = {"K": depth, "N": outputs, "block_size": block, "domain": "com.microsoft"}
    blocks = -(-depth // block) if block else 1

    def scales(*shape):
        return random.uniform(-0.3, 0.3, shape).astype(np.float32) / (
            1 if kind == "bnb4" else 2 ** (bits - 1)
        )

    def packed(*shape):
        return random.integers(0, 256, shape, np.uint8)

    if kind == "bnb4":
        tensors = [packed(depth * outputs // 2), scales(-(-depth * outputs // block))]
        return [("MatMulBnb4", ["x", *tensors], "y", sizes | {"quant_type": int(has_zeros)})]
    if kind == "nbits":
        tensors = [
            packed(outputs, blocks, block // 4),
            scales(outputs, blocks),
            packed(outputs, -(-blocks // 4)),
        ]
        return [("MatMulNBits", ["x", *tensors[: 2 + has_zeros]], "y", sizes | {"bits": bits})]
    dtype = helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, kind))
    middle = 2 ** (bits - 1) if kind.startswith("U") else 0
    shape = (blocks, outputs) if block else (outputs,)
    codes = random.integers(-(2 ** (bits - 1)), 2 ** (bits - 1), (depth, outputs)) + middle
    tensors = [codes.astype(dtype), scales(*shape), (random.integers(-1, 2, shape) + middle).astype(dtype)]
    settings = {"axis": 0, "block_size": block} if block else {"axis": 1}
    return [("DequantizeLinear", tensors[: 2 + has_zeros], "w", settings), ("MatMul", ["x", "w"], "y", {})]


def as_nodes(graph, steps, name, x, y):
    own = {"x": x, "y": y, "w": f"{name}_weights"}
    names = lambda inputs: [own[x] if isinstance(x, str) else stored_as(graph, x) for x in inputs]  # noqa: E731
    return [
        helper.make_node(op, names(inputs), [own[output]], f"{name}_{output}", **attributes)
        for op, inputs, output, attributes in steps
    ]


OPSETS = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]


def matrix_by_onnx_runtime(steps, depth):
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in "xy")
    graph = helper.make_graph([], "product", [x], [y])
    graph.node.extend(as_nodes(graph, steps, "product", "x", "y"))
    model = helper.make_model(graph, opset_imports=OPSETS, ir_version=10)
    options = SessionOptions()
    options.graph_optimization_level = GraphOptimizationLevel.ORT_DISABLE_ALL
    return InferenceSession(model.SerializeToString(), options).run(None, {"x": np.eye(depth, dtype="f")})[0]


@pytest.mark.parametrize(
    ("form", "change"),
    [
        (("bnb4", 4, 64, True), None),  # NF4, in blocks that cross the ends of rows.
        pytest.param(("nbits", 2, 64, True), None, marks=pytest.mark.kernels),
        (("nbits", 2, 32, False), branch_on_values),
        (("INT4", 4, 24, True), None),
        (("UINT4", 4, 0, True), None),
        (("INT8", 8, 32, False), None),
    ],
    ids=lambda x: getattr(x, "__name__", str(x)),
)
def test_weights_without_a_block_format_keep_their_size(cli, job, exported, form, change, tmp_path):
    model, folder, file = exported("llama-biases")
    if change:
        edit(file, change)
    as_floats, random = weights_bytes(cli, folder), np.random.default_rng(0)
    saved = onnx.version_converter.convert_version(onnx.load(file), 21)
    graph, layers, nodes = saved.graph, {node.name for node in linear_nodes(file)}, []
    for node in graph.node:
        if node.name not in layers:
            nodes.append(node)
            continue
        layer = module_of(model, node)
        steps = product_in_few_bits(form, layer.in_features, layer.out_features, random)
        layer.weight.data = torch.from_numpy(matrix_by_onnx_runtime(steps, layer.in_features).T.copy())
        nodes += as_nodes(graph, steps, node.name, node.input[0], node.output[0])
    graph.CopyFrom(helper.make_graph(nodes, "coded", graph.input, graph.output, graph.initializer))
    onnx.save(helper.make_model(graph, opset_imports=OPSETS, ir_version=10), file)
    assert_descends_as_in_peft(cli, job, model, folder, tmp_path)
    assert bytes_saved_for_a_weight(cli, folder, as_floats, model) > 4 - form[1] / 8 - 0.45


@pytest.mark.parametrize("bits", [2, 8])
def test_a_quantised_embedding_keeps_its_size(cli, job, exported, bits, tmp_path):
    model, folder, file = exported("llama-biases")
    as_floats, random, saved = weights_bytes(cli, folder), np.random.default_rng(0), onnx.load(file)
    graph, table = saved.graph, model.get_input_embeddings().weight
    at, lookup = next(
        (i, node) for i, node in enumerate(graph.node) if "embed_tokens.weight" in str(node.input)
    )
    codes = random.integers(0, 2**bits, table.shape, np.uint8)
    scales = random.uniform(-0.3, 0.3, (VOCABULARY, 1)).astype(np.float32) / 2 ** (bits - 1)
    table.data = torch.from_numpy((codes.astype(np.float32) - 2 ** (bits - 1)) * scales)
    if bits == 2:
        packed = stored_as(graph, sum(codes[:, i::4] << 2 * i for i in range(4)))
        inputs, settings = [packed, lookup.input[1], stored_as(graph, scales)], {"bits": 2, "block_size": 64}
        lookup.CopyFrom(
            helper.make_node(
                "GatherBlockQuantized", inputs, lookup.output, domain="com.microsoft", **settings
            )
        )
        saved.opset_import.append(OPSETS[1])
    else:
        inputs = [stored_as(graph, x) for x in (codes, scales[:, 0], np.full(VOCABULARY, 128, np.uint8))]
        lookup.input[0] = "table"
        graph.node.insert(at, helper.make_node("DequantizeLinear", inputs, ["table"], axis=0))
    onnx.save(saved, file)
    assert_descends_as_in_peft(cli, job, model, folder, tmp_path)
    assert (as_floats - weights_bytes(cli, folder)) / table.numel() > 4 - bits / 8 - 0.45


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
