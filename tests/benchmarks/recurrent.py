"""Recurrent layers beside MXNet, ONNX Runtime and OpenVINO, on equal weights and threads.

python -m tests.benchmarks.recurrent [--rounds 7] [--more]
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import subgraph_ext
from subgraph_ext import native
from subgraph_ext.accuracy import TOLERANCE, largest_error
from subgraph_ext.tools import rivals

from . import language
from .turns import in_turn

MORE = [
    ("LSTM", 32, 1, 1, (200, 1, 16)),
    ("LSTM", 256, 1, 1, (50, 1, 256)),
    ("LSTM", 256, 2, 2, (26, 1, 512)),
    ("LSTM", 512, 2, 1, (1, 1, 512)),
    ("GRU", 512, 1, 1, (30, 4, 128)),
    ("LSTM", 200, 2, 1, (35, 32, 200)),
]


def contenders(case):
    layer, x = language.recurrent_layer(*case)
    block, predictor = subgraph_ext.optimize(layer, x), subgraph_ext.Predictor(layer, x)
    layer.hybridize(**rivals.STATIC)
    plain, threads = x.asnumpy(), native.describe()["threads"]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.onnx")
        path.write_bytes(language.as_onnx(layer, *case))
        return {
            "Predictor": lambda: [predictor(plain)],
            "block": lambda: [block(x).asnumpy()],
            "MXNet": lambda: [layer(x).asnumpy()],
            "ONNX Runtime": rivals.onnxruntime(path, {"x0": plain}, threads),
            "OpenVINO": rivals.openvino(path, {"x0": plain}, threads),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--more", action="store_true", help="other shapes, instead of the three")
    given = parser.parse_args()
    leads = {"Predictor": [], "block": []}
    for case in MORE if given.more else language.RECURRENT:
        runs = contenders(case)
        for name, run in runs.items():
            assert largest_error(run(), runs["MXNet"]()) <= TOLERANCE, name
        milliseconds, ratios = in_turn(runs, given.rounds)
        for name, each in leads.items():
            each.append(min(ratios["ONNX Runtime"], ratios["OpenVINO"]) / ratios[name])
        cells = ", ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items())
        print(*case, f"| {milliseconds:.3f} ms; {cells}", flush=True)
    for name, each in leads.items():
        listed = ", ".join(f"{ratio:.2f}" for ratio in each)
        print(f"{name} over the faster rival: {listed}; mean {statistics.geometric_mean(each):.2f}")


if __name__ == "__main__":
    main()
