"""Exports each model of docs/models.md, and the real ones, and runs the files.

    python tests/onnx_sweep.py [--keep FILE] [MODEL ...]

Prints the table of docs/onnx.md. Needs MXNet 1.9, gluoncv, gluonnlp and the extra `bench`; downloads
nothing. With --keep, a later sweep runs only the models that FILE does not yet show right.
"""

import argparse
import json
import os
import sys
import tempfile
import warnings
from pathlib import Path

import zoo_sweep
from helpers import real_model, real_models
from mxnet_onnx import export_by_mxnet
from onnx_plugin import NAME, onnx

import subgraph_ext
from subgraph_ext.accuracy import relative_error
from subgraph_ext.backend import owner_name
from subgraph_ext.checking.verdict import judge_outputs, plain_answer
from subgraph_ext.host import runtime
from subgraph_ext.partition import regions
from subgraph_ext.tools import rivals

FOLDERS = ("SUBGRAPH_EXT_MODELS", "SUBGRAPH_EXT_MORE_MODELS")
REAL = {name: each for each in filter(os.getenv, FOLDERS) for name in real_models(each)[1]}
COLUMNS = ("Model", "Free sizes", "Error", "Plugin's regions", "OpenVINO", "MXNet's exporter")


def load(name):
    if name in REAL:
        return real_model(name, variable=REAL[name], suppresses=True)
    model = zoo_sweep.zoo_model(name)
    zoo_sweep.calibrate(model)
    return model


def outcome(model, expected, tolerance, run):
    """Near-ties, which only the export itself looks into, count as a difference here."""
    try:
        actual = run()
    except Exception:
        return "fails"
    return "right" if judge_outputs(model, actual, expected, tolerance).ok else "differs"


def survey(name, folder):
    model, path = load(name), folder / "model.onnx"
    report = subgraph_ext.export_onnx(model, path, force=True)
    onnx.checker.check_model(path)
    checks, tolerance = report["checks"], report["tolerance"]
    notes = {
        "WRONG": not report["ok"],
        "near-ties": any(each.get("near_ties") for each in checks),
        "float64 decides": any(each.get("float64") for each in checks),
        "one size": len(checks) == 1,
    }
    if not report["ok"]:
        print(report, file=sys.stderr)
    error = max(each.get("error", float("inf")) for each in checks)
    graph = runtime.to_graph(model.optimized(NAME, {})[0].symbol)
    count, left = (
        sum(map(bool, map(owner_name, regions.walk(graph)))),
        list(regions.left(graph)),
    )
    expected = plain_answer(model)
    samples = {key: each.asnumpy() for key, each in model.samples.items()}

    def by_mxnet():
        export_by_mxnet(model, folder / "theirs.onnx")
        results = rivals.onnxruntime(folder / "theirs.onnx", samples, 1)()
        # It does not keep the order of the outputs.
        return [min(results, key=lambda each: relative_error(each, own)) for own in expected]

    first = next(iter(report["inputs"].values()))
    return [
        "\N{MULTIPLICATION SIGN}".join("?" if size is None else str(size) for size in first),
        ", ".join([f"{error:.0e}", *filter(notes.get, notes)]),
        f"{count}, and {len(left)} nodes left" if left else str(count),
        outcome(model, expected, tolerance, lambda: rivals.openvino(path, samples, 1)()),
        outcome(model, expected, tolerance, by_mxnet),
    ]


def is_right(row):
    return bool(row) and "WRONG" not in row[1] and "FAILED" not in row[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*zoo_sweep.MODELS, *REAL], metavar="MODEL")
    parser.add_argument("--keep", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    keep = arguments.keep
    rows = json.loads(keep.read_text()) if keep and keep.exists() else {}
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    for name in arguments.models:
        if not is_right(rows.get(name)):
            with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
                warnings.simplefilter("ignore")
                try:
                    rows[name] = survey(name, Path(folder))
                except Exception as error:  # one model must not end the sweep
                    rows[name] = ["", f"FAILED: {str(error).strip()[-300:]!r}", "", "", ""]
            if keep:
                keep.write_text(json.dumps(rows, indent=1))
        print(f"| `{name}` | {' | '.join(rows[name])} |", flush=True)
    shown = [rows[name] for name in arguments.models]
    others = [sum(row[column] == "right" for row in shown) for column in (3, 4)]
    print(
        f"\nOf {len(shown)} models, {sum(map(is_right, shown))} are right in ONNX Runtime, and "
        f"{others[0]} in OpenVINO. MXNet's exporter gives {others[1]} that are right."
    )
    return not all(map(is_right, shown))


if __name__ == "__main__":
    sys.exit(main())
