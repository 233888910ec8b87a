"""`_cond` and `_while_loop`: in one region, without MXNet, and in ONNX."""

import mxnet as mx
import numpy as np
import pytest
from helpers import assert_close, ops, ops_left

import subgraph_ext
from subgraph_ext.serving.predictor import Predictor
from subgraph_ext.testing.builder import Builder, left_to_mxnet

pytestmark = pytest.mark.usefixtures("classic")
S = mx.sym
cond, while_loop = S.contrib.cond, S.contrib.while_loop


def layer(b):
    weight, bias = b.weight((6, 6)), b.weight((6,), "bias")
    return lambda x: S.tanh(S.FullyConnected(x, weight, bias, num_hidden=6))


def decoder(b, x, count):
    cell = layer(b)
    outputs, states = while_loop(
        lambda i, h: i < count,
        lambda i, h: ([cell(h), i.astype("int32") + 1], [i + 1, cell(h) + x]),
        [S.zeros((1,)), x],
        max_iterations=5,
    )
    return [*outputs, *states]


def countdown(b, x, count):
    """One variable, nothing else, and a value that the test and the body both compute."""
    _, (last,) = while_loop(lambda n: n - 1 > 0, lambda n: ([], [n - 1]), [count], 10**9)
    return [S.broadcast_add(layer(b)(x), last)]


def choice(b, x, count):
    """Both branches, and what follows them, need `x` in another layout."""
    first, second, turned = layer(b), layer(b), S.transpose(S.reverse(x, axis=0))
    back = lambda: S.transpose(S.reshape_like(S.softmax(turned.reshape((-1,))), turned))  # noqa: E731
    y, n = cond(count > 1, lambda: [first(back()), count], lambda: [second(x), S.ones((1,))])
    return [y + back(), n * 2]


def normalized(b, x, count):
    statistics = [b.weight((6,), role) for role in ("gamma", "beta", "mean", "var")]
    return [cond(count, lambda: S.BatchNorm(x, *statistics), lambda: -x)]


def nested(b, x, count):
    cell = layer(b)

    def step(i, h):
        inner = lambda: while_loop(lambda y: S.max(y) < 9, lambda y: ([], [y + 4]), [h], 9)[1][0]  # noqa: E731
        return [], [i + 1, cond(i % 2, inner, lambda: cell(h))]

    return [while_loop(lambda i, h: i < count, step, [S.zeros((1,)), x], 5)[1][1] * 2]


def guarded(b, x, count):
    """The index is out of bounds wherever its branch does not run."""
    table = layer(b)(x)
    row = lambda: S.take(table, count, axis=1, mode="raise")  # noqa: E731
    return [cond(count < 6, row, lambda: S.sum(table, axis=1, keepdims=True))]


MODELS = [decoder, countdown, choice, normalized, nested, guarded]


def model_of(build, rows=2, count=3):
    b = Builder()
    x, limit = b.input((2, 6)), b.input((1,), [count])
    model = b.model(*build(b, x, limit))
    model.samples["x0"] = mx.nd.array(np.random.default_rng(rows).standard_normal((rows, 6)))
    return model


def other_calls(build):
    for rows, count in [(2, 3), (3, 0), (1, 1), (2, 9)]:
        model = model_of(build, rows, count)
        yield {name: each.asnumpy() for name, each in model.samples.items()}, model


@pytest.mark.parametrize("build", MODELS)
def test_it_saves_as_one_region_and_answers_without_mxnet(build, tmp_path):
    source = model_of(build)
    optimized, reasons = source.optimized("onednn_ext", {})
    assert ops_left(optimized.symbol) == [], reasons
    assert ops(optimized.symbol).count("_onednn_ext") == 1
    assert optimized.symbol.list_outputs() == source.symbol.list_outputs()
    optimized.save(tmp_path / "model")
    predictor, block = Predictor(tmp_path / "model"), optimized.block()
    for arrays, model in other_calls(build):
        assert_close(predictor(arrays), expected := model.reference())
        assert_close(block(*model.samples.values()), expected)


@pytest.mark.parametrize("build", MODELS)
def test_it_exports(build, tmp_path):
    from onnx_plugin import onnxruntime

    source = model_of(build)
    for each in (source, source.optimized("onednn_ext", {})[0]):
        report = subgraph_ext.export_onnx(each, tmp_path / "model.onnx")
        assert report["inputs"]["x0"] == (None, 6) or build in (normalized, countdown)
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
        for arrays, model in other_calls(build):
            assert_close(session.run(None, arrays), model.reference())


def test_rounds_that_do_not_run_give_zeros():
    states, counts, *_ = model_of(decoder).optimized("onednn_ext", {})[0].run()
    assert counts.ravel().tolist() == [1, 2, 3, 0, 0]
    assert states.shape == (5, 2, 6) and states[:3].all() and not states[3:].any()


def test_live_weights_stay_arguments():
    model = model_of(normalized)
    optimized, _ = model.optimized("onednn_ext", {"freeze": False})
    assert ops_left(optimized.symbol) == []
    assert optimized.symbol.list_arguments() == model.symbol.list_arguments()
    assert_close(optimized.run(), model.run())


def growing(b, x, count):
    cell = layer(b)
    _, (_, y) = while_loop(
        lambda i, h: i < count,
        lambda i, h: ([], [i + 1, S.concat(h, cell(h), dim=0)]),
        [S.zeros((1,)), x],
        max_iterations=4,
    )
    return [layer(b)(y)]


def uneven(b, x, count):
    cell = layer(b)
    return [layer(b)(cond(count > 1, lambda: cell(S.tile(x, (2, 1))), lambda: x))]


def foreign(b, x, count):
    cell = layer(b)
    return [layer(b)(cond(count > 1, lambda: cell(x), lambda: left_to_mxnet(x)))]


@pytest.mark.parametrize("build", [growing, uneven, foreign])
def test_what_changes_its_shape_or_holds_a_foreign_node_stays_with_mxnet(build):
    optimized, _ = model_of(build).optimized("onednn_ext", {})
    left = set(ops_left(optimized.symbol))
    assert left & {"_cond", "_while_loop"} and "FullyConnected" not in left
    block = optimized.block()
    for _, model in other_calls(build):
        assert_close(block(*model.samples.values()), model.run())


def averaged(b, x, count):
    cell = layer(b)
    return [cell(cond(count > 1, lambda: S.mean(cell(x), axis=0, keepdims=True), lambda: x * 2))]


def spreading(b, x, count):
    cell = layer(b)
    step = lambda i, h: ([], [i + 1, S.broadcast_add(cell(h), x)])  # noqa: E731
    return [cell(while_loop(lambda i, h: i < count, step, [S.zeros(1), S.zeros((1, 6))], 4)[1][1])]


@pytest.mark.parametrize("build", [averaged, spreading])
def test_shapes_that_agree_only_for_a_batch_of_one(build, tmp_path):
    from onnx_plugin import onnxruntime

    subgraph_ext.export_onnx(model_of(build, rows=1), tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    optimized, reasons = model_of(build, rows=1).optimized("onednn_ext", {})
    assert "would change a shape" in str(reasons)
    assert "FullyConnected" not in ops_left(optimized.symbol)
    block = optimized.block()
    for arrays, model in other_calls(build):
        assert_close(session.run(None, arrays), model.run())
        assert_close(block(*model.samples.values()), model.run())
