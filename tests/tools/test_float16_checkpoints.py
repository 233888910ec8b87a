"""Checkpoints that were trained in float16 or with AMP compute in float32."""

import mxnet as mx
import numpy as np
import pytest
from helpers import assert_close, ops_left, small_net, symbol_of

import subgraph_ext
from subgraph_ext.api.model import Model, as_model
from subgraph_ext.host import runtime
from subgraph_ext.testing.builder import Builder
from subgraph_ext.tools.cli import main

S = mx.sym


def network(b, narrow, wide, joined):
    """`narrow` and `wide` cast, and `joined` brings two tensors to one dtype."""
    x = b.input((2, 3, 6, 6))
    weights = [b.weight(shape) for shape in [(4, 3, 3, 3), (5, 64)]]
    statistics = [b.weight((4,), role) for role in ("gamma", "beta", "mean", "var")]
    y = S.Convolution(narrow(x), narrow(weights[0]), kernel=(3, 3), num_filter=4, no_bias=True)
    y = S.relu(S.BatchNorm(y, *statistics))
    y = S.FullyConnected(y, narrow(weights[1]), num_hidden=5, no_bias=True)
    return S.elemwise_add(*joined(S.softmax(wide(y)), y))


def same(*tensors):
    return tensors if len(tensors) > 1 else tensors[0]


STYLES = {
    "throughout": (same, same, same),
    "cast": (
        lambda x: S.Cast(x, "float16") if x.name == "x0" else x,
        lambda x: S.Cast(x, "float32"),
        lambda a, b: (a, S.Cast(b, "float32")),
    ),
    "amp": (
        lambda x: S.amp_cast(x, "float16"),
        lambda x: S.amp_cast(x, "float32"),
        lambda *both: S.amp_multicast(*both, num_outputs=2),
    ),
}


@pytest.fixture(params=STYLES)
def checkpoint(request, tmp_path, classic):
    """Its prefix, an input that float16 holds, and the answer of the float32 network."""
    b, plain = Builder(), Builder()
    symbol, reference = network(b, *STYLES[request.param]), network(plain, same, same, same)
    halves = {name: each.astype("f2") for name, each in b.params.items() if "weight" in name}
    plain.params.update({name: each.astype("f") for name, each in halves.items()})
    plain.samples["x0"] = x = plain.samples["x0"].astype("f2").astype("f")
    params = {name: runtime.to_ndarray(each) for name, each in {**b.params, **halves}.items()}
    Model(symbol, params, ["x0"], {}).save(tmp_path / "half")
    return tmp_path / "half", x, plain.model(reference).run()


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_block_computes_in_float32(checkpoint, dtype):
    prefix, x, expected = checkpoint
    block = subgraph_ext.optimize(prefix, x.astype(dtype))
    assert ops_left(symbol_of(block)) == []
    for each in {dtype, "float32"}:
        assert_close(block(mx.nd.array(x, dtype=each)), expected)


@pytest.mark.parametrize("has_sample", [False, True])
def test_a_predictor_does(checkpoint, has_sample):
    prefix, x, expected = checkpoint
    predictor = subgraph_ext.Predictor(prefix, *[x.astype("f2")] * has_sample)
    assert_close([predictor(x), predictor(x.astype("f2"))], expected * 2)


def test_the_command_checks_and_saves_it(checkpoint, tmp_path):
    prefix, x, expected = checkpoint
    assert main(["optimize", str(prefix), str(tmp_path / "fast"), "--input", "1,3,6,6"]) == 0
    assert_close(subgraph_ext.serving.predictor.Predictor(tmp_path / "fast")(x), expected)


def test_it_exports(checkpoint, tmp_path):
    from onnx_plugin import onnxruntime

    prefix, x, expected = checkpoint
    subgraph_ext.export_onnx(prefix, tmp_path / "model.onnx", x.astype("f2"))
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_close(session.run(None, {"x0": x}), expected)


class Doubled(mx.gluon.nn.HybridSequential):
    """Not one of MXNet's own, so its graph is compared with calling it."""


def test_a_block_that_was_cast():
    (inner, x), net = small_net(), Doubled()
    net.add(inner)
    net.cast("float16")
    fast = subgraph_ext.optimize(net, half := x.astype("float16"))
    assert ops_left(symbol_of(fast)) == []
    assert any(each.data().dtype == np.float16 for each in net.collect_params().values())
    net.cast("float32")
    assert_close(fast(half), net(half.astype("float32")))
    mx.nd.waitall()


def test_rounding_to_float16_on_purpose_stays(classic):
    b = Builder()
    y = b.dense(S.Cast(S.Cast(b.input((2, 8)), "float16"), "float32"), 3)
    assert as_model(y, [b.samples], b.params).symbol is y


def test_without_a_sample_mxnet_need_not_infer_shapes(classic):
    weight, x = np.eye(4, dtype="f2"), np.array([[3, 1, 4, 2]], "f")
    scores = S.FullyConnected(S.var("x").astype("float16"), S.var("w"), num_hidden=4, no_bias=True)
    predictor = subgraph_ext.Predictor(S.sort(scores), params={"w": weight})
    assert_close(predictor(x), np.sort(x))
