"""The ONNX Runtime plugin beside ONNX Runtime alone, in turn, with equal threads. It needs MXNet 1.9.

OMP_NUM_THREADS=2 python -m tests.benchmarks.plugin [MODEL] [ROUNDS]

ONNX Runtime alone runs what MXNet's own exporter writes: for one size, and for any, as the plugin does.
"""

import sys
import tempfile
from pathlib import Path

from mxnet_onnx import export_by_mxnet

from subgraph_ext import Predictor
from subgraph_ext.accuracy import TOLERANCE, largest_error
from subgraph_ext.api.model import as_model
from subgraph_ext.tools import rivals, zoo

from .int8 import THREADS, with_open_sizes
from .turns import in_turn


def main(name="resnet50_v1", rounds=21):
    block, x = zoo.zoo_block(name)
    model, plain = as_model(block, [x]), x.asnumpy()
    predictor = Predictor(model, backend="onnxruntime")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        export_by_mxnet(model, path)
        runs = {
            "alone": rivals.onnxruntime(path, {"data": plain}, THREADS),
            "open sizes": rivals.onnxruntime(with_open_sizes(path), {"data": plain}, THREADS),
            "block": rivals.ours(model, "onnxruntime", {}),
            "Predictor": lambda: [predictor(plain)],
        }
    exact = model.reference()
    assert all(largest_error(run(), exact) <= TOLERANCE for run in runs.values())
    milliseconds, ratios = in_turn(runs, int(rounds))
    print(f"{milliseconds:.1f} ms;", ", ".join(f"{key} {x:.3f}" for key, x in ratios.items()))


if __name__ == "__main__":
    main(*sys.argv[1:])
