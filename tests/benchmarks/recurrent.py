"""Recurrent layers beside MXNet, ONNX Runtime and OpenVINO, on equal weights and threads.

python tests/benchmarks/recurrent.py [--threads 2] [--rounds 7] [--more]
"""

import argparse
import os
import statistics
import time

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--threads", type=int, default=2)
parser.add_argument("--rounds", type=int, default=7)
parser.add_argument("--more", action="store_true", help="other shapes, instead of the three")
arguments = parser.parse_args()
os.environ["OMP_NUM_THREADS"] = str(arguments.threads)

import mxnet as mx  # noqa: E402
import numpy as np  # noqa: E402
import onnxruntime  # noqa: E402
import openvino  # noqa: E402
from onnx import TensorProto, helper, numpy_helper  # noqa: E402

import subgraph_ext  # noqa: E402
from subgraph_ext.tools.errors import TOLERANCE, largest_error  # noqa: E402

# The cell, its units, layers and directions, and the input as (steps, batch, features).
CASES = [
    ("LSTM", 650, 2, 1, (35, 1, 650)),
    ("GRU", 128, 1, 1, (70, 1, 256)),
    ("LSTM", 256, 1, 2, (32, 16, 256)),
]
MORE = [
    ("LSTM", 32, 1, 1, (200, 1, 16)),
    ("LSTM", 256, 1, 1, (50, 1, 256)),
    ("LSTM", 256, 2, 2, (26, 1, 512)),
    ("LSTM", 512, 2, 1, (1, 1, 512)),
    ("GRU", 512, 1, 1, (30, 4, 128)),
    ("LSTM", 200, 2, 1, (35, 32, 200)),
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


def contenders(cell, units, layers, directions, shape):
    """Each gives a NumPy array."""
    layer = getattr(mx.gluon.rnn, cell)(units, layers, bidirectional=directions == 2)
    layer.initialize(mx.init.Uniform(units**-0.5))
    x = mx.nd.random.normal(shape=shape)
    layer(x)
    ours, plain = subgraph_ext.optimize(layer, x, threads=arguments.threads), x.asnumpy()
    predictor = subgraph_ext.Predictor(layer, x, threads=arguments.threads)
    layer.hybridize(static_alloc=True, static_shape=True)
    model = as_onnx(layer, cell, units, layers, directions, shape)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = arguments.threads
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    core = openvino.Core()
    config = {"INFERENCE_NUM_THREADS": arguments.threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(core.read_model(model), "CPU", config).create_infer_request()
    return {
        "MXNet": lambda: layer(x).asnumpy(),
        "ONNX Runtime": lambda: session.run(None, {"x0": plain})[0],
        "OpenVINO": lambda: request.infer([plain])[0],
        "block": lambda: ours(x).asnumpy(),
        "Predictor": lambda: predictor(plain),
    }


def milliseconds(run):
    time.sleep(0.1)  # the last contender's threads stop spinning
    times, end = [], time.perf_counter() + 0.12
    while len(times) < 4 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[1:])


ratios = {"block": [], "Predictor": []}
for case in MORE if arguments.more else CASES:
    runs = contenders(*case)
    for name, run in runs.items():
        assert largest_error([run()], [runs["MXNet"]()]) <= TOLERANCE, name
    rounds = [[milliseconds(run) for run in runs.values()] for _ in range(arguments.rounds)]
    times = dict(zip(runs, np.median(rounds, axis=0)))
    for name, each in ratios.items():
        each.append(min(times["ONNX Runtime"], times["OpenVINO"]) / times[name])
    print(*case, "|", ", ".join(f"{name} {ms:.3f} ms" for name, ms in times.items()), flush=True)
for name, each in ratios.items():
    listed = ", ".join(f"{ratio:.2f}" for ratio in each)
    print(f"{name} over the faster rival: {listed}; mean {statistics.geometric_mean(each):.2f}")
