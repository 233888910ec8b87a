"""A block or an executor shows MXNet its regions in short form, and answers as the full one."""

from dataclasses import replace

import mxnet as mx
import numpy as np
import pytest
from helpers import assert_close, native_calls, numpy_of, sample

from subgraph_ext.host import bridge, runtime
from subgraph_ext.host.calling import forms
from subgraph_ext.host.calling.caller import Caller
from subgraph_ext.host.calling.invoking import Invoker
from subgraph_ext.host.runtime import finished
from subgraph_ext.testing.builder import Builder
from subgraph_ext.testing.random_graphs import random_model

sym = mx.sym


def left(x):
    return sym.contrib.quadratic(x, a=0.1, b=1)


def stack(layers):
    """Residual layers, each of which also lengthens a history."""
    b = Builder()
    x, histories = b.input((1, 2, 8)) + b.input((1, 2, 8)), []
    for _ in range(layers):
        y = sym.tanh(b.dense(b.batch_norm(x, axis=2), 8, flatten=False))
        histories.append(sym.concat(b.input((1, 3, 8)), y, dim=1))
        x = x + b.dense(y, 8, flatten=False)
    return b.model(x, *histories)


def short_form(model):
    specs = {name: runtime.spec_of(array) for name, array in model.samples.items()}
    return forms.Bound(runtime.to_graph(model.symbol), model.params).shortened(specs)


@pytest.mark.parametrize("freeze", [True, False])
def test_mxnet_sees_neither_subgraph_nor_plan(freeze):
    model = stack(6).optimized("onednn_ext", {"freeze": freeze})[0]
    (node,) = (each for each in short_form(model).nodes if not each.is_variable)
    assert not node.subgraphs and "plan" not in node.attrs


@pytest.mark.parametrize("freeze", [True, False])
def test_a_growing_sequence_stays_right_and_bad_shapes_stay_errors(freeze):
    model = stack(3)
    block, before = model.optimized("onednn_ext", {"freeze": freeze})[0].block(), native_calls()
    lengths = [*range(1, 7), *[2, 6] * 4]
    for length in lengths:
        inputs = [sample(1, length + max(0, at - 1), 8, seed=at) for at in range(5)]
        expected = replace(model, samples=dict(zip(model.inputs, inputs))).reference()
        assert_close(block(*inputs), expected)
    assert native_calls() == before + len(lengths)
    for wrong in ([inputs[0], sample(1, 1, 8)], [sample(1, 2, 7)] * 2):
        with pytest.raises((mx.MXNetError, ValueError)):
            block(*wrong, *inputs[2:])[0].asnumpy()
    assert_close(block(*inputs), expected)


def test_a_region_behind_a_source_of_unknown_shape_stays_in_full_form(classic):
    b = Builder()
    x = b.input((2, 4))
    state = left(sym.random.uniform(1, 1, shape=(0, 4)) + left(x))
    model = b.model(b.dense(state, 3))
    optimized = model.optimized("onednn_ext", {})[0]
    assert any(node.subgraphs for node in short_form(optimized).nodes)
    assert_close(optimized.block()(*model.samples.values()), model.run())


def test_random_graphs_answer_alike_in_short_form():
    shortened = 0
    for seed in range(40):
        options = {"select": "all", "freeze": seed % 2 == 0}
        model = random_model(seed).optimized("onednn_ext", options)[0]
        shortened += any("output_ranks" in node.attrs for node in short_form(model).nodes)
        caller = Caller(model.symbol, model.params, {})
        for _ in range(5):  # the last ones are static
            outputs = numpy_of(caller.call([model.samples[name] for name in caller.input_names]))
        for ours, whole in zip(outputs, model.run()):
            np.testing.assert_array_equal(ours, whole)
            assert (ours.shape, ours.dtype) == (whole.shape, whole.dtype)
    assert shortened >= 35


def test_versions_are_read_from_mxnet():
    array = mx.nd.zeros(3)
    (before,) = bridge.versions([array])
    array[1:] += 1
    (written,) = bridge.versions([array])
    bridge.raise_versions([array])
    assert 0 < before < written and bridge.versions([array * 2, array])[1] == written + 1


@pytest.fixture
def quick(classic, monkeypatch):
    """A model that is one small region, its Caller, and the calls that reached MXNet's engine."""
    b = Builder()
    y = b.dense(b.input((2, 4)), 4)
    model = b.model(sym.tanh(y), y)
    optimized, in_engine = model.optimized("onednn_ext", {"freeze": False})[0], []
    invoke = Invoker.invoke
    monkeypatch.setattr(Invoker, "invoke", lambda *args: in_engine.append(1) or invoke(*args))
    return model, Caller(optimized.symbol, optimized.params, {}), in_engine


def test_a_quick_region_runs_in_the_calling_thread_unless_a_write_is_pending(quick):
    model, caller, in_engine = quick
    x = model.samples["x0"]
    mx.nd.waitall()
    assert_close(caller.call([x]), model.reference())
    assert not in_engine
    for array in (x, *model.params.values()):
        slow = mx.nd.dot(mx.nd.ones((400, 400)), mx.nd.ones((400, 400))).mean() / 200
        mx.nd.broadcast_mul(array, slow.reshape((1,) * array.ndim), out=array)
        assert_close(caller.call([x]), model.reference())
    assert in_engine


def test_outputs_are_written_in_place_after_their_readers(quick):
    model, caller, _ = quick
    x, out = model.samples["x0"], [mx.nd.zeros((2, 4)), mx.nd.zeros((3, 4))]
    late = mx.nd.dot(mx.nd.ones((400, 400)), mx.nd.ones((400, 400)))[:2, :4] * out[0]
    outputs = caller.call([x], out)
    assert outputs[0] is out[0] and outputs[1] is not out[1] and not late.asnumpy().any()
    assert_close(outputs, model.reference())
    expected = replace(model, samples={"x0": out[0].copy()}).reference()
    assert_close(caller.call([out[0]], out), expected)


@pytest.mark.parametrize("has_out", [False, True])
def test_an_inputs_error_is_raised_and_the_next_call_works(quick, has_out):
    model, caller, _ = quick
    out = [mx.nd.zeros((2, 4)), mx.nd.zeros((2, 4))] * has_out
    with pytest.raises(mx.MXNetError):
        finished(caller.call([mx.nd.random.normal(0, -1, (2, 4))], out))
    assert_close(caller.call([model.samples["x0"]]), model.reference())
