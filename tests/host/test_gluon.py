import copy
import gc
import os
import pickle
import weakref

import mxnet as mx
import numpy as np
import pytest
from helpers import (
    assert_close,
    native_calls,
    only_v1,
    only_v2,
    ops,
    python,
    sample,
    small_net,
    symbol_of,
)

import subgraph_ext
from subgraph_ext.host import runtime


@pytest.fixture
def compiled():
    net, x = small_net()
    expected = net(x).asnumpy()
    net.optimize_for(x, backend="onednn_ext")
    return net, x, expected


def test_one_call_makes_one_frozen_region(compiled):
    net, x, expected = compiled
    before = native_calls()
    assert_close(net(x), expected)
    assert native_calls() == before + 1 and type(net(x)) is type(x)
    assert ops(symbol_of(net)) == ["_onednn_ext"] and len(symbol_of(net).list_inputs()) == 2


def test_new_batch_and_image_sizes_just_work(compiled):
    original, _ = small_net()
    for shape in [(1, 3, 3, 3), (5, 3, 40, 17), (1, 3, 3, 3)]:
        assert_close(compiled[0](sample(*shape)), original(sample(*shape)))


@only_v1
def test_hybridize_takes_a_backend_and_finishes_deferred_initialisation():
    net = mx.gluon.nn.Conv2D(4, 3, activation="relu")
    net.initialize()
    net.hybridize(backend="onednn_ext")
    y = net(sample(1, 3, 8, 8))
    assert ops(symbol_of(net)) == ["_onednn_ext"]
    net.hybridize(False)
    assert_close(y, net(sample(1, 3, 8, 8)))


def test_an_export_holds_each_weight_once_and_runs_in_a_new_process(tmp_path):
    net, x = small_net()
    net.hybridize()
    np.savez(tmp_path / "io.npz", x=x.asnumpy(), y=net(x).asnumpy())
    net.export(str(tmp_path / "plain"))
    net.optimize_for(x, backend="onednn_ext")
    net.export(str(tmp_path / "model"))
    assert os.path.getsize(tmp_path / "model-0000.params") <= 1.1 * os.path.getsize(
        tmp_path / "plain-0000.params"
    )
    python(
        """
        import mxnet as mx, numpy as np
        from helpers import *
        net = mx.gluon.SymbolBlock.imports("model-symbol.json", "data", "model-0000.params")
        io = np.load("io.npz")
        assert_close(net(runtime.to_ndarray(io["x"])), io["y"])
        assert native_calls() == 1 and all(p._grad is None for p in net.collect_params().values())
        """,
        cwd=tmp_path,
    )


def test_a_later_hybridize_keeps_the_optimization(compiled):
    net, x, expected = compiled
    net.hybridize(static_alloc=True)
    assert_close(net(x), expected)
    assert ops(symbol_of(net)) == ["_onednn_ext"]


def test_options_do_not_carry_over_and_clear_starts_afresh():
    net, x = small_net()
    net.optimize_for(x, backend="onednn_ext", mode="library")
    assert ops(symbol_of(net)).count("_onednn_ext") == 4
    net.optimize_for(x, backend="onednn_ext", clear=True)
    assert ops(symbol_of(net)) == ["_onednn_ext"]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (
            {"backend": "onednn_exr"},
            ValueError,
            "no backend 'onednn_exr'.*onednn_ext, onednn_ext_property",
        ),
        ({"frezee": False}, ValueError, "no option 'frezee'.*freeze"),
        ({"freeze": "maybe"}, TypeError, "'freeze' must be of type bool"),
        ({"threads": 2.5}, TypeError, "'threads' must be of type int"),
        ({"threads": -1}, ValueError, "0 to 1024"),
        ({"layout": "nchw"}, ValueError, "'layout' must be one of"),
        ({"backend": "onednn_ext_property", "freeze": True}, ValueError, "keeps weights as inputs"),
    ],
)
def test_bad_arguments_are_named_and_lose_nothing(compiled, arguments, error, message):
    net, x, expected = compiled
    with pytest.raises(error, match=message):
        net.optimize_for(x, **{"backend": "onednn_ext", "clear": True, **arguments})
    assert_close(net(x), expected)
    assert ops(symbol_of(net)) == ["_onednn_ext"]


def test_changing_a_frozen_parameter_raises(compiled, tmp_path):
    net, x, expected = compiled
    weight, copied = net[0].weight, copy.deepcopy(net)
    net.save_parameters(str(tmp_path / "saved"))
    changes = [
        lambda: weight.set_data(weight.data() * 2),
        lambda: net.load_parameters(str(tmp_path / "saved")),
        lambda: net.initialize(force_reinit=True),
        lambda: mx.gluon.Trainer(net.collect_params(), "sgd").step(1),
        lambda: weight.data().__setitem__(slice(None), 0),
        lambda: weight.data()[0].__setitem__(slice(None), np.ones(weight.shape[1:])),
        lambda: (weight.data() * 2).copyto(weight.data()),
        lambda: mx.nd.zeros(weight.shape, out=weight.data().as_nd_ndarray()),
        lambda: copied[0].weight.data().__setitem__(0, 1),
    ]
    for change in changes:
        with pytest.raises(
            RuntimeError, match=r"parameter '\w+'.*hybridize\(False\).*freeze=False"
        ):
            change()
    with pytest.raises(ValueError, match="readonly"):
        weight.data().__imul__(2)
    assert_close(net(x), expected)
    net.hybridize(False)
    changes[0]()
    assert not np.allclose(net(x).asnumpy(), expected)


def test_a_block_on_several_devices_runs_on_each_and_exports(tmp_path):
    net, x = small_net()
    expected = net(x).asnumpy()
    devices = [mx.cpu(index) for index in range(3)]
    for param in net.collect_params().values():
        (param.reset_device if runtime.IS_V2 else param.reset_ctx)(devices)
    net.optimize_for(x, backend="onednn_ext")
    assert ops(symbol_of(net)) == ["_onednn_ext"]
    for device in devices:
        assert_close(net(x.copyto(device)), expected)
    net.export(str(tmp_path / "model"))
    assert_close(subgraph_ext.load(tmp_path / "model")(x), expected)


@only_v2
def test_sharing_other_parameters_undoes_the_optimization_and_says_so(compiled):
    net, x, _ = compiled
    other, _ = small_net()
    other[0].weight.set_data(other[0].weight.data() * 2)
    with pytest.warns(RuntimeWarning, match="undoes its optimization"):
        net.share_parameters(other.collect_params())
    assert_close(net(x), other(x))


def test_a_new_block_saves_and_loads_its_parameters(tmp_path):
    net, x = small_net()
    fast = subgraph_ext.optimize(net, x)
    fast.save_parameters(str(tmp_path / "saved"))
    fast.load_parameters(str(tmp_path / "saved"))
    assert_close(fast(x), net(x))


@pytest.mark.parametrize("input_gradient", [False, True])
def test_training_warns_and_backward_raises(compiled, input_gradient):
    net, x, expected = compiled
    if input_gradient:
        x.attach_grad()
    with pytest.warns(RuntimeWarning, match="training mode.*frozen"), mx.autograd.record():
        y = net(x)
    with pytest.raises(mx.MXNetError, match="backward through a region"):
        y.backward()
    assert_close(net(sample(*x.shape)), expected)


def in_training_mode(block, x):
    with mx.autograd.train_mode():
        return block(x).asnumpy()


def round_a(layer):
    net, x = mx.gluon.nn.HybridSequential(), sample(6, 4)
    net.add(mx.gluon.nn.Dense(40), layer, mx.gluon.nn.Dense(3))
    net.initialize()
    net.hybridize()
    return net, x


def test_training_mode_uses_the_batchs_statistics_and_keeps_the_frozen_ones():
    net, x = round_a(mx.gluon.nn.BatchNorm())
    in_training, in_inference = in_training_mode(net, x), net(x).asnumpy()
    net.optimize_for(x, backend="onednn_ext")
    with pytest.warns(RuntimeWarning, match="does not update '.*running_mean"):
        assert_close(in_training_mode(net, x), in_training)
    net.hybridize(False)
    assert_close(net(x), in_inference)


def test_training_mode_drops_units_or_says_that_it_cannot():
    net, x = round_a(mx.gluon.nn.Dropout(0.5))
    with pytest.raises(RuntimeError, match="cannot run in training mode"):
        in_training_mode(subgraph_ext.optimize(net, x), x)
    assert_close(in_training_mode(subgraph_ext.optimize(net[0], x), x), net[0](x))
    net.optimize_for(x, backend="onednn_ext")
    assert (in_training_mode(net, x) != in_training_mode(net, x)).any()


def test_a_head_trains_on_a_frozen_body(compiled):
    body, x, _ = compiled
    head = mx.gluon.nn.Dense(1, in_units=5)
    head.initialize()
    features = body(x)
    with mx.autograd.record():
        y = head(features)
    y.backward()
    assert_close(head.weight.grad(), features.asnumpy().sum(0, keepdims=True))


def test_a_cast_undoes_the_optimization_and_says_so(compiled):
    net, x, expected = compiled
    with pytest.warns(RuntimeWarning, match="undoes its optimization"):
        net.cast("float64")
    assert_close(net(x.astype("float64")), expected)


@pytest.mark.parametrize(
    "options", [{"backend": "onednn_ext", "freeze": False}, {"backend": "onednn_ext_property"}]
)
def test_live_weights_are_packed_again_only_when_they_change(options):
    (net, x), (stock, _) = small_net(), small_net()
    net.optimize_for(x, **options)
    assert ops(symbol_of(net)) == ["_onednn_ext"]
    for change in (
        lambda n: n[3].weight.set_data(n[3].weight.data() * 2),
        lambda n: n[1].running_mean.data().__iadd__(1),
    ):
        assert_close(net(x), stock(x))
        misses = subgraph_ext.cache_info()["misses"]
        assert_close(net(x), stock(x))
        assert subgraph_ext.cache_info()["misses"] == misses
        change(net), change(stock)
    assert_close(net(x), stock(x))
    for value in (0.1, 0.2, 0.3):  # new arrays, with the old versions and often the old addresses
        for each in (net, stock):
            each[6].weight.initialize(mx.init.Constant(value), force_reinit=True)
        assert_close(net(x), stock(x))


def test_a_block_with_live_weights_still_trains():
    (net, x), (stock, _) = small_net(), small_net()
    net.optimize_for(x, backend="onednn_ext", freeze=False)
    for each in (net, stock):
        with mx.autograd.record(train_mode=False):
            y = each(x)
        y.backward()
        mx.gluon.Trainer(each.collect_params(), "sgd").step(1)
    assert_close(net(x), stock(x))


def test_optimize_leaves_the_original_and_keeps_nothing_of_it():
    net, x = small_net()
    expected = net(x).asnumpy()
    fast = subgraph_ext.optimize(net, x)
    assert not net._active and not net._cached_graph
    net[0].weight.set_data(net[0].weight.data() * 0)
    original = weakref.ref(net[0].weight)
    del net
    gc.collect()
    assert original() is None
    assert [param._grad for param in fast.collect_params().values()] == [None]

    class Outer(mx.gluon.Block):
        def forward(self, x):
            return self.inner(x * 1) + 1

    outer = Outer()
    outer.inner = fast
    assert_close(outer(x), expected + 1)


@only_v1
def test_compiled_blocks_nest_in_a_hybridized_parent():
    (first, x), (second, _) = small_net(1), small_net(2)
    expected = mx.nd.concat(first(x), second(x))
    parent = mx.gluon.contrib.nn.HybridConcurrent(axis=1)
    parent.add(subgraph_ext.optimize(first, x), subgraph_ext.optimize(second, x))
    parent.hybridize()
    assert_close(parent(x), expected)


@pytest.mark.parametrize("in_place", [False, True])
def test_compiled_blocks_pickle(compiled, in_place, tmp_path):
    net, x, expected = compiled
    net = net if in_place else subgraph_ext.optimize(net, x)
    net(x).wait_to_read()
    assert_close(copy.deepcopy(net)(x), expected)
    (tmp_path / "pickled").write_bytes(pickle.dumps((net, x.asnumpy(), expected)))
    python(f"""
        import pickle
        net, x, expected = pickle.load(open({str(tmp_path / "pickled")!r}, "rb"))
        from helpers import *
        assert_close(net(runtime.to_ndarray(x)), expected)
        assert native_calls() == 1
    """)


def test_other_dtypes_stay_with_mxnet():
    net, x = small_net()
    net.cast("float64")
    x = x.astype("float64")
    expected = net(x).asnumpy()
    assert "float64, not float32" in subgraph_ext.explain(net, x)["left"][0]["reason"]
    net.optimize_for(x, backend="onednn_ext")
    assert "_onednn_ext" not in ops(symbol_of(net))
    assert_close(net(x), expected)


def test_the_hosts_own_backend_still_works():
    net, x = small_net()
    expected = net(x).asnumpy()
    net.optimize_for(x, backend="ONEDNN" if runtime.IS_V2 else "MKLDNN")
    assert_close(net(x), expected)
    assert any(op.startswith("_sg_") for op in ops(symbol_of(net)))
