"""What `model.run` accepts and returns."""

import signal
import threading
import types

import numpy as np
import pytest
from onnx import TensorProto, helper

import ebb


def model_of(nodes, inputs, outputs):
    described = [[helper.make_tensor_value_info(*value) for value in values] for values in (inputs, outputs)]
    graph = helper.make_graph(nodes, "test", *described)
    return ebb.load(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)]).SerializeToString())


def negation(element=TensorProto.FLOAT):
    nodes = [helper.make_node("Neg", ["x"], ["z"]), helper.make_node("Identity", ["x"], ["same"])]
    return model_of(nodes, [("x", element, ["n", 3])], [(name, element, ["n", 3]) for name in ("z", "same")])


VALUES = np.arange(12, dtype=np.float32).reshape(4, 3)


@pytest.mark.parametrize(
    "array",
    [
        VALUES[::2],
        VALUES[::-1, ::-1],
        VALUES[:0],
        np.asfortranarray(VALUES),
        VALUES.astype(">f4"),
        np.broadcast_to(VALUES[1], (5, 3)),
        np.frombuffer(b"\0" + VALUES.tobytes(), np.float32, offset=1).reshape(4, 3),
        np.rec.fromarrays([VALUES, VALUES.astype("u1")]).f0,
        ebb.tensor(VALUES, requires_grad=True),
    ],
)
def test_any_layout_goes_in_and_new_plain_arrays_come_out(array):
    results = negation().run(types.MappingProxyType({"x": array}))
    expected = array.detach().numpy() if isinstance(array, ebb.Tensor) else array
    assert list(results) == ["z", "same"]
    np.testing.assert_array_equal(results["z"], -expected)
    for result in results.values():
        assert result.flags.c_contiguous and result.flags.writeable and result.dtype == np.float32
        assert not np.shares_memory(result, expected)


def test_bfloat16():
    array = VALUES.astype(helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16))
    np.testing.assert_array_equal(negation(TensorProto.BFLOAT16).run({"x": array})["z"], -array, strict=True)


def test_describes_itself():
    assert negation().inputs == [("x", "float32", ("n", 3))]


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({}, '"x"'),
        ({"y": VALUES}, '"y"'),
        ({"x": VALUES, "y": VALUES}, '"y"'),
        ({0: VALUES}, "str"),
        ([VALUES], "dict"),
        ({"x": VALUES.astype(float)}, "float64"),
        ({"x": VALUES.T}, r"\[3,4\]"),
        ({"x": VALUES.astype(complex)}, '"x".*complex128'),
        ({"x": None}, '"x".*NoneType'),
    ],
)
def test_bad_feeds_leave_the_model_usable(feeds, message):
    model = negation()
    with pytest.raises(ebb.Error, match=message):
        model.run(feeds)
    assert model.run({"x": VALUES})["z"][1, 0] == -3


def test_other_threads_run_meanwhile_and_ctrl_c_stops_an_endless_model():
    flag, number = TensorProto.BOOL, TensorProto.FLOAT
    body = helper.make_graph(
        [helper.make_node("Identity", ["go"], ["again"]), helper.make_node("Neg", ["v"], ["w"])],
        "body",
        [
            helper.make_tensor_value_info(n, t, [])
            for n, t in (("i", TensorProto.INT64), ("go", flag), ("v", number))
        ],
        [helper.make_tensor_value_info(n, t, []) for n, t in (("again", flag), ("w", number))],
    )
    loop = helper.make_node("Loop", ["count", "", "x"], ["y"], body=body)
    model = model_of([loop], [("count", TensorProto.INT64, []), ("x", number, [])], [("y", number, [])])
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
            model.run({"count": np.int64(2**60), "x": np.float32(1)})
    finally:
        signal.signal(signal.SIGINT, previous)
    assert model.run({"count": np.int64(3), "x": np.float32(1)})["y"] == -1
