"""The interface for authors, used as they would use it."""

import io
import random
import traceback

import mxnet as mx
import numpy as np
import pytest
from helpers import assert_close, ops, ops_left, sample, small_net, symbol_of

import subgraph_ext
from subgraph_ext import Backend, Compiled, Node, Option, Pattern, Refusal, Selector, Strategy
from subgraph_ext.backend import owner_name
from subgraph_ext.host import runtime
from subgraph_ext.partition import regions
from subgraph_ext.testing import Conformance
from subgraph_ext.testing.builder import Builder
from subgraph_ext.testing.random_graphs import assert_right, random_model


class Stripes(Backend):
    name = "stripes"

    def supported_ops(self, graph, options):
        return [{"exp": 0, "log": 0, "sin": 1, "cos": 1}.get(node.op, -2) for node in graph.nodes]


class RandomColours(Backend):
    name = "random_colours"

    def supported_ops(self, graph, options):
        pick = random.Random(len(graph.nodes))
        return [pick.choice([0, 0, 0, 1, -1, -2]) for _ in graph.nodes]


class NumpyDense(Backend):
    name = "numpy_dense"
    patterns = [Pattern("FullyConnected", flatten=lambda value: value in (None, True))]

    def compile(self, region, options):
        names = [ref.node.name for ref in region.nodes[0].inputs[1:]]
        if not set(names) <= set(region.constants):
            return Refusal("its weights are not constants")
        buffer = io.BytesIO()
        np.savez(buffer, *(region.constants[name] for name in names))
        return Compiled(buffer.getvalue(), names)

    def load(self, artifact):
        weight, bias = np.load(io.BytesIO(artifact)).values()
        return lambda x: x.reshape(len(x), -1) @ weight.T + bias


def backend(name="trial", base=Stripes, **members):
    return subgraph_ext.register(type("Trial", (base,), {"name": name, **members})()).name


def striped():
    b = Builder()
    return b.model(mx.sym.tanh(mx.sym.cos(mx.sym.sin(mx.sym.log(mx.sym.exp(b.input((2, 3))))))))


def members(model):
    nodes = regions.walk(runtime.to_graph(model.symbol))
    return [[each.op for each in regions.members(node)] for node in nodes if owner_name(node)]


def optimized(model, name, **options):
    result, _ = model.optimized(name, options)
    assert_close(result.run(), model.run())
    assert result.symbol.list_outputs() == model.symbol.list_outputs()
    return result


class TestRandomColours(Conformance):
    backend = RandomColours()


class TestNumpyDense(Conformance):
    backend = NumpyDense()
    graphs = 20


@pytest.mark.parametrize("suffix", ["", "_property"])
def test_colours_alone_make_a_backend(suffix):
    assert members(optimized(striped(), backend() + suffix)) == [["exp", "log"], ["sin", "cos"]]


def test_our_grouping_and_the_hosts_agree():
    name = subgraph_ext.register(RandomColours()).name
    for seed in range(100, 140):
        model = random_model(seed)
        ours, hosts = (model.optimized(name + suffix, {})[0] for suffix in ("", "_property"))
        assert members(ours) == members(hosts)
        assert ours.symbol.list_inputs() == hosts.symbol.list_inputs() == model.symbol.list_inputs()
        assert_right(model, name + "_property", {}, seed)


@pytest.mark.parametrize("suffix", ["", "_property"])
def test_duplicate_names_capture_no_wrong_node(suffix):
    b = Builder()
    y = mx.sym.tanh(
        mx.sym.log(mx.sym.exp(mx.sym.abs(b.input((2, 3)), name="n"), name="n"), name="n"), name="n"
    )
    result = optimized(b.model(y), backend() + suffix)
    assert members(result) == [["exp", "log"]] and ops_left(result.symbol) == ["abs", "tanh"]


def test_a_selector_grows_filters_and_resets():
    class Pairs(Selector):
        def reset(self):
            self.size = 1

        def select(self, node):
            return True

        def select_output(self, node, reader):
            self.size += 1
            return self.size <= 3

        def filter(self, candidates):
            return candidates[:2]

    name = backend(base=Backend, selector=lambda self, graph, options: Pairs())
    assert members(optimized(striped(), name)) == [["exp", "log"], ["sin", "cos"], ["tanh"]]


def test_each_match_of_a_pattern_is_its_own_region():
    b = Builder()
    y = b.input((2, 3))
    for _ in range(2):
        y = mx.sym.sin(mx.sym.exp(y))
    name = backend(base=Backend, patterns=[Pattern("sin", Pattern("exp"))])
    assert members(optimized(b.model(y), name)) == [["exp", "sin"]] * 2


def test_review_rejects_with_a_reason_and_attaches_attributes():
    name = backend(
        review=lambda self, region, options: Refusal("too wavy") if region.colour else {"tag": 7}
    )
    assert [
        node.attr("__tag__")
        for node in runtime.to_graph(optimized(striped(), name).symbol).nodes
        if node.subgraphs
    ] == [7]
    left = subgraph_ext.explain(striped(), backend=name)["left"]
    assert [(node["op"], node["reason"]) for node in left[:2]] == [
        ("sin", "too wavy"),
        ("cos", "too wavy"),
    ]


def test_hooks_see_shapes_dtypes_and_storage():
    seen = {}

    def supported_ops(self, graph, options):
        seen.update({node.op: (node.shape, node.dtype, node.stype) for node in graph.nodes})
        return [-2] * len(graph.nodes)

    y = mx.sym.exp(mx.sym.abs(mx.sym.cast_storage(mx.sym.cast(mx.sym.var("x"), "float64"), "csr")))
    y.optimize_for(backend(supported_ops=supported_ops), {"x": mx.nd.ones((2, 3))})
    assert seen["null"] == ((2, 3), "float32", "default")
    assert seen["abs"] == ((2, 3), "float64", "csr") and seen["exp"][2] == "default"


def test_a_numpy_operator_consumes_its_weights_in_a_block():
    net, x = small_net()
    expected = net(x).asnumpy()
    net.optimize_for(x, backend=subgraph_ext.register(NumpyDense()).name)
    assert_close(net(x), expected)
    assert (
        "_subgraph_ext_python" in ops(symbol_of(net)) and len(symbol_of(net).list_arguments()) == 8
    )


def test_a_numpy_operator_that_fails_is_an_error():
    name = backend(compile=lambda *_: Compiled(), load=lambda self, artifact: lambda x: x[0])
    with pytest.raises(mx.MXNetError, match=r"returned shapes \[\(3,\)\], not \[\(2, 3\)\]"):
        striped().optimized(name, {})[0].run()


def test_passes_add_replace_and_remove_args_and_aux():
    def before(self, graph, options):
        norm = next(node for node in graph.nodes if node.op == "BatchNorm")
        graph.replace({norm: norm.inputs[0]})
        bias = graph.outputs[0].node.inputs[2].node
        graph.params[bias.name] = graph.params[bias.name] + 1

    def after(self, graph, options):
        values = {"gamma": 2, "beta": 0, "mean": 0, "var": 1}
        # A pass may have read its values from a file of the other byte order.
        params = [graph.add_param(key, np.full(5, value, ">f4")) for key, value in values.items()]
        graph.replace(
            {
                graph.outputs[0]: Node(
                    "BatchNorm",
                    "twice",
                    [graph.outputs[0], *params],
                    {"eps": 1e-12, "fix_gamma": False},
                )
            }
        )

    net, x = small_net()
    expected = x
    for index in (0, 2, 3, 4, 6):
        expected = net[index](expected)
    net.optimize_for(x, backend=backend(before=before, after=after))
    assert_close(net(x), (expected + 1) * 2)
    assert symbol_of(net).list_auxiliary_states() == ["mean", "var"]


@pytest.mark.parametrize("hook", ["before", "after"])
@pytest.mark.parametrize(
    ("outputs", "message"),
    [
        (lambda graph, y: [], "no output"),
        (lambda graph, y: [subgraph_ext.Ref(y.node, 5)], "has no output 5"),
        (lambda graph, y: [Node("elemwise_add", "z", [y])], "'z' has 1 inputs, not 2"),
        (lambda graph, y: [graph.add_param("k", mx.nd.ones(1))], "'k' is not a NumPy array"),
    ],
)
def test_a_pass_that_leaves_a_faulty_graph_is_named(hook, outputs, message):
    def edit(self, graph, options):
        graph.outputs = outputs(graph, graph.outputs[0])

    with pytest.raises(ValueError, match=f"pass '{hook}' left a faulty graph: .*{message}"):
        optimized(striped(), backend(**{hook: edit}))


def test_hooks_may_use_nodes_for_refs_and_values_for_strings():
    def before(self, graph, options):
        last = graph.outputs[0].node
        last.op, last.inputs[0] = "_mul_scalar", last.inputs[0].node
        last.attrs["scalar"] = 3

    model = striped()
    result, _ = model.optimized(backend(before=before, review=lambda *_: np.True_), {})
    assert len(members(result)) == 2
    assert_close(result.run()[0], 3 * np.arctanh(model.run()[0]))


def test_several_strategies_run_in_turn():
    class Take(Strategy):
        def __init__(self, op, function):
            self.patterns, self.function = [Pattern(op)], function

        def compile(self, region, options):
            return Compiled()

        def load(self, artifact):
            return self.function

    name = backend(base=Backend, strategies=[Take("sin", np.sin), Take("exp", np.exp)])
    assert members(optimized(striped(), name)) == [["exp"], ["sin"]]


def test_backends_chain_and_repeat_on_a_block():
    net, x = small_net()
    expected = net(x).asnumpy()
    for name in (
        subgraph_ext.register(NumpyDense()).name,
        "onednn_ext",
        "onednn_ext",
        "numpy_dense",
    ):
        net.optimize_for(x, backend=name)
        assert_close(net(x), expected)
    assert ops(symbol_of(net)) == ["_onednn_ext", "_subgraph_ext_python"]


@pytest.mark.parametrize("suffix", ["", "_property"])
@pytest.mark.parametrize("hook", ["before", "supported_ops", "review", "compile", "after"])
def test_an_exception_keeps_its_traceback_and_the_model(hook, suffix):
    def faulty_hook(*_):
        raise KeyError("my mistake")

    net, x = small_net()
    expected = net(x).asnumpy()
    name = backend(base=RandomColours, **{hook: faulty_hook})
    with pytest.raises(KeyError, match="my mistake") as caught:
        net.optimize_for(x, backend=name + suffix)
    assert "faulty_hook" in "".join(traceback.format_tb(caught.tb))
    assert not net._active and not net[0]._active
    assert_close(net(x), expected)


@pytest.mark.parametrize(
    ("hooks", "message"),
    [
        ({"supported_ops": lambda *_: [0]}, "1 colours for 6 nodes"),
        ({"supported_ops": lambda *_: [True] * 6}, "not an integer"),
        ({"supported_ops": lambda *_: [-3] * 6}, "start at -2"),
        ({"review": lambda *_: None}, "review returned None"),
        ({"compile": lambda *_: Compiled(consumed=["x0"])}, "consumed 'x0'"),
        ({"compile": lambda *_: Compiled("text")}, "must be bytes"),
        ({"compile": lambda *_: Compiled(operator="absent_op")}, "absent_op"),
        (
            {"before": lambda self, graph, _: graph.replace({graph.nodes[0]: Node("null", "w")})},
            "added 'w'",
        ),
    ],
)
def test_a_hooks_mistakes_are_named(hooks, message):
    with pytest.raises((TypeError, ValueError, mx.MXNetError), match=message):
        striped().optimized(backend(**hooks), {})


def test_options_keep_their_types_and_are_checked_if_declared():
    seen = []
    record = {"review": lambda self, region, options: not seen.append(options["size"])}
    striped().optimized(backend(**record), {"size": [1, 2]})
    striped().optimized(backend(options={"size": Option(1)}, **record), {"size": "5"})
    assert seen == [[1, 2], [1, 2], 5, 5]


@pytest.mark.parametrize("name", ["", "MKLDNN", "a b", "x_property"])
def test_bad_names_are_refused(name):
    with pytest.raises(ValueError, match="name"):
        backend(name)


def test_gradients_flow_through_regions_that_mxnet_runs():
    x = sample(2, 3)
    block = subgraph_ext.optimize(striped(), backend=backend())
    x.attach_grad()
    with mx.autograd.record():
        y = block(x)
    y.backward()
    value = x.asnumpy()
    assert_close(x.grad, (1 - y.asnumpy() ** 2) * -np.sin(np.sin(value)) * np.cos(value))


def test_a_hook_can_run_its_region_as_a_symbol():
    x, y = np.full((2, 3), 2, np.float32), np.full((2, 3), 5, np.float32)
    results = []

    def review(self, region, options):
        op = mx.nd.CachedOp(subgraph_ext.as_symbol(region.graph()))
        values = [mx.nd.array({"x": x, "y": y}[ref.node.name]) for ref in region.inputs]
        results.append(op(*values).asnumpy())
        return True

    name = backend(review=review, supported_ops=lambda self, graph, options: [0] * len(graph.nodes))
    symbol = mx.sym.var("y") - mx.sym.square(mx.sym.var("x"))
    subgraph_ext.optimize(symbol, {"x": x, "y": y}, backend=name)
    assert np.array_equal(results, [y - x**2])
