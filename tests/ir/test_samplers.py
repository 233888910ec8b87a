"""Random numbers: their distributions, their independence, and their seeds."""

import itertools
import os
import pickle
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import numpy as np
import pytest
from helpers import ops_left

import subgraph_ext
from subgraph_ext import Graph, Node, Predictor
from subgraph_ext.host import runtime
from subgraph_ext.testing.builder import Builder

S = mx.sym
CATEGORICAL = getattr(S, "sample_categorical", S.sample_multinomial)
COUNT = 8000
# Each takes three positive parameters, and gives COUNT draws for each.
SAMPLERS = {
    "uniform": lambda p: S.sample_uniform(p, p * 3, shape=COUNT),
    "normal": lambda p: S.sample_normal(-p, p, shape=COUNT),
    "gamma": lambda p: S.sample_gamma(p, p * 2, shape=COUNT),
    "exponential": lambda p: S.sample_exponential(p, shape=COUNT),
    "poisson": lambda p: S.sample_poisson(p, shape=COUNT),
    "negative_binomial": lambda p: S.sample_negative_binomial(
        S.ceil(p), 1 / (1.5 + p), shape=COUNT
    ),
    "generalized": lambda p: S.sample_generalized_negative_binomial(p, 2 / p, shape=COUNT),
    "categorical": lambda p: CATEGORICAL(
        S.softmax(S.dot(p.reshape((3, 1)) / 20, S.arange(4).reshape((1, 4)))), shape=COUNT
    ),
    "numbers": lambda p: S.broadcast_mul(p.reshape((3, 1)), S.random.gamma(2, 3, shape=(3, COUNT))),
    "like": lambda p: S.random.normal_like(S.tile(p.reshape((3, 1)), (1, COUNT)), loc=2, scale=3),
    "dropout": lambda p: S.Dropout(S.tile(p.reshape((3, 1)), (1, COUNT)), p=0.25, mode="always"),
    "integers": lambda p: S.broadcast_add(
        S.random.randint(-3, 10**9, shape=(3, COUNT)) % 1001
        + S.random.randint(2, 5, shape=(3, COUNT)) * 999,
        p.reshape((3, 1)).astype("int32"),
    ),
    "loop": lambda p: S.contrib.foreach(
        lambda x, _: (S.broadcast_add(x, S.random.normal(shape=(1, COUNT))), []),
        p.reshape((3, 1, 1)),
        [],
    )[0].reshape((3, -1)),
}


def model_of(name):
    b = Builder()
    return b.model(SAMPLERS[name](b.input((3,), [0.4, 3, 40])) + 0)


def assert_alike(ours, theirs):
    """By Kolmogorov and Smirnov's test, which a right sampler fails once in 10**9 times."""
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    for first, second in zip(np.sort(ours), np.sort(theirs)):
        places = np.concatenate([first, second]) * (1 + 1e-6)
        gaps = np.searchsorted(first, places, "right") - np.searchsorted(second, places, "right")
        assert abs(gaps).max() / COUNT < 4.7 / COUNT**0.5
    assert abs(np.corrcoef([*ours, np.roll(ours[0], 1)]) - np.eye(4)).max() < 7 / COUNT**0.5


@pytest.mark.parametrize("name", SAMPLERS)
def test_it_has_mxnets_distribution(name):
    model = model_of(name)
    optimized, reasons = model.optimized("onednn_ext", {"select": "all"})
    assert ops_left(optimized.symbol) == [], reasons
    mx.random.seed(0)
    assert_alike(optimized.run()[0], model.run()[0])


@pytest.mark.parametrize("name", SAMPLERS)
def test_it_has_mxnets_distribution_in_onnx(name, tmp_path):
    from onnx_plugin import onnxruntime

    model = model_of(name)
    subgraph_ext.export_onnx(model, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_alike(session.run(None, {"x0": model.samples["x0"].asnumpy()})[0], model.run()[0])


def test_two_loops_and_two_sessions_draw_independently_in_onnx(tmp_path):
    from onnx_plugin import onnxruntime

    b, x = Builder(), np.zeros(3, "f")
    p = b.input((3,), x)
    subgraph_ext.export_onnx(b.model(*(SAMPLERS["loop"](p) for _ in "ab")), tmp_path / "model.onnx")
    draws = []
    for seed in (1, 99_999):  # which is the time, by default
        onnxruntime.set_seed(seed)
        draws += onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x0": x})
    assert all_differ(draws)


SIZE = {"size": (3, COUNT)}
# The attributes of each, and its inputs: a column of three, or four chances.
NUMPY_SAMPLERS = [
    *(
        (name, {"loc": None, "scale": 2, **SIZE}, "p")
        for name in ("normal", "gumbel", "logistic", "laplace")
    ),
    ("uniform", {"low": -1, "high": None, **SIZE}, "p"),
    ("normal", {"loc": None, "scale": None}, "ww"),
    ("normal", {"loc": 1, "scale": 2, **SIZE}, ""),
    ("normal_n", {"loc": 1, "scale": None, "size": (3,)}, "r"),
    ("gamma", {"shape": None, "scale": 2, **SIZE}, "p"),
    *((name, {"scale": None, **SIZE}, "p") for name in ("exponential", "rayleigh")),
    *((name, {"a": None, **SIZE}, "p") for name in ("pareto", "powerd", "weibull")),
    ("bernoulli", {"prob": 0.3, "logit": None, "is_logit": False, "dtype": "int32", **SIZE}, ""),
    ("bernoulli", {"prob": None, "logit": None, "is_logit": True, **SIZE}, "p"),
    ("choice", {"a": 7, **SIZE}, ""),
    ("choice", {"a": None, "weighted": True, **SIZE}, "cc"),
]


def numpy_model(op, attrs, inputs):
    b = Builder()
    values = {
        "p": [[0.6], [1], [3]],
        "c": [0.1, 0, 0.6, 0.3],
        "r": np.ones(COUNT),
        "w": np.ones((3, COUNT)),
    }
    names = [b.input(np.shape(values[key]), values[key]).name for key in inputs]
    draw = runtime.to_symbol(Graph([Node(op, "draw", [Node("null", e) for e in names], attrs)]))
    return b.model(S.broadcast_add(draw.astype("float32"), b.input((1,), [0])))


@pytest.mark.parametrize(("name", "attrs", "inputs"), NUMPY_SAMPLERS)
def test_numpy_style_samplers(name, attrs, inputs):
    if not hasattr(S._internal, f"_npi_{name}") and not hasattr(S.np._internal, name):
        pytest.skip("this MXNet lacks it")
    with mx.util.np_shape(True):
        model = numpy_model(f"_npi_{name}", attrs, inputs)
        optimized, reasons = model.optimized("onednn_ext", {"select": "all"})
        assert ops_left(optimized.symbol) == [], reasons
        mx.random.seed(0)
        assert_alike(optimized.run()[0], model.run()[0])


def test_draws_without_replacement():
    with mx.util.np_shape(True):
        attrs = {"a": 4, "size": (3,), "replace": False, "weighted": True}
        model = numpy_model("_npi_choice", attrs, "c")
        predictor, arrays = Predictor(model, seed=0), [e.asnumpy() for e in model.samples.values()]
    draws = np.array([predictor(*arrays) for _ in range(1000)])
    assert (np.sort(draws) == [0, 2, 3]).all() and 0.54 < (draws[:, 0] == 2).mean() < 0.66


def test_a_shuffle_takes_every_order_of_the_rows_equally_often():
    b = Builder()
    model = b.model(S.shuffle(b.input((3, 2), range(6))) + 0)
    predictor = Predictor(model, seed=0, select="all")
    orders = Counter(tuple(predictor(np.arange(6).reshape(3, 2)).ravel()) for _ in range(1200))
    assert {order[1::2] for order in orders} == set(itertools.permutations((1, 3, 5)))
    assert len(orders) == 6 and 140 < min(orders.values()) <= max(orders.values()) < 260


@pytest.fixture
def noisy():
    """Two draws of the same kind from weights alone, which are no constants."""
    b = Builder()
    x = b.dense(b.input((2, 4)), 3000)
    model = b.model(x * 0 + S.random.normal(shape=(2, 3000)) - S.random.normal(shape=(2, 3000)))
    return model, model.samples["x0"].asnumpy()


def all_differ(draws):
    return abs(np.corrcoef([each.ravel() for each in draws]) - np.eye(len(draws))).max() < 0.1


def in_a_fork(function):
    reader, writer = os.pipe()
    if not (child := os.fork()):
        with os.fdopen(writer, "wb") as file:
            pickle.dump(function(), file)
        os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as file:
        result = pickle.load(file)
    os.waitpid(child, 0)
    return result


@pytest.mark.parametrize("seed", [None, 7])
def test_calls_threads_and_forked_workers_draw_independently(noisy, seed):
    model, x = noisy
    predictor = Predictor(model, seed=seed)
    with ThreadPoolExecutor(3) as pool:
        draws = list(pool.map(predictor, [x] * 6))
    draws += [in_a_fork(lambda: predictor(x)) for _ in range(2)]
    assert all_differ([*draws, predictor(x)]) and abs(draws[0].var() - 2) < 0.3


def test_a_predictors_seed_repeats_on_any_number_of_threads(noisy, tmp_path):
    model, x = noisy
    model.optimized("onednn_ext", {})[0].save(tmp_path / "model")

    def draws(**options):
        predictor = Predictor(tmp_path / "model", **options)
        return np.stack([predictor(x), predictor(x), pickle.loads(pickle.dumps(predictor))(x)])

    first = draws(seed=1, threads=1)
    assert np.array_equal(first, draws(seed=1, threads=3)) and np.array_equal(first[0], first[2])
    assert all_differ([first, draws(seed=2)])
    with pytest.raises(TypeError, match="must be an integer"):
        draws(seed="one")
    with pytest.raises(ValueError, match="runs in MXNet"):
        Predictor(model, seed=1, samplers="mxnet")


def test_mxnets_seed_repeats_a_block_and_the_option_keeps_its_own_draws(noisy):
    model, _ = noisy

    def draws(block, seed):
        mx.random.seed(seed)
        return np.stack([block(model.samples["x0"]).asnumpy() for _ in range(20)])

    fast = subgraph_ext.optimize(model)
    first = draws(fast, 1)
    assert np.array_equal(first, draws(fast, 1)) and all_differ([*first, draws(fast, 2)[0]])
    kept = subgraph_ext.optimize(model, samplers="mxnet")
    np.testing.assert_allclose(draws(kept, 1), draws(model.block(), 1), atol=1e-6)
