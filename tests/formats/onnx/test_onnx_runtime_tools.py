"""Small models as ONNX Runtime's optimiser and quantisers leave them, against ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_checks import by_onnx_runtime, from_text, load
from onnxruntime import GraphOptimizationLevel as Level
from onnxruntime import quantization
from onnxruntime.quantization import QuantFormat, QuantType
from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

import ebb
from small_models import block_of_onnx_runtime


def network(text, constants, **shapes):
    model = from_text(text, opset=21)
    del model.opset_import[1:]
    random = np.random.default_rng(0)
    weights = {
        k: random.standard_normal(s, "f4") / np.float32(np.prod(s[1:]) ** 0.5) for k, s in shapes.items()
    }
    weights |= constants
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), k) for k, x in weights.items())
    return model


# Each kind of convolution that has a blocked form, with channels that fill their blocks and some that do not.
IMAGES = network(
    """images(float[n,3,12,10] x) => (float[n,10] y, float[n,?,?,20] z) {
        stem = Conv<pads=[1,1,1,1]>(x, w_stem, b_stem)
        a = Relu(stem)
        depthwise = Conv<group=32, pads=[1,1,1,1]>(a, w_depthwise)
        b = LeakyRelu<alpha=0.2>(depthwise)
        grouped = Conv<group=2>(b, w_grouped)
        residual = Add(grouped, a)
        squeezed = GlobalAveragePool(residual)
        excited = Conv(squeezed, w_excite)
        gate = Sigmoid(excited)
        gated = Mul(residual, gate)
        largest = MaxPool<kernel_shape=[2,2], strides=[2,2]>(gated)
        mean = AveragePool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(gated)
        joined = Concat<axis=1>(largest, mean)
        nearest = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(joined, "", twice)
        linear = Resize<mode="linear">(joined, "", twice)
        both = Add(nearest, linear)
        odd = Conv<strides=[2,1]>(both, w_odd)
        c = HardSwish(odd)
        z = Transpose<perm=[0,2,3,1]>(c)
        peak = GlobalMaxPool(joined)
        flat = Flatten(peak)
        logits = Gemm<transB=1>(flat, w_head)
        scores = Selu(logits)
        y = Softmax(scores)
    }""",
    {"twice": np.float32([1, 1, 2, 2])},
    w_stem=(32, 3, 3, 3),
    b_stem=(32,),
    w_depthwise=(32, 1, 3, 3),
    w_grouped=(32, 16, 1, 1),
    w_excite=(32, 32, 1, 1),
    w_odd=(20, 64, 3, 2),
    w_head=(10, 64),
)

TOKENS = network(
    """tokens(int64[t,n] x) => (float[t,2,n,32] y) {
        embedded = Gather(table, x)
        states = LSTM<hidden_size=16, direction="bidirectional">(embedded, w, r, b)
        projected = MatMul(states, w_up)
        shifted = Add(projected, b_up)
        a = Gelu(shifted)
        halved = Mul(a, half)
        other = MatMul(halved, w_down)
        is_positive = Greater(other, half)
        y = Where(is_positive, other, shifted)
    }""",
    {"half": np.float32(50)},
    table=(40, 32),
    w=(2, 64, 32),
    r=(2, 64, 16),
    b=(2, 128),
    w_up=(16, 32),
    b_up=(32,),
    w_down=(32, 32),
)

RANDOM = np.random.default_rng(1)
FEEDS = {
    "images": {"x": RANDOM.standard_normal((2, 3, 12, 10), "f4")},
    "tokens": {"x": RANDOM.integers(0, 40, (5, 3))},
}
BOTH = pytest.mark.parametrize("model", [IMAGES, TOKENS], ids=FEEDS)


@pytest.fixture(autouse=True)
def _saved_on_this_cpu(tmp_path, monkeypatch):
    monkeypatch.setenv("EBB_NCHWC_BLOCK", str(block_of_onnx_runtime(tmp_path)))


def optimized(model, folder, level=Level.ORT_ENABLE_ALL):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level, options.intra_op_num_threads = level, 1
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(folder / "optimized.onnx")


def distance(found, expected):
    return max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(found, expected, strict=True))


def check_agreement(model, feeds, tolerance):
    expected = by_onnx_runtime(model, feeds)
    for optimize in (False, True):
        assert distance(load(model, optimize=optimize).run(feeds).values(), expected) < tolerance


def check_quantized(quantized, source):
    """Last bits decide bytes, so each runtime is measured against the float model."""
    feeds = FEEDS[source.graph.name]
    exact = by_onnx_runtime(source, feeds)
    theirs = distance(by_onnx_runtime(quantized, feeds), exact)
    for optimize in (False, True):
        assert distance(load(quantized, optimize=optimize).run(feeds).values(), exact) < 1.3 * theirs < 0.2


def kinds(model):
    return {node.op_type for node in model.graph.node}


@BOTH
@pytest.mark.parametrize("level", [Level.ORT_ENABLE_EXTENDED, Level.ORT_ENABLE_ALL], ids=["extended", "all"])
def test_saved_optimised_models(tmp_path, model, level):
    check_agreement(optimized(model, tmp_path, level), FEEDS[model.graph.name], 1e-5)


def blocked_convolution(channels, block):
    """A 1 x 1 convolution as a CPU with such blocks saves it, with an input and the right output."""
    padded = -(-channels // block) * block
    x, w = RANDOM.standard_normal((1, 16, 3, 2), "f4"), RANDOM.standard_normal((channels, 16), "f4")
    blocks = np.pad(w, [(0, padded - channels), (0, 0)]).reshape(-1, block, 16 // block, block)
    model = from_text(f"""g(float[1,16,3,2] x) => (y) {{
        a = com.microsoft.nchwc.ReorderInput(x)
        b = com.microsoft.nchwc.Conv(a, w)
        y = com.microsoft.nchwc.ReorderOutput<channels={channels}>(b)
    }}""")
    stored = blocks.transpose(0, 2, 3, 1).reshape(padded, 16, 1, 1)
    model.graph.initializer.append(onnx.numpy_helper.from_array(stored, "w"))
    return model, x, np.einsum("oi,nihw->nohw", w, x)


@pytest.mark.parametrize("block", [8, 16])
@pytest.mark.parametrize("channels", [3, 8, 20, 24])
def test_padding_shows_the_blocks_of_any_cpu(channels, block, monkeypatch):
    monkeypatch.setenv("EBB_NCHWC_BLOCK", str(24 - block))
    model, x, expected = blocked_convolution(channels, block)
    assert distance(load(model).run({"x": x}).values(), [expected]) < 1e-6


@pytest.mark.parametrize("block", [8, 16])
@pytest.mark.parametrize("channels", [9, 32])
def test_blocks_that_do_not_show_are_never_guessed(channels, block, monkeypatch):
    model, x, expected = blocked_convolution(channels, block)
    monkeypatch.delenv("EBB_NCHWC_BLOCK", raising=False)
    with pytest.raises(ebb.Error, match="Set EBB_NCHWC_BLOCK"):
        load(model)
    monkeypatch.setenv("EBB_NCHWC_BLOCK", "4")
    with pytest.raises(ebb.Error, match="expected 8 or 16"):
        load(model)
    monkeypatch.setenv("EBB_NCHWC_BLOCK", str(block))
    assert distance(load(model).run({"x": x}).values(), [expected]) < 1e-6


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self.rest = iter([feeds])

    def get_next(self):
        return next(self.rest, None)


@BOTH
@pytest.mark.parametrize("form", [QuantFormat.QOperator, QuantFormat.QDQ])
@pytest.mark.parametrize(("dtype", "per_channel"), [(QuantType.QUInt8, False), (QuantType.QInt8, True)])
def test_static_quantisation(tmp_path, model, form, dtype, per_channel):
    onnx.save(model, tmp_path / "float.onnx")
    quantization.quantize_static(
        tmp_path / "float.onnx",
        tmp_path / "int8.onnx",
        Calibration(FEEDS[model.graph.name]),
        form,
        per_channel=per_channel,
        reduce_range=True,  # Or ONNX Runtime's own sums saturate on some CPUs.
        activation_type=dtype,
        weight_type=dtype,
    )
    quantized = onnx.load(tmp_path / "int8.onnx")
    check_quantized(quantized, model)
    check_quantized(optimized(quantized, tmp_path), model)


@BOTH
@pytest.mark.parametrize("per_channel", [False, True])
def test_dynamic_quantisation(tmp_path, model, per_channel):
    onnx.save(model, tmp_path / "float.onnx")
    quantization.quantize_dynamic(
        tmp_path / "float.onnx", tmp_path / "int8.onnx", per_channel=per_channel, reduce_range=True
    )
    quantized = onnx.load(tmp_path / "int8.onnx")
    assert {"ConvInteger", "DynamicQuantizeLSTM"} & kinds(quantized)
    check_quantized(quantized, model)
    check_quantized(optimized(quantized, tmp_path), model)


def copy_of(model):
    return onnx.load_from_string(model.SerializeToString())


@pytest.mark.parametrize("quant_type", [MatMulBnb4Quantizer.FP4, MatMulBnb4Quantizer.NF4])
def test_bnb4(quant_type):
    quantizer = MatMulBnb4Quantizer(copy_of(TOKENS), quant_type, block_size=64)
    quantizer.process()
    assert "MatMulBnb4" in kinds(quantizer.model.model)
    check_agreement(quantizer.model.model, FEEDS["tokens"], 1e-5)


@pytest.mark.parametrize("form", [QuantFormat.QOperator, QuantFormat.QDQ])
@pytest.mark.parametrize("is_symmetric", [False, True])
def test_four_bits(tmp_path, form, is_symmetric):
    quantized = ("MatMul", "Gather") if form == QuantFormat.QOperator else ("MatMul",)
    quantizer = MatMulNBitsQuantizer(
        copy_of(TOKENS),
        block_size=16,
        is_symmetric=is_symmetric,
        quant_format=form,
        op_types_to_quantize=quantized,
    )
    quantizer.process()
    assert {"GatherBlockQuantized", "DequantizeLinear"} & kinds(quantizer.model.model)
    check_agreement(quantizer.model.model, FEEDS["tokens"], 1e-5)
    check_quantized(optimized(quantizer.model.model, tmp_path), TOKENS)
