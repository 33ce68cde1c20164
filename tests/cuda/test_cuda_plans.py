"""Planned runs on the device: graphs, states, control flow, memory limits, recomputation and the reports."""

import copy
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import helper

import ebb
from ebb import _ebb, nn
from graph_builder import GraphBuilder
from small_models import small_model

WIDTH = 32
RANDOM = np.random.default_rng(0)


def replays():
    return _ebb.gpu_status()["replays"]


def floats(*shape):
    return RANDOM.standard_normal(shape, np.float32)


@pytest.fixture(scope="module")
def lookup():
    """Rows of a table, through two layers. `x` is added before each."""
    g = GraphBuilder()
    y = g.Gather(floats(10, WIDTH), "ids")
    for _ in range(2):
        y = g.Softmax(g.MatMul(g.Mul(g.Add(y, "x"), 0.5), floats(WIDTH, WIDTH)))
    g.nodes[-1].output[0] = "y"
    inputs = {"ids": ("i8", ["batch"]), "x": ("f4", ["batch", WIDTH])}
    return small_model(g.nodes, inputs, weights=g.weights).SerializeToString()


def feeds(batch):
    return {"ids": RANDOM.integers(0, 10, batch), "x": floats(batch, WIDTH)}


def assert_same_run(model, reference, given, place=lambda x: x):
    found = model.run({name: place(x) for name, x in given.items()})["y"]
    np.testing.assert_allclose(ebb.as_tensor(found).cpu(), reference.run(given)["y"], rtol=1e-4, atol=1e-6)
    return found


def test_a_repeated_run_is_one_graph_that_reads_the_new_inputs(lookup):
    model, reference = ebb.load(lookup, device="cuda"), ebb.load(lookup)
    for batch, graphs in [(3, 0), (3, 1), (3, 1), (50, 0), (50, 1), (3, 1)]:  # The arena grows, and moves.
        before = replays()
        assert isinstance(assert_same_run(model, reference, feeds(batch)), np.ndarray)
        assert replays() - before == graphs


def test_inputs_on_the_device_may_move_and_outputs_then_stay_there(lookup):
    model, reference, kept = ebb.load(lookup, device="cuda"), ebb.load(lookup), []

    def place(x):
        kept.append(ebb.tensor(x, device="cuda"))  # So that no address comes twice.
        return kept[-1]

    before = replays()
    outputs = [assert_same_run(model, reference, feeds(3), place) for _ in range(4)]
    assert all(y.is_cuda for y in outputs) and len({y.data_ptr() for y in outputs}) == 4
    assert replays() > before
    assert isinstance(assert_same_run(reference, reference, feeds(3), place), np.ndarray)


def test_a_repeated_run_allocates_only_its_output(lookup):
    model, given = ebb.load(lookup, device="cuda"), feeds(7)
    model.run(given)
    ebb.cuda.reset_peak_memory_stats()
    before = ebb.cuda.memory_allocated()
    size = model.run(given)["y"].nbytes
    assert (ebb.cuda.memory_allocated(), ebb.cuda.max_memory_allocated()) == (before, before + size)


def test_bad_input_fails_its_own_run_whether_or_not_that_is_a_graph(lookup):
    model, reference = ebb.load(lookup, device="cuda"), ebb.load(lookup)
    for _ in range(3):
        with pytest.raises(ebb.Error, match="77"):
            model.run(feeds(2) | {"ids": np.array([1, 77])})
        assert_same_run(model, reference, feeds(2))


def test_threads_share_a_model(lookup):
    model, reference = ebb.load(lookup, device="cuda"), ebb.load(lookup)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda given: assert_same_run(model, reference, given), [feeds(2) for _ in range(12)]))


def test_dropping_a_model_frees_the_device(lookup):
    before = ebb.cuda.memory_allocated()
    model = ebb.load(lookup, device="cuda")
    weights = ebb.cuda.memory_allocated() - before
    assert weights == model.cost({"ids": [1]})["memory"]["weights_bytes"] > 2 * 4 * WIDTH**2
    model.run(feeds(4))
    ebb.release_memory()
    assert ebb.cuda.memory_allocated() == before + weights
    del model
    assert ebb.cuda.memory_allocated() == before


def test_a_memory_limit_holds_on_the_device(lookup):
    memory = ebb.load(lookup, device="cuda").cost({"ids": [64]})["memory"]
    before = ebb.cuda.memory_allocated()
    ebb.cuda.reset_peak_memory_stats()
    model = ebb.load(lookup, device="cuda", memory_limit=memory["peak_bytes"])
    given = {name: ebb.tensor(x) for name, x in feeds(64).items()}
    with pytest.raises(ebb.Error, match="memory limit"):
        model.run(feeds(200_000))
    model.run(given)
    planned = memory["weights_bytes"] + memory["arena_bytes"] + given["x"].nbytes
    assert ebb.cuda.max_memory_allocated() - before <= planned


def test_sizes_that_depend_on_values_count_against_the_limit():
    node = helper.make_node("Expand", ["x", "shape"], ["y"])
    proto = small_model([node], {"x": ("f4", [1]), "shape": ("i8", [1])})
    model = ebb.load(proto.SerializeToString(), device="cuda", memory_limit="32MiB")
    x = ebb.ones(1, device="cuda")
    ebb.cuda.reset_peak_memory_stats()
    with pytest.raises(ebb.Error, match="memory limit"):
        model.run({"x": x, "shape": [16 << 20]})
    assert ebb.cuda.max_memory_allocated() - ebb.cuda.memory_allocated() < 1 << 20
    assert model.run({"x": x, "shape": [3]})["y"].tolist() == [1, 1, 1]


@pytest.mark.parametrize("in_place", [True, False])
def test_a_state_keeps_its_cache_on_the_device(in_place):
    g = GraphBuilder()
    present = g.Concat("past.0" if in_place else g.Neg(g.Neg("past.0")), g.Tanh("x"), axis=1)
    g.nodes[-1].output[0] = present = "present.0"
    y = g.MatMul("x", g.Transpose(present, perm=[0, 2, 1]))
    inputs = {"x": ("f4", [2, "new", 4]), "past.0": ("f4", [2, "past", 4])}
    proto = small_model(g.nodes, inputs, [present, y]).SerializeToString()
    state, reference = (ebb.load(proto, optimize=False, device=on).new_state(500) for on in ("cuda", "cpu"))
    before = ebb.cuda.memory_allocated()
    for count in (3, 1, 2, 1):
        given = {"x": floats(2, count, 4)}
        np.testing.assert_allclose(state.run(given)[y], reference.run(given)[y], rtol=1e-5, atol=1e-6)
        if count == 2:
            state.truncate(3), reference.truncate(3)
    assert ebb.cuda.memory_allocated() - before >= 2 * 500 * 4 * 4


def test_a_loop_runs_on_the_device():
    def described(*names):
        return [helper.make_empty_tensor_value_info(name) for name in names]

    nodes = [
        helper.make_node("Cast", ["i"], ["number"], to=1),
        helper.make_node("Mul", ["carried", "x"], ["product"]),
        helper.make_node("Add", ["product", "number"], ["next"]),
        helper.make_node("Tanh", ["next"], ["scanned"]),
    ]
    body = helper.make_graph(
        nodes, "body", described("i", "go", "carried"), described("go", "next", "scanned")
    )
    loop = helper.make_node("Loop", ["count", "", "x"], ["last", "all"], body=body)
    proto = small_model([loop], {"count": ("i8", []), "x": ("f4", [3])}, ["last", "all"]).SerializeToString()
    model, reference = ebb.load(proto, device="cuda"), ebb.load(proto)
    for count in (6, 0, 2):
        given = {"count": np.array(count), "x": floats(3)}
        for found, expected in zip(model.run(given).values(), reference.run(given).values(), strict=True):
            np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_node_whose_rank_depends_on_values_runs_on_the_device():
    g = GraphBuilder()
    y = g.Concat(g.Flatten(g.ReduceSum("x", "axes", keepdims=0), axis=0), floats(1, 2), axis=1)
    proto = small_model(g.nodes, {"x": ("f4", [2, 3, 4]), "axes": ("i8", ["count"])}, [y], g.weights)
    proto.graph.output[0].CopyFrom(helper.make_tensor_value_info(y, 1, [1, "width"]))
    model, reference = (ebb.load(proto.SerializeToString(), device=on) for on in ("cuda", "cpu"))
    for axes in ([1], [0, 2]):
        given = {"x": floats(2, 3, 4), "axes": axes}
        np.testing.assert_allclose(model.run(given)[y], reference.run(given)[y], rtol=1e-5)


def test_what_only_the_cpu_runs_is_refused_by_name_while_loading(lookup):
    node = helper.make_node("NonMaxSuppression", ["boxes", "scores"], ["y"])
    proto = small_model([node], {"boxes": ("f4", [1, 2, 4]), "scores": ("f4", [1, 1, 2])})
    with pytest.raises(ebb.Error, match="suppress_overlaps: the cuda back end has no kernel"):
        ebb.load(proto.SerializeToString(), device="cuda")
    with pytest.raises(ebb.Error, match="skip_padding: the cuda back end"):
        ebb.load(lookup, device="cuda", skip_padding=True)


def test_a_profile_names_the_gpu(lookup):
    profile = ebb.load(lookup, device="cuda").profile(feeds(2), seconds=0)
    assert ebb.cuda.get_device_name() in str(profile)


def compiled(model, **options):
    model = copy.deepcopy(model).cuda()
    optimizer = ebb.optim.Adam(model.parameters(), lr=0.01)
    return model, ebb.compile_step(
        model, lambda x, y: nn.functional.cross_entropy(model(x), y), optimizer, **options
    )


def test_a_step_recomputes_within_its_limit_and_keeps_its_bits():
    network = nn.Sequential(*(layer for _ in range(8) for layer in (nn.Linear(8, 8), nn.Tanh())))
    batch = ebb.randn(512, 8, device="cuda"), ebb.randint(8, (512,), device="cuda")
    with pytest.raises(ebb.Error, match="at least") as refusal:
        compiled(network, memory_limit=1)[1](*batch)
    least = int(re.search(r"\((\d+) bytes", str(refusal.value))[1])
    held, results = [], []
    for options in ({}, {"memory_limit": least}):
        model, step = compiled(network, **options)
        before = ebb.cuda.memory_allocated()
        losses = [step(*batch).item() for _ in range(4)]
        held.append(ebb.cuda.memory_allocated() - before - 2 * sum(p.nbytes for p in model.parameters()))
        results.append([losses, *(p.tolist() for p in model.parameters())])
        del model, step
    assert results[0] == results[1] and results[0][0][-1] < results[0][0][0]
    assert held[1] <= least + 1024 < held[0]  # The rest are constants.


def test_a_bad_label_changes_no_weight():
    model, step = compiled(nn.Linear(4, 3))
    x = ebb.randn(2, 4, device="cuda")
    for _ in range(3):
        step(x, ebb.tensor([0, 2], device="cuda"))
        before = model.weight.tolist()
        with pytest.raises(ebb.Error):
            step(x, ebb.tensor([0, 5], device="cuda"))
        assert model.weight.tolist() == before
