"""The spellings of attention become one operator, which answers as the plain graph does."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import ebb
from graph_builder import GraphBuilder
from small_models import small_model

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
B, H, L, S, D = 2, 4, 53, 21, 8


class Builder(GraphBuilder):
    def scores(self, key="k"):
        return self.MatMul("q", self.Transpose(key, perm=[0, 1, 3, 2]))

    def attend(self, scores, value="v"):
        return self.MatMul(self.Softmax(scores), value)

    def repeat_heads(self, x):
        return self.Reshape(self.Expand(self.Unsqueeze(x, [2]), [B, 2, H // 2, S, D]), [B, H, S, D])


def old_bert(g):
    return g.attend(g.Add(g.Div(g.scores(), 2.5), "padding"))


def old_gpt2(g):
    return g.attend(g.Add("padding", g.Where("keep", g.Div(g.scores(), 2.5), -1e4)))


def masked_fill(g):
    return g.attend(g.Where("keep", -np.inf, g.Add(g.Mul(0.3, g.scores()), "bias")))


def two_biases(g):
    return g.attend(g.Add(g.Add(g.scores(), "bias"), "padding"))


def guarded(g, columns, replacement=0.0):
    weights = g.Softmax(g.Add(g.MatMul(g.Mul("q", 0.6), g.Mul(columns, 0.6)), "bias"))
    return g.MatMul(g.Where(g.IsNaN(weights), replacement, weights), "v")


def torchscript(g):
    return guarded(g, g.Transpose("k", perm=[0, 1, 3, 2]))


def dynamo(g):
    return guarded(g, g.Reshape(g.Transpose(g.Reshape("k", [-1, S, D]), perm=[0, 2, 1]), [B, H, D, S]))


def grouped_heads(g):
    key, value = (g.repeat_heads(g.Slice(x, [0], [2], [1])) for x in "kv")
    return g.attend(g.scores(key), value)


def dynamo_grouped_heads(g):
    key, value = (g.repeat_heads(g.Slice(x, [0], [2], [1])) for x in "kv")
    columns = g.Reshape(g.Transpose(g.Reshape(key, [-1, S, D]), perm=[0, 2, 1]), [B, H, D, S])
    return g.attend(g.MatMul("q", columns), value)


def shared_keys(g):
    return g.attend(g.scores(g.Slice("k", [0, 0], [1, 1], [0, 1])))


def mask_adds_rows(g):
    return g.attend(g.Add(g.MatMul(g.Slice("q", [0], [1], [2]), g.Transpose("k", perm=[0, 1, 3, 2])), "bias"))


def merged_batch(g):
    q, k, v, bias = (
        g.Reshape(x, [B * H, n, -1]) for x, n in zip(["q", "k", "v", "bias"], [L, S, S, L], strict=True)
    )
    return g.attend(g.Add(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1])), bias), v)


def old_bart(g):
    q, k, v = (g.Reshape(x, [B * H, -1, D]) for x in "qkv")
    parted = g.Reshape(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1])), [B, H, L, S])
    return g.attend(g.Reshape(g.Add(parted, "padding"), [B * H, L, S]), v)


def deberta(g):
    q, k, v, bias = (g.Reshape(x, [B * H, n, -1]) for x, n in {"q": L, "k": S, "v": S, "bias": L}.items())
    scores = g.Reshape(g.Add(g.MatMul(q, g.Transpose(k, perm=[0, 2, 1])), bias), [B, H, L, S])
    return g.MatMul(g.Reshape(g.Softmax(g.Where("keep", scores, -1e30)), [B * H, L, S]), v)


def old_swin(g):
    windows = g.Reshape(g.Add(g.scores(), "bias"), [1, B, H, L, S])
    return g.attend(g.Reshape(g.Add(windows, g.Unsqueeze("padding", [0])), [B, H, L, S]))


def conformer(g):
    positions = g.Slice(g.scores(g.Concat("v", "k", axis=2)), [3], [S + 3], [3])
    return g.attend(g.Where("keep", g.Div(g.Add(g.scores(), positions), 3.0), -1e4))


def scaled_after_mask(g):
    return g.attend(g.Mul(g.Add(g.scores(), "padding"), 0.3))


def reshaped_across_rows(g):
    return g.attend(
        g.Reshape(g.Reshape(g.scores(), [B, H, S, L]), [B, L, H, S]),
        g.Reshape(g.ReduceMax("v", [0, 1]), [S, D]),
    )


def another_axis(g):
    return g.MatMul(g.Softmax(g.scores(), axis=2), "v")


def weights_used_again(g):
    weights = g.Softmax(g.scores())
    return g.Add(g.MatMul(weights, "v"), g.ReduceMax(weights, [-1]))


def scaled_by_a_tensor(g):
    return g.attend(g.Mul(g.scores(), "padding"))


def divided_into_a_scalar(g):
    return g.attend(g.Div(1e-3, g.scores()))


def another_replacement(g):
    return guarded(g, g.Transpose("k", perm=[0, 1, 3, 2]), 1.0)


def operators_of(spelling, spoil=lambda feeds: None):
    random = np.random.default_rng(0)
    shapes = {
        "q": (B, H, L, D),
        "k": (B, H, S, D),
        "v": (B, H, S, D),
        "bias": (B, H, L, S),
        "padding": (B, 1, 1, S),
    }
    feeds = {name: random.standard_normal(shape, np.float32) for name, shape in shapes.items()}
    feeds["keep"] = random.random((L, S)) < 0.7
    feeds["keep"][3], feeds["keep"][4] = False, True
    feeds["bias"][0, 1, 2] = -np.inf
    spoil(feeds)
    g = Builder()
    result = spelling(g)
    proto = small_model(g.nodes, {name: (x.dtype, x.shape) for name, x in feeds.items()}, [result], g.weights)
    model = ebb.load(proto.SerializeToString())
    expected = ReferenceEvaluator(proto).run(None, feeds)[0]
    np.testing.assert_allclose(
        model.run(feeds)[result], expected, rtol=1e-3, atol=1e-3 if spelling is old_gpt2 else 2e-5
    )
    return model._ops()


SPELLINGS = [old_bert, old_gpt2, masked_fill, two_biases, torchscript, dynamo]
SPELLINGS += [grouped_heads, shared_keys, mask_adds_rows, merged_batch, old_bart, deberta, old_swin]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_fuse(spelling):
    operators = operators_of(spelling)
    assert "attention" in operators
    assert not {"matmul", "softmax", "mul", "div"} & set(operators)


def test_a_scale_after_a_sum_of_products_moves_to_both():
    operators = operators_of(conformer)
    assert "attention" in operators
    assert "softmax" not in operators


@pytest.mark.parametrize("spelling", [dynamo, grouped_heads, dynamo_grouped_heads])
def test_reshapes_that_would_copy_are_removed(spelling):
    assert "expand" not in operators_of(spelling)
    assert "permute" not in operators_of(spelling)


@pytest.mark.parametrize(
    "spelling",
    [
        another_axis,
        weights_used_again,
        scaled_by_a_tensor,
        divided_into_a_scalar,
        another_replacement,
        reshaped_across_rows,
        scaled_after_mask,
    ],
)
def test_near_misses_stay(spelling):
    assert "attention" not in operators_of(spelling)


@pytest.mark.parametrize("spelling", [old_bert, masked_fill, torchscript, deberta, conformer])
@pytest.mark.parametrize("operand", ["q", "k", "v", "bias"])
@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
def test_special_values_spread_as_in_the_plain_graph(spelling, operand, special):
    def spoil(feeds):
        feeds[operand][1, 2, 5, 3] = special

    operators_of(spelling, spoil)


@pytest.mark.parametrize(("sources", "products"), [("qqq", 1), ("qkk", 2), ("qkv", 3)])
def test_projections_of_one_input_merge(sources, products):
    def spelling(g):
        random = np.random.default_rng(1)
        q, k, v = (g.MatMul(x, random.standard_normal((D, 12), np.float32) / 3) for x in sources)
        q, v = g.Mul(q, 0.5), g.Add(v, random.standard_normal(12, np.float32))
        q, k, v = (g.Transpose(g.Reshape(x, [B * H, -1, 3, 4]), perm=[0, 2, 1, 3]) for x in (q, k, v))
        return g.attend(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), v)

    assert operators_of(spelling).count("fused_linear") == products
