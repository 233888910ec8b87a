"""What any backend gets from the framework, and what its author can ask of it."""

import gc
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import SkipTest

import mxnet as mx
import numpy as np
import pytest
from helpers import ROOT, assert_close, bind, ops, sample, small_net, symbol_of

import subgraph_ext
from subgraph_ext import Backend, Compiled, Node, Option, attribute
from subgraph_ext.host.python_operators import operators
from subgraph_ext.testing import Conformance
from subgraph_ext.testing.builder import Builder, left_to_mxnet


class Tanh(Backend):
    """Each tanh is a region with an artifact of its own."""

    name = "tanh"
    options = {"delay": Option(0.0)}

    def __init__(self):
        self.loaded, self.threads, self.busy, self.overlapped = [], set(), 0, False

    def supported_ops(self, graph, options):
        return [at if node.op == "tanh" else -2 for at, node in enumerate(graph.nodes)]

    def compile(self, region, options):
        return Compiled(region.nodes[0].name.encode())

    def load(self, artifact, options):
        def operator(x):
            self.threads.add(threading.get_ident())
            self.busy += 1
            time.sleep(options["delay"])
            self.overlapped |= self.busy > 1
            self.busy -= 1
            return np.tanh(x)

        self.loaded.append(weakref.ref(operator))
        return operator


@pytest.fixture
def tanh():
    return subgraph_ext.register(Tanh())


def chain(length):
    b = Builder()
    y = b.input((2, 3))
    for _ in range(length):
        y = mx.sym.tanh(y)
    return b.model(y)


@pytest.mark.parametrize("as_block", [True, False])
def test_operators_load_once_and_go_with_their_model(tanh, as_block, monkeypatch):
    model = chain(260)
    optimized, _ = model.optimized("tanh", {})
    holder = optimized.block() if as_block else bind(optimized.symbol, optimized.arrays)
    for _ in range(2):
        assert_close(holder(model.samples["x0"]) if as_block else holder.forward(), model.run())
        monkeypatch.setattr(operators, "payload_at", None)  # no artifact is read again
    assert len(tanh.loaded) == 260
    del holder
    gc.collect()
    assert not any(each() for each in tanh.loaded)


def test_a_forked_child_never_frees_its_parents_operator(monkeypatch):
    monkeypatch.setattr(operators, "_loaded", weakref.WeakValueDictionary())
    operator = operators._loaded["key"] = operators.Operator("tanh", np.tanh, Tanh())
    operators._keep_inherited()
    del operator
    assert "key" in operators._loaded


def test_a_damaged_artifact_is_refused(tanh):
    optimized, _ = chain(1).optimized("tanh", {})
    (frozen,) = optimized.params.values()
    frozen[16] = 1
    with pytest.raises(mx.MXNetError, match="does not match its hash"):
        optimized.run()


@pytest.mark.parametrize("thread_safe", [False, True])
def test_a_predictor_calls_an_operator_itself_and_side_by_side_only_if_told(tanh, thread_safe):
    tanh.thread_safe, model = thread_safe, chain(1)
    predictor = subgraph_ext.Predictor(model, backend="tanh", delay=0.1)
    x, callers = model.samples["x0"].asnumpy(), set()
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(lambda _: callers.add(threading.get_ident()) or predictor(x), range(3))
        assert_close(list(results), model.run() * 3)
    assert tanh.threads == callers and tanh.overlapped == thread_safe


def test_explain_and_profile_show_a_backends_own_steps(tanh):
    def load(artifact):
        def operator(x):
            return np.tanh(x)

        operator.profile = lambda inputs, repeats: [Backend.Work("curve", ["n"], seconds=repeats)]
        return operator

    tanh.load, tanh.region_steps = load, lambda node: [Backend.Work("curve", ["n"])]
    (region,) = subgraph_ext.explain(chain(1), backend="tanh")["regions"]
    assert region["steps"] == [{"step": "curve", "nodes": ["n"]}]
    (step,) = subgraph_ext.profile(chain(1), backend="tanh", repeats=2)["steps"]
    assert (step["step"], step["ms"]) == ("curve", 2000)


def test_any_backends_regions_are_measured(tanh):
    report = subgraph_ext.explain(chain(1), backend="tanh", select="measure", delay=0.05)
    assert not report["regions"] and "us in MXNet" in report["left"][0]["reason"]


def test_a_later_backend_gets_what_an_earlier_one_left(tanh, monkeypatch):
    b = Builder()
    model = b.model(left_to_mxnet(mx.sym.tanh(b.conv(b.input((1, 3, 5, 5))))))
    report = subgraph_ext.explain(model, backend="tanh,onednn_ext", delay=0, winograd=False)
    assert [each["backend"] for each in report["regions"]] == ["onednn_ext", "tanh"]
    assert report["left"][0]["reason"].startswith("onednn_ext: ")
    with pytest.raises(ValueError, match="none of the backends 'tanh,onednn_ext' has an option"):
        model.optimized("tanh,onednn_ext", {"dely": 0})
    monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", "tanh, onednn_ext")
    executor = bind(model.symbol, model.arrays)
    assert_close(executor.forward(), model.run())
    assert ops(executor.get_optimized_symbol())[:2] == ["_onednn_ext", "_subgraph_ext_python"]


def test_a_block_trains_on_its_own_graph_whichever_operator_a_backend_targets():
    class Borrower(type(subgraph_ext.backend.find("onednn_ext"))):
        name = "borrower"
        bind = Backend.bind

    def trained(net, x):
        with mx.autograd.record():
            y = net(x)
        y.backward()
        return net[1].running_mean.data()

    (net, x), (stock, _) = small_net(), small_net()
    net.optimize_for(x, backend=subgraph_ext.register(Borrower()).name, freeze=False)
    assert ops(symbol_of(net)) == ["_onednn_ext"]
    assert_close(trained(net, x), trained(stock, x))


def test_an_attribute_has_mxnets_default_and_type():
    norm, conv = Node("BatchNorm", "n"), Node("Convolution", "c", attrs={"kernel": "(3,3)"})
    assert attribute(norm, "eps") == pytest.approx(1e-3) and attribute(norm, "fix_gamma") is True
    assert attribute(conv, "stride") == (1, 1) and attribute(conv, "pad") == (0, 0)
    assert attribute(conv, "layout") is None and conv.attr("stride") is None
    assert attribute(Node("Pooling", "p", attrs={"global_pool": 1}), "global_pool") is True
    assert attribute(Node("Pooling", "p"), "pool_type") == "max"
    with pytest.raises(KeyError, match="no attribute 'epsilon'; it has: eps"):
        attribute(norm, "epsilon")
    with pytest.raises(KeyError, match="which has no default"):
        attribute(conv, "num_filter")


def test_a_dtype_equals_its_name_and_numpys_type():
    dtype = chain(1).graph().nodes[-1].dtype
    assert dtype == "float32" and dtype == np.float32 and dtype == np.dtype("float32")
    assert dtype != np.float64 and dtype in {"float32"}


def test_each_tensor_of_a_region_has_a_name_of_its_own():
    names = []

    class Naming(Backend):
        name = "naming"

        def supported_ops(self, graph, options):
            return [0 if node.op in ("elemwise_add", "exp") else -2 for node in graph.nodes]

        def compile(self, region, options):
            names.extend(region.names[ref] for ref in [*region.inputs, *region.outputs])

    first, second = mx.sym.split(mx.sym.var("x"), 2)
    y = mx.sym.exp(first + second)
    subgraph_ext.explain(y, sample(1, 2), backend=subgraph_ext.register(Naming()).name)
    assert len(set(names)) == len(names) == 3


def test_a_check_in_which_nothing_was_taken_says_so_first():
    class Kit(Conformance):
        backend = type("Idle", (Backend,), {"name": "idle"})()
        graphs = 1

    for test in (Kit().test_the_backend_takes_something, Kit().test_random_graphs):
        with pytest.raises(AssertionError, match=r"^NOTHING TAKEN"):
            test()
    with pytest.raises(SkipTest, match="took no node"):
        Kit().test_hard_graph("one_tensor_twice")
    report = subgraph_ext.check(chain(1), backend="idle")
    assert str(report).startswith("NOTHING TAKEN") and report["taken"] == 0


class Scaled(Backend):
    name = "scaled"
    options = {"factor": Option(1)}

    def supported_ops(self, graph, options):
        return [0 if node.op == "broadcast_mul" else -2 for node in graph.nodes]

    def compile(self, region, options):
        return Compiled(bytes([3]))

    def load(self, artifact, options, weights):
        (weight,) = weights.values()
        return lambda x: x * weight * artifact[0] * options["factor"]


def test_a_saved_operator_keeps_its_options_weights_and_artifacts(classic):
    """The fixture has x * w, once outside a loop and once in its body, compiled with factor=2."""
    subgraph_ext.register(Scaled())
    predictor = subgraph_ext.Predictor(ROOT / "tests/fixtures/python-operator-1", backend="scaled")
    assert predictor(np.ones((1, 2), np.float32)).tolist() == [[36 * 2**2, 36 * 5**2]]
