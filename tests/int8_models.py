"""What the tests of int8 share."""

from dataclasses import replace

import mxnet as mx
import numpy as np

from subgraph_ext.accuracy import signal_to_noise
from subgraph_ext.api.model import as_model
from subgraph_ext.host import runtime
from subgraph_ext.onednn import precision


def with_samples(model, *values):
    arrays = (runtime.to_ndarray(np.asarray(each, np.float32)) for each in values)
    return replace(model, samples=dict(zip(model.samples, arrays)))


def in_int8(model, **options):
    """Calibrated on its samples, unless the options say otherwise."""
    options = {"precision": "int8", "calibration": [model.samples], "select": "all", **options}
    return model.optimized("onednn_ext", options)[0]


def layers(optimized):
    nodes = runtime.to_graph(optimized.symbol).nodes
    return [layer for node in nodes for layer in precision.layers_of(node)]


def precisions(optimized):
    return [layer.precision for layer in layers(optimized)]


def decibels(optimized, model):
    """Of the worst output, on the model's samples. Each 20 are a tenth of the noise."""
    ours = replace(optimized, samples=model.samples).run()
    return np.min([signal_to_noise(*pair) for pair in zip(ours, model.reference())])


def _as_block(model):
    """MXNet's quantization wants the one input to be called "data"."""
    graph, (x,) = runtime.to_graph(model.symbol), model.samples.values()
    next(node for node in graph.variables if node.name in model.inputs).name = "data"
    symbol = runtime.to_symbol(graph, like=model.symbol)
    params = {name: array.copy() for name, array in model.params.items()}
    return replace(model, symbol=symbol, params=params, inputs=["data"]).block(), x.copy()


def fused_by_mxnet(model):
    block, x = _as_block(model)
    block.optimize_for(x, backend="ONEDNN" if runtime.IS_V2 else "MKLDNN")
    return as_model(block, [x])


def quantized_by_mxnet(model, **options):
    """Calibrated on its sample."""
    (block, x), options = _as_block(model), {"calib_mode": "naive", "logger": None, **options}
    if runtime.IS_V2:
        data = mx.gluon.data.DataLoader(x, batch_size=len(x))
        block = mx.contrib.quantization.quantize_net(block, calib_data=data, **options)
    else:
        data = mx.io.NDArrayIter(x, batch_size=len(x))
        block = mx.contrib.quantization.quantize_net_v2(block, calib_data=data, **options)
    return as_model(block, [x])
