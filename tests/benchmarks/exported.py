"""ONNX Runtime's time on our file over that on the file of MXNet's own exporter, in turn. It needs
MXNet 1.9. MXNet's file is for one size, and ours for any.

OMP_NUM_THREADS=2 python -m tests.benchmarks.exported [--tiny] [MODEL...]
"""

import statistics
import sys
import tempfile
from pathlib import Path

from mxnet_onnx import export_by_mxnet

import subgraph_ext
from subgraph_ext.api.model import as_model
from subgraph_ext.tools import rivals, zoo

from .int8 import THREADS, with_open_sizes
from .turns import in_turn

MODELS = ("resnet18_v1", "resnet50_v2", "mobilenetv2_1.0", "squeezenet1.1", "densenet121")


def ratios_on(name, rounds):
    block, x = zoo.zoo_block(name)
    model, samples = as_model(block, [x]), {"data": x.asnumpy()}
    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = Path(folder, "ours.onnx"), Path(folder, "theirs.onnx")
        subgraph_ext.export_onnx(model, ours)
        export_by_mxnet(model, theirs)
        runs = {"ours": rivals.onnxruntime(ours, samples, THREADS)}
        runs["one size"] = rivals.onnxruntime(theirs, samples, THREADS)
        runs["open sizes"] = rivals.onnxruntime(with_open_sizes(theirs), samples, THREADS)
    milliseconds, ratios = in_turn(runs, rounds)
    return milliseconds, 1 / ratios["one size"], 1 / ratios["open sizes"]


def main(*names):
    tiny = "--tiny" in names
    print("| Model | Ours, ms | Over MXNet's, for one size | Over MXNet's, with open sizes |")
    rows = []
    for name in ["squeezenet1.1"] if tiny else names or MODELS:
        rows.append(ratios_on(name, 1 if tiny else 5))
        print("| {} | {:.1f} | {:.2f} | {:.2f} |".format(name, *rows[-1]), flush=True)
    means = map(statistics.geometric_mean, list(zip(*rows))[1:])
    print("| Geometric mean | | {:.2f} | {:.2f} |".format(*means))


if __name__ == "__main__":
    main(*sys.argv[1:])
