"""For tests that give a model's inputs in any dtype, and compare every bit of its outputs."""

import mxnet as mx
import numpy as np
from helpers import ops

from subgraph_ext.api.model import Model


def array(value):
    with mx.np_shape(True):
        return mx.np.array(value, dtype=value.dtype).as_nd_ndarray()


def model_of(outputs, params=None, **samples):
    samples, params = ({k: array(v) for k, v in each.items()} for each in (samples, params or {}))
    return Model(mx.sym.Group(outputs), params, list(samples), samples)


def taken(model, **options):
    optimized, reasons = model.optimized("onednn_ext", {"select": "all", **options})
    assert "_onednn_ext" in ops(optimized.symbol) and not reasons
    return optimized


def assert_same(actual, expected):
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected):
        np.testing.assert_array_equal(ours, theirs)
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
