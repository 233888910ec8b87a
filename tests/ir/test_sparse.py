"""Tables that were trained as `row_sparse`, and inputs in compressed sparse rows."""

import pickle

import mxnet as mx
import numpy as np
import pytest
from helpers import assert_close, kernels, ops, ops_left, python, symbol_of

import subgraph_ext
from subgraph_ext.api.model import as_model
from subgraph_ext.host import runtime
from subgraph_ext.testing.builder import Builder, left_to_mxnet

sparse = pytest.importorskip("scipy.sparse")
pytestmark = pytest.mark.usefixtures("classic")
S = mx.sym


def rows(count, features, each=20, seed=0):
    random = np.random.default_rng(seed)
    places = random.integers(0, count, count * each), random.integers(0, features, count * each)
    return sparse.csr_matrix((random.standard_normal(count * each), places), (count, features))


def factorization_machine(features):
    """A symbol with a training head, its params, and the function in NumPy."""
    x, w0 = S.var("data", stype="csr"), S.var("w0", shape=(1,))
    widths = {"v": 4, "w": 1}
    v, w = (S.var(name, shape=(features, k), stype="row_sparse") for name, k in widths.items())
    own = S.dot(S.square(x), S._internal._square_sum(v, axis=1, keepdims=True))
    terms = S.concat(S.broadcast_add(S.dot(x, w), w0), 0.5 * S.square(S.dot(x, v)), dim=1)
    score = S.sum(terms, axis=1, keepdims=True) - 0.5 * own
    head = S.sigmoid if runtime.IS_V2 else S.LogisticRegressionOutput
    random = np.random.default_rng(1)
    tables = {name: random.standard_normal((features, k), "f") / 4 for name, k in widths.items()}
    tables["v"][::3] = 0
    params = {name: mx.nd.array(each).tostype("row_sparse") for name, each in tables.items()}

    def expected(x):
        pairs = (x @ tables["v"]) ** 2 - x.multiply(x) @ tables["v"] ** 2
        return (1 / (1 + np.exp(-(x @ tables["w"] + 0.25 + pairs.sum(1)[:, None] / 2)))).astype("f")

    return head(score, name="out"), {**params, "w0": mx.nd.array([0.25])}, expected


def as_mxnet(matrix):
    return mx.nd.sparse.csr_matrix(
        (matrix.data, matrix.indices, matrix.indptr), matrix.shape, dtype="float32"
    )


@pytest.mark.slow
def test_a_factorization_machine_saves_as_one_region_and_answers_without_mxnet(tmp_path):
    symbol, params, expected = factorization_machine(10**6)
    model, reasons = as_model(symbol, [rows(4, 10**6)], params).optimized("onednn_ext", {})
    assert ops(model.symbol) == ["_onednn_ext"] and len(model.params) == 1, reasons
    model.save(tmp_path / "model")
    x = rows(100_000, 10**6, each=3)  # which would take 400 GB if it were dense
    sparse.save_npz(tmp_path / "x.npz", x, compressed=False)
    python(
        """
        import sys, numpy, scipy.sparse, subgraph_ext
        numpy.save("y", subgraph_ext.Predictor("model")(scipy.sparse.load_npz("x.npz")))
        assert "mxnet" not in sys.modules
        """,
        cwd=tmp_path,
    )
    assert_close(np.load(tmp_path / "y.npy"), expected(x))


@pytest.mark.parametrize("options", [{}, {"freeze": False}, {"mode": "library"}])
@pytest.mark.filterwarnings("ignore:backend 'onednn_ext' took no node")
def test_a_predictor_takes_every_form_of_the_matrix(options):
    symbol, params, expected = factorization_machine(500)
    predictor = subgraph_ext.Predictor(symbol, np.ones((2, 500)), params=params, **options)
    x = rows(5, 500, each=300)
    halves = sparse.csr_matrix(
        (np.repeat(x.data / 2, 2), np.repeat(x.indices, 2), x.indptr * 2), x.shape
    )
    for given in (x, x.tocoo(), x.tocsc(), halves, as_mxnet(x), x.toarray()):
        assert_close(predictor(given), expected(x))
    assert halves.nnz == 2 * x.nnz, "the caller's matrix stays as it is"
    for other in (sparse.csr_matrix((3, 500)), (x > 1).astype("int64")):
        assert_close(pickle.loads(pickle.dumps(predictor))(data=other), expected(other))


def test_it_needs_no_sample():
    symbol, params, expected = factorization_machine(500)
    block = subgraph_ext.optimize(symbol, params=params)
    assert ops_left(symbol_of(block)) == []
    assert_close(block(as_mxnet(x := rows(3, 500))), expected(x))


def test_a_block_takes_mxnets_matrices():
    symbol, params, expected = factorization_machine(500)
    block = subgraph_ext.optimize(symbol, as_mxnet(rows(2, 500)), params=params)
    assert ops_left(symbol_of(block)) == []
    for x in [rows(3, 500, seed=seed) for seed in range(6)]:
        assert_close(block(as_mxnet(x)), expected(x))
    assert_close(block(mx.nd.sparse.zeros("csr", (3, 500))), expected(x * 0))
    assert subgraph_ext.check(symbol, rows(2, 500), params=params)["ok"]
    assert "csr" in str(subgraph_ext.cache_info()["keys"])


def test_a_factorization_machine_exports_with_a_dense_input(tmp_path):
    from onnx_plugin import onnxruntime

    symbol, params, expected = factorization_machine(500)
    model, x = as_model(symbol, [rows(2, 500)], params), rows(7, 500)
    for each in (model, model.optimized("onednn_ext", {})[0]):
        subgraph_ext.export_onnx(each, tmp_path / "model.onnx")
        session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
        assert_close(session.run(None, {"data": x.toarray().astype("f")}), expected(x))


def test_a_faulty_matrix_is_an_error():
    symbol, params, _ = factorization_machine(500)
    predictor = subgraph_ext.Predictor(symbol, rows(2, 500), params=params)
    with pytest.raises(RuntimeError, match=r"\(2, 499\) and \(500, \d\) do not fit"):
        predictor(rows(2, 499))
    x = rows(2, 500)
    x.indices[-1] = 500
    with pytest.raises(RuntimeError, match="500 columns has an entry in column 500"):
        predictor(x)


@pytest.mark.parametrize("sample", [rows(2, 500), np.ones((2, 500), "f")])
def test_mxnet_is_handed_no_faulty_matrix(sample):
    symbol = left_to_mxnet(S.dot(S.slice_axis(S.var("x"), 1, 0, 9), S.var("w")))
    predictor = subgraph_ext.Predictor(symbol, sample, params={"w": np.ones((9, 3), "f")})
    x = rows(2, 500)
    x.indices[0] = -1
    with pytest.raises(ValueError, match="has an entry in column -1"):
        predictor(x)


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda x, w: S.FullyConnected(S.abs(x) * 2, w, S.ones((3,)), num_hidden=3), []),
        (lambda x, w: S.dot(x * x, w, transpose_b=True), []),
        (
            lambda x, w: S.broadcast_add(S.dot(x, S.transpose(w)), S.sum(x, 1, keepdims=True)),
            ["sum"],
        ),
        (lambda x, w: S.Group([S.dot(y := S.square(x), S.transpose(w)), y]), ["square"]),
    ],
)
def test_no_wide_matrix_is_made_dense(build, left):
    weight = np.random.default_rng(0).standard_normal((3, 500))
    model = as_model(build(S.var("x"), S.var("w")), [rows(4, 500)], {"w": weight})
    optimized, reasons = model.optimized("onednn_ext", {})
    assert ops_left(optimized.symbol) == left, reasons
    assert_close(optimized.run(), model.run())
    assert "sparse product" in kernels(model)


def test_a_model_for_dense_inputs_takes_a_sparse_one():
    b, x = Builder(), rows(4, 50)
    model = b.model(b.dense(b.input(x.shape, x.toarray()) + 1, 3))
    assert_close(subgraph_ext.Predictor(model)(x), model.run())


def test_a_sparse_embedding_is_frozen():
    table = mx.nd.array(np.eye(9, 4)).tostype("row_sparse")
    embed = getattr(S.contrib, "SparseEmbedding", S.Embedding)
    symbol = embed(S.var("x"), S.var("t", stype="row_sparse"), input_dim=9, output_dim=4)
    block = subgraph_ext.optimize(symbol, x := mx.nd.array([1, 8, 3]), params={"t": table})
    assert ops_left(symbol_of(block)) == [] and "t" not in block.collect_params()
    assert_close(block(x), np.eye(9, 4, dtype="f")[[1, 8, 3]])


@pytest.mark.parametrize("options", [{}, {"freeze": "true"}])
def test_optimize_for_freezes_the_tables_too(options):
    symbol, params, expected = factorization_machine(500)
    args = {**params, "data": as_mxnet(x := rows(3, 500)), "out_label": mx.nd.zeros((3, 1))}
    inputs = [name for name in symbol.list_inputs() if name not in params]
    fast = symbol.optimize_for("onednn_ext", args, {}, inputs=inputs, **options)
    assert ops_left(fast) == [] and not {"v", "w"} & set(args)
    assert_close(runtime.run_unfused(fast, args), expected(x))
