"""MXNET_SUBGRAPH_BACKEND."""

import os

import mxnet as mx
import numpy as np
import pytest
from helpers import assert_close, bind, native_calls, numpy_of, only_v1, ops, python, small_net

from subgraph_ext.automatic import costs, hybridized
from subgraph_ext.host import runtime
from subgraph_ext.host.calling.caller import Caller
from subgraph_ext.host.patches import table
from subgraph_ext.testing.builder import Builder
from subgraph_ext.testing.hard_graphs import hard_graph

VARIABLE = "MXNET_SUBGRAPH_BACKEND"


@pytest.mark.parametrize("name", ["onednn_ext", "onednn_ext_property"])
def test_bind_partitions_one_model_after_another(monkeypatch, name):
    monkeypatch.setenv(VARIABLE, name)
    for model in map(
        hard_graph,
        ["activation_beside_its_source", "intermediate_as_output", "cycle_through_mxnet"],
    ):
        executor = bind(model.symbol, model.arrays)
        before = native_calls()
        assert_close(executor.forward(), model.run())
        assert native_calls() > before and "_onednn_ext" in ops(executor.get_optimized_symbol())
        assert list(executor.arg_dict) == model.symbol.list_arguments()
        assert list(executor.aux_dict) == model.symbol.list_auxiliary_states()
        for array in (model.params["p0_weight"], executor.arg_dict["p0_weight"]):
            array[:] = 0.01
        assert_close(executor.forward(), model.run())


@only_v1
def test_simple_bind_reshape_and_outputs_held_in_advance(monkeypatch):
    monkeypatch.setenv(VARIABLE, "onednn_ext")
    model = hard_graph("default_attributes")
    executor = model.symbol.simple_bind(mx.cpu(), x0=(4, 16, 9, 7))
    for name, array in model.params.items():
        {**executor.arg_dict, **executor.aux_dict}[name][:] = array
    smaller = executor.reshape(x0=(2, 16, 9, 7))
    held, before = smaller.outputs[0], native_calls()
    smaller.forward(x0=model.samples["x0"])
    assert_close(held, model.run())
    assert native_calls() == before + 1


def test_backward_after_an_inference_pass_has_the_right_gradients(monkeypatch):
    def gradient():
        model = hard_graph("default_attributes")
        grads = {"x0": mx.nd.zeros((2, 16, 9, 7))}
        executor = bind(
            model.symbol, {k: v.as_nd_ndarray() for k, v in model.arrays.items()}, args_grad=grads
        )
        executor.backward(executor.forward(is_train=False)[0].copy())
        return grads["x0"].asnumpy()

    expected, before = gradient(), native_calls()
    monkeypatch.setenv(VARIABLE, "onednn_ext")
    assert_close(gradient(), expected)
    assert expected.any() and native_calls() == before + 1


@only_v1
def test_a_module_trains_exactly_as_without_a_backend(monkeypatch):
    def fit():
        b = Builder()
        x = b.input((8, 3, 6, 6))
        model = b.model(mx.sym.SoftmaxOutput(b.dense(b.batch_norm(b.conv(x)), 3), name="softmax"))
        data = mx.io.NDArrayIter({"x0": model.samples["x0"]}, np.arange(8) % 3, batch_size=4)
        module = mx.mod.Module(model.symbol, data_names=["x0"])
        module.fit(
            data,
            data,
            num_epoch=2,
            arg_params=model.params,
            aux_params=model.params,
            allow_missing=True,
        )
        args, aux = module.get_params()
        return numpy_of([*args.values(), *aux.values()]), module.predict(data)

    weights, scores = fit()
    monkeypatch.setenv(VARIABLE, "onednn_ext")
    before = native_calls()
    own_weights, own_scores = fit()
    assert all(map(np.array_equal, own_weights, weights))
    assert_close(own_scores, scores)
    assert native_calls() == before + 6


def test_a_block_alternates_between_training_and_inference(monkeypatch):
    def run():
        net, x = small_net()
        net.hybridize()
        trainer, results = mx.gluon.Trainer(net.collect_params(), "sgd"), []
        for _ in range(3):
            results.append(net(x).asnumpy())
            with mx.autograd.record(train_mode=False):
                y = net(x)
            y.backward()
            trainer.step(2)
        return results, numpy_of([param.data() for param in net.collect_params().values()])

    results, weights = run()
    monkeypatch.setenv(VARIABLE, "onednn_ext")
    before = native_calls()
    own_results, own_weights = run()
    assert native_calls() == before + 3 and all(map(np.array_equal, own_weights, weights))
    assert_close(own_results, results)


@only_v1
@pytest.mark.parametrize(("name", "fused"), [("NONE", False), ("MKLDNN", True)])
def test_the_hosts_values_keep_their_meaning(monkeypatch, name, fused):
    monkeypatch.setenv(VARIABLE, name)
    model = hard_graph("default_attributes")
    found = ops(bind(model.symbol, model.arrays).get_optimized_symbol())
    assert found == (["_sg_mkldnn_conv"] if fused else ["Convolution", "BatchNorm"])


def test_a_misspelt_name_lists_the_known_ones(monkeypatch):
    model, (net, x) = hard_graph("one_tensor_twice"), small_net()
    net.hybridize()
    monkeypatch.setenv(VARIABLE, "onednn")
    for attempt in (lambda: bind(model.symbol, model.arrays), lambda: net(x)):
        with pytest.raises(
            ValueError, match=f"{VARIABLE}: there is no backend 'onednn'.*onednn_ext"
        ):
            attempt()


@only_v1
def test_a_module_script_that_nobody_edits():
    script = """
        import mxnet as mx
        symbol = mx.sym.Convolution(mx.sym.var("data"), kernel=(1, 1), num_filter=2, no_bias=True, name="c")
        module = mx.mod.Module(symbol, label_names=None)
        module.bind([("data", (1, 3, 2, 2))], for_training=False)
        for value in (1, 2):
            module.set_params({"c_weight": mx.nd.full((2, 3, 1, 1), value)}, {})
            module.forward(mx.io.DataBatch([mx.nd.ones((1, 3, 2, 2))]))
            print(module.get_outputs()[0].asnumpy().max())
        print(__import__("subgraph_ext").cache_info()["misses"])
    """
    import subgraph_ext

    result = python(
        script, MXNET_SUBGRAPH_BACKEND="onednn_ext", MXNET_EXT_LIBS=subgraph_ext.lib_path()
    )
    assert result.stdout.split() == ["3.0", "6.0", "2"]


def test_the_short_way_into_a_block_notices_all_that_gluon_would(monkeypatch):
    table.install_hooks(forward_block=hybridized.forward_block)
    net, x = small_net()
    expected = net(x)
    net.hybridize()
    monkeypatch.setenv(VARIABLE, "onednn_ext")
    before = native_calls()
    assert_close([net(x), net(x), net(x)], [expected] * 3)
    assert native_calls() == before + 3
    with mx.autograd.record(train_mode=False):
        assert_close(net(x), expected)
    with pytest.raises((ValueError, AssertionError), match="argument structure"):
        net([x, x])
    monkeypatch.setenv(VARIABLE, "NONE")
    assert_close(net(x), expected)
    assert native_calls() == before + 3
    monkeypatch.setenv(VARIABLE, "onednn_ext")
    net.initialize(mx.init.Zero(), force_reinit=True)
    assert not net(x).asnumpy().any()


@pytest.mark.parametrize("device", [mx.cpu(1), mx.Context("cpu_shared")])
def test_an_input_on_another_device_fares_as_in_mxnet(device, monkeypatch):
    table.install_hooks(forward_block=hybridized.forward_block)
    net, x = small_net()
    net.hybridize()

    def outcome():
        net(x).wait_to_read()
        try:
            return net(x.copyto(device)).shape
        except RuntimeError as error:
            return type(error)

    expected, before = outcome(), native_calls()
    monkeypatch.setenv(VARIABLE, "onednn_ext")
    assert [outcome(), outcome()] == [expected] * 2 and native_calls() == before + 2


def test_mxnets_calls_take_the_short_way_too(records, when_it_pays, monkeypatch):
    table.install_hooks(forward_block=hybridized.forward_block)
    monkeypatch.setattr(costs, "ORDINARY_NODES", 0)
    net, x = small_net()
    expected, before = net(x), native_calls()
    net.hybridize()
    assert_close([net(x), net(x)], [expected] * 2)
    net.initialize(mx.init.Zero(), force_reinit=True)
    assert not net(x).asnumpy().any() and not net(x).asnumpy().any() and native_calls() == before


@pytest.mark.slow
def test_mxnets_threads_stop_spinning_only_while_quick_calls_dominate(monkeypatch):
    for name in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT"):
        monkeypatch.delenv(name, raising=False)
    script = """
        import contextlib, pathlib, time
        import mxnet as mx
        from helpers import sample

        def is_calmed():
            for thread in pathlib.Path("/proc/self/task").iterdir():
                with contextlib.suppress(OSError):  # it has just ended
                    if (thread / "comm").read_text() == "subgraph_idle\\n":
                        return True
            return False

        net, x = mx.gluon.nn.Dense(512, in_units=512), sample(32, 512)
        net.initialize()
        net.hybridize()
        while not is_calmed():
            for _ in range(2000):
                net(x).wait_to_read()
        while is_calmed():
            time.sleep(0.1)
    """
    cpus = len(os.sched_getaffinity(0))
    python(script, MXNET_SUBGRAPH_BACKEND="onednn_ext", OMP_NUM_THREADS=cpus, timeout=60)


def test_a_graph_that_passes_an_input_through_needs_no_cached_op(classic, monkeypatch):
    a, b = (mx.sym.var(name, dtype="float32") for name in "ab")
    block = mx.gluon.SymbolBlock([b, mx.sym.dot(a, a), a], [a, b])

    def run():
        x, y = runtime.finished([mx.nd.ones((2, 2)), mx.nd.ones(3)])
        outputs = runtime.finished(block(x, y))
        y *= 5  # MXNet's output shares its memory
        return numpy_of(outputs)

    expected, before = run(), native_calls()
    monkeypatch.setenv(VARIABLE, "onednn_ext")
    monkeypatch.delattr(Caller, "_in_engine")
    assert_close(run(), expected)
    assert native_calls() == before + 1


def test_parts_of_a_graph_that_share_nothing_are_one_region(classic, monkeypatch):
    monkeypatch.setenv(VARIABLE, "onednn_ext")
    a, b = mx.sym.var("a"), mx.sym.var("b")
    arrays = {"a": mx.nd.ones((2, 2)), "b": mx.nd.ones(3)}
    executor, before = bind(mx.sym.Group([mx.sym.dot(a, a), b + 2]), arrays), native_calls()
    assert_close(executor.forward(), [np.full((2, 2), 2, "f"), np.full(3, 3, "f")])
    assert native_calls() == before + 1
    assert "_plus_scalar" not in ops(executor.get_optimized_symbol())
