"""Int8 beside the rivals' int8, in turn, with equal threads. It needs MXNet 1.9.

python -m tests.benchmarks.int8 FOLDER [MODEL...] [--rounds 5]

A model is the zoo's, `bert` or `lstm`. The rivals' quantized files are kept in FOLDER.
"""

import argparse
import logging
import statistics
from pathlib import Path

import mxnet as mx
import numpy as np
import onnx as onnx_files
from mxnet_onnx import export_by_mxnet
from onnxruntime import quantization

from subgraph_ext import Predictor, native
from subgraph_ext.accuracy import largest_error
from subgraph_ext.api.model import as_model
from subgraph_ext.tools import rivals, zoo

from . import language
from .turns import in_turn

THREADS = native.describe()["threads"]


class Reader(quantization.CalibrationDataReader):
    def __init__(self, name, batches):
        self._feeds = ({name: batch} for batch in batches)

    def get_next(self):
        return next(self._feeds, None)


def calibration(model):
    random = np.random.default_rng(1)
    shape = model.samples[model.inputs[0]].shape
    return [random.standard_normal(shape, np.float32) for _ in range(2)]


def quantize_for_onnx(model, path):
    """Per-channel QDQ with seven-bit weights, after BatchNorm is folded."""
    plain = path.with_suffix(".float")
    export_by_mxnet(model, plain)
    quantization.quant_pre_process(str(plain), str(plain), skip_symbolic_shape=True)
    quantization.quantize_static(
        plain,
        path,
        Reader(model.inputs[0], calibration(model)),
        per_channel=True,
        reduce_range=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    plain.unlink()


def with_open_sizes(path):
    model, opened = onnx_files.load(path), path.with_suffix(".open.onnx")
    del model.graph.value_info[:]
    for size in model.graph.input[0].type.tensor_type.shape.dim[2:]:
        size.Clear()
    onnx_files.save(model, opened)
    return opened


def quantize_for_mxnet(block, model, prefix):
    shape = model.samples[model.inputs[0]].shape
    quantized = mx.contrib.quantization.quantize_net(
        block,
        quantize_mode="smart",
        calib_data=mx.io.NDArrayIter(np.concatenate(calibration(model)), batch_size=1),
        data_shapes=[mx.io.DataDesc("data", shape)],
        calib_mode="naive",
        logger=None,
    )
    quantized.hybridize()
    quantized(model.samples[model.inputs[0]])
    quantized.export(str(prefix))


def ours(model, **options):
    optimized, _ = model.optimized("onednn_ext", {"precision": "int8", **options})
    predictor, block = Predictor(optimized), optimized.block()
    (x,) = model.samples.values()
    plain = x.asnumpy()
    return {"Predictor": lambda: [predictor(plain)], "block": lambda: [block(x).asnumpy()]}


def image_contenders(name, folder):
    block, x = zoo.zoo_block(name)
    model = as_model(block, [x])
    onnx, prefix = folder / f"{name}.onnx", folder / name
    if not onnx.exists():
        quantize_for_mxnet(block, model, prefix)
        quantize_for_onnx(model, onnx)
    theirs = mx.gluon.SymbolBlock.imports(f"{prefix}-symbol.json", "data", f"{prefix}-0000.params")
    theirs.hybridize(**rivals.STATIC)
    samples = {model.inputs[0]: x.asnumpy()}
    # OpenVINO 2026.5 crashes as it compiles an int8 DenseNet of one size.
    for_openvino = with_open_sizes(onnx) if name.startswith("densenet") else onnx
    return model, {
        **ours(model, calibration=calibration(model)),
        "ONNX Runtime": rivals.onnxruntime(onnx, samples, THREADS),
        "OpenVINO": rivals.openvino(for_openvino, samples, THREADS),
        "MXNet": lambda: [theirs(x).asnumpy()],
    }


def language_contenders(name, folder):
    """Activations are scaled as they come, on both sides."""
    onnx, plain = folder / f"{name}.onnx", folder / f"{name}.float"
    if name == "bert":
        model = language.encoder()
        export_by_mxnet(model, plain)
        quantization.quant_pre_process(str(plain), str(plain), skip_symbolic_shape=True)
    else:
        layer, x = language.recurrent_layer(*language.RECURRENT[0])
        model = as_model(layer, [x])
        plain.write_bytes(language.as_onnx(layer, *language.RECURRENT[0]))
    quantization.quantize_dynamic(plain, onnx, per_channel=True, reduce_range=True)
    samples = {key if name == "bert" else "x0": x.asnumpy() for key, x in model.samples.items()}
    return model, {
        **ours(model),
        "ONNX Runtime": rivals.onnxruntime(onnx, samples, THREADS),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=zoo.TEN)
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    logging.disable(logging.WARNING)
    leads = {"Predictor": [], "block": []}
    for name in given.models:
        make = language_contenders if name in ("bert", "lstm") else image_contenders
        model, runs = make(name, given.folder)
        exact = model.reference()
        errors = {key: largest_error(run(), exact) for key, run in runs.items()}
        milliseconds, ratios = in_turn(runs, given.rounds)
        for way, each in leads.items():
            each.append(min(ratios[key] for key in runs if key not in leads) / ratios[way])
        cells = ", ".join(f"{key} {ratios[key]:.2f} (error {errors[key]:.3f})" for key in runs)
        print(f"{name}: {milliseconds:.2f} ms; {cells}", flush=True)
    for way, each in leads.items():
        mean = statistics.geometric_mean(each)
        print(f"{way} over the fastest rival: geometric mean {mean:.2f}, least {min(each):.2f}")


if __name__ == "__main__":
    main()
