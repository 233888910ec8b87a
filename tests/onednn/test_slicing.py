"""A large batch runs in slices, wherever its items are independent."""

from dataclasses import replace

import mxnet as mx
import numpy as np
import pytest
from helpers import assert_close, numpy_of, ops_left

import subgraph_ext
from subgraph_ext.host import runtime
from subgraph_ext.testing.builder import Builder

sym = mx.sym
ITEMS = 67


def attention(b, y):
    rows = sym.reshape(sym.slice_axis(y, 1, 0, 4), (-3, -2))
    return sym.batch_dot(sym.softmax(sym.batch_dot(rows, rows, transpose_b=True)), rows)


def along_items(y):
    return sym.reshape(sym.contrib.arange_like(y, axis=0), (-1, 1, 1, 1))


INDEPENDENT = {
    "classifier": lambda b, y: sym.softmax(b.dense(sym.Pooling(y, global_pool=True), 5)),
    "second_input": lambda b, y: sym.broadcast_mul(y, b.input((ITEMS, 16, 1, 1))),
    "shared_input": lambda b, y: sym.broadcast_mul(y, b.input((1, 16, 1, 1))),
    "joined_channels": lambda b, y: sym.concat(y, sym.tanh(y)),
    "attention": attention,
}
MIXED = {
    "centred": lambda b, y: sym.broadcast_sub(y, sym.mean(y, axis=0, keepdims=True)),
    "softmax": lambda b, y: sym.softmax(y, axis=0),
    "reversed": lambda b, y: sym.slice(y, (None,), (None,), (-1,)),
    "joined_items": lambda b, y: sym.concat(y, sym.tanh(y), dim=0),
    "tiled": lambda b, y: sym.tile(y, (2, 1, 1, 1)),
    "numbered": lambda b, y: sym.broadcast_add(y, along_items(y)),
    "weight_by_item": lambda b, y: sym.broadcast_mul(y, b.weight((ITEMS, 1, 1, 1))),
    "similarities": lambda b, y: sym.dot(z := sym.mean(y, axis=(2, 3)), z, transpose_b=True),
}


def arena_bytes(optimized):
    return subgraph_ext.profile(optimized, repeats=1)["regions"][0]["arena_bytes"]


def model_with(tail):
    b = Builder()
    y = sym.relu(b.conv(b.conv(b.input((ITEMS, 2, 32, 32)), 64, (1, 1)), 16, (1, 1)))
    return b.model(tail(b, y))


@pytest.mark.parametrize("name", [*INDEPENDENT, *MIXED])
def test_only_independent_items_run_in_slices(name):
    model = model_with({**INDEPENDENT, **MIXED}[name])
    optimized, _ = model.optimized("onednn_ext", {"threads": 1})
    assert_close(optimized.run(), model.reference())
    widest = 4 * ITEMS * 64 * 32 * 32
    assert (arena_bytes(optimized) < widest / 4) == (name in INDEPENDENT)


# In a slice of one item, anything broadcasts along the first axis.
LARGE = (3, 3, 300, 300)
BROADCASTS = {
    "input_by_item": lambda b, x: sym.broadcast_sub(x, b.input((3, 1, 1, 1))),
    "input_by_channel": lambda b, x: sym.broadcast_sub(x, b.input((3, 1, 1))),
    "mean_by_channel": lambda b, x: sym.broadcast_sub(
        x, sym.reshape(sym.max(x, axis=(1, 2, 3)), (-1, 1, 1))
    ),
    "onto_a_weight": lambda b, x: sym.broadcast_add(
        b.weight((3, 1, 1, 1)), sym.max(x, axis=(1, 2, 3), keepdims=True)
    ),
}


@pytest.mark.parametrize("name", BROADCASTS)
def test_a_slice_of_one_item_broadcasts_as_the_batch_does(name):
    b = Builder()
    model = b.model(BROADCASTS[name](b, b.conv(b.input(LARGE), 3, (1, 1))))
    optimized, _ = model.optimized("onednn_ext", {"threads": 1})
    assert ops_left(optimized.symbol) == []
    assert_close(optimized.run(), model.reference())


def test_noise_that_the_items_share_is_drawn_once():
    b = Builder()
    y = b.conv(b.input((ITEMS, 2, 32, 32), np.ones((ITEMS, 2, 32, 32))), 64, (1, 1))
    model = b.model(sym.broadcast_add(y, sym.random.normal(shape=(1, 64, 1, 1))))
    optimized, _ = model.optimized("onednn_ext", {"threads": 1})
    assert ops_left(optimized.symbol) == []
    (got,) = numpy_of(optimized.run())
    assert (got == got[0]).all()


def test_memory_stops_growing_with_the_batch():
    optimized, _ = model_with(INDEPENDENT["classifier"]).optimized("onednn_ext", {"threads": 2})
    images = np.random.default_rng(0).standard_normal((32, 2, 32, 32))
    few, many = (
        replace(optimized, samples={"x0": runtime.to_ndarray(np.float32([*images] * count))})
        for count in (1, 10)
    )
    assert arena_bytes(many) <= 2 * arena_bytes(few)
    assert_close(many.run(), np.tile(numpy_of(few.run())[0], (10, 1)))
