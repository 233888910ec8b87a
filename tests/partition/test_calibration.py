"""The option `calibration`: what it accepts, what it refuses, and what a backend is given."""

import gc
import os
import pickle
import tracemalloc
import weakref
from dataclasses import replace

import mxnet as mx
import numpy as np
import pytest
from helpers import assert_close, sample, small_net

import subgraph_ext
from subgraph_ext import Backend, Option, Ref
from subgraph_ext.api.model import as_model
from subgraph_ext.host import blocks, eager, runtime
from subgraph_ext.testing.hard_graphs import HARD_GRAPHS, hard_graph

sym = mx.sym


class Recorder(Backend):
    """Keeps the values of each region's inputs and nodes, by name."""

    name = "recorder"
    options = {"singly": Option(False), "inside": Option(True)}

    def supported_ops(self, graph, options):
        return [index * options["singly"] for index in range(len(graph.nodes))]

    def compile(self, region, options):
        if region.calibration is None:
            self.uncalibrated += [node.name for node in region.nodes]
            return
        refs = [*region.inputs, *map(Ref, region.nodes if options["inside"] else ())]
        batches = list(region.calibration.values(refs))
        assert len(batches) == len(region.calibration)
        for ref, values in zip(refs, zip(*batches)):
            assert all(value.flags.c_contiguous for value in values)
            if ref.output == 0:
                # A weight is a view, which MXNet may lay out anew when the model runs.
                self.seen[ref.node.name] = [value.copy() for value in values]


@pytest.fixture
def recorder():
    backend = subgraph_ext.register(Recorder())
    backend.seen, backend.uncalibrated = {}, []
    return backend


@pytest.fixture
def operators_run(monkeypatch):
    names, imperative = [], eager.imperative

    def counting(node, outputs):
        call = imperative(node, outputs)
        return lambda *inputs: names.append(node.name) or call(*inputs)

    monkeypatch.setattr(eager, "imperative", counting)
    return names


def values(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_equal(actual, expected):
    assert [(each.shape, each.dtype) for each in actual] == [(e.shape, e.dtype) for e in expected]
    assert all(map(np.array_equal, actual, expected))


def assert_seen(model, batches, seen):
    """Against one run of the whole graph for each batch."""
    graph = runtime.to_graph(model.symbol)
    nodes = [node for node in graph.nodes if node.name in seen]
    assert any(not node.is_variable for node in nodes)
    symbol = runtime.to_symbol(graph, [*map(Ref, nodes), *graph.outputs])
    for number, batch in enumerate(batches):
        samples = {name: runtime.to_ndarray(each) for name, each in batch.items()}
        expected = replace(model, symbol=symbol, samples=samples).run()
        assert_close([seen[node.name][number] for node in nodes], expected[: len(nodes)])


@pytest.mark.parametrize("singly", [False, True])
@pytest.mark.parametrize("name", HARD_GRAPHS)
def test_a_region_is_given_the_models_own_values(recorder, name, singly):
    model = hard_graph(name)
    batches = [
        {key: values(*each.shape, seed=seed) for key, each in model.samples.items()}
        for seed in (1, 2)
    ]
    model.optimized("recorder", {"calibration": iter(batches), "singly": singly})
    assert_seen(model, batches, recorder.seen)


def test_sizes_may_differ_and_the_model_runs_as_at_inference(recorder):
    net, x = small_net()
    model = as_model(net, [x])
    batches = [{"data": values(1, 3, 8, 9)}, {"data": values(3, 3, 5, 5)}]
    with mx.autograd.train_mode():
        model.optimized("recorder", {"calibration": batches, "singly": True})
    assert_seen(model, batches, recorder.seen)


def test_zeros_take_their_size_from_each_batch(recorder, classic):
    state = sym.FullyConnected(sym.zeros((0, 4), name="start"), sym.var("w"), None, 4, True)
    y = sym.tanh(sym.elemwise_add(sym.exp(sym.var("x")), state))
    model = as_model(y, [{"x": values(2, 4)}], {"w": values(4, 4)})
    batches = [{"x": values(3, 4)}, {"x": values(5, 4)}]
    model.optimized("recorder", {"calibration": batches, "singly": True})
    assert [each.shape for each in recorder.seen["start"]] == [(3, 4), (5, 4)]
    assert_seen(model, batches, recorder.seen)


def test_a_parameter_that_a_pass_replaced_has_its_new_value(recorder):
    class Doubling(Recorder):
        seen = recorder.seen

        def before(self, graph, options):
            graph.params["w"] = graph.params["w"] * 2

    subgraph_ext.register(Doubling())
    x, w = values(2, 3), values(3, 3)
    y = sym.dot(sym.var("x"), sym.var("w"), name="y")
    subgraph_ext.optimize(y, x, params={"w": w}, backend="recorder", calibration=x)
    assert_close(recorder.seen["w"] + recorder.seen["y"], [2 * w, x @ (2 * w)])


def test_each_node_before_a_region_runs_once_and_inputs_need_no_run(recorder, operators_run):
    y = x = sym.sin(sym.var("x"))
    for _ in range(30):
        y = sym.elemwise_add(sym.sin(y), x)
    options = {"backend": "recorder", "calibration": values(2, 3), "inside": False}
    subgraph_ext.optimize(y, values(1, 3), **options)
    assert operators_run == []
    subgraph_ext.optimize(y, values(1, 3), singly=True, **options)
    assert len(operators_run) == len(set(operators_run)) == 60


def test_values_can_be_asked_for_in_review_again_and_side_by_side(recorder):
    class Curious(Recorder):
        seen = recorder.seen

        def review(self, region, options):
            first, second = (region.calibration.values(region.outputs) for _ in range(2))
            for a, b in zip(first, second):
                assert_equal(a, b)
            with pytest.raises(ValueError, match="'other' is neither in the region nor an input"):
                region.calibration.values([subgraph_ext.Node("null", "other")])
            return True

    subgraph_ext.register(Curious())
    model = as_model(sym.tanh(sym.cos(sym.sin(sym.var("x")))), [values(1, 3)])
    batches = [{"x": values(2, 3, seed=seed)} for seed in range(3)]
    model.optimized("recorder", {"calibration": batches, "singly": True})
    assert_seen(model, batches, recorder.seen)


def test_there_is_none_without_the_option_or_in_a_loops_body(recorder, classic):
    def body(x, states):
        return sym.sin(x, name="inner"), []

    y = sym.cos(sym.contrib.foreach(body, sym.var("x"), [])[0], name="outer")
    x = values(2, 3)
    subgraph_ext.optimize(y, x, backend="recorder", calibration=x)
    assert recorder.uncalibrated == ["inner"]
    assert_close(recorder.seen["outer"], [np.cos(np.sin(x))])
    subgraph_ext.optimize(y, x, backend="recorder")
    assert "outer" in recorder.uncalibrated


DATA, LABELS = np.arange(15, dtype=np.float32).reshape(5, 3), np.arange(5, dtype=np.float32)
PARTS = [DATA[:2], DATA[2:4], DATA[4:]]


def spent_iterator():
    iterator = mx.io.NDArrayIter(DATA, LABELS, batch_size=2)
    next(iterator)
    return iterator


FORMS = {
    "generator": lambda: (part for part in PARTS),
    "nd": lambda: [mx.nd.array(part) for part in PARTS],
    "np": lambda: [mx.nd.array(part).as_np_ndarray() for part in PARTS],
    "float64": lambda: [part.astype(">f8") for part in PARTS],
    "uint8": lambda: [np.asfortranarray(part, np.uint8) for part in PARTS],
    "labelled": lambda: [(part, "cat") for part in PARTS],
    "dicts": lambda: [{"label": 3, "x": part} for part in PARTS],
    "loader": lambda: mx.gluon.data.DataLoader(mx.gluon.data.ArrayDataset(DATA, LABELS), 2),
    "iterator": spent_iterator,
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_data(recorder, form):
    y = sym.sin(sym.var("x"))
    subgraph_ext.optimize(y, values(1, 3), backend="recorder", calibration=FORMS[form]())
    assert_equal(recorder.seen["x"], PARTS)


class Difference(mx.gluon.HybridBlock):
    def hybrid_forward(self, F, first, unused, second):
        return second - first

    if runtime.IS_V2:

        def forward(self, first, unused, second):
            return second - first

        del hybrid_forward


@pytest.mark.filterwarnings("ignore:The .* input.* not used")
@pytest.mark.parametrize("way", ["optimize", "optimize_for", "Predictor"])
def test_a_tuple_is_in_the_order_of_the_call(recorder, way):
    net, samples = Difference(), [sample(1, 3, seed=seed) for seed in range(3)]
    options = {"backend": "recorder", "calibration": [(DATA, DATA + 1, DATA + 2, LABELS)]}
    if way == "optimize_for":
        net.optimize_for(*samples, **options)
    else:
        getattr(subgraph_ext, way)(net, *samples, **options)
    assert_equal(recorder.seen["data0"] + recorder.seen["data2"], [DATA, DATA + 2])


def test_a_tuple_may_hold_inputs_that_the_chosen_outputs_do_not_need(recorder):
    y = sym.Group([sym.sin(sym.var("a")), sym.cos(sym.var("b"))])
    for batch in [(DATA, DATA + 1), (DATA + 1,)]:
        subgraph_ext.optimize(y, DATA, DATA, outputs=1, backend="recorder", calibration=[batch])
        assert_equal(recorder.seen.pop("b"), [DATA + 1])


def test_a_symbol_needs_neither_a_sample_nor_labels(recorder):
    dense = sym.FullyConnected(sym.var("data"), num_hidden=2, no_bias=True, name="fc")
    head = getattr(sym, "SoftmaxOutput", None)
    y = head(dense, name="softmax") if head else sym.softmax(dense, name="softmax")
    weight = values(2, 3)
    y.optimize_for("recorder", {"fc_weight": mx.nd.array(weight)}, {}, calibration=spent_iterator())
    assert_close(recorder.seen["fc"], [part @ weight.T for part in PARTS])
    assert_close(
        [each.sum(1) for each in recorder.seen["softmax"]], [np.ones(n) for n in (2, 2, 1)]
    )


GOOD = values(1, 3, 8, 8)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "has no batch$"),
        (iter([]), "has no batch; an iterator can be read only once"),
        ([GOOD, GOOD[:0]], "batch 1: 'data' is empty"),
        ([GOOD * 0 + 2] * 2, "is constant: 'data' is 2 throughout"),
        ([GOOD, np.where(GOOD > 1, np.nan, GOOD)], "batch 1: 'data' holds NaN"),
        ([np.where(GOOD > 1, -np.inf, GOOD)], "batch 0: 'data' holds infinity"),
        ([GOOD.astype(np.float64) * 1e300], "batch 0: .* float32, which cannot hold"),
        ([GOOD[0]], r"batch 0: 'data' has shape \(3, 8, 8\).* 4 dimensions.* batch axis"),
        ([GOOD, values(1, 4, 8, 8)], r"batch 1: .*\(1, 4, 8, 8\).* do not fit .*\(2, 3, 12, 10\)"),
        ([{"image": GOOD}], r"batch 0: it lacks the input 'data'; it has \['image'\]"),
        ([()], "batch 0: .* holds 0 arrays"),
        (["a.npy"], "batch 0: 'data' must be an array, not str"),
        ([GOOD * 1j], "batch 0: 'data' must hold real numbers"),
        ("folder", "must be an iterable of batches, not 'folder'"),
        (5, "must be an iterable of batches, not 5"),
    ],
)
def test_bad_data_is_named_and_leaves_the_block_as_it_was(recorder, data, message):
    net, x = small_net()
    before = net(x)
    with pytest.raises((ValueError, TypeError), match=message):
        net.optimize_for(x, backend="recorder", calibration=data)
    assert blocks.state_of(net) is None and not net._backend_opts and not recorder.seen
    assert_close(net(x), before)


def test_integer_inputs_stay_exact_and_one_input_may_be_constant(recorder):
    y = sym.cast(sym.var("tokens"), "float32") * sym.var("mask")
    tokens, mask = DATA.astype(np.int32), np.ones_like(DATA)
    subgraph_ext.optimize(y, tokens, mask, backend="recorder", calibration=[(DATA, mask)])
    assert_equal(recorder.seen["tokens"], [tokens])
    with pytest.raises(ValueError, match="batch 0: the input 'tokens' is int32, which cannot"):
        subgraph_ext.optimize(y, tokens, mask, backend="recorder", calibration=[(DATA / 2, mask)])


def test_a_backend_of_mxnets_own_refuses_the_data():
    with pytest.raises(ValueError, match="takes no calibration"):
        subgraph_ext.optimize(sym.sin(sym.var("x")), DATA, backend="default", calibration=DATA)


def test_nothing_keeps_the_data(recorder):
    net, x = small_net()
    subgraph_ext.optimize(net, x, backend="recorder")
    gc.collect()
    files = len(os.listdir("/proc/self/fd"))
    data = (each for each in [GOOD])
    alive = weakref.ref(data)
    net.optimize_for(x, backend="recorder", calibration=data, singly=True)
    del data
    assert alive() is None and len(os.listdir("/proc/self/fd")) == files
    assert_close(pickle.loads(pickle.dumps(net))(x), net(x))


def test_memory_does_not_grow_with_the_data():
    class Summing(Backend):
        name, total = "summing", 0

        def supported_ops(self, graph, options):
            return range(len(graph.nodes))

        def compile(self, region, options):
            self.total += sum(each.nbytes for (each,) in region.calibration.values(region.outputs))

    backend, y = subgraph_ext.register(Summing()), sym.cos(sym.sin(sym.var("x")))
    subgraph_ext.optimize(y, DATA, backend="summing", calibration=DATA)  # for the imports
    tracemalloc.start()
    try:
        data = (values(1, 25_000, seed=seed) for seed in range(100))
        subgraph_ext.optimize(y, DATA, backend="summing", calibration=data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert backend.total > 20e6 and peak < 2e6


@pytest.mark.parametrize("silent_seconds", [0, 1000])
def test_only_a_long_job_shows_its_progress(silent_seconds, capsys, monkeypatch):
    monkeypatch.setattr("subgraph_ext.sparing.SILENT_SECONDS", silent_seconds)
    subgraph_ext.optimize(
        sym.cos(sym.var("x")), DATA, precision="int8", select="all", calibration=DATA
    )
    assert ("reading calibration data" in capsys.readouterr().err) == (not silent_seconds)


def test_without_the_option_a_backend_has_the_samples_and_may_warn_once():
    seen = []

    class Sampler(Backend):
        name = "sampler"

        def supported_ops(self, graph, options):
            return list(range(len(graph.nodes)))

        def compile(self, region, options):
            ((value,),) = region.samples.values(region.inputs)
            seen.append(value)
            return subgraph_ext.Compiled(warnings=["mind the gap"])

        def load(self, artifact):
            return np.negative

    subgraph_ext.register(Sampler())
    x = values(2, 3)
    with pytest.warns(RuntimeWarning, match="mind the gap") as caught:
        subgraph_ext.optimize(sym.negative(sym.negative(sym.var("x"))), x, backend="sampler")
    assert_equal(seen, [x, -x])
    assert [str(each.message) for each in caught].count("mind the gap") == 1
