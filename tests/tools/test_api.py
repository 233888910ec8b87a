"""Models in all their forms, through `optimize`, `load`, `Predictor` and the tools."""

import pickle

import mxnet as mx
import numpy as np
import pytest
from helpers import assert_close, only_v1, ops, sample, small_net, symbol_of

import subgraph_ext
from subgraph_ext.api.model import as_model
from subgraph_ext.checking.reference import evaluate
from subgraph_ext.host import runtime
from subgraph_ext.testing.builder import Builder, left_to_mxnet

S = mx.sym


class Nested(mx.gluon.HybridBlock):
    """Multiplies the two arrays among its arguments, wherever they are."""

    def _product(self, arguments):
        def leaves(value):
            if isinstance(value, (list, tuple)):
                return [leaf for each in value for leaf in leaves(each)]
            return [] if value is None else [value]

        a, b = leaves(arguments)
        return [(a * b + 1) * a - b, [a + b]]

    if runtime.IS_V2:

        def forward(self, *arguments):
            return self._product(arguments)
    else:

        def hybrid_forward(self, F, *arguments):
            return self._product(arguments)


@pytest.mark.parametrize(
    "nest",
    [
        lambda a, b: ([a, b],),
        lambda a, b: (([a], b),),
        lambda a, b: (a, [b]),
        lambda a, b: (None, a, b),
    ],
)
def test_arguments_in_lists(nest):
    a, b = sample(3, 4), sample(3, 4, seed=1)
    first, (second,) = Nested()(*nest(a, b))
    fast = subgraph_ext.optimize(Nested(), *nest(a, b))
    assert "_onednn_ext" in ops(symbol_of(fast))
    for block in (pickle.loads(pickle.dumps(fast)), fast, subgraph_ext.optimize(fast, *nest(a, b))):
        one, (other,) = block(*nest(a, b))
        assert_close([one, other], [first, second])
    assert_close(subgraph_ext.Predictor(Nested(), *nest(a, b))(*nest(a, b)), [first, second])
    assert subgraph_ext.check(Nested(), *nest(a, b))["ok"]


@only_v1
def test_a_parent_composes_a_block_that_takes_a_list():
    class Parent(mx.gluon.HybridBlock):
        def hybrid_forward(self, F, x):
            return self.child([x, x * 2])[0]

    x, parent = sample(3, 4), Parent()
    parent.child = subgraph_ext.optimize(Nested(), [x, x])
    parent.hybridize()
    assert_close(parent(x), Nested()([x, x * 2])[0])


@pytest.mark.parametrize("between", [lambda h: h, left_to_mxnet], ids=["one_region", "two"])
def test_zeros_that_take_their_size_from_a_later_node(classic, between):
    b = Builder()
    state = between(S.FullyConnected(S.zeros((0, 4)), b.weight((5, 4)), num_hidden=5, no_bias=True))
    model = b.model(S.tanh(b.dense(b.input((2, 3)), 5) + state))
    assert subgraph_ext.explain(model)["regions"] and subgraph_ext.check(model)["ok"]
    assert subgraph_ext.profile(model, repeats=1)["ms"] > 0
    assert_close(evaluate(model, float64=True), model.run())


LABEL = S.var("y")


@pytest.mark.parametrize(
    ("head", "inference"),
    [
        (lambda x: S.SoftmaxOutput(x, S.reshape(S.transpose(LABEL), -1)), S.softmax),
        (lambda x: S.SoftmaxOutput(x, S.argmax(LABEL * S.var("mask"), axis=1)), S.softmax),
        (lambda x: S.LogisticRegressionOutput(x, S.one_hot(LABEL, 3)), S.sigmoid),
        (lambda x: S.LinearRegressionOutput(x, S.FullyConnected(LABEL, num_hidden=3)), S.identity),
        (
            lambda x: S.Group(
                [S.SoftmaxOutput(x, each) for each in S.split(LABEL, 2, squeeze_axis=1)]
            ),
            lambda x: S.Group([S.softmax(x), S.softmax(x)]),
        ),
    ],
)
def test_a_label_behind_other_nodes_is_not_needed(classic, head, inference):
    b = Builder()
    scores = b.dense(b.input((2, 7)), 3)
    model = b.model(inference(scores))
    x = model.samples["x0"]
    for samples in ([x], [{"x0": x}]):
        assert_close(
            subgraph_ext.optimize(head(scores), *samples, params=model.params)(x), model.run()
        )


def test_choosing_outputs_drops_a_loss(classic, tmp_path):
    b = Builder()
    scores = S.relu(b.dense(b.input((2, 7)), 3), name="scores")
    model = b.model(scores)
    x = model.samples["x0"]
    loss = S.MakeLoss(S.square(S.FullyConnected(scores, num_hidden=3) - LABEL))
    training = S.Group([loss, S.BlockGrad(scores, name="seen")])
    with pytest.raises(ValueError, match="choose the outputs"):
        subgraph_ext.optimize(training, x, params=model.params)
    for outputs in ("scores", ["scores_output"], 1, "seen_output"):
        for samples in ([x], [x, x[:, :3]], [{"x0": x, "y": x[:, :3]}]):
            fast = subgraph_ext.optimize(training, *samples, params=model.params, outputs=outputs)
            assert_close(fast(x), model.run())
    with pytest.raises(ValueError, match=r"did you mean \['scores'"):
        subgraph_ext.explain(training, params=model.params, outputs="score")
    model.save(tmp_path / "model")
    assert subgraph_ext.load(tmp_path / "model", outputs="scores")(x).shape == (2, 3)


def test_choosing_among_a_blocks_outputs():
    a, b = sample(3, 4), sample(3, 4, seed=1)
    assert_close(subgraph_ext.optimize(Nested(), [a, b], outputs=1, select="all")([a, b]), a + b)


def test_options_reach_a_model_that_is_compiled_already(tmp_path):
    net, x = small_net()
    as_model(net, [x]).optimized("onednn_ext", {"threads": 2})[0].save(tmp_path / "model")
    for options, threads in (({}, 2), ({"threads": 3}, 3), ({"threads": 1, "layout": "nhwc"}, 1)):
        subgraph_ext.clear_cache()
        predictor = subgraph_ext.Predictor(tmp_path / "model", **options)
        assert_close(predictor(x), net(x))
        assert [key["threads"] for key in subgraph_ext.cache_info()["keys"]] == [threads]
    for option in ({"freeze": False}, {"mode": "library"}, {"tune": True}):
        with pytest.warns(RuntimeWarning, match=f"{next(iter(option))}=.* compiled already"):
            subgraph_ext.Predictor(tmp_path / "model", **option)


@pytest.mark.parametrize("with_samples", [True, False])
def test_a_predictor_keeps_integers(classic, with_samples):
    ids, table = np.array([[2, 0, 1]], np.int32), np.arange(12, dtype=np.float32).reshape(3, 4)
    x = S.var("ids")
    embedded = S.Embedding(x, S.var("table_weight"), input_dim=3, output_dim=4)
    symbol = S.Group([S.tanh(embedded), S.Cast(embedded, dtype="int32"), S.transpose(x) + 2**24])
    samples = [ids] if with_samples else []
    predictor = subgraph_ext.Predictor(symbol, *samples, params={"table_weight": table})
    real, cast, shifted = predictor(ids)
    assert_close(real, np.tanh(table[ids]))
    assert cast.dtype == shifted.dtype == np.int32
    assert (cast == table[ids]).all() and (shifted == ids.T + 2**24).all()
    if with_samples:
        with pytest.raises(ValueError, match="'ids' is int32"):
            predictor(ids + 0.5)


def test_a_predictor_of_reals_takes_integer_images(tmp_path):
    net, x = small_net()
    as_model(net, [x]).save(tmp_path / "model")
    image = np.arange(x.size, dtype=np.uint8).reshape(x.shape)
    expected = net(runtime.to_ndarray(image.astype(np.float32)))
    assert_close(subgraph_ext.Predictor(tmp_path / "model")(image), expected)


def test_a_model_of_which_nothing_is_taken_says_so_and_keeps_its_flags():
    net, x = mx.gluon.nn.HybridSequential(), sample(2, 4)
    net.add(mx.gluon.nn.Flatten())
    net.hybridize(static_alloc=True, static_shape=True)
    for make in (subgraph_ext.Predictor, subgraph_ext.optimize):
        with pytest.warns(RuntimeWarning, match="onednn_ext") as caught:
            result = make(net, x)
        assert caught[0].filename == __file__
        assert_close(result(x), x)
    assert dict(result._flags)["static_shape"]
    assert "took no node" in str(subgraph_ext.check(net, x)).splitlines()[0]


@pytest.mark.parametrize("freeze", [True, False])
def test_a_block_that_was_never_called_exports_its_weights(freeze, tmp_path):
    net, x = small_net()
    expected = net(x)
    subgraph_ext.optimize(net, x, freeze=freeze).export(str(tmp_path / "first"))
    subgraph_ext.load(tmp_path / "first").export(str(tmp_path / "second"))
    assert_close(subgraph_ext.load(tmp_path / "second")(x), expected)
