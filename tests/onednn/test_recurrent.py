from dataclasses import replace

import mxnet as mx
import numpy as np
import pytest
from helpers import assert_close, kernels, only_v1, ops, ops_left, real_model, sample, symbol_of
from mxnet.gluon import nn, rnn

import subgraph_ext
from subgraph_ext.host import runtime
from subgraph_ext.testing.builder import Builder, left_to_mxnet
from subgraph_ext.testing.recurrent_recipes import GATES, parameters, state_shapes

sym = mx.sym


def taken_whole(model, **options):
    optimized, reasons = model.optimized("onednn_ext", options)
    assert ops_left(optimized.symbol) == [], reasons
    assert ops(optimized.symbol).count("_onednn_ext") == 1
    assert optimized.symbol.list_outputs() == model.symbol.list_outputs()
    assert_close(optimized.run(), model.run())
    return optimized


def assert_right_on(optimized, model, *shapes):
    samples = {name: sample(*shape) for name, shape in zip(model.inputs, shapes)}
    assert_close(replace(optimized, samples=samples).run(), replace(model, samples=samples).run())


def stack(shape, **attrs):
    b = Builder()
    x, states = b.input(shape), [b.input(each) for each in state_shapes(shape[1], **attrs)]
    return b.model(
        *sym.RNN(x, parameters(b, shape[2], **attrs), *states, state_outputs=True, **attrs)
    )


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize("mode", [*GATES, "projected"])
def test_every_mode_with_states_in_and_out(mode, bidirectional, threads, classic):
    cell = {"mode": "lstm", "projection_size": 100} if mode == "projected" else {"mode": mode}
    units = 420 if mode.startswith("rnn") else 250
    layers = 2 if threads == 1 else 1
    model = stack(
        (5, 2, 9), state_size=units, num_layers=layers, bidirectional=bidirectional, **cell
    )
    optimized = taken_whole(model, threads=threads)
    shared = any("recurrent units" in name for name in kernels(optimized, threads=threads))
    assert shared if threads == 7 else threads > 1 or not shared


@pytest.mark.parametrize(
    "shape, units, threads", [((701, 5, 3), 70, 2), ((3, 205, 4), 40, 1), ((330, 1, 2), 400, 4)]
)
def test_long_sequences_and_large_batches_go_in_parts(shape, units, threads, classic):
    model = stack(shape, mode="lstm", state_size=units, num_layers=1, bidirectional=True)
    optimized = taken_whole(model, threads=threads)
    parts = sum("recurrent input" in name for name in kernels(optimized, threads=threads))
    assert (parts > 1) == (shape[0] > 300)


@pytest.mark.parametrize("mode", GATES)
@pytest.mark.parametrize(
    "shape, bidirectional, threads",
    [((121, 1, 300), False, 2), ((100, 1, 300), False, 5), ((97, 1, 200), True, 3)],
)
def test_spare_threads_multiply_the_inputs_ahead(mode, shape, bidirectional, threads, classic):
    model = stack(shape, mode=mode, state_size=50, num_layers=1, bidirectional=bidirectional)
    names = kernels(taken_whole(model, threads=threads), threads=threads)
    assert any("relay" in name for name in names)


@pytest.mark.parametrize(
    "mode, units, shape, bidirectional, threads",
    [
        ("lstm", 710, (5, 1, 3), False, 2),
        ("gru", 810, (4, 3, 3), False, 1),
        ("rnn_tanh", 1100, (3, 2, 3), True, 2),
    ],
)
def test_large_weights_serve_two_steps_at_once(mode, units, shape, bidirectional, threads, classic):
    model = stack(shape, mode=mode, state_size=units, num_layers=1, bidirectional=bidirectional)
    names = kernels(taken_whole(model, threads=threads), threads=threads)
    assert any("in bands" in name for name in names)


@pytest.mark.parametrize("kind", ["input", "live"])
def test_parameters_that_change(kind, classic):
    b = Builder()
    attrs = {"mode": "gru", "state_size": 5, "num_layers": 2, "bidirectional": True}
    vector = (b.input if kind == "input" else b.weight)((2 * 15 * (10 + 17),))
    model = b.model(sym.RNN(b.input((4, 2, 3)), vector, b.input((4, 2, 5)), **attrs))
    optimized = taken_whole(model, freeze=False)
    before = optimized.run()
    model.arrays[vector.name][:] *= 0.5
    assert_close(optimized.run(), model.run())
    assert not np.allclose(before, optimized.run())


@pytest.mark.parametrize(
    "attrs, reason",
    [
        ({"use_sequence_length": True}, "sequence lengths only on a GPU"),
        ({"lstm_state_clip_min": -1, "lstm_state_clip_max": 1}, "state only on a GPU"),
    ],
)
def test_what_mxnets_cpu_ignores_or_rejects_is_left(attrs, reason, classic):
    b = Builder()
    inputs = [b.input((4, 2, 3)), b.weight((200,)), b.input((1, 2, 5)), b.input((1, 2, 5))]
    inputs += [b.input((2,), [1, 3])] * ("use_sequence_length" in attrs)
    layer = sym.RNN(*inputs, mode="lstm", state_size=5, num_layers=1, name="layer", **attrs)
    assert reason in b.model(layer).optimized("onednn_ext", {})[1]["layer"]


def test_a_state_of_the_wrong_batch_is_named():
    layer = rnn.GRU(4)
    layer.initialize()
    predictor = subgraph_ext.Predictor(layer, sample(3, 2, 5), sample(1, 2, 4))
    with pytest.raises(Exception, match=r"needs a state of shape \(1, 3, 4\), not \(1, 2, 4\)"):
        predictor(np.zeros((3, 3, 5), "f"), np.zeros((1, 2, 4), "f"))


@pytest.mark.parametrize("layout", ["TNC", "NTC"])
@pytest.mark.parametrize("kind", [rnn.LSTM, rnn.GRU, rnn.RNN])
def test_a_gluon_layer_by_itself(kind, layout):
    layer = kind(12, 2, layout=layout, bidirectional=True, dropout=0.5)
    layer.initialize(mx.init.Uniform(0.3))
    x, other = sample(6, 3, 5), sample(2, 7, 5)
    fast = subgraph_ext.optimize(layer, x)
    assert ops_left(symbol_of(fast)) == [] and len(symbol_of(fast).list_inputs()) == 2
    assert_close(fast(x), layer(x))
    assert_close(fast(other), layer(other))

    states = [sample(*each["shape"]) for each in layer.state_info(x.shape[layout.find("N")])]
    given = states[0] if kind is rnn.GRU else states
    fast = subgraph_ext.optimize(layer, x, given)
    assert ops_left(symbol_of(fast)) == []
    (ours, our_states), (theirs, their_states) = fast(x, given), layer(x, given)
    assert_close([ours, *our_states], [theirs, *their_states])


class Columns(nn.HybridBlock):
    """An image of height 1 as a sequence."""

    if runtime.IS_V2:

        def forward(self, x):
            return x.squeeze(2).transpose(2, 0, 1)

    else:

        def hybrid_forward(self, F, x):
            return x.reshape((0, 0, -1)).transpose((2, 0, 1))


@pytest.mark.parametrize("kind", [rnn.LSTM, rnn.GRU])
def test_a_crnn_is_one_region_at_any_width(kind):
    net = nn.HybridSequential()
    for channels in (8, 16, 32):
        net.add(nn.Conv2D(channels, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"))
        net.add(nn.MaxPool2D(2, 2))
    net.add(nn.Conv2D(32, (4, 1)), Columns())
    for outputs in (24, 11):
        net.add(kind(20, bidirectional=True), nn.Dense(outputs, flatten=False))
    net.initialize(mx.init.Uniform(0.3))
    images = [sample(2, 1, 32, 40), sample(2 if runtime.IS_V2 else 3, 1, 32, 72)]
    expected = [net(x) for x in images]
    net.optimize_for(images[0], backend="onednn_ext")
    assert_close([net(x) for x in images], expected)
    assert ops(symbol_of(net)) == ["_onednn_ext"] and len(symbol_of(net).list_inputs()) == 2


def test_lstm_ptb_is_one_region(classic):
    model = real_model("lstm_ptb", variable="SUBGRAPH_EXT_MORE_MODELS")
    optimized = taken_whole(model)
    assert len(optimized.params) == 1
    words = {"data": runtime.to_ndarray(np.arange(21, dtype="f").reshape(7, 3))}
    assert_close(replace(optimized, samples=words).run(), replace(model, samples=words).run())


@only_v1
@pytest.mark.parametrize(
    "name, arguments",
    [
        ("AWDRNN", (115, 3, True, 0.5, 0.2, 0.6, 0.1, 0.4)),
        ("StandardRNN", (40, 2, 0, True)),  # with dropout, GluonNLP cannot hybridize it
    ],
)
def test_gluonnlp_language_models(name, arguments):
    models = pytest.importorskip("gluonnlp.model", reason="GluonNLP is not installed")
    net = getattr(models, name)("lstm", 300, 40, *arguments)
    net.initialize(mx.init.Uniform(0.3))
    words = mx.nd.arange(24).reshape(8, 3)
    ours = theirs = net.begin_state(batch_size=3, func=mx.nd.zeros)
    net(words, theirs)
    fast = subgraph_ext.optimize(net, words, ours)
    assert ops_left(symbol_of(fast)) == [] and ops(symbol_of(fast)).count("_onednn_ext") == 1
    for _ in range(2):
        (actual, ours), (expected, theirs) = fast(words, ours), net(words, theirs)
        assert_close(actual, expected)


def lstm_cell(b, features, units):
    shapes = [(4 * units, features), (4 * units,), (4 * units, units), (4 * units,)]
    weights = [b.weight(shape, "weight" if len(shape) > 1 else "bias") for shape in shapes]

    def step(x, states):
        gates = sym.FullyConnected(x, *weights[:2], num_hidden=4 * units)
        gates = gates + sym.FullyConnected(states[0], *weights[2:], num_hidden=4 * units)
        enter, forget, new, leave = sym.split(gates, num_outputs=4)
        memory = sym.sigmoid(forget) * states[1] + sym.sigmoid(enter) * sym.tanh(new)
        hidden = sym.sigmoid(leave) * sym.tanh(memory)
        return hidden, [hidden, memory]

    return step


def unrolled(steps, units=128):
    b = Builder()
    items = list(sym.split(b.input((steps, 2, 64)), num_outputs=steps, axis=0, squeeze_axis=True))
    for features in (64, units):
        cell, states = lstm_cell(b, features, units), [sym.zeros((0, units)) for _ in range(2)]
        for index, item in enumerate(items):
            items[index], states = cell(item, states)
    return b.model(sym.stack(*items))


def test_unrolled_cells_infer_their_batch_and_share_their_weights(classic):
    model = unrolled(12)
    weights = sum(4 * each.size for each in model.params.values())
    subgraph_ext.clear_cache()
    before = subgraph_ext.cache_info()["bytes"]
    optimized = taken_whole(model)
    assert weights < subgraph_ext.cache_info()["bytes"] - before < 2 * weights
    assert_right_on(optimized, model, (12, 5, 64))


@only_v1
@pytest.mark.parametrize(
    "cell, item",
    [
        (lambda: rnn.GRUCell(6), (4,)),
        (lambda: rnn.BidirectionalCell(rnn.LSTMCell(6), rnn.RNNCell(5)), (4,)),
        (lambda: mx.gluon.contrib.rnn.LSTMPCell(6, 3), (4,)),
        (lambda: mx.gluon.contrib.rnn.Conv2DLSTMCell((2, 5, 5), 3, 3, 3, 1), (2, 5, 5)),
    ],
)
def test_gluons_cells_unrolled(cell, item):
    cell, x = cell(), sample(2, 3, *item)
    cell.initialize(mx.init.Uniform(0.5))
    expected = cell.unroll(3, x, merge_outputs=True)[0]
    symbol = cell.unroll(3, sym.var("data"), merge_outputs=True)[0]
    params = {name: each.data() for name, each in cell.collect_params().items()}
    fast = subgraph_ext.optimize(symbol, x, params=params)
    assert ops_left(symbol_of(fast)) == []
    assert_close(fast(x), expected)


def test_zeros_beside_a_foreign_node_still_get_their_size(classic):
    b = Builder()
    x = left_to_mxnet(b.input((3, 4)))
    model = b.model(b.dense(sym.concat(x, sym.zeros((0, 2))), 5), sym.zeros((0, 4)) + x)
    optimized, _ = model.optimized("onednn_ext", {"select": "all"})
    assert ops_left(optimized.symbol) == ["_contrib_quadratic"]
    assert_right_on(optimized, model, (6, 4))


@pytest.mark.parametrize("layout", ["auto", "nhwc"])
def test_a_loop_over_a_cell_is_frozen_and_takes_any_length(layout, classic):
    b = Builder()
    zeros = [sym.zeros((0, 20)) for _ in range(2)]
    outputs, states = sym.contrib.foreach(lstm_cell(b, 7, 20), sym.tanh(b.input((5, 3, 7))), zeros)
    model = b.model(states[1], outputs)
    optimized = taken_whole(model, layout=layout)
    assert len(optimized.params) == 1
    for shape in ((1, 1, 7), (300, 2, 7)):
        assert_right_on(optimized, model, shape)
    assert kernels(optimized, layout=layout) == kernels(
        replace(optimized, samples={"x0": sample(50, 3, 7)}), layout=layout
    )


def nested(b):
    outer = b.dense(b.input((2, 4)), 4)

    def rows(row, states):
        sums, last = sym.contrib.foreach(lambda x, s: (x * s, sym.tanh(x + s + outer)), row, states)
        return sums, last * 0.5

    return sym.contrib.foreach(rows, b.input((3, 5, 2, 4)), b.input((2, 4)))


def swapping(b):
    def body(items, states):
        return [], [sym.transpose(states[1]), sym.broadcast_add(states[0], items[0]) * items[1]]

    sequences = [b.input((4,)), b.input((4, 3, 3))]
    return sym.contrib.foreach(body, sequences, [b.input((3, 3)), b.input((3, 3))])[1]


def stateless(b):
    table = b.weight((9, 4))
    lookup = lambda x, _: (sym.Embedding(x, table, input_dim=9, output_dim=4), [])  # noqa: E731
    return [sym.contrib.foreach(lookup, sym.cast(b.indices((5, 2), 0, 8), "int32"), [])[0]]


def constant(b):
    total, _ = sym.contrib.foreach(lambda x, s: (x * s, x + s), b.weight((5, 3)), b.weight((3,)))
    return [total + b.input((5, 3))]


def two_alike(b):
    x, first = b.input((4, 3)), b.input((3,))
    sums, _ = sym.contrib.foreach(lambda x, s: (x - s, x + s), x, first)
    products, _ = sym.contrib.foreach(lambda x, s: (x - s, x * s), x, first)
    return [sym.concat(sums, products)]


def joining(b):
    outer, weight = sym.relu(b.input((2, 3))), b.weight((3, 9))

    def body(x, state):
        wide = sym.concat(outer, sym.tanh(x), state)
        new = sym.FullyConnected(wide * 0.5, weight, num_hidden=3, no_bias=True)
        return wide, new

    return [*sym.contrib.foreach(body, b.input((4, 2, 3)), b.input((2, 3))), outer * 2]


def layer_in_a_loop(b):
    attrs = {"mode": "gru", "state_size": 300, "num_layers": 1}
    vector = parameters(b, 2, **attrs)
    body = lambda x, state: tuple(sym.RNN(x, vector, state, state_outputs=True, **attrs))  # noqa: E731
    return sym.contrib.foreach(body, b.input((3, 4, 1, 2)), b.input((1, 1, 300)))


@pytest.mark.parametrize(
    "build", [nested, swapping, stateless, constant, two_alike, joining, layer_in_a_loop]
)
def test_loops(build, classic):
    b = Builder()
    taken_whole(b.model(*build(b)), threads=3)


def test_a_loop_that_is_left_says_why_and_its_body_still_has_a_region(classic):
    b = Builder()
    cell = lstm_cell(b, 7, 20)
    zeros = [sym.zeros((0, 20)) for _ in range(2)]
    body = lambda x, states: cell(left_to_mxnet(x, name="odd"), states)  # noqa: E731
    model = b.model(sym.contrib.foreach(body, b.input((5, 3, 7)), zeros)[0])
    optimized, reasons = model.optimized("onednn_ext", {})
    assert any("its body's node 'odd' is left" in why for why in reasons.values())
    assert "_foreach" in ops_left(optimized.symbol)
    assert "FullyConnected" not in ops_left(optimized.symbol)
    assert_close(optimized.run(), model.run())
