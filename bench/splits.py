"""Views, copies and the planner's choice between them, over a grid of splits and consumers."""

import argparse
import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import ebb
from bench.timing import cpu_name, take_turns

CONSUMERS = ["stack", "elementwise", "softmax", "matmul"]
LARGEST = 1 << 21  # Elements.
ROUNDS = 45  # Short turns, compared round by round, so that changes in the host's speed cancel.


def splits() -> Iterator[tuple[tuple[int, ...], int]]:
    """Shapes, and the axis to split."""
    for pieces, rows, run in itertools.product([4, 26, 96], [8, 256, 4096], [1, 4, 16, 128]):
        if pieces * rows * run <= LARGEST:
            yield (rows, pieces, run), 1
    for pieces in (4, 26):
        yield (pieces, 256, 16), 0
        yield (256, 16, pieces), 2


def build(shape: tuple[int, ...], axis: int, consumer: str) -> bytes:
    """Splits and squeezes, gives each piece to its own consumer, and stacks the results in reverse."""
    count, width = shape[axis], np.delete(shape, axis)[-1]
    rng = np.random.default_rng(0)
    weights = {"axis": np.array([axis]), "first": np.array([0])}
    nodes = [
        helper.make_node("Split", ["x"], [f"cut{i}" for i in range(count)], axis=axis, num_outputs=count)
    ]
    for i in range(count):
        weights[f"w{i}"] = rng.standard_normal((width, 8) if consumer == "matmul" else (), "float32")
        kind = {"stack": "Identity", "elementwise": "Mul", "softmax": "Softmax", "matmul": "MatMul"}[consumer]
        nodes += [
            helper.make_node("Squeeze", [f"cut{i}", "axis"], [f"piece{i}"]),
            helper.make_node(kind, [f"piece{i}", f"w{i}"][: 2 if "Mul" in kind else 1], [f"result{i}"]),
            helper.make_node("Unsqueeze", [f"result{i}", "first"], [f"layer{i}"]),
        ]
    nodes.append(helper.make_node("Concat", [f"layer{i}" for i in reversed(range(count))], ["y"], axis=0))
    graph = helper.make_graph(
        nodes,
        "split",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_empty_tensor_value_info("y")],
        [numpy_helper.from_array(np.asarray(array), name) for name, array in weights.items()],
    )
    return bytes(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--consumers", nargs="+", choices=CONSUMERS, default=CONSUMERS)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each variant of each case")
    options = parser.parse_args()

    print(f"{cpu_name()}, {options.threads} threads. Median microseconds per run.")
    print(f"{'consumer':<12}{'shape':<18}{'axis':>4}{'view':>9}{'copy':>9}{'auto':>9}  choice  over the best")
    losses = []
    for consumer, (shape, axis) in itertools.product(options.consumers, splits()):
        source = build(shape, axis, consumer)
        feeds = {"x": np.random.default_rng(0).standard_normal(shape, "float32")}
        models = {mode: ebb.load(source, options.threads, split=mode) for mode in ("view", "copy", "auto")}
        runs = {mode: partial(model.run, feeds) for mode, model in models.items()}
        times = take_turns(runs, options.seconds, ROUNDS)
        copies = any(node["op"] == "split_copy" for node in models["auto"].cost({})["nodes"])
        # The automatic plan is one of the other two, so its own time shows only how noisy the machine is.
        choice = "copy" if copies else "view"
        ratios = np.divide(times[choice], times["view" if copies else "copy"])
        losses.append(max(1.0, float(np.median(ratios))))
        columns = "".join(f"{np.median(seconds) * 1e6:9.1f}" for seconds in times.values())
        print(f"{consumer:<12}{shape!s:<18}{axis:>4}{columns}  {choice:<8}{losses[-1]:.2f}", flush=True)
    within = sum(loss <= 1.1 for loss in losses)
    print(f"The choice is within 10% of the best in {within} of {len(losses)}; at worst {max(losses):.2f}.")


if __name__ == "__main__":
    main()
