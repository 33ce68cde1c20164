"""ONNX graphs written as nested calls, for tests of the passes."""

import numpy as np
from onnx.helper import make_node
from onnx.reference import ReferenceEvaluator

import ebb
from small_models import small_model


class GraphBuilder:
    """`g.Add(a, b)` adds a node and returns its result's name. Anything but a name becomes a constant."""

    def __init__(self):
        self.nodes, self.weights = [], {}

    def constant(self, value):
        name = f"c{len(self.weights)}"
        self.weights[name] = np.float32(value) if isinstance(value, float) else np.array(value)
        return name

    def __getattr__(self, op):
        def add(*operands, **attributes):
            names = [x if isinstance(x, str) else self.constant(x) for x in operands]
            self.nodes.append(make_node(op, names, [f"v{len(self.nodes)}"], **attributes))
            return self.nodes[-1].output[0]

        return add

    def proto(self, feeds, outputs, open_axes=0):
        """The first `open_axes` axes of each input become symbols, one for each size above 1."""
        inputs = {
            name: (x.dtype, [f"n{n}" if axis < open_axes and n > 1 else n for axis, n in enumerate(x.shape)])
            for name, x in feeds.items()
        }
        return small_model(self.nodes, inputs, outputs, self.weights, opset=23)

    def checked(self, feeds, *outputs, open_axes=0, tolerance=1e-4, same_bits=False):
        """The loaded model, once it has agreed with ONNX's reference, and with itself on other threads."""
        proto = self.proto(feeds, outputs, open_axes)
        before = {name: x.copy() for name, x in feeds.items()}
        model = ebb.load(proto.SerializeToString(), threads=1)
        found = model.run(feeds)
        for x, expected in zip(found.values(), ReferenceEvaluator(proto).run(None, feeds), strict=True):
            assert (x.dtype, x.shape) == (expected.dtype, expected.shape)
            np.testing.assert_allclose(x, expected, rtol=tolerance, atol=tolerance)
        for options in [{"threads": 3}, *([{"optimize": False}] if same_bits else [])]:
            np.testing.assert_equal(ebb.load(proto.SerializeToString(), **options).run(feeds), found)
        np.testing.assert_equal(feeds, before)
        return model


def kernels_of(model, feeds):
    """The operators that move or compute elements in a run."""
    nodes = model.cost({name: x.shape for name, x in feeds.items()})["nodes"]
    return [node["op"] for node in nodes if node["bytes_written"]]
