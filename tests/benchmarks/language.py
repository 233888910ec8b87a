"""Recurrent layers and a transformer, with seeded weights."""

import mxnet as mx
import numpy as np
from onnx import TensorProto, helper, numpy_helper

from subgraph_ext.testing.builder import Builder

sym = mx.sym
# The cell, its units, layers and directions, and the input as (steps, batch, features).
RECURRENT = [
    ("LSTM", 650, 2, 1, (35, 1, 650)),
    ("GRU", 128, 1, 1, (70, 1, 256)),
    ("LSTM", 256, 1, 2, (32, 16, 256)),
]
ONNX_GATES = {"LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2]}


def as_onnx(layer, cell, units, layers, directions, shape):
    """With ONNX's own recurrent operators, which both rivals have kernels for."""

    def stacked(index, name):
        each = (
            getattr(layer, f"{side}{index}_{name}").data().asnumpy() for side in "lr"[:directions]
        )
        gates = ONNX_GATES[cell]
        return np.stack([np.concatenate([np.split(w, len(gates))[g] for g in gates]) for w in each])

    nodes, tensors = [], {"shape": np.array([0, 0, -1])}
    attrs = {"hidden_size": units, "direction": ["forward", "bidirectional"][directions - 1]}
    attrs.update({"linear_before_reset": 1} if cell == "GRU" else {})
    for i in range(layers):
        tensors[f"w{i}"], tensors[f"r{i}"] = stacked(i, "i2h_weight"), stacked(i, "h2h_weight")
        tensors[f"b{i}"] = np.hstack([stacked(i, "i2h_bias"), stacked(i, "h2h_bias")])
        nodes += [
            helper.make_node(cell, [f"x{i}", f"w{i}", f"r{i}", f"b{i}"], [f"y{i}"], **attrs),
            helper.make_node("Transpose", [f"y{i}"], [f"t{i}"], perm=[0, 2, 1, 3]),
            helper.make_node("Reshape", [f"t{i}", "shape"], [f"x{i + 1}"]),
        ]
    graph = helper.make_graph(
        nodes,
        "recurrent",
        [helper.make_tensor_value_info("x0", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(f"x{layers}", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(value, name) for name, value in tensors.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)], ir_version=8)
    return model.SerializeToString()


def recurrent_layer(cell, units, layers, directions, shape):
    layer = getattr(mx.gluon.rnn, cell)(units, layers, bidirectional=directions == 2)
    layer.initialize(mx.init.Uniform(units**-0.5))
    x = mx.nd.random.normal(shape=shape)
    layer(x)
    return layer, x


def encoder(layers=6, tokens=128, width=768, heads=12):
    """BERT's layers, without its embeddings."""
    b = Builder()

    def dense(x, units):
        weight = b.weight((units, b.shape(x)[-1]))
        return sym.FullyConnected(x, weight, b.weight((units,)), num_hidden=units)

    def normalised(x):
        return sym.LayerNorm(x, b.weight((width,)) + 1, b.weight((width,)))

    def by_head(x, axes=(1, 0, 2)):
        return sym.transpose(sym.reshape(dense(x, width), (tokens, heads, -1)), axes)

    x = b.input((tokens, width))
    for _ in range(layers):
        scores = sym.batch_dot(by_head(x), by_head(x, (1, 2, 0))) * (width // heads) ** -0.5
        mixed = sym.transpose(sym.batch_dot(sym.softmax(scores), by_head(x)), (1, 0, 2))
        x = normalised(dense(sym.reshape(mixed, (tokens, width)), width) + x)
        x = normalised(dense(sym.LeakyReLU(dense(x, 4 * width), act_type="gelu"), width) + x)
    return b.model(x)
