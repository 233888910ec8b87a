"""Compiles models on x86, and saves them with MXNet's answers, for check.py.

PYTHONPATH=tests python tests/arm/cases.py FOLDER [NETWORKS [MODEL ... | all]]
"""

import random
import sys
from pathlib import Path

import mxnet as mx
import zoo_sweep
from helpers import ops_left
from networks import random_network
from serving.cases import save_case, save_cases

from subgraph_ext.accuracy import TOLERANCE, largest_error
from subgraph_ext.testing.builder import Builder


def generator():
    """With the layers that oneDNN takes in the full package."""
    b = Builder()
    x = b.input((1, 20, 6, 7))
    for filters, groups in (20, 20), (3, 1):
        attrs = {"kernel": (4, 4), "stride": (2, 2), "num_filter": filters, "num_group": groups}
        x = mx.sym.relu(mx.sym.Deconvolution(x, b.weight((20, filters // groups, 4, 4)), **attrs))
    rows = mx.sym.reshape(x, (-3, 0, 0))
    return b.model(x, mx.sym.batch_dot(rows, rows, transpose_b=True))


def save_if_comparable(prefix, model):
    """It must run without MXNet, and MXNet's answer must not hang on a tie or on its rounding."""
    optimized, _ = model.optimized("onednn_ext", {"select": "all"})
    if ops_left(optimized.symbol):
        print(prefix.name, "is left out: it needs MXNet")
    elif not largest_error(optimized.run(), model.reference()) <= TOLERANCE:
        print(prefix.name, "is left out: on x86 too, only `check` can judge it")
    else:
        save_case(prefix, model, select="all")


def save_int8_layer(prefix, seed):
    """One layer alone, so that no rounding before it can move a byte."""
    b, pick = Builder(), random.Random(seed).choice
    channels, filters = pick((3, 8, 20, 64, 130)), pick((5, 16, 40, 96))
    if pick(range(4)) == 0:
        y = b.dense(b.input((pick((1, 7, 50)), 16 * channels)), filters)
    else:
        x = b.input((pick((1, 2)), channels, pick((7, 14, 23)), pick((7, 16, 21))))
        groups, stride = pick((1, 1, 1, channels)), (pick((1, 1, 2)),) * 2
        kernel = pick(((1, 1), (3, 3), (3, 3), (5, 5), (1, 7)))
        y = b.conv(x, filters if groups == 1 else groups, kernel, stride=stride, num_group=groups)
    model = b.model(y)
    save_case(prefix, model, precision="int8", select="all", calibration=[model.samples["x0"]])


def main(folder, networks=0, *names):
    short, long = Path(folder), Path(folder, "long")
    long.mkdir(parents=True)
    save_cases(short)
    save_case(short / "generator", generator())
    for seed in range(8 + int(networks) // 10):
        save_int8_layer(long / f"int8_layer{seed}", seed)
    for seed in range(int(networks)):
        save_if_comparable(long / f"network{seed}", random_network(seed)[0])
    for name in zoo_sweep.MODELS if names == ("all",) else names:
        model = zoo_sweep.zoo_model(name)
        zoo_sweep.calibrate(model)
        save_if_comparable(long / name.replace(".", "_"), model)


if __name__ == "__main__":
    main(*sys.argv[1:])
