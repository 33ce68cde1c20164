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
