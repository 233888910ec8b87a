"""Each kind of step in ONNX Runtime, against MXNet or float64."""

from dataclasses import replace

import mxnet as mx
import numpy as np
import pytest
from helpers import assert_close, only_v2, ops_left
from onnx_plugin import EVERY_REGION, onnxruntime
from saved_plans import saved_plans

import subgraph_ext
from subgraph_ext import Ref, Region
from subgraph_ext.exporting.writer import Writer
from subgraph_ext.host import runtime
from subgraph_ext.ir.reading import Plan
from subgraph_ext.testing import assert_matches
from subgraph_ext.testing.builder import Builder
from subgraph_ext.testing.random_graphs import assert_right, single_operator
from subgraph_ext.testing.recipes import RECIPES

sym = mx.sym
OPTIONS = {"threads": 1}


def answers(model, **options):
    optimized, reasons = model.optimized(EVERY_REGION, {**OPTIONS, **options})
    assert not ops_left(optimized.symbol), reasons
    return optimized.run()


def operators(model):
    """The ONNX operators of the model as one region."""
    graph = model.graph()
    nodes = [node for node in graph.nodes if not node.is_variable]
    region = Region(nodes, list(map(Ref, graph.variables)), graph.outputs, 0, graph.params)
    return [node.op_type for node in subgraph_ext.to_onnx(region).graph.node]


@pytest.mark.parametrize("seeds", [range(1), pytest.param(range(1, 16), marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", sorted(set(RECIPES) - {"sorting"}))  # it has ties
def test_an_operator_with_random_attributes(name, seeds):
    for seed in seeds:
        model = single_operator(name, seed)
        optimized, reasons = model.optimized(EVERY_REGION, OPTIONS)
        assert not ops_left(optimized.symbol), (seed, reasons)
        assert_right(model, EVERY_REGION, OPTIONS, seed)


def test_sorting_and_that_ties_keep_their_order():
    b = Builder()
    x = b.input((3, 40, 5))
    tops = (sym.topk(x, k=4, axis=1, ret_typ=each) for each in ("value", "indices", "mask"))
    model = b.model(*(each + 1 for each in (*tops, sym.sort(x), sym.argsort(x, axis="None"))))
    assert_close(answers(model), model.reference())
    b = Builder()
    model = b.model(sym.argsort(b.indices((200,), 0, 3)) + 0)
    assert np.array_equal(answers(model)[0], model.samples["x0"].asnumpy().argsort(kind="stable"))


@pytest.mark.parametrize("version", [2, 3])
def test_the_fused_steps_of_saved_plans(version):
    for attrs, frozen, arrays, expected in saved_plans(version):
        plan, writer = Plan(attrs["plan"], None if frozen is None else frozen[16:]), Writer()
        feed = {f"input{at}": array for at, array in enumerate(arrays)}
        inputs = [writer.input(name, array.dtype, array.shape) for name, array in feed.items()]
        writer.values.update(zip(plan.inputs, inputs))
        outputs = {f"output{at}": x for at, x in enumerate(writer.write(plan.program()))}
        model = writer.contents(inputs, outputs).model().SerializeToString()
        assert_close(onnxruntime.InferenceSession(model).run(None, feed), expected)


def test_layers_come_out_as_the_operators_that_runtimes_fuse():
    b = Builder()
    x = sym.relu(b.batch_norm(b.conv(b.input((1, 3, 8, 8))), fix_gamma=False))
    y = b.dense(sym.Pooling(x, global_pool=True, pool_type="avg"), 5)
    assert operators(b.model(sym.LayerNorm(y, b.weight((5,)), b.weight((5,))))) == [
        *("Conv", "BatchNormalization", "Relu", "GlobalAveragePool", "Reshape", "Gemm"),
        *("ReduceMean", "Sub", "LayerNormalization"),
    ]


@pytest.mark.parametrize("axis", [-1, 0])
def test_layer_norm_far_from_zero(axis):
    b = Builder()
    x = (1000 + np.random.default_rng(0).standard_normal((96, 96))).astype("f")
    ones, zeros = b.input((96,), np.ones(96)), b.input((96,), np.zeros(96))
    (y,) = answers(b.model(sym.LayerNorm(b.input(x.shape, x), ones, zeros, axis=axis)))
    centred = x - x.mean(axis, keepdims=True, dtype=float)
    assert_close(y, (centred / np.sqrt(centred.var(axis, keepdims=True) + 1e-5)).astype("f"))


@pytest.mark.parametrize("freeze", [True, False])
@pytest.mark.parametrize("mean", [0.5, 1e5])
def test_batch_norm_near_and_far_from_zero(mean, freeze):
    b = Builder()
    x = (mean + np.random.default_rng(0).standard_normal((2, 4, 5, 5))).astype("f")
    model = b.model(b.batch_norm(b.input(x.shape, x), eps=0, fix_gamma=False))
    values = {"gamma": 0.7, "beta": 0.1, "mean": mean, "var": 1}
    params = {
        name: runtime.to_ndarray(np.full(4, values[name.rpartition("_")[2]], "f"))
        for name in model.params
    }
    (y,) = answers(replace(model, params=params), freeze=freeze)
    assert_close(y, ((x.astype(float) - mean) * 0.7 + 0.1).astype("f"))


@pytest.mark.parametrize("function", [sym.softmax, sym.log_softmax, sym.softmin])
def test_a_cold_softmax_of_large_values(function):
    b = Builder()
    x = (300 + 0.003 * np.random.default_rng(0).standard_normal((8, 7))).astype("f")
    (y,) = answers(b.model(function(b.input(x.shape, x), temperature=0.003)))
    powers = np.exp((x.astype(float) - 300) / (-0.003 if function is sym.softmin else 0.003))
    exact = powers / powers.sum(1, keepdims=True)
    assert_close(y, (np.log(exact) if function is sym.log_softmax else exact).astype("f"))


def test_small_results_keep_their_digits():
    b = Builder()
    x = b.input((4, 50))
    model = b.model(
        *(sym.sigmoid(x - 14), sym.log(sym.Activation(x - 20, "sigmoid"))),
        *(sym.LeakyReLU(x * 1e-5, act_type="selu")),
        *(function(x * 1e-6) for function in (sym.log1p, sym.expm1, sym.tanh, sym.erf)),
    )
    for ours, theirs in zip(answers(model), model.reference()):
        assert abs(ours - theirs).max() < 1e-4 * abs(theirs).max()
    (y,) = answers(b.model(sym.Activation(x - 14, "softrelu")))  # MXNet's own loses them
    assert_close(y * 1e6, (np.log1p(np.exp(b.samples["x0"] - 14.0, dtype=float)) * 1e6).astype("f"))


def test_zeros_round_an_image_count_in_its_maximum():
    b = Builder()
    padded = sym.Pad(-sym.abs(b.input((1, 2, 5, 5))), "constant", (0, 0, 0, 0, 1, 1, 1, 1))
    model = b.model(sym.Pooling(padded, kernel=(3, 3)))
    assert_close(answers(model), model.reference())


def test_large_integers_are_exact():
    b = Builder()
    x = sym.cast(b.indices((2, 9), -(2**23), 2**23), "int64") * 1000003 * 1009 + 1
    y = sym.reverse(x, axis=1)
    results = sym.maximum(x, y), sym.minimum(x, y), sym.sum(x, axis=1), sym.max(x, axis=1)
    model = b.model(*results, x / 7, x % 1000, sym.abs(x), sym.sort(x) + 0, sym.cast(x, "uint8"))
    for ours, theirs in zip(answers(model), model.reference()):
        np.testing.assert_array_equal(ours, theirs)


@only_v2
@pytest.mark.parametrize("dtype", ["int64", "int8", "bool"])
def test_bitwise_functions(dtype):
    class Bits(mx.gluon.HybridBlock):
        def forward(self, x, y):
            return mx.np.bitwise_and(x, y), mx.np.bitwise_or(x, y), mx.np.bitwise_xor(x, y)

    values = np.random.default_rng(0).integers(-(2**62), 2**62, (2, 3, 5)) * np.array([0, *[1] * 4])
    x, y = (mx.np.array(each.astype(dtype), dtype=dtype) for each in values)
    fast = subgraph_ext.optimize(Bits(), x, y, backend=EVERY_REGION)
    assert not ops_left(fast._cached_graph[1])
    for ours, theirs in zip(fast(x, y), Bits()(x, y)):
        np.testing.assert_array_equal(ours.asnumpy(), theirs.asnumpy())


def test_a_squeeze_of_every_axis_follows_the_sizes_of_each_call():
    b = Builder()
    model = b.model(sym.squeeze(b.dense(b.input((2, 4)), 1)) * 2)
    assert_matches(model, backend=EVERY_REGION, takes=["squeeze"])
    others = [replace(model, samples={"x0": model.samples["x0"][:1]})]
    assert assert_right(model, EVERY_REGION, OPTIONS, others=others) == "right"


def test_a_node_without_a_form_is_refused_with_a_reason():
    b = Builder()
    x = b.input((1, 2, 6, 6))
    refused = {
        "the operator sort_of is not supported": sym.exp(x),
        "only an odd size, and an alpha": sym.LRN(x, nsize=3, beta=-1),
        "no negative threshold": sym.contrib.box_nms(x, overlap_thresh=-1),
        "is float64, not float32": sym.exp(sym.cast(x, "float64")),
    }
    for words, symbol in refused.items():
        node = b.model(symbol).graph().nodes[-1]
        node.op = "sort_of" if "sort_of" in words else node.op
        assert words in subgraph_ext.onnx_refusal(node).reason
