"""MXNet 1.9's own ONNX exporter, with which the benchmarks give the rivals a file that is not ours."""

import sys
from unittest import mock

import numpy as np


def export_by_mxnet(model, path):
    import onnx

    if not hasattr(onnx, "mapping"):  # MXNet's exporter predates its removal
        types = {
            np.dtype(name): onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name))
            for name in ("float16", "float32", "float64", "uint8", "int8", "int32", "int64", "bool")
        }
        mapping = type(sys)("onnx.mapping")
        mapping.NP_TYPE_TO_TENSOR_TYPE, mapping.TENSOR_TYPE_TO_NP_TYPE = (
            types,
            {v: k for k, v in types.items()},
        )
        vars(onnx)["mapping"] = sys.modules["onnx.mapping"] = mapping
    from mxnet.onnx.mx2onnx._export_onnx import MXNetGraph
    from mxnet.onnx.mx2onnx._op_translations._op_translations_opset12 import (
        convert_weights_and_inputs,
    )
    from mxnet.onnx.mx2onnx._op_translations._op_translations_opset13 import create_basic_op_node

    @MXNetGraph.register("erf", opset_version=13)
    def erf(node, **context):
        return create_basic_op_node("Erf", node, context)

    @MXNetGraph.register("null", opset_version=13)
    def variable(node, **context):
        """The exporter's own takes each weight through a Python list, which is slow."""
        name = node["name"]
        if context["is_input"]:
            return convert_weights_and_inputs(node, **context)
        tensor = onnx.numpy_helper.from_array(context["weights"][name], name)
        context["initializer"].append(tensor)
        described = onnx.helper.make_tensor_value_info(name, tensor.data_type, tensor.dims)
        return [described], (context["weights"][name].dtype,)

    samples = [model.samples[name] for name in model.symbol.list_inputs() if name in model.samples]
    codes = [onnx.helper.np_dtype_to_tensor_dtype(np.dtype(each.dtype)) for each in samples]
    # The exporter would check its opset 13 against the newest one. The rivals check for themselves.
    with mock.patch("onnx.checker.check_graph"):
        graph = MXNetGraph().create_onnx_graph_proto(
            model.symbol,
            dict(model.params),
            [each.shape for each in samples],
            codes,
            opset_version=13,
            dynamic=False,  # the rivals do better when they know the shapes
        )
    # The exporter lists weights as inputs too, which would stop the rivals from folding them.
    weights = {tensor.name for tensor in graph.initializer}
    inputs = [each for each in graph.input if each.name not in weights]
    del graph.input[:]
    graph.input.extend(inputs)
    onnx.save(
        onnx.helper.make_model(
            graph, opset_imports=[onnx.helper.make_opsetid("", 13)], ir_version=8
        ),
        str(path),
    )
