"""`ebb train` on ONNX folders whose weights or activations are quantised, against PEFT."""

import json

import numpy as np
import onnx
import pytest
import torch
from chat_jobs import loaded_by_peft, train_in_peft, with_adapter
from exported_folders import (
    IDS,
    assert_generates_as_in_peft,
    branch_on_values,
    edit,
    insert_before,
    last_named,
    stored_as,
)
from onnx import helper, numpy_helper
from onnxruntime import GraphOptimizationLevel, InferenceSession, SessionOptions, quantization
from small_decoders import VOCABULARY
from test_chat_training import (
    DESCENT,
    assert_descends_as_in_peft,
    losses_of,
)

pytestmark = pytest.mark.filterwarnings("ignore")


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
