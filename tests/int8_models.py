"""What the tests of int8 share."""

from dataclasses import replace

import numpy as np

from subgraph_ext.host import runtime
from subgraph_ext.onednn import int8
from subgraph_ext.tools.errors import signal_to_noise


def with_samples(model, *values):
    arrays = (runtime.to_ndarray(np.asarray(each, np.float32)) for each in values)
    return replace(model, samples=dict(zip(model.samples, arrays)))


def in_int8(model, **options):
    """Calibrated on its samples, unless the options say otherwise."""
    options = {"precision": "int8", "calibration": [model.samples], "select": "all", **options}
    return model.optimized("onednn_ext", options)[0]


def layers(optimized):
    nodes = runtime.to_graph(optimized.symbol).nodes
    return [layer for node in nodes for layer in int8.layers_of(node)]


def precisions(optimized):
    return [layer.precision for layer in layers(optimized)]


def decibels(optimized, model):
    """Of the worst output, on the model's samples. Each 20 are a tenth of the noise."""
    ours = replace(optimized, samples=model.samples).run()
    return np.min([signal_to_noise(*pair) for pair in zip(ours, model.reference())])
