"""peak_bytes bounds the real process, and a memory limit refuses before anything is allocated."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto
from onnx.helper import make_node, make_tensor

import ebb
from resident import peak_resident_bytes
from small_models import saved, small_model

MIB = 2**20


def layers(width, depth):
    nodes = []
    for i in range(depth):
        nodes.append(make_node("MatMul", [f"h{i}", f"w{i}"], [f"p{i}"], name=f"product{i}"))
        nodes.append(make_node("Softmax", [f"p{i}"], [f"h{i + 1}"]))
    weights = {f"w{i}": np.full((width, width), i + 1, "f4") for i in range(depth)}
    return small_model(nodes, {"h0": ("f4", ["rows", width])}, [f"h{depth}"], weights)


def chain(length):
    nodes = [
        make_node(("Sin", "Softmax")[i % 2], [f"h{i}"], [f"h{i + 1}"], name=f"/n{i}") for i in range(length)
    ]
    return small_model(nodes, {"h0": ("f4", ["rows", 4])}, [f"h{length}"])


def fan(width):
    nodes = [make_node("Neg", [f"x{i}"], [f"y{i}"]) for i in range(width)]
    return small_model(
        nodes, {f"x{i}": ("f4", ["rows"]) for i in range(width)}, [f"y{i}" for i in range(width)]
    )


def typed_weight():
    """Negative numbers take ten bytes each in a typed field."""
    model = small_model([make_node("Gather", ["table", "ids"], ["y"])], {"ids": ("i8", ["rows"])})
    model.graph.initializer.append(make_tensor("table", TensorProto.INT8, [10**6], np.full(10**6, -1, "i1")))
    return model


def unused_constants():
    unused = {f"unused{i}": np.ones(1000, "f4") for i in range(3000)}
    return small_model([make_node("Neg", ["x"], ["y"])], {"x": ("f4", ["rows"])}, weights=unused)


@pytest.fixture(scope="module")
def heavy(tmp_path_factory):
    """48 MiB of weights, and 4 KiB a row."""
    return saved(layers(1024, 12), tmp_path_factory.mktemp("heavy"))


@pytest.mark.memory
@pytest.mark.parametrize("flags", [["--threads", 16], ["--no-optimize"]], ids=str)
@pytest.mark.parametrize(
    ("build", "rows", "slack"),
    [
        (lambda: layers(1024, 12), 1, 1.15),
        (lambda: layers(16, 3), 500_000, 1.15),
        (lambda: layers(4, 1), 1, 3),
        (lambda: layers(32, 1500), 1, 3),
        (lambda: chain(10_000), 1, 3),
        (lambda: fan(3000), 1, 3),
        (typed_weight, 1, 3),
        (unused_constants, 1, 3),
    ],
    ids=[
        "weights",
        "activations",
        "tiny",
        "small constants",
        "nodes",
        "inputs and outputs",
        "typed",
        "unused",
    ],
)
def test_peak_bytes_bounds_the_command(cli, tmp_path, build, rows, slack, flags):
    job = [saved(build(), tmp_path), "--dim", f"rows={rows}", *flags]
    bound = json.loads(cli("cost", *job, "--json").stdout)["memory"]["peak_bytes"]
    measured = peak_resident_bytes("ebb", "run", *job, "--output", tmp_path / "out.npz")
    assert measured <= bound <= slack * measured


@pytest.mark.memory
@pytest.mark.parametrize(("order", "flags"), [("C", []), ("F", []), ("F", ["--memory", "1GiB"])])
def test_peak_bytes_covers_inputs_from_files(cli, tmp_path, order, flags):
    np.save(tmp_path / "x.npy", np.ones((500_000, 16), "f4", order=order))
    job = [saved(layers(16, 1), tmp_path), "--input", tmp_path / "x.npy", *flags]
    bound = json.loads(cli("cost", *job, "--json").stdout)["memory"]["peak_bytes"]
    assert peak_resident_bytes("ebb", "run", *job) <= bound


@pytest.mark.memory
def test_refusing_and_costing_allocate_nothing(cli, heavy):
    cli("cost", heavy, "--dim", "rows=1")  # Calibrates.
    job = [heavy, "--dim", "rows=100000"]
    assert peak_resident_bytes("ebb", "run", *job, "--memory", "100MiB", status=1) < 40 * MIB
    assert peak_resident_bytes("ebb", "cost", *job) < 40 * MIB


def test_the_limit_is_exactly_peak_bytes(cli, heavy):
    peak = ebb.load(heavy).cost({"h0": (2, 1024)})["memory"]["peak_bytes"]
    for command in ("run", "cost"):
        cli(command, heavy, "--dim", "rows=2", "--memory", peak)
        assert "memory limit" in cli(command, heavy, "--dim", "rows=2", "--memory", peak - 1, status=1).stderr


def test_a_refusal_says_what_would_fit(cli, heavy):
    error = cli("run", heavy, "--dim", "rows=100000", "--memory", "0.1 GB", status=1).stderr
    assert re.search(r"weights 48\.\d MiB", error)  # Packing pads them a little on some CPUs.
    assert "limit is 95.4 MiB" in error
    rows, limit = int(re.search(r"rows=(\d+) would need", error)[1]), re.search(r"limit of (\w+)", error)[1]
    cli("cost", heavy, "--dim", f"rows={rows}", "--memory", "100MB")
    cli("cost", heavy, "--dim", f"rows={rows + 1}", "--memory", "100MB", status=1)
    cli("cost", heavy, "--dim", "rows=100000", "--memory", limit)


def test_python_refuses_a_load_or_a_run(heavy):
    with pytest.raises(ebb.Error, match="needs at least"):
        ebb.load(heavy, memory_limit=40 * MIB)
    with pytest.raises(ebb.Error, match='cannot read "plenty" as a size'):
        ebb.load(heavy, memory_limit="plenty")
    model = ebb.load(heavy, memory_limit="80MiB")
    with pytest.raises(ebb.Error, match=r"rows=\d+ would need"):
        model.run({"h0": np.zeros((10_000, 1024), "f4")})
    np.testing.assert_allclose(model.run({"h0": np.zeros((1, 1024), "f4")})["h12"], 1 / 1024, rtol=1e-5)


def test_a_size_that_depends_on_values_is_refused_once_known():
    graph = small_model(
        [make_node("Expand", ["x", "shape"], ["y"])], {"x": ("f4", [1]), "shape": ("i8", [1])}
    )
    model = ebb.load(graph.SerializeToString(), memory_limit="64MiB")
    with pytest.raises(ebb.Error, match="needs at least"):
        model.run({"x": np.ones(1, "f4"), "shape": np.array([10**9])})
    assert model.run({"x": np.ones(1, "f4"), "shape": np.array([5])})["y"].shape == (5,)


def test_the_tensors_alive_at_the_peak_are_named():
    nodes = [
        make_node("Neg", ["x"], ["kept"]),
        make_node("Tile", ["kept", "times"], ["wide"]),
        make_node("ReduceMax", ["wide"], ["top"], name="narrow"),
        make_node("Concat", ["top", "kept"], ["y"], axis=0),
    ]
    graph = small_model(nodes, {"x": ("f4", [4096])}, weights={"times": [100]})
    memory = ebb.load(graph.SerializeToString(), optimize=False).cost()["memory"]
    assert memory["alive_at_peak"][0] == {"name": "wide", "bytes": 100 * 4 * 4096}
    assert 100 * 4 * 4096 <= memory["arena_bytes"] <= 102 * 4 * 4096


def test_running_out_of_memory_is_an_error_of_both_kinds():
    expand = small_model(
        [make_node("Expand", ["x", "sizes"], ["y"])], {"x": ("f4", [1]), "sizes": ("i8", [1])}
    )
    model = ebb.load(expand.SerializeToString())
    x = np.ones(1, "f4")
    for too_much in (lambda: model.run({"x": x, "sizes": np.array([2**46])}), lambda: ebb.empty(2**46)):
        with pytest.raises(ebb.OutOfMemoryError, match="out of memory") as caught:
            too_much()
        assert isinstance(caught.value, MemoryError) and isinstance(caught.value, ebb.Error)
    assert model.run({"x": x, "sizes": np.array([3])})["y"].tolist() == [1, 1, 1]


@pytest.mark.memory
def test_release_memory_frees_the_arena_of_a_live_model():
    def resident():
        return int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024

    nodes = [
        make_node("MatMul", ["a", "b"], ["outer"]),
        make_node("Softmax", ["outer"], ["rows"]),
        make_node("MatMul", ["rows", "a"], ["y"]),
    ]
    inputs = {"a": ("f4", [4096, 1]), "b": ("f4", [1, 4096])}
    model = ebb.load(small_model(nodes, inputs).SerializeToString(), optimize=False)
    feeds = {"a": np.ones((4096, 1), "f4"), "b": np.ones((1, 4096), "f4")}
    ebb.release_memory()
    idle = resident()
    model.run(feeds)
    assert resident() > idle + 60 * MIB
    ebb.release_memory()
    assert resident() < idle + 8 * MIB
    np.testing.assert_allclose(model.run(feeds)["y"], 1, rtol=1e-5)
