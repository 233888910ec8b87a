"""Integers stay integers, inside a region and across its boundary."""

import itertools
from dataclasses import replace

import mxnet as mx
import numpy as np
import pytest
from exactness import array, assert_same, model_of, taken
from helpers import assert_close, native_calls

import subgraph_ext
from subgraph_ext import native
from subgraph_ext.host import runtime
from subgraph_ext.testing.builder import Builder

sym = mx.sym
x = sym.var("x")
PAST_FLOATS = 2**24 + 1


@pytest.mark.parametrize("dtype", ["int32", "int64", "int8", "uint8"])
def test_moving_integers_changes_no_bit(dtype):
    limits = np.iinfo(dtype)
    values = np.random.default_rng(0).integers(limits.min, limits.max, (2, 4, 3, 1500), dtype)
    first, second = sym.split(sym.transpose(x, (0, 3, 1, 2)), num_outputs=2, axis=2)
    grouped = sym.swapaxes(sym.Reshape(x, shape=(0, -4, 2, -1, -2)), 1, 2)
    outputs = [
        sym.concat(second, sym.reverse(first, axis=1), dim=3),
        sym.Reshape(grouped, shape=(0, -3, -2)),
        sym.repeat(sym.slice(x, (1, 0), (None, None), (1, 3)), repeats=2, axis=2),
        sym.stack(sym.Flatten(first), sym.Flatten(second), axis=2),
        sym.broadcast_axis(sym.slice_axis(x, axis=3, begin=7, end=8), axis=3, size=5),
    ]
    model = model_of(outputs, x=values)
    assert_same(taken(model).run(), model.reference())


@pytest.mark.parametrize("source", native.DTYPES)
def test_a_cast_gives_what_mxnet_gives(source):
    small = [0, 1, 0.5, 2.5, 99.9, 127, 1e-5, 6e-8, 2.9e-8, 1 + 2**-11, 1 + 3 * 2**-11]
    signed = [-0.9, -7.5, -128, 300, 2049, 65504, 65519.9]
    values = np.array(small + signed * (source != "uint8")).astype(source)
    if source.endswith(("32", "64")):
        values = np.append(values, np.array([65520, PAST_FLOATS, -(2**31) + 129]).astype(source))
    if source == "int64":
        values = np.append(values, [2**53 + 1, -(2**62) - 3])
    model = model_of([sym.cast(x, target) for target in native.DTYPES], x=values)
    with np.errstate(all="ignore"):
        assert_same(taken(model).run(), model.reference())


def test_a_cast_of_what_no_integer_holds():
    model = model_of(
        [sym.cast(x, dtype) for dtype in ("int32", "int64", "float16", "bool")],
        x=np.float32([np.nan, np.inf, -np.inf, 1e30]),
    )
    assert_same(taken(model).run(), model.reference())


def test_every_float16_survives_a_round_trip():
    values = np.arange(2**16, dtype=np.uint16).view(np.float16)
    wide = sym.cast(x, "float32")
    outputs = taken(model_of([wide, sym.cast(wide, "float16")], x=values)).run()
    assert_same(outputs, [values.astype(np.float32), values])


@pytest.mark.parametrize("freeze", [True, False])
def test_constants_may_be_integers_and_parts_of_a_split(freeze):
    first, second = sym.split(sym.cast(sym.var("w") * 3, "int32"), num_outputs=2, axis=0)
    outputs = [sym.concat(second, x, first, dim=0)]
    model = model_of(outputs, {"w": np.float32([1.5, 2, 3, 4.2])}, x=np.int32([PAST_FLOATS]))
    assert_same(taken(model, freeze=freeze).run(), [np.int32([9, 12, PAST_FLOATS, 4, 6])])


def test_indices_and_lengths_past_what_a_float_can_count():
    size = PAST_FLOATS + 2
    table = np.zeros((size, 1), np.float32)
    table[-4:, 0] = 1, 2, 3, 4
    rows, lengths = sym.var("rows"), sym.var("lengths")
    masked = sym.SequenceMask(rows, lengths, use_sequence_length=True, value=-1)
    outputs = [
        sym.Embedding(x, rows, input_dim=size, output_dim=1),
        sym.slice_axis(masked, axis=0, begin=-4, end=None),
    ]
    indices = np.int64([size - 3, PAST_FLOATS, 2**40, -(2**40)])
    model = model_of(outputs, x=indices, rows=table, lengths=np.int32([PAST_FLOATS]))
    looked_up, kept = taken(model).run()
    assert looked_up.ravel().tolist() == [2, 3, 4, 0] and kept.ravel().tolist() == [1, 2, -1, -1]


def test_one_model_takes_indices_and_masks_of_any_dtype():
    b = Builder()
    rows = sym.Embedding(b.indices((2, 3), 0, 9), b.weight((10, 4)), input_dim=10, output_dim=4)
    model = b.model(sym.where(b.indices((2, 3, 4), 0, 1), rows, -rows))
    optimized, expected = taken(model), model.reference()
    for dtypes in itertools.product(["float32", "int32", "int64", "uint8"], repeat=2):
        samples = {k: v.astype(dtype) for (k, v), dtype in zip(model.samples.items(), dtypes)}
        assert_close(replace(optimized, samples=samples).run(), expected)


@pytest.mark.parametrize("dtype", ["bool", "int32"])
def test_a_mask_that_multiplies_may_turn_out_to_hold_integers(dtype):
    values, mask = np.float32([[0.5, -2], [3, 4]]), np.float32([1, 0])
    left, right = sym.tanh(x).as_np_ndarray(), sym.var("mask").as_np_ndarray()
    optimized = taken(model_of([(left * right).as_nd_ndarray()], x=values, mask=mask))
    samples = {"x": array(values), "mask": array(mask.astype(dtype))}
    assert_close(replace(optimized, samples=samples).run(), np.tanh(values) * mask)


def test_a_predictor_takes_bytes_and_gives_integers():
    image = np.arange(24, dtype=np.uint8).reshape(2, 12) * 10
    outputs = sym.cast(sym.relu(sym.cast(x, "float32") * 2 - 100), "int64")
    predictor = subgraph_ext.Predictor(outputs, image, params={}, select="all")
    before = native_calls()
    assert_same([predictor(image)], [np.maximum(np.int64(image) * 2 - 100, 0)])
    assert native_calls() > before


def test_integers_where_a_step_needs_floats_are_refused_by_name():
    optimized = taken(model_of([sym.tanh(x)], x=np.float32([1])))
    runner = native.Runner(runtime.to_graph(optimized.symbol).nodes[-1].attrs, None)
    with pytest.raises(RuntimeError, match="input 'x' is int32, but was compiled as float32"):
        runner([np.int32([1])])


def test_a_function_of_floats_leaves_integers_to_mxnet():
    report = subgraph_ext.explain(model_of([sym.tanh(x)], x=np.int32([1])), select="all")
    assert "int32, not float32" in report["left"][0]["reason"]


@pytest.mark.parametrize("sample", ["float32", "int32"])
def test_ids_that_are_compared_and_added_to_may_come_in_another_dtype(classic, sample):
    table, ids = np.arange(40, dtype="f").reshape(10, 4), np.array([[0, 3, 7], [2, 0, 1]])
    rows = sym.Embedding(sym.clip(x + 1, 0, 9), sym.var("w"), input_dim=10, output_dim=4)
    mask = sym.cast(sym.expand_dims(x != 0, -1), "float32")
    y, params = sym.broadcast_mul(rows, mask), {"w": table}
    fast = subgraph_ext.optimize(y, ids.astype(sample), params=params)
    assert not subgraph_ext.explain(y, ids.astype(sample), params=params)["left"]
    for dtype in ("float32", "int32", "int64"):
        assert_close(fast(mx.nd.array(ids, dtype=dtype)), table[ids + 1] * (ids != 0)[..., None])
    odd = np.full((2, 3), 0.5, "f") if sample == "int32" else np.full((2, 3), PAST_FLOATS, "i")
    with pytest.raises(mx.MXNetError, match=f"compiled as {sample}, which cannot hold"):
        fast(mx.nd.array(odd, dtype=odd.dtype)).wait_to_read()
    halved = sym.Embedding(x / 2, sym.var("w"), input_dim=10, output_dim=4)
    fast = subgraph_ext.optimize(halved, ids.astype("f"), params=params)
    with pytest.raises(mx.MXNetError, match="is int32, but was compiled as float32"):
        fast(mx.nd.array(ids, dtype="int32")).wait_to_read()
