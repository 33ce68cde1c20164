"""What a Loop does not repeat or copy. Kernel calls are counted, since timings belong in bench/."""

import numpy as np
import onnx
import onnxruntime
import pytest

import ebb

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return (RANDOM.standard_normal(shape) / np.sqrt(shape[0])).astype("f")


def checked(text, feeds, **weights):
    """The results, once ONNX Runtime has agreed, and the profile's rows."""
    proto = onnx.parser.parse_model('<ir_version: 10, opset_import: ["" : 18]>' + text)
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    exact = {"disabled_optimizers": ["NoopElimination"]}  # It would keep the sign of -0 + 0.
    expected = onnxruntime.InferenceSession(proto.SerializeToString(), options, **exact).run(None, feeds)
    before = {name: x.copy() for name, x in feeds.items()}
    for optimize in (False, True):
        model = ebb.load(proto.SerializeToString(), optimize=optimize, threads=1)
        for _ in range(2):
            for found, wanted in zip(model.run(feeds).values(), expected, strict=True):
                assert found.shape == wanted.shape
                np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5)
    np.testing.assert_equal(feeds, before)
    return model.profile(feeds, seconds=0).to_dict()["nodes"]


def bytes_written(rows):
    return sum(row["bytes_written"] for row in rows)


def calls(rows, op):
    return sum(row["calls"] for row in rows if row["op"] == op)


@pytest.mark.parametrize("count", [0, 1, 40])
def test_carried_weights_are_packed_and_a_carried_series_is_not_copied(count):
    text = """g(int64 count, float[2,n,64] x, float[2,64] h) => (float[2,64] y, float[n,2,64] same) {
        series = Transpose<perm=[1,0,2]>(x)
        y, same, unused = Loop<body=b(int64 i, bool go, float[2,64] a, float[n,2,64] s, float[64,64] u)
            => (bool more, float[2,64] a2, float[n,2,64] s2, float[64,64] u2) {
          more = Identity(go) s2 = Identity(s) u2 = Identity(u)
          row = Gather(s, i) p = MatMul(a, u) q = Add(p, row) a2 = Tanh(q) }>(count, , h, series, w) }"""
    feeds = {"count": np.array(count), "x": normal(2, 40, 64), "h": normal(2, 64)}
    rows = checked(text, feeds, w=normal(64, 64))
    assert (calls(rows, "fused_linear"), calls(rows, "matmul")) == (count, 0)
    assert bytes_written(rows) < 6 * feeds["x"].nbytes


@pytest.mark.parametrize("count", [0, 1, 9])
def test_what_does_not_change_is_computed_once_and_only_if_the_loop_runs(count):
    text = """g(int64 count, float[n,8] x, int64[m] ids) => (float[m,8] y, float[k,m,8] all) {
        start = Constant<value_float=0.0>() size = Shape(ids) width = Constant<value_ints=[8]>()
        shape = Concat<axis=0>(size, width) zeros = Expand(start, shape)
        y, all = Loop<body=b(int64 i, bool go, float[m,8] a) => (bool more, float[m,8] a2, float[m,8] o) {
          more = Identity(go) picked = Gather(x, ids) p = MatMul(picked, w) o = Softmax(p)
          t = Transpose(o) back = Transpose(t) half = Tanh(a) a2 = Add(half, back) }>(count, , zeros) }"""
    if count == 0:  # The ids are out of range, and the runtimes differ on the shape of an empty scan.
        text = text.replace(", float[k,m,8] all)", ")")
    feeds = {"count": np.array(count), "x": normal(5, 8), "ids": np.array([4, 0, 2]) + 100 * (count == 0)}
    rows = checked(text, feeds, w=normal(8, 8))
    assert calls(rows, "fused_linear") == calls(rows, "softmax") == min(count, 1)


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("reads", ["nothing", "size", "end"])
@pytest.mark.parametrize("limit", [0, 1, 50])
def test_appending_does_not_copy_what_is_there(axis, reads, limit):
    piece = {
        "nothing": "number = Cast<to=1>(i)",
        "size": "count = Size(a) number = Cast<to=1>(count)",
        "end": "part = Slice(a, last, end, axis) number = Sin(part)",
    }[reads]
    text = f"""g(int64 limit, float[p,q] start, float[4,4] x) => (float[r,s] y) {{
        zero = Constant<value_int=0>() one = Constant<value_int=1>() first = Less(zero, limit)
        y = Loop<body=b(int64 i, bool go, float[r,s] a) => (bool more, float[r2,s2] a2) {{
          {piece} added = Mul(x, number) a2 = Concat<axis={axis}>(a, added, x)
          done = Add(i, one) more = Less(done, limit) }}>(, first, start) }}"""
    feeds = {"limit": np.array(limit), "start": normal(4, 4), "x": normal(4, 4)}
    rows = checked(text, feeds, last=np.array([-1]), end=np.array([2**40]), axis=np.array([axis]))
    if (axis, reads) != (1, "end"):  # A plan takes its inputs dense.
        assert bytes_written(rows) < 1000 * (limit + 1)


@pytest.mark.parametrize(
    "write",
    [
        "place = Unsqueeze(i, both) a2 = ScatterND(a, place, row)",
        'place = Expand(i, line) a2 = ScatterElements<reduction="add">(a, place, row)',
    ],
)
def test_scattering_into_a_carried_value_does_not_copy_it(write):
    text = f"""g(int64 count, float[n,32] x) => (float[n,32] y) {{
        y = Loop<body=b(int64 i, bool go, float[n,32] a) => (bool more, float[n,32] a2) {{
          more = Identity(go) one = Constant<value_ints=[1]>() before = Sub(i, one)
          old = Gather(a, before) row = Cos(old) {write} }}>(count, , x) }}"""
    feeds = {"count": np.array(60), "x": normal(60, 32)}
    rows = checked(text, feeds, both=np.array([0, 1]), line=np.array([1, 32]))
    assert bytes_written(rows) < 12 * feeds["x"].nbytes


def test_values_that_swap_places_are_still_carried():
    text = """g(int64 count, float[3] p, float[3] q) => (float[3] y, float[3] z) {
        y, z = Loop<body=b(int64 i, bool go, float[3] a, float[3] c)
            => (bool more, float[3] a2, float[3] c2) {
          more = Identity(go) a2 = Identity(c) c2 = Identity(a) }>(count, , p, q) }"""
    assert calls(checked(text, {"count": np.array(3), "p": normal(3), "q": normal(3)}), "copy") >= 6


@pytest.mark.parametrize("product", ["MatMul(row, w)", "Gemm(row, w, b)", "Gemm<transB=1>(row, w, b)"])
@pytest.mark.parametrize(("counter", "axis"), [("i", 0), ("t", 1), ("i", 2)])
def test_a_series_is_multiplied_for_all_steps_at_once(product, counter, axis):
    text = f"""g(int64 count, int64 start, float[8,8,8] x, float[8,8] h) => (float[8,8] y) {{
        y, last = Loop<body=b(int64 i, bool go, float[8,8] a, int64 t)
            => (bool more, float[8,8] a2, int64 t2) {{
          more = Identity(go) one = Constant<value_int=1>() t2 = Sub(t, one)
          row = Gather<axis={axis}>(x, {counter}) p = {product} q = Add(p, a) a2 = Tanh(q)
        }}>(count, , h, start) }}"""
    feeds = {"count": np.array(7), "start": np.array(3), "x": normal(8, 8, 8), "h": normal(8, 8)}
    rows = checked(text, feeds, w=normal(8, 8), b=normal(8))
    assert calls(rows, "fused_linear") == (7 if axis == 2 else 1)


@pytest.mark.parametrize("added", [0, 1])
def test_a_value_carried_by_adding_zero_is_multiplied_once(added):
    text = """g(int64 count, float[n,8] x, float[n,8] h) => (float[n,8] y, float[n,8] z) {
        y, z = Loop<body=b(int64 i, bool go, float[n,8] a, float[n,8] s)
            => (bool more, float[n,8] a2, float[n,8] s2) {
          more = Identity(go) wide = Unsqueeze(s, first) sum = Add(wide, added) s2 = Squeeze(sum, first)
          p = MatMul(s, w) inverse = Reciprocal(s) sign = Sign(inverse) q = Sum(p, a, sign) a2 = Tanh(q)
        }>(count, , h, x) }"""
    feeds = {"count": np.array(5), "x": normal(3, 8), "h": normal(3, 8)}
    feeds["x"][0, 0] = -0.0
    rows = checked(text, feeds, w=normal(8, 8), first=np.array([0]), added=np.float32([added]))
    assert calls(rows, "fused_linear") == (5 if added else 1)
