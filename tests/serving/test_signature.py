"""A saved model is the same model: its inputs' order, dtypes and sizes, and one rule for arrays."""

import json
import pickle
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from helpers import ROOT, assert_close, sample

import subgraph_ext
from subgraph_ext import Predictor
from subgraph_ext.api.dtypes import as_array
from subgraph_ext.host import runtime
from subgraph_ext.signature import sizes
from subgraph_ext.signature.arguments import mapped
from subgraph_ext.testing.builder import Builder, left_to_mxnet

S = mx.sym
ENDS = {"whole": lambda y: y, "partly": left_to_mxnet}
either = pytest.mark.parametrize("end", ENDS.values(), ids=ENDS)


def exported(block, folder, *samples):
    block(*mapped(lambda each: as_array(each, keeps_float64=True), samples))
    block.export(str(folder / "model"))
    return folder / "model"


def predictors(symbol, samples, params, folder, **options):
    """Before saving, after it, from the files' bytes, and pickled."""
    options = {"params": params, "select": "all", **options}
    fast = subgraph_ext.optimize(symbol, *samples, **options)
    first = Predictor(symbol, *samples, **options)
    typed = [np.asarray(each, port.dtype) for each, port in zip(samples, first.inputs)]
    prefix = exported(fast, folder, *typed)
    symbol_bytes, params_bytes = (
        path.read_bytes() for path in sorted(folder.glob("model-*"))[::-1]
    )
    made = [first, Predictor(prefix), Predictor(symbol_bytes, params=params_bytes)]
    return [*made, pickle.loads(pickle.dumps(made[1]))]


def two_towers(end):
    b = Builder()
    item, user = b.input((3, 4)), b.input((3, 4))
    return b.model(end(b.dense(S.concat(b.dense(item, 5), b.dense(user, 6)), 2)))


@either
def test_inputs_keep_their_order(tmp_path, classic, end, monkeypatch):
    model = two_towers(end)
    item, user = (each.asnumpy() for each in model.samples.values())
    made = predictors(model.symbol, [user, item], model.params, tmp_path, inputs=["x1", "x0"])
    for predictor in made:
        assert predictor.inputs == [(name, "float32", (None, 4)) for name in ("x1", "x0")]
        assert predictor.outputs[0][1:] == ("float32", (None, 2))
        assert_close(predictor(user, item), model.reference())
    arrays = mx.nd.array(user), mx.nd.array(item)
    assert_close(subgraph_ext.load(tmp_path / "model")(*arrays), model.reference())
    assert_close(subgraph_ext.optimize(tmp_path / "model", *arrays)(*arrays), model.reference())
    monkeypatch.setattr(sizes, "completed", None)
    assert Predictor(tmp_path / "model").inputs == made[0].inputs, "it is read, not worked out"


def test_a_symbol_that_was_optimized_saves_its_signature(tmp_path, classic):
    model = two_towers(ENDS["whole"])
    args = dict(model.arrays)
    symbol = model.symbol.optimize_for("onednn_ext", args, {}, inputs=["x1", "x0"])
    symbol.save(str(tmp_path / "model-symbol.json"))
    weights = {name: args[name] for name in symbol.list_inputs() if name not in model.inputs}
    mx.nd.save(str(tmp_path / "model.params"), weights)
    assert Predictor(tmp_path / "model").inputs == [(n, "float32", (None, 4)) for n in ("x1", "x0")]


class Backwards(mx.gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.dense = mx.gluon.nn.Dense(3, in_units=4)

    if runtime.IS_V2:

        def forward(self, ids, unread, x):
            return self.dense(x) * 2 + ids.astype("float32")
    else:

        def hybrid_forward(self, F, ids, unread, x):
            return self.dense(x) * 2 + ids.astype("float32")


@pytest.mark.filterwarnings("ignore:.*not used")
@pytest.mark.parametrize("freeze", [True, False])
def test_a_blocks_own_export(tmp_path, freeze):
    net, x = Backwards(), sample(2, 4)
    ids = runtime.to_ndarray(np.arange(6, dtype=np.int32).reshape(2, 3))
    arguments = (ids, x, x) if not runtime.IS_V2 else (ids, None, x)
    net.initialize()
    expected = net(*arguments)
    net.optimize_for(*arguments, backend="onednn_ext", freeze=freeze)
    net(*arguments)
    net.export(str(tmp_path / "model"))
    predictor = Predictor(tmp_path / "model")
    first, *_, last = predictor.inputs
    assert (first[1:], last[1:]) == (("int32", (None, 3)), ("float32", (None, 4)))
    assert_close([predictor(*arguments), predictor(ids, x)], [expected] * 2)


@either
def test_float64_that_the_graph_declares_stays(tmp_path, classic, end):
    b = Builder()
    seconds = 1.7e9 + np.arange(8.0).reshape(2, 4)
    weight = b.weight((3, 4))
    elapsed = S.Cast(S.var("t", dtype="float64") - 1.7e9, dtype="float32")
    symbol = end(S.FullyConnected(elapsed, weight, num_hidden=3, no_bias=True))
    params = {"p0_weight": np.ones((3, 4))}
    expected = np.repeat([[6.0], [22.0]], 3, axis=1).astype(np.float32)
    expected = (
        expected if end is ENDS["whole"] else np.polyval([0.02, 0.5, 0.1], expected).astype("f")
    )
    for predictor in [
        *predictors(symbol, [seconds], params, tmp_path),
        Predictor(symbol, params=params),
    ]:
        assert predictor.inputs[0].dtype == np.float64
        assert_close([predictor(seconds), predictor(seconds.tolist())], [expected] * 2)
    assert Predictor(tmp_path / "model", seconds).inputs[0].dtype == np.float64
    assert_close(Predictor(subgraph_ext.load(tmp_path / "model"), seconds)(seconds), expected)


@either
def test_large_integers_work_alike_before_and_after_saving(tmp_path, classic, end):
    x, counts = S.var("x"), np.array([[5, 2**24 + 1]])
    table = {"e_weight": np.arange(32, dtype=np.float32).reshape(32, 1)}
    rows = end(S.Embedding(S.round(S.log2(x)), input_dim=32, output_dim=1, name="e"))
    (expected,) = runtime.run_unfused(
        rows, {"x": mx.nd.array(counts), "e_weight": mx.nd.array(table["e_weight"])}
    )
    for predictor in predictors(rows, [np.ones((1, 2), "f")], table, tmp_path):
        assert_close(predictor(counts), expected)
    moved = S.Group([S.transpose(x), end(S.tanh(S.Cast(x, dtype="float32") * S.var("w")))])
    for predictor in predictors(moved, [np.ones((1, 2), "f")], {"w": np.ones((1, 2))}, tmp_path):
        for _ in range(2):
            assert predictor(counts)[0].tolist() == counts.T.tolist()
            assert predictor(np.array([[1, 2]]))[0].dtype == np.float32


@either
@pytest.mark.parametrize("has_samples", [True, False])
def test_each_input_keeps_its_large_integers_whatever_the_others_need(classic, end, has_samples):
    ids, counts, seconds = (S.var(name) for name in ("ids", "counts", "seconds"))
    rows = S.Embedding(ids % 97, input_dim=97, output_dim=1, name="e")
    symbol = S.Group([rows, end(counts * 0.5 + seconds * 1e-9)])
    samples = [np.ones(2, np.float32)] * 3 * has_samples
    predictor = Predictor(
        symbol, *samples, params={"e_weight": np.arange(97.0)[:, None]}, select="all"
    )
    large, small = np.array([2**30 + 1, 2**28 + 3]), np.array([1, 2], np.int32)
    for _ in range(2):
        found, scaled = predictor(large, small, large)
        assert found.ravel().tolist() == (large % 97).tolist() and scaled.all()


@either
def test_a_scalar_is_what_it_is_in_mxnet(tmp_path, classic, end):
    x, at = np.arange(6, dtype=np.float32).reshape(2, 3), np.float32(1)
    for has_scalars in (False, True):
        with runtime.shape_semantics(has_scalars):
            y = S.tanh(S.broadcast_mul(S.var("x"), S.var("w")))
            symbol = S.Group([end(S.take(y, S.var("at"), axis=1)), S.sum(y)])
            arrays = {"x": x, "w": np.full((1, 3), 0.1, np.float32), "at": np.asarray(at)}
            expected = runtime.run_unfused(symbol, {k: as_array(v) for k, v in arrays.items()})
            expected = [each.asnumpy() for each in expected]
            made = predictors(symbol, [x, at], {"w": arrays["w"]}, tmp_path)
        assert expected[0].shape == ((2,) if has_scalars else (2, 1))
        for predictor in made:
            for value in (at, 1, np.asarray(at)):
                outputs = predictor(x, value)
                assert [each.shape for each in outputs] == [each.shape for each in expected]
                assert_close(outputs, expected)


@either
def test_a_size_that_a_trace_read_serves_no_other(tmp_path, classic, end):
    x = S.var("x", __traced_shape__="(None, 4)")
    symbol, ones = end(S.broadcast_mul(x, S.var("w")) / 4), np.ones((2, 4), np.float32)
    for predictor in predictors(symbol, [ones], {"w": np.ones((1, 1))}, tmp_path):
        assert predictor.inputs[0].shape == (None, 4) and predictor(ones[:1]).shape == (1, 4)
        with pytest.raises(ValueError, match=r"takes only \(None, 4\)"):
            predictor(ones[:, :3])


def test_a_signature_of_each_format_opens():
    prefix = ROOT / "tests/fixtures/signature-1"
    pickled = pickle.loads((ROOT / "tests/fixtures/predictor-2.pickle").read_bytes())
    with np.load(f"{prefix}.npz") as saved:
        for predictor in (Predictor(prefix), pickled):
            assert predictor.inputs == [(name, "float32", (None, 4)) for name in ("x1", "x0")]
            assert_close(predictor(saved["x1"], saved["x0"]), saved["y"])
    document = json.loads(Path(f"{prefix}-symbol.json").read_text())
    attrs = next(e["attrs"] for e in document["nodes"] if "__signature__" in e.get("attrs", ()))
    attrs["__signature__"] = attrs["__signature__"].replace('"format":1', '"format":2')
    for open_it in (Predictor, subgraph_ext.load):
        with pytest.raises(ValueError, match="format 2, newer"):
            open_it(json.dumps(document).encode(), params=f"{prefix}-0000.params")
