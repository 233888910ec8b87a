"""Models that MXNet has already fused or quantized."""

from dataclasses import replace

import mxnet as mx
import numpy as np
import pytest
from helpers import assert_close, only_v1, only_v2, ops, ops_left, python, real_model, sample
from int8_models import decibels, fused_by_mxnet, layers, precisions, quantized_by_mxnet
from reach import plan_steps

import subgraph_ext
from subgraph_ext.accuracy import signal_to_noise
from subgraph_ext.api.model import as_model
from subgraph_ext.host import runtime
from subgraph_ext.testing.builder import Builder

sym = mx.sym
pytestmark = pytest.mark.filterwarnings("ignore:Cannot decide type", "ignore:register_op_hook")


def taken(model, **options):
    fast = model.optimized("onednn_ext", options)[0]
    assert ops_left(fast.symbol) == []
    return fast


def relu(x):
    return sym.Activation(x, act_type="relu")


def convolutional():
    b = Builder()
    x = relu(b.batch_norm(b.conv(b.input((2, 3, 16, 14)), no_bias=True), fix_gamma=False))
    x = b.conv(sym.Pooling(x, kernel=(2, 2), stride=(2, 2), pool_type="max"))
    x = x + b.batch_norm(b.conv(sym.clip(b.conv(x, num_group=16), 0, 6)))
    x = b.conv(relu(b.batch_norm(x, fix_gamma=False))) + x
    x = sym.concat(relu(b.conv(x)), relu(b.conv(x, 8, (1, 1))))
    x = sym.flatten(sym.Pooling(x, kernel=(3, 3), pool_type="avg"))
    return b.model(b.dense(relu(b.dense(x, 40)), 10))


def never_saturating():
    """Without VNNI, MXNet adds neighbouring products in 16 bits. Here one of each two is zero."""
    model = convolutional()
    for name, array in list(model.params.items()):
        if array.ndim > 1 and array.shape[1] > 3:
            weight = array.asnumpy() * np.float32(2**0.5)
            weight[:, 1::2] = 0
            model.params[name] = runtime.to_ndarray(weight)
    return model


def sums():
    b = Builder()
    x = b.conv(b.input((2, 8, 9, 9)))
    y = relu(b.conv(sym.LeakyReLU(b.conv(x))) + x)
    z = sym.elemwise_add(y, x)
    return b.model(b.dense(sym.elemwise_mul(x, b.conv(x)), 24), b.conv(z) + z)


def dense_sum():
    """MXNet 1.9 crashes as it quantizes this, and 2.0 gives the sum the range of the layer alone."""
    b = Builder()
    rows = b.dense(b.input((8, 40)), 24)
    return b.model(b.dense(sym.tanh(b.dense(rows, 24)) * 100, 24) + rows)


def interleaved_attention():
    b = Builder()
    x = sym.Embedding(b.indices((2, 9), 0, 49), b.weight((50, 32)), 50, 32)
    x = b.dense(sym.swapaxes(x, 0, 1), 96, False)
    weights = sym.softmax(sym.contrib.interleaved_matmul_selfatt_qk(x, heads=4))
    mixed = sym.contrib.interleaved_matmul_selfatt_valatt(x, weights, heads=4)
    return b.model(b.dense(sym.LeakyReLU(b.dense(mixed, 40, False), act_type="gelu"), 8, False))


def split_attention():
    class Attention(mx.gluon.HybridBlock):
        def __init__(self):
            super().__init__()
            self.first, self.last = (mx.gluon.nn.Dense(n, flatten=False) for n in (96, 16))

        def forward(self, x):
            parts = (mx.npx.reshape(y, (-2, -2, 4, -1)) for y in mx.np.split(self.first(x), 3, -1))
            query, key, value = (mx.np.swapaxes(each, 1, 2) for each in parts)
            weights = mx.npx.softmax(mx.npx.batch_dot(query, key, transpose_b=True))
            mixed = mx.npx.batch_dot(weights, value).transpose((0, 2, 1, 3))
            y = self.last(mx.npx.reshape(mixed, (-2, -2, -1)))
            return mx.npx.batch_dot(y, mx.npx.reshape(y.transpose((0, 2, 1)), (-2, -2, -1)))

    mx.random.seed(0)
    net, x = Attention(), sample(2, 9, 32)
    net.initialize(mx.init.Xavier())
    net(x)
    return as_model(net, [x])


MODELS = [convolutional, sums, interleaved_attention]
MODELS += [pytest.param(make, marks=only_v2) for make in (dense_sum, split_attention)]


@pytest.mark.parametrize("make", MODELS)
def test_a_fused_model_is_taken_whole_and_exactly(make):
    model = make()
    fused = fused_by_mxnet(model)
    assert any(op.startswith("_sg_") for op in ops(fused.symbol))
    for freeze in (True, False):
        assert_close(taken(fused, freeze=freeze).run(), model.reference())
    assert_close(fused.optimized("onednn_ext_property", {})[0].run(), model.reference())
    calibrated = taken(fused, precision="int8", calibration=[fused.samples])
    assert set(precisions(calibrated)) == {"int8"}
    assert min(map(signal_to_noise, calibrated.run(), model.reference())) > 25


@pytest.mark.parametrize("make", MODELS)
@pytest.mark.parametrize(
    "options",
    [{"quantize_mode": "smart"}, {}, {"quantize_granularity": "channel-wise"}],
    ids=["smart", "full", "by channel"],
)
def test_a_quantized_model_is_taken_whole_and_is_close_to_the_original(make, options):
    model = make()
    theirs = quantized_by_mxnet(model, **options)
    fast = taken(theirs)
    assert precisions(fast).count("float32") <= ops(theirs.symbol).count("Embedding")
    assert min(map(signal_to_noise, fast.run(), model.reference())) > 25


def test_its_own_ranges_hold():
    """Beyond them both saturate, and float32 does not."""
    model = never_saturating()
    theirs = quantized_by_mxnet(model)
    fast = taken(theirs)
    kinds = [step["kind"] for step in plan_steps(fast)]
    assert "conv" not in kinds and kinds.count("byte_conv") >= 5
    x = sample(3, 3, 16, 14, seed=1) * 5
    larger = replace(theirs, samples=dict.fromkeys(theirs.inputs, x))
    exact = replace(model, samples=dict.fromkeys(model.inputs, x))
    assert decibels(fast, larger) > 20 > 10 > signal_to_noise(*larger.run(), *exact.reference())


def test_it_states_its_tolerance_and_is_saved_small(tmp_path):
    model = never_saturating()
    theirs = quantized_by_mxnet(model)
    theirs.save(tmp_path / "theirs")
    (x,) = theirs.samples.values()
    report = subgraph_ext.check(tmp_path / "theirs", x)
    assert report["ok"] and 1e-4 < report["error"] < 0.1 < report["tolerance"]
    block = subgraph_ext.load(tmp_path / "theirs")
    block.optimize_for(x, backend="onednn_ext")
    block.export(str(tmp_path / "ours"))
    np.testing.assert_array_equal(
        subgraph_ext.load(tmp_path / "ours")(x).asnumpy(), *taken(theirs).run()
    )
    sizes = [(tmp_path / f"{name}-0000.params").stat().st_size for name in ("ours", "theirs")]
    assert sizes[0] < 0.7 * sizes[1]


def test_layers_that_were_left_in_float32_stay_so_unless_asked():
    dense = f"_sg_{'onednn' if runtime.IS_V2 else 'mkldnn'}_fully_connected"
    theirs = quantized_by_mxnet(convolutional(), exclude_operators=[dense])
    assert [layer.reason for layer in layers(taken(theirs))[-3:]] == [
        "",
        *["the model has it in float32"] * 2,
    ]
    assert set(precisions(taken(theirs, precision="int8"))) == {"int8"}
    assert precisions(taken(theirs, precision="int8", exclude="p0_weight"))[0] == "float32"


def test_without_ranges_only_the_weights_of_convolutions_are_known():
    model = convolutional()
    fast = taken(quantized_by_mxnet(model, calib_mode="none", quantize_mode="smart"))
    assert "the model gives its input no range" in [layer.reason for layer in layers(fast)]
    assert signal_to_noise(*fast.run(), *model.reference()) > 25


def test_a_wide_clip_is_not_taken_for_a_range():
    b = Builder()
    model = b.model(b.conv(mx.sym.clip(b.conv(b.input((2, 8, 9, 9))), -1e4, 1e4)))
    fast = quantized_by_mxnet(model, calib_mode="none").optimized("onednn_ext", {})[0]
    assert signal_to_noise(fast.run()[0], model.reference()[0]) > 30


@only_v1
def test_a_symbol_that_was_quantized_without_fusion(monkeypatch):
    monkeypatch.setenv("MXNET_SUBGRAPH_BACKEND", "NONE")  # or MXNet calibrates the fused graph
    b = Builder()
    x = b.input((2, 8, 9, 9), abs(sample(2, 8, 9, 9).asnumpy()))
    model = b.model(b.dense(relu(b.batch_norm(b.conv(x), fix_gamma=False)), 10))
    aux = {name: model.params.pop(name) for name in model.symbol.list_auxiliary_states()}
    symbol, *params = mx.contrib.quantization.quantize_model(
        model.symbol, model.params, aux, ("x0",), (), calib_mode="naive", quantized_dtype="auto",
        calib_data=mx.io.NDArrayIter(model.samples, batch_size=2), logger=None,
    )  # fmt: skip
    assert {"_contrib_quantized_conv", "_contrib_requantize"} <= set(ops(symbol))
    fast = taken(as_model(symbol, [model.samples], {**params[0], **params[1]}))
    model.params.update(aux)
    assert set(precisions(fast)) == {"int8"} and decibels(fast, model) > 25


def test_a_quantized_batch_norm_ignores_fix_gamma_as_in_mxnet():
    b = Builder()
    x = sym.Pooling(b.conv(b.input((2, 8, 9, 9))), kernel=(2, 2), pool_type="max")
    theirs = quantized_by_mxnet(b.model(b.conv(b.batch_norm(x, fix_gamma=True))))
    theirs.params["p2_gamma"][:] = 0.5
    assert decibels(taken(theirs), theirs) > 25


def test_what_cannot_be_rounded_our_way_stays_with_mxnet_with_all_before_it():
    theirs = quantized_by_mxnet(convolutional())
    graph = runtime.to_graph(theirs.symbol)
    graph.outputs.append(subgraph_ext.Ref(next(n for n in graph.nodes if "pooling" in n.op)))
    showing = replace(theirs, symbol=runtime.to_symbol(graph, like=theirs.symbol))
    b = Builder()
    rounded = sym.contrib.quantize_v2(b.conv(b.input((1, 8, 6, 6))), out_type="int8")
    rounding = b.model(b.conv(sym.contrib.dequantize(*rounded)))
    for model, options, reason in (
        (theirs, {"freeze": False}, "only a model with frozen weights"),
        (showing, {}, "its integers are an output"),
        (rounding, {}, "it rounds for no quantized layer"),
    ):
        fast, reasons = model.optimized("onednn_ext", options)
        assert any(reason in each for each in reasons.values())
        assert ops(fast.symbol).count("_onednn_ext") == (model is rounding)
        assert ops(fast.symbol)[:3] == ops(model.symbol)[:3]
        assert_close(fast.run(), model.run())


@pytest.mark.filterwarnings("ignore:MXNET_SUBGRAPH_BACKEND")
def test_mxnet_subgraph_backend_takes_a_fused_model_and_leaves_a_quantized_one(tmp_path):
    model = convolutional()
    for name, theirs in (("fused", fused_by_mxnet(model)), ("int8", quantized_by_mxnet(model))):
        theirs.save(tmp_path / name)
        np.savez(tmp_path / name, *(x.asnumpy() for x in model.samples.values()), *theirs.run())
    result = python(
        f"""
        import mxnet as mx, numpy as np
        from helpers import assert_close, native_calls, runtime
        for name in ("int8", "fused"):
            net = mx.gluon.SymbolBlock.imports(
                name + "-symbol.json", {theirs.inputs}, name + "-0000.params"
            )
            net.hybridize()
            x, y = np.load(name + ".npz").values()
            assert_close(net(runtime.to_ndarray(x)), y)
            assert bool(native_calls()) == (name == "fused")
        """,
        cwd=tmp_path,
        MXNET_SUBGRAPH_BACKEND="onednn_ext",
    )
    assert "only a model with frozen weights" in result.stderr


@pytest.mark.parametrize("name", ["mobilenet_int8", "ssd_mobilenet_int8"])
def test_gluoncvs_quantized_models(name):
    """Random weights use little of the trained ranges, so both sides round coarsely."""
    theirs = real_model(name, variable="SUBGRAPH_EXT_MORE_MODELS")
    fast = taken(theirs)
    # The first one's input has no range.
    assert (
        precisions(fast).count("int8") == sum(op.endswith("_conv") for op in ops(theirs.symbol)) - 1
    )
    (unrounded,) = taken(theirs, precision="int8", exclude="*").run()
    ours, mxnets = (signal_to_noise(*each.run(), unrounded) for each in (fast, theirs))
    assert mxnets > 12 and ours > mxnets - 3
