"""ONNX Runtime's time on our file over that on the file of MXNet's own exporter. It needs MXNet 1.9.

python -m tests.benchmarks.exported [--tiny] [MODEL...]

Two sessions of one file differ by some percent, by where their memory happens to lie. So each round
opens new ones in another order, and a second session of MXNet's file shows what noise is left. On one
thread the calls can alternate, since no session leaves threads spinning.
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import subgraph_ext
from subgraph_ext.api.model import as_model
from subgraph_ext.tools import rivals, zoo

from .int8 import with_open_sizes

MODELS = ("resnet18_v1", "resnet50_v2", "mobilenetv2_1.0", "squeezenet1.1", "densenet121")
CALLS = 7


def seconds_of(run):
    start = time.thread_time()
    run()
    return time.thread_time() - start


def optimized_nodes(path):
    """What ONNX Runtime makes of a file: each node, its weights' shapes and its attributes."""
    import onnx
    import onnxruntime

    settings = onnxruntime.SessionOptions()
    settings.optimized_model_filepath, settings.log_severity_level = f"{path}.optimized", 3
    onnxruntime.InferenceSession(path, settings)
    graph = onnx.load(settings.optimized_model_filepath, format="protobuf").graph
    shapes = {each.name: tuple(each.dims) for each in graph.initializer}
    return [
        (
            node.op_type,
            [shapes.get(name) for name in node.input],
            {
                e.name: onnx.helper.get_attribute_value(e)
                for e in node.attribute
                if e.name != "auto_pad"
            },
        )
        for node in graph.node
    ]


def measured(name, rounds):
    """Our milliseconds, the three ratios, and whether the runtime makes the same of both files."""
    block, x = zoo.zoo_block(name)
    model, samples, times = as_model(block, [x]), {"data": x.asnumpy()}, []
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours.onnx"), Path(folder, "theirs.onnx")
        subgraph_ext.export_onnx(model, ours)
        rivals.export_onnx(model, theirs)
        files = [ours, theirs, with_open_sizes(theirs), theirs]
        for shift in range(rounds):
            order = np.roll(range(len(files)), shift)
            runs = [rivals.onnxruntime(files[at], samples, 1) for at in order]
            calls = np.array([list(map(seconds_of, runs)) for _ in range(1 + CALLS)])
            times += list(calls[1:, np.argsort(order)])
        is_same = optimized_nodes(ours) == optimized_nodes(theirs)
    own, fixed, free, again = np.transpose(times)
    return *map(np.median, (1e3 * own, own / fixed, own / free, again / fixed)), is_same


def main(*names):
    tiny = "--tiny" in names
    print("| Model | Ours, ms | For one size | With open sizes | Itself | Same optimized graph |")
    rows = []
    for name in ["squeezenet1.1"] if tiny else names or MODELS:
        rows.append(measured(name, 1 if tiny else 4))
        print("| {} | {:.1f} | {:.2f} | {:.2f} | {:.2f} | {} |".format(name, *rows[-1]), flush=True)
    means = map(statistics.geometric_mean, list(zip(*rows))[1:4])
    print("| Geometric mean | | {:.2f} | {:.2f} | {:.2f} | |".format(*means))


if __name__ == "__main__":
    main(*sys.argv[1:])
