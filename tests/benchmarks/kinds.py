"""A Predictor beside ONNX Runtime and OpenVINO, on each kind of model, in turn with equal threads.

python -m tests.benchmarks.kinds [GROUP or MODEL...] [--threads 2] [--batch 1] [--rounds 5] [--tiny]

The groups are encoders, others, zoo and borders. Only the zoo's models take --batch, and at batch 1
they meet ncnn too.
"""

import argparse
import functools
import statistics
import tempfile
from pathlib import Path

from mxnet_onnx import export_by_mxnet

import subgraph_ext
from subgraph_ext.accuracy import TOLERANCE, largest_error
from subgraph_ext.api.model import as_model
from subgraph_ext.tools import rivals, zoo

from . import kinds_of_models
from .turns import in_turn

ENDS_NCNN = {"resnet50_v2"}  # it exits the process


def classifier(name, batch):
    block, x = zoo.zoo_block(name, batch)
    return as_model(block, [x])


def contenders(model, threads, path, with_ncnn):
    ((name, sample),) = model.samples.items()
    x = sample.asnumpy()
    predictor = subgraph_ext.Predictor(model.symbol, x, params=model.params, threads=threads)
    export_by_mxnet(model, path)
    runs = {
        "ours": lambda: [predictor(x)],
        "ONNX Runtime": rivals.onnxruntime(path, {name: x}, threads),
        "OpenVINO": rivals.openvino(path, {name: x}, threads),
    }
    if with_ncnn:
        runs["ncnn"] = rivals.ncnn(path, {name: x}, threads)
    return runs


def compare(makers, given, with_ncnn=False):
    leads = []
    for name, make in makers.items():
        model = make()
        with tempfile.TemporaryDirectory() as folder:
            path, ncnn_runs = Path(folder, "model.onnx"), with_ncnn and name not in ENDS_NCNN
            runs = contenders(model, given.threads, path, ncnn_runs)
        ours = runs["ours"]()
        # MXNet takes longest, so it only decides where its exporter's file differs from us.
        if not largest_error(ours, runs["ONNX Runtime"]()) <= TOLERANCE:
            assert largest_error(ours, model.reference()) <= TOLERANCE
        milliseconds, ratios = in_turn(runs, given.rounds)
        cells = list(ratios.values())[1:]
        leads.append(min(cells))
        figures = " | ".join(f"{each:.2f}" for each in (milliseconds, *cells))
        print(f"| {name} | {figures} |", flush=True)
    print(f"over the fastest: mean {statistics.geometric_mean(leads):.2f}, least {min(leads):.2f}")


def borders(given):
    """What Winograd's guard costs where it has work to do."""
    for name, (model, x) in kinds_of_models.bordered(32 if given.tiny else 256).items():
        runs = {
            winograd: functools.partial(
                subgraph_ext.Predictor(
                    model.symbol, x, params=model.params, threads=given.threads, winograd=winograd
                ),
                x,
            )
            for winograd in (True, False)
        }
        milliseconds, ratios = in_turn(runs, given.rounds)
        print(f"{name}: {milliseconds:.2f} ms, and {ratios[False]:.2f} times that without Winograd")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--tiny", action="store_true")
    given = parser.parse_args()
    if given.tiny:
        given.names, given.rounds = ["dense_1", "borders"], 1
    groups = {
        "encoders": kinds_of_models.ENCODERS,
        "others": kinds_of_models.OTHERS,
        "zoo": {name: functools.partial(classifier, name, given.batch) for name in zoo.TEN},
    }
    makers = {name: make for group in groups.values() for name, make in group.items()}
    names = given.names or ["encoders", "others"]
    print("| Model | Ours, ms | ONNX Runtime | OpenVINO | ncnn |\n|---|--:|--:|--:|--:|")
    for name in filter(groups.__contains__, names):
        compare(groups[name], given, with_ncnn=name == "zoo" and given.batch == 1)
    if single := [name for name in names if name not in (*groups, "borders")]:
        compare({name: makers[name] for name in single}, given)
    if "borders" in names:
        borders(given)


if __name__ == "__main__":
    main()
