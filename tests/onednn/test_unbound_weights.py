"""Without a binding, an address and a version do not identify a weight."""

import ctypes

import numpy as np
from helpers import assert_close

from subgraph_ext.host import runtime
from subgraph_ext.testing.builder import Builder


def test_other_weights_at_the_same_address_and_version_are_seen():
    b = Builder()
    model = b.model(b.dense(b.input((2, 16)), 8))
    live, _ = model.optimized("onednn_ext", {"freeze": False})
    # These flags keep the operator's state from call to call.
    op = runtime.cached_op(live.symbol, [("static_alloc", True), ("static_shape", True)])
    arrays = [live.arrays[name] for name in live.symbol.list_inputs()]
    weight = model.params["p0_weight"]
    weight *= 2  # a version of 0 is never trusted
    for seed in range(3):
        # As when an array is freed, and the next one takes its place.
        values = np.random.default_rng(seed).standard_normal(weight.shape, np.float32)
        ctypes.memmove(runtime.data_address(weight), values.ctypes.data, values.nbytes)
        assert_close(op(*arrays), model.reference())
