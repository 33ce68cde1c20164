"""Every layer against PyTorch: keys, initial values, results, gradients, and traced forms."""

import copy

import numpy as np
import pytest
import torch

import ebb
from twins import (
    array,
    assert_close,
    assert_same_call,
    assert_same_gradients,
    assert_same_state,
    flat,
    normal,
    open_export,
    twins,
)

SEQUENCE, SHORT, IMAGE, VOLUME = normal(5, 3, 8), normal(4, 3, 8), normal(3, 4, 9, 8), normal(2, 4, 5, 4, 6)
IDS = np.array([[0, 2, 1], [6, 2, 2]])

calls = str.split

# A constructor call, and the layer's inputs.
LAYERS = {
    **{
        name: [3 * SEQUENCE]
        for name in [
            "Identity()",
            "ReLU()",
            "ReLU6()",
            "Sigmoid()",
            "LogSigmoid()",
            "Tanh()",
            "SiLU()",
            "Mish()",
            "SELU()",
            "Hardswish()",
            "Hardsigmoid()",
            "LeakyReLU(0.2)",
            "ELU(0.5)",
            "GELU()",
            "GELU('tanh')",
            "Softplus(2,3)",
            "Hardtanh(-2,1)",
            "GLU()",
            "Softmax(1)",
            "LogSoftmax(0)",
            "PReLU()",
            "PReLU(3)",
            "Dropout(0)",
            "Flatten()",
            "Flatten(0,1)",
            "Unflatten(-1,(2,-1))",
            "Linear(8,3)",
            "Linear(8,3,bias=False)",
            "LayerNorm(8)",
            "LayerNorm((3,8),bias=False)",
            "LayerNorm(8,elementwise_affine=False)",
            "RMSNorm(8)",
            "RMSNorm(8,0.1,False)",
            "BatchNorm1d(3)",
            "Conv1d(3,4,3,2,1)",
            "Conv1d(3,6,2,padding='same',groups=3)",
            "ConvTranspose1d(3,2,3,2,1,1)",
            "MaxPool1d(3,2,1)",
            "AvgPool1d(3,2,1)",
            "AdaptiveAvgPool1d(3)",
            "AdaptiveMaxPool1d(3)",
            "RNN(8,5)",
            "RNN(8,5,2,'relu',bidirectional=True)",
            "GRU(8,20,2)",
            "GRU(8,5,bias=False,bidirectional=True)",
            "LSTM(8,20)",
            "LSTM(8,5,2,batch_first=True,bidirectional=True)",
            "TransformerEncoderLayer(8,2,12,0)",
            "TransformerEncoderLayer(8,2,12,0,'gelu',batch_first=True,norm_first=True,bias=False)",
            "TransformerEncoderLayer(8,2,12,0,nn.functional.silu)",
            "TransformerEncoderLayer(8,2,12,0,nn.PReLU())",
            "TransformerEncoder(nn.TransformerEncoderLayer(8,2,12,0),2,nn.LayerNorm(8),False)",
            "Sequential(nn.Linear(8,6),nn.ReLU(True),nn.Linear(6,4),nn.SiLU(True),nn.LeakyReLU(inplace=True))",
        ]
    },
    **{
        name: [IMAGE]
        for name in [
            "Conv2d(4,6,3)",
            "Conv2d(4,6,(3,2),(2,1),(1,0),(1,2),2,False)",
            "Conv2d(4,4,3,padding='valid',groups=4)",
            "Conv2d(4,2,3,padding=(1,2),padding_mode='reflect')",
            "Conv2d(4,2,2,padding='same',padding_mode='circular')",
            "ConvTranspose2d(4,6,3,2,0,1,2)",
            "BatchNorm2d(4)",
            "BatchNorm2d(4,1e-3,None,False)",
            "Dropout2d(0)",
            "BatchNorm2d(4,track_running_stats=False)",
            "GroupNorm(2,4)",
            "GroupNorm(4,4,affine=False)",
            "MaxPool2d(2)",
            "MaxPool2d(3,2,1,ceil_mode=True)",
            "AvgPool2d(3,2,1,count_include_pad=False)",
            "AvgPool2d(2,divisor_override=3)",
            "AdaptiveAvgPool2d(1)",
            "AdaptiveAvgPool2d((2,3))",
            "AdaptiveMaxPool2d(4)",
            "Upsample(scale_factor=2)",
            "Upsample(size=(5,11))",
            "Upsample(scale_factor=(1.5,2),mode='bilinear')",
            "Upsample(size=7,mode='bicubic',align_corners=True)",
        ]
    },
    **{
        name: [VOLUME]
        for name in [
            "Conv3d(4,2,2)",
            "ConvTranspose3d(4,2,2)",
            "BatchNorm3d(4)",
            "MaxPool3d(2)",
            "AvgPool3d(2)",
            "AdaptiveAvgPool3d(2)",
            "AdaptiveMaxPool3d(2)",
        ]
    },
    **{
        name: [normal(6, 8)]
        for name in [
            "BatchNorm1d(8)",
            "RNNCell(8,5)",
            "RNNCell(8,5,False,'relu')",
            "GRUCell(8,5)",
            "LSTMCell(8,5)",
            "LSTM(8,3)",
            "GRU(8,3)",
            "TransformerEncoderLayer(8,4,6,0,batch_first=True)",
        ]
    },
    "Embedding(7,40)": [IDS],
    "EmbeddingBag(7,4)": [IDS],
    "Embedding(7,4,-5)": [IDS],
    "GRUCell(8,3)": [normal(8), normal(3)],
    "GRU(8,4,2)": [SEQUENCE, normal(2, 3, 4)],
    "MultiheadAttention(8,2)": [SEQUENCE, SHORT, SHORT + 1],
    "MultiheadAttention(8,4,bias=False,kdim=3,vdim=5,batch_first=True)": [
        SEQUENCE,
        normal(5, 2, 3),
        normal(5, 2, 5),
    ],
    "TransformerDecoderLayer(8,2,12,0)": [SEQUENCE, SHORT],
    "Transformer(8,2,1,2,12,0,norm_first=True)": [SEQUENCE, SHORT],
}
each_layer = pytest.mark.parametrize("layer", LAYERS)
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:torch")


def build(layer):
    return twins(lambda nn: eval(f"nn.{layer}", {"nn": nn}))


@each_layer
def test_matches_pytorch(layer):
    ours, theirs = build(layer)
    for training in (True, True, False):
        assert_same_call(ours.train(training), theirs.train(training), LAYERS[layer], differentiable=3)
    assert_same_gradients(ours, theirs)
    assert_same_state(ours.state_dict(), theirs.state_dict())


@each_layer
def test_copies_compiles_and_exports(layer, tmp_path):
    module = build(layer)[0].eval()
    inputs = tuple(map(ebb.tensor, LAYERS[layer]))
    expected = flat(module(*inputs))
    ebb.export(module, inputs, tmp_path / "layer.onnx")
    session = open_export(tmp_path / "layer.onnx")
    feeds = {port.name: array(x) for port, x in zip(session.get_inputs(), inputs, strict=True)}
    for results in (
        flat(copy.deepcopy(module)(*inputs)),
        flat(ebb.compile(module, inputs)(*inputs)),
        map(ebb.tensor, session.run(None, feeds)),
        map(ebb.tensor, ebb.load(tmp_path / "layer.onnx").run(feeds).values()),
    ):
        for actual, wanted in zip(results, expected, strict=True):
            assert_close(actual, wanted)


@pytest.mark.parametrize(
    "layer",
    calls("""
        Linear(300,400) Conv2d(32,400,3,groups=2) ConvTranspose2d(8,400,3) Embedding(300,40,5) LSTM(30,100)
        GRUCell(30,200) MultiheadAttention(64,2) MultiheadAttention(64,2,kdim=20) BatchNorm1d(4) PReLU()
        Transformer(400,2,1,0,400)
    """),
)
def test_initial_values_have_pytorchs_distribution(layer):
    ebb.manual_seed(0)
    torch.manual_seed(0)
    ours, theirs = (eval(f"nn.{layer}", {"nn": nn}).state_dict() for nn in (ebb.nn, torch.nn))
    for name in theirs:
        found, expected = (np.quantile(array(state[name]), [0.1, 0.5, 0.9]) for state in (ours, theirs))
        np.testing.assert_allclose(found, expected, atol=0.25 * np.abs(expected).max(), err_msg=name)


def test_every_layer_is_covered():
    layers = {name for name in ebb.nn.__all__ if name in ebb.nn.Module._built_in}
    assert layers <= {layer.partition("(")[0] for layer in LAYERS}


FUTURE = np.triu(np.ones((5, 5), bool), 1)
PADDING = np.arange(5) >= np.array([[5], [2], [4]])


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize(
    "masks",
    [
        {"attn_mask": FUTURE},
        {"attn_mask": FUTURE, "is_causal": True},
        {"attn_mask": normal(6, 5, 5), "average_attn_weights": False},
        {"key_padding_mask": PADDING},
        {"key_padding_mask": PADDING, "attn_mask": FUTURE, "is_causal": True},
    ],
)
def test_attention_masks(masks, need_weights):
    def attending(library, module):
        options = {k: library.tensor(v) if isinstance(v, np.ndarray) else v for k, v in masks.items()}
        return lambda x: module(x, x, x, need_weights=need_weights, **options)

    ours, theirs = build("MultiheadAttention(8,2)")
    assert_same_call(attending(ebb, ours), attending(torch, theirs), [SEQUENCE])
    assert_same_gradients(ours, theirs)


def test_transformer_routes_each_mask():
    masks = [FUTURE, FUTURE[:4, :4], FUTURE[1:], PADDING, PADDING[:, :4], PADDING[::-1].copy()]
    assert_same_call(*build("Transformer(8,2,1,1,12,0)"), [SEQUENCE, SHORT, *masks], differentiable=2)


@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
@pytest.mark.parametrize("lengths", [[5, 3, 1], [2, 4, 3]])
def test_packed_sequences(kind, lengths):
    def running(library, module):
        def run(x, h, c):
            rnn = library.nn.utils.rnn
            packed = rnn.pack_padded_sequence(x, lengths, enforce_sorted=lengths[0] == 5)
            output, state = module(packed, (h, c) if kind == "LSTM" else h + c)
            return packed, rnn.pad_packed_sequence(output, True, -1.0, total_length=7), state

        return run

    ours, theirs = build(f"{kind}(8,4,2,bidirectional=True)")
    arrays = [SEQUENCE, normal(4, 3, 4), normal(4, 3, 4, seed=1)]
    assert_same_call(running(ebb, ours), running(torch, theirs), arrays, differentiable=3)
    assert_same_gradients(ours, theirs)


def test_pack_sequence():
    def packing(library):
        return lambda *parts: library.nn.utils.rnn.pack_sequence(parts, enforce_sorted=False)

    assert_same_call(
        packing(ebb), packing(torch), [normal(2, 3), normal(4, 3), normal(1, 3)], differentiable=3
    )


def test_dropout2d_drops_whole_channels():
    ebb.manual_seed(0)
    y = array(ebb.nn.Dropout2d(0.25)(ebb.ones(40, 50, 2, 3))).reshape(2000, 6)
    assert (y == y[:, :1]).all()
    assert y.max() == pytest.approx(4 / 3)
    assert (y == 0).mean() == pytest.approx(0.25, abs=0.04)


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("nn.Linear(-1, 2)", "Linear: expected sizes of at least 0, found -1"),
        ("nn.Linear(2.5, 2)", "Linear: in_features cannot be 2.5"),
        ("nn.Linear(2, 2, device='mps')", "'mps' is not supported"),
        ("nn.Conv2d(3, 4, 3, groups=2)", "Conv2d: 3 input and 4 output channels do not divide into 2"),
        ("nn.Conv2d(3, 4, (1, 2, 3))", "expected one value or 2, found .1,2,3."),
        ("nn.Conv2d(3, 4, 3, 2, 'same')", "stride 1"),
        ("nn.Conv2d(3, 4, 3, padding='full')", "padding cannot be 'full'"),
        ("nn.EmbeddingBag(3, 4, scale_grad_by_freq=True)", "scale_grad_by_freq=True is not supported"),
        ("nn.Embedding(3, 4)(ebb.tensor([-1]))", "-1"),
        ("nn.GRU(3, 4, proj_size=2)", "only an LSTM takes a proj_size"),
        ("nn.LSTM(3, 4)(ebb.ones(2, 1, 5))", r"\[2,1,5\] needs weight_ih of shape \[16,5\], found \[16,3\]"),
        ("nn.GRU(3, 4)(ebb.ones(2, 1, 3), ebb.ones(1, 2, 4))", r"GRU: expected a state of shape \[1,1,4\]"),
        ("nn.MultiheadAttention(6, 4)", "6 does not divide into 4 heads"),
        ("nn.BatchNorm2d(3)(ebb.ones(2, 3))", r"BatchNorm2d: expected an input with 4 axes, found \[2,3\]"),
        ("nn.Dropout(1.5)", "found 1.5"),
        ("nn.utils.rnn.pack_padded_sequence(ebb.ones(3, 2), [1, 2])", "must not increase"),
        ("nn.utils.rnn.pack_padded_sequence(ebb.ones(3, 2), [4, 2])", "a length of 4 in 3 steps"),
        (
            "nn.utils.rnn.pad_packed_sequence(nn.utils.rnn.pack_sequence([ebb.ones(3)]), total_length=2)",
            "is below",
        ),
    ],
)
def test_bad_input(code, message):
    with pytest.raises(ebb.Error, match=message):
        eval(code, {"nn": ebb.nn, "ebb": ebb})
