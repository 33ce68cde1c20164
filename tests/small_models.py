"""ONNX models of a few nodes, written in one call."""

import numpy as np
import onnx
from onnx import helper, numpy_helper


def small_model(nodes, inputs, outputs=("y",), weights=None, opset=21):
    """`inputs` maps names to (dtype, shape), and `weights` maps names to arrays."""
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
        for name, (dtype, shape) in inputs.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    initializers = [numpy_helper.from_array(np.asarray(x), name) for name, x in (weights or {}).items()]
    graph = helper.make_graph(nodes, "small", declared, results, initializers)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def saved(model, folder):
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


def block_of_onnx_runtime(folder):
    """How many channels make a block on this CPU: what its optimiser pads a filter of one output to."""
    import onnxruntime

    node = helper.make_node("Conv", ["x", "w"], ["y"])
    model = small_model([node], {"x": ("f4", (1, 1, 4, 4))}, weights={"w": np.ones((1, 1, 2, 2), "f4")})
    options = onnxruntime.SessionOptions()
    options.optimized_model_filepath = str(folder / "probe.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    return onnx.load(folder / "probe.onnx").graph.initializer[0].dims[0]
