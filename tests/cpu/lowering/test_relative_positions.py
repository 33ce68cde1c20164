"""Products with the embeddings of distances compute only what is read, and answer as the plain graph does."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import ebb
from graph_builder import GraphBuilder, kernels_of

RANDOM = np.random.default_rng(0)
BATCH, HEADS, DEPTH, REACH, END = 2, 3, 12, 4, 2**63 - 1
LENGTHS = [1, 2, 4, 5, 6, 50, 101]


def noise(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


class Builder(GraphBuilder):
    """Sizes are computed from the length of "q", as exporters do. `errors` are added to them, one by one."""

    def __init__(self, errors=()):
        super().__init__()
        self.length, self.errors, self.sizes = self.Shape("q", start=2, end=3), dict(errors), 0

    def size(self, times, plus=0, squared=0):
        self.sizes += 1
        plus += self.errors.get(self.sizes, 0)
        return self.Add(self.Mul(self.Add(self.Mul(self.length, [squared]), [times]), self.length), [plus])

    def pad(self, x, before, after, axis=-1, value=0.0):
        return self.Pad(x, self.Concat(before, after, axis=0), value, [axis])

    def regroup(self, x, *sizes):
        return self.Reshape(x, self.Concat(self.Shape("q", end=2), *sizes, axis=0))

    def with_every_distance(self, table):
        return self.MatMul("q", self.Transpose(table, perm=[0, 1, 3, 2]))

    def distances(self, limit):
        positions = self.Range(0, self.Squeeze(self.length), 1)
        difference = self.Sub(self.Unsqueeze(positions, [1]), positions)
        return self.Add(self.Clip(difference, -limit, limit), limit)

    def window(self):
        missing = self.size(1, -REACH - 1)
        padded = self.pad(noise(1, 2 * REACH + 1, DEPTH), missing, missing, axis=1)
        return self.Unsqueeze(self.Slice(padded, self.size(0), self.size(2, -1), [1]), [0])

    def to_keys(self, x):
        flat = self.regroup(self.pad(x, self.size(0), self.size(0, 1)), self.size(0, squared=2))
        x = self.regroup(self.pad(flat, self.size(0), self.size(1, -1)), self.size(1, 1), self.size(2, -1))
        return self.Slice(self.Slice(x, self.size(0), self.size(1), [2]), self.size(1, -1), [END], [3])

    def to_distances(self, x, value=0.0):
        flat = self.regroup(
            self.pad(x, self.size(0), self.size(1, -1), value=value), self.size(-1, squared=2)
        )
        x = self.regroup(self.pad(flat, self.size(1), self.size(0)), self.size(1), self.size(2))
        return self.Slice(x, self.size(0, 1), [END], [3])


def conformer(g, prepend=lambda g, x: g.pad(x, g.size(0, 1), g.size(0))):
    mirrored = g.Concat("q", g.Slice(g.Neg("q"), [1], [END], [2]), axis=2)
    x = g.regroup(prepend(g, g.with_every_distance(mirrored)), g.size(2), g.size(1))
    x = g.regroup(g.Slice(x, g.size(0, 1), [END], [2]), g.size(1), g.size(2, -1))
    return g.Slice(x, g.size(0), g.size(1), [3])


def concatenating_conformer(g):
    return conformer(g, lambda g, x: g.Concat(g.ReduceMax("q", [3]), x, axis=3))


def deberta(g):
    merged = g.Concat(g.Mul(g.Shape("q", end=1), [HEADS]), g.length, axis=0)
    batches = g.Concat(g.Shape("q", end=1), [1, 1, 1], axis=0)
    table = g.Reshape(g.Tile(noise(1, HEADS, 161, DEPTH), batches), [-1, 161, DEPTH])
    queries = g.Reshape("q", g.Concat(merged, [DEPTH], axis=0))
    index = g.Expand(g.distances(80), g.Concat(merged, g.length, axis=0))
    return g.GatherElements(g.MatMul(queries, g.Transpose(table, perm=[0, 2, 1])), index, axis=-1)


def shaw(g):
    return g.Einsum("q", g.Gather(noise(15, DEPTH), g.distances(7)), equation="bhld,lrd->bhlr")


def vits_keys(g):
    return g.to_keys(g.with_every_distance(g.window()))


def vits_values(g, value=0.0):
    return g.MatMul(g.to_distances(g.Softmax(g.with_every_distance("q")), value), g.window())


def check(g, result, open_axes=3, lengths=LENGTHS):
    """Returns the model, and its inputs at the last length."""
    for length in lengths:
        feeds = {"q": noise(BATCH, HEADS, length, DEPTH)}
        if length == lengths[0] or not open_axes:
            proto = g.proto(
                {"q": noise(BATCH, HEADS, 77, DEPTH)} if open_axes else feeds, [result], open_axes
            )
            proto.graph.input[0].type.tensor_type.shape.dim[1].dim_value = HEADS
            model, threaded = (ebb.load(proto.SerializeToString(), threads=n) for n in (1, 3))
        plain = ebb.load(proto.SerializeToString(), optimize=False)
        # The reference cannot crop by a negative pad.
        expected = (
            ReferenceEvaluator(proto).run(None, feeds)[0] if length > REACH + 1 else plain.run(feeds)[result]
        )
        found = model.run(feeds)[result]
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4)
        np.testing.assert_array_equal(threaded.run(feeds)[result], found)
    return model, feeds


@pytest.mark.parametrize("open_axes", [0, 3])
@pytest.mark.parametrize("spelling", [conformer, concatenating_conformer, deberta, shaw])
def test_only_the_scores_that_are_read_are_computed(spelling, open_axes):
    g = Builder()
    kernels = kernels_of(*check(g, spelling(g), open_axes))
    assert "gathered_product" in kernels
    assert not {"matmul", "gather", "pad", "lookups"} & set(kernels)


@pytest.mark.parametrize("open_axes", [0, 3])
@pytest.mark.parametrize(("spelling", "other_columns"), [(vits_keys, 0), (vits_values, LENGTHS[-1])])
def test_a_window_of_distances_is_multiplied_without_its_zeros(spelling, other_columns, open_axes):
    g = Builder()
    model, feeds = check(g, spelling(g), open_axes)
    macs = sum(node["macs"] for node in model.cost({"q": feeds["q"].shape})["nodes"])
    assert macs == feeds["q"].size * (2 * REACH + 1 + other_columns)


def test_weights_that_are_padded_with_another_value_keep_it():
    g = Builder()
    check(g, vits_values(g, 1.0))


@pytest.mark.parametrize("spelling", [conformer, vits_keys, vits_values])
def test_near_misses_answer_or_fail_as_the_plain_graph_does(spelling):
    counter = Builder()
    spelling(counter)
    sizes, feeds = range(1, counter.sizes + 1), {"q": noise(BATCH, HEADS, 9, DEPTH)}
    singles = [{size: error} for size in sizes for error in (1, -1)]
    # Two neighbours that change together often still fit, as the two ends of a pad or a slice do.
    pairs = [{size: a, size + 1: b} for size in sizes for a in (1, -1) for b in (1, -1)]
    valid = 0
    for errors in singles + pairs:
        g = Builder(errors)
        result = spelling(g)
        file = g.proto(feeds, [result], open_axes=3).SerializeToString()
        try:
            expected = ebb.load(file, optimize=False).run(feeds)[result]
        except ebb.Error:
            with pytest.raises(ebb.Error):
                ebb.load(file).run(feeds)
            continue
        np.testing.assert_allclose(
            ebb.load(file).run(feeds)[result], expected, atol=1e-4, err_msg=str(errors)
        )
        valid += 1
    assert valid >= 5


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("leading", [(), (3,), (2, 3)])
def test_any_index_is_right(leading, dtype):
    g = GraphBuilder()
    index = RANDOM.integers(-40, 40, (*leading, 60, 7)).astype(dtype)
    feeds = {"q": noise(*leading, 60, DEPTH), "table": noise(*leading[1:], DEPTH, 40), "index": index}
    model = g.checked(feeds, g.GatherElements(g.MatMul("q", "table"), "index", axis=-1))
    assert "gathered_product" in kernels_of(model, feeds)
    index.flat[50] = 40
    with pytest.raises(ebb.Error, match=r"index 40 at position .*7, ?1\] is out of range"):
        model.run(feeds)


@pytest.mark.parametrize("words", [30, 3000])
def test_a_product_with_a_vocabulary_stays_packed(words):
    g, feeds = GraphBuilder(), {"q": noise(5, DEPTH), "words": RANDOM.integers(words, size=(5, 1))}
    model = g.checked(feeds, g.GatherElements(g.MatMul("q", noise(DEPTH, words)), "words", axis=1))
    assert kernels_of(model, feeds) == ["fused_linear", "gather"]
