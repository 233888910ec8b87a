"""Compiles models on x86, and saves them with MXNet's answers, for check.py.

PYTHONPATH=tests python tests/arm/cases.py FOLDER [NETWORKS [MODEL ... | all]]
"""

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


def main(folder, networks=0, *names):
    folder = Path(folder)
    folder.mkdir(parents=True)
    save_cases(folder)
    save_case(folder / "generator", generator())
    for seed in range(int(networks)):
        save_if_comparable(folder / f"network{seed}", random_network(seed)[0])
    for name in zoo_sweep.MODELS if names == ("all",) else names:
        model = zoo_sweep.zoo_model(name)
        zoo_sweep.calibrate(model)
        save_if_comparable(folder / name.replace(".", "_"), model)


if __name__ == "__main__":
    main(*sys.argv[1:])
