import mxnet as mx
import pytest
from helpers import assert_close, bind, only_v1, ops, ops_left

from subgraph_ext.host import runtime
from subgraph_ext.testing.builder import Builder
from subgraph_ext.testing.hard_graphs import hard_graph


def dicts(model, with_samples=True):
    arrays = {
        name: array.as_nd_ndarray()
        for name, array in (model.arrays if with_samples else model.params).items()
    }
    aux = {name: arrays.pop(name) for name in model.symbol.list_auxiliary_states()}
    return arrays, aux


@pytest.mark.parametrize("with_samples", [False, True])
def test_consumed_args_and_aux_leave_the_callers_dicts(with_samples):
    model = hard_graph("intermediate_as_output")
    args, aux = dicts(model, with_samples)
    symbol = model.symbol.optimize_for("onednn_ext", args, aux)
    assert aux == {} and [name for name in args if name != "x0"] == symbol.list_inputs()[1:]
    assert symbol.list_outputs() == model.symbol.list_outputs() and ops_left(symbol) == []
    assert_close(bind(symbol, {**model.samples, **args}).forward(), model.run())


@pytest.mark.parametrize("with_samples", [False, True])
def test_an_input_in_a_weights_place_is_not_frozen(with_samples):
    model = hard_graph("input_as_weight")
    assert {"x0", "x1"} < set(
        model.symbol.optimize_for("onednn_ext", *dicts(model, with_samples)).list_inputs()
    )


def test_a_dict_from_a_params_file_keeps_its_prefixes():
    model = hard_graph("intermediate_as_output")
    args, aux = dicts(model, with_samples=False)
    saved = {f"arg:{name}": args[name] for name in args} | {
        f"aux:{name}": aux[name] for name in aux
    }
    symbol = model.symbol.optimize_for("onednn_ext", saved)
    ((key, frozen),) = saved.items()
    assert key == f"arg:{symbol.list_inputs()[1]}"
    assert_close(bind(symbol, {**model.samples, key[4:]: frozen}).forward(), model.run())


def test_an_input_named_like_a_weight_is_not_frozen():
    b = Builder()
    model = b.model(b.conv(b.input((1, 3, 5, 5))))
    symbol = model.symbol.optimize_for("onednn_ext", *dicts(model), inputs=["x0", "p0_weight"])
    assert symbol.list_inputs()[:2] == ["x0", "p0_weight"] and "p1_bias" not in symbol.list_inputs()


def test_a_weight_that_mxnet_needs_stays_and_is_not_copied():
    model = hard_graph("shared_weight")
    args, aux = dicts(model)
    model.symbol.optimize_for("onednn_ext", args, aux)
    assert "p2_weight" in args and "p0_weight" not in args
    assert sum(each.size for each in args.values()) < 1.1 * sum(
        each.size for each in model.arrays.values()
    )


def test_without_arrays_the_weights_stay_inputs():
    model = hard_graph("intermediate_as_output")
    for symbol in (
        model.symbol.optimize_for("onednn_ext"),
        model.symbol.get_backend_symbol("onednn_ext_property"),
    ):
        assert "_onednn_ext" in ops(symbol) and symbol.list_inputs() == model.symbol.list_inputs()
        assert symbol.list_auxiliary_states() == model.symbol.list_auxiliary_states()
        assert_close(runtime.run_unfused(symbol, model.arrays), model.run())


def test_a_missing_or_misshapen_weight_is_named_and_nothing_is_lost():
    model = hard_graph("default_attributes")
    args, aux = dicts(model)
    args["p0_weight"] = args["p0_weight"][:, :8]
    with pytest.raises(
        ValueError, match=r"'p0_weight' has shape \(16, 8, 3, 3\).*needs \(16, 16, 3, 3\)"
    ):
        model.symbol.optimize_for("onednn_ext", args, aux)
    del args["p0_weight"]
    with pytest.raises(ValueError, match="weight 'p0_weight' is missing"):
        model.symbol.optimize_for("onednn_ext", args, aux)
    assert len(args) == 4 and len(aux) == 2


def test_pending_writes_are_waited_for():
    model = hard_graph("one_tensor_twice")
    args, aux = dicts(model)
    slow = mx.nd.ones((1500, 1500))
    args["p1_bias"][:] = mx.nd.dot(slow, slow)[0, :16]
    symbol = model.symbol.optimize_for("onednn_ext", args, aux)
    assert_close(runtime.run_unfused(symbol, args), model.run())


def test_a_region_takes_a_sparse_input():
    x, w = mx.sym.var("x", stype="csr"), mx.sym.var("w_weight")
    y = mx.sym.FullyConnected(mx.sym.dot(x, w), num_hidden=2, no_bias=True, name="fc")
    args = {
        "x": mx.nd.eye(3).tostype("csr"),
        "w_weight": mx.nd.ones((3, 4)),
        "fc_weight": mx.nd.ones((2, 4)),
    }
    symbol = y.optimize_for("onednn_ext", args)
    assert ops(symbol) == ["_onednn_ext"]
    assert (runtime.run_unfused(symbol, args)[0].asnumpy() == 4).all()


def test_a_model_for_a_gpu_stays_with_mxnet():
    symbol = hard_graph("one_tensor_twice").symbol
    assert ops(symbol.optimize_for("onednn_ext", ctx=mx.gpu())) == ops(symbol)


@only_v1
def test_a_frozen_model_with_a_training_head_runs_in_a_module():
    b = Builder()
    scores = b.dense(b.conv(b.input((2, 3, 5, 5))), 4)
    model = b.model(mx.sym.softmax(scores))
    args, aux = dicts(model, with_samples=False)
    symbol = mx.sym.SoftmaxOutput(scores, name="softmax").optimize_for("onednn_ext", args, aux)
    assert ops(symbol) == ["_onednn_ext"]
    module = mx.mod.Module(symbol, data_names=["x0"], label_names=None)
    module.bind([("x0", (2, 3, 5, 5))], for_training=False)
    module.set_params(args, aux, allow_missing=True)
    module.forward(mx.io.DataBatch([model.samples["x0"]]))
    assert_close(module.get_outputs(), model.run())


def test_an_executor_does_not_skip_dropout_in_silence(classic):
    b = Builder()
    model = b.model(mx.sym.Dropout(b.dense(b.input((2, 4)), 4)))
    optimized, _ = model.optimized("onednn_ext", {})
    with pytest.raises(RuntimeError, match="cannot run in training mode"):
        bind(optimized.symbol, optimized.arrays).forward(is_train=True)


def test_nor_does_a_bare_cached_op(classic):
    b = Builder()
    model = b.model(mx.sym.Dropout(b.dense(b.input((2, 4)), 4)))
    optimized, _ = model.optimized("onednn_ext", {})
    op = mx.nd.CachedOp(optimized.symbol)
    arrays = [optimized.arrays[name] for name in optimized.symbol.list_inputs()]
    assert_close([op(*arrays)], model.run())
    with mx.autograd.train_mode(), pytest.raises(RuntimeError, match="cannot run in training"):
        op(*arrays)
    with mx.autograd.record(), pytest.warns(RuntimeWarning, match="computes as in inference"):
        assert_close([op(*arrays)], model.run())
