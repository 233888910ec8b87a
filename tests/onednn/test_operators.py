import math
from dataclasses import replace

import mxnet as mx
import numpy as np
import pytest
from helpers import assert_close, only_v2, ops, ops_left, sample, symbol_of

import subgraph_ext
from subgraph_ext.host import runtime
from subgraph_ext.testing import Conformance, assert_matches
from subgraph_ext.testing.builder import Builder, left_to_mxnet
from subgraph_ext.testing.hard_graphs import HARD_GRAPHS, hard_graph
from subgraph_ext.testing.random_graphs import assert_right, single_operator
from subgraph_ext.testing.recipes import RECIPES

sym = mx.sym


class TestConformance(Conformance):
    backend = "onednn_ext"
    graphs = 30


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.sanitized
def test_an_operator_with_random_attributes(name):
    verdicts = []
    for seed in range(24):
        model = single_operator(name, seed)
        options = {"select": "all", "layout": ("auto", "auto", "nhwc", "blocked")[seed % 4]}
        optimized, reasons = model.optimized("onednn_ext", options)
        assert not ops_left(optimized.symbol), (seed, reasons)
        verdicts.append(assert_right(model, "onednn_ext", options, seed))
    assert verdicts.count("right") >= 18, verdicts


@pytest.mark.parametrize("layout", ["auto", "nhwc", "blocked"])
@pytest.mark.parametrize("name", HARD_GRAPHS)
def test_hard_graphs_are_taken_and_right(name, layout):
    assert_matches(
        hard_graph(name),
        takes=["FullyConnected" if name == "second_reader" else "Convolution"],
        layout=layout,
    )


@pytest.mark.parametrize("layout", ["NHWC", "NDHWC"])
def test_channels_last_layers(layout):
    """MXNet's CPU convolution has no such layout, so the reference transposes."""
    axes = len(layout) - 2
    b = Builder()
    x, weight = b.input((2, *[6] * axes, 5)), b.weight((7, *[3] * axes, 5))
    first, last = (0, axes + 1, *range(1, axes + 1)), (0, *range(2, axes + 2), 1)
    window = {"kernel": (3,) * axes, "pad": (1,) * axes}
    conv = {"num_filter": 7, "no_bias": True, **window}
    ours = sym.Pooling(
        sym.relu(sym.Convolution(x, weight, layout=layout, **conv)), layout=layout, **window
    )
    plain = sym.Pooling(
        sym.relu(sym.Convolution(sym.transpose(x, first), sym.transpose(weight, first), **conv)),
        **window,
    )
    optimized, _ = b.model(ours).optimized("onednn_ext", {})
    assert ops(optimized.symbol) == ["_onednn_ext"]
    assert_close(optimized.run(), b.model(sym.transpose(plain, last)).run())


@pytest.mark.parametrize(
    "shape, label, attrs",
    [
        ((2, 3), (2,), {}),
        ((2, 3, 4), (2, 4), {"multi_output": True}),
        ((2, 3, 4), (2, 3), {"preserve_shape": True}),
    ],
)
def test_softmax_output(shape, label, attrs):
    b = Builder()
    model = b.model(sym.SoftmaxOutput(b.input(shape), b.input(label), **attrs))
    assert_matches(model, takes=["SoftmaxOutput"], select="all")


@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 3, 4, 5)])
def test_softmax_output_with_an_unclear_axis_stays_with_mxnet(shape):
    b = Builder()
    model = b.model(sym.SoftmaxOutput(b.input(shape), b.input(shape[:-1])))
    optimized, reasons = model.optimized("onednn_ext", {"select": "all"})
    assert ops(optimized.symbol) == ["SoftmaxOutput"] and "differ on the axis" in str(reasons)
    x = model.samples["x0"]
    unlabelled = subgraph_ext.optimize(
        sym.SoftmaxOutput(sym.var("data"), name="head"), x, params={}
    )
    assert_close(unlabelled(runtime.to_ndarray(x)), model.run())


@pytest.mark.parametrize(
    "build",
    [
        lambda x: sym.Pooling(sym.abs(x), kernel=(2, 2), pool_type="lp", p_value=3),
        lambda x: sym.Pooling(x, kernel=(1, 1), stride=(3, 3), pooling_convention="full"),
        lambda x: sym.contrib.BilinearResize2D(x, sym.tile(x, reps=(2, 3)), mode="like"),
        lambda x: sym.split_v2(x, (1, 3), axis=2)[1] * 2,
        lambda x: sym.concat(*list(sym.split_v2(x, 4, axis=3))[::-1], dim=3),
        lambda x: sym.clip(x, "-inf", 0.5),
        lambda x: 2**x,
    ],
)
def test_rarer_attributes(build):
    b = Builder()
    model = b.model(build(b.input((2, 3, 5, 6))))
    assert_matches(model, takes=ops(model.symbol), select="all")


@pytest.mark.parametrize(("size", "pad", "target"), [(1, 0, 4), (1, 0, 3), (4, 2, 12), (4, 1, 13)])
def test_a_target_shape_crops_where_mxnet_does(size, pad, target):
    b = Builder()
    attrs = {"kernel": (5,), "stride": (3,), "pad": (pad,), "target_shape": (target,)}
    y = sym.Deconvolution(b.input((2, 3, size)), b.weight((3, 4, 5)), num_filter=4, **attrs)
    assert_matches(b.model(y), takes=["Deconvolution"])


@pytest.mark.parametrize("name", ["log_softmax", "gelu"])
def test_outputs_near_zero_are_right_where_mxnet_rounds(name):
    b = Builder()
    x = b.input((1, 1), [-4.2])
    y = sym.log_softmax(x) if name == "log_softmax" else sym.LeakyReLU(x, act_type="gelu")
    exact = 0 if name == "log_softmax" else -2.1 * math.erfc(4.2 / math.sqrt(2))
    optimized, _ = b.model(y).optimized("onednn_ext", {"select": "all"})
    assert ops(optimized.symbol) == ["_onednn_ext"]
    assert_close(optimized.run(), np.float32([[exact]]))


def test_same_pooling():  # against NumPy: MXNet's own kernel fails once a window overhangs
    b = Builder()
    y = sym.Pooling(
        b.input((2, 3, 6)), kernel=(3,), stride=(2,), pad=(0, 0, 0), pooling_convention="same"
    )
    optimized, _ = b.model(y).optimized("onednn_ext", {})
    assert ops(optimized.symbol) == ["_onednn_ext"]
    assert_close(
        optimized.run(), np.stack([b.samples["x0"][..., i : i + 3].max(-1) for i in (0, 2, 4)], -1)
    )


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (lambda b, x: sym.Dropout(x, p=1, mode="always"), "p is not below 1"),
        (lambda b, x: b.batch_norm(x, output_mean_var=True)[1] * 2, "statistics"),
        (lambda b, x: sym.elemwise_add(x, x, flavour="new"), "attribute 'flavour'"),
        (lambda b, x: left_to_mxnet(x), "_contrib_quadratic is not supported: it is the example"),
        (lambda b, x: sym.softmax(x, temperature=1e-35), "temperature is too near zero"),
        (lambda b, x: sym.relu(x), "no heavy operator"),
        (lambda b, x: sym.split(x, num_outputs=3)[1], "name the output"),
    ],
)
def test_what_is_left_has_a_reason(build, reason):
    b = Builder()
    assert (
        reason
        in subgraph_ext.explain(b.model(build(b, b.input((2, 3, 4, 4)))))["left"][0]["reason"]
    )


@only_v2
@pytest.mark.parametrize(
    "source",
    [
        "np.tanh(x) * 2 - 1 / (np.abs(x) + 1) + (3 - x) ** 2 / np.sqrt(np.exp(-x))",
        "np.concatenate([x, npx.relu(x)], axis=-1).sum(axis=(0, 2)) + x.mean() + x.max(axis=(0, 2))",
        "np.matmul(x, np.swapaxes(x, 1, 2)) + npx.batch_dot(x, x, transpose_b=True)",
        "np.stack([x, npx.sigmoid(x)], 1).transpose(0, 2, 1, 3).reshape(2, -1)",
        "npx.reshape(np.expand_dims(x, 0), (-3, -2, -6, 2, -1, -4)).sum(1, keepdims=True).squeeze(1)",
        "np.where(x > 0, x, x * 3) + np.where(x > 1, x, 0.5) + np.where(x < 0, 2.0, x)",
        "npx.masked_softmax(x, x > -1, temperature=2.0) + npx.log_softmax(x, axis=1)",
        "npx.activation(x, 'mish') + npx.activation(x, 'log_sigmoid') + npx.leaky_relu(x, act_type='gelu')",
        "np.broadcast_to(x[:, :1], (2, 4, 6)) + np.ones_like(x) + np.split(x, 2, axis=1)[1].sum()",
        "np.dot(x, x.sum(0).T) + np.minimum(x, 0.5).sum() + np.maximum(x, -x).sum()",
    ],
)
def test_numpy_style_operators(source):
    class Block(mx.gluon.HybridBlock):
        def forward(self, x):
            return eval(source, {"np": mx.np, "npx": mx.npx, "x": x})

    block, x = Block(), sample(2, 4, 6)
    expected = block(x).asnumpy()
    block.optimize_for(x, backend="onednn_ext", select="all")
    assert not ops_left(symbol_of(block))
    assert_close(block(x), expected)


def joined(parts):
    return sym.concat(*(part.as_nd_ndarray() for part in parts)).as_np_ndarray()


@pytest.mark.parametrize(
    "build",
    [
        lambda np, empty, x: np.sum(empty, axis=1) + x,
        lambda np, empty, x: np.matmul(np.swapaxes(empty, 1, 2), empty).sum(axis=1) + x,
        lambda np, empty, x: joined([empty, np.expand_dims(x, 1)]),
        lambda np, empty, x: joined(list(np.array_split(x, 5, axis=1))[::-1]),
        lambda np, empty, x: np.sum(np.sum(x), axis=0) + x,
    ],
)
def test_empty_tensors_and_scalars_inside_a_region(build):
    b = Builder()
    with mx.np_shape(True):
        empty, x = (b.input(shape).as_np_ndarray() for shape in ((2, 0, 3), (2, 3)))
        model = b.model(build(sym.np, empty, x).as_nd_ndarray() * 2)
        optimized, reasons = model.optimized("onednn_ext", {"select": "all"})
        assert ops(optimized.symbol) == ["_onednn_ext"], reasons
        assert_close(optimized.run(), model.reference())


def test_attribute_spellings_give_one_result():
    b = Builder()
    model = b.model(b.conv(b.input((1, 3, 6, 6)), no_bias=True))
    expected = model.run()
    for kernel, flag in [("(3,3)", "true"), ("[3,3]", "1"), ("(3L, 3L)", "True")]:
        graph = runtime.to_graph(model.symbol)
        graph.nodes[-1].attrs.update(kernel=kernel, no_bias=flag, stride="()", layout="None")
        graph.nodes[1].attrs.update(graph.nodes[-1].attrs)  # as old files have it
        optimized, _ = replace(model, symbol=runtime.to_symbol(graph)).optimized("onednn_ext", {})
        assert ops(optimized.symbol) == ["_onednn_ext"]
        assert np.allclose(optimized.run()[0], expected[0], atol=1e-5)
