"""Winograd's inner product is taken only where it rounds about as a plain sum does."""

import mxnet as mx
import numpy as np
import pytest
from helpers import assert_close, numpy_of

from subgraph_ext import native
from subgraph_ext.onednn import measuring
from subgraph_ext.testing.builder import Builder

pytestmark = pytest.mark.skipif(
    "paired" not in native.describe()["algorithms"], reason="it needs AVX-512"
)
sym = mx.sym
ROWS, DEPTH, WIDTH = 37, 700, 150


@pytest.fixture
def paired(monkeypatch):
    """Runs a model with that algorithm wherever it applies. Gives the output and the algorithms."""
    chosen = []

    def choose(trial):
        for decision in trial.runner.profile(trial.inputs, 0, "paired")["decisions"]:
            native.set_tuned(decision["key"], decision["algorithm"])
            chosen.append(decision["algorithm"])

    def run(model, **options):
        chosen.clear()
        optimized, _ = model.optimized("onednn_ext", {"tune": True, **options})
        return numpy_of(optimized.run())[0], list(chosen)

    monkeypatch.setattr(measuring, "tune", choose)
    return run


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def product(x, weight):
    b = Builder()
    weights = b.weight(weight.shape)
    b.params[weights.name] = np.float32(weight)
    x = b.input(x.shape, np.float32(x))
    return b.model(sym.FullyConnected(x, weights, num_hidden=len(weight), no_bias=True))


@pytest.mark.parametrize("threads", [1, 3, 16])
@pytest.mark.parametrize("shape", [(2, 96, 7), (203, 515, 131), (41, 1100, 2100)])
def test_with_functions_before_and_after(paired, shape, threads):
    rows, depth, width = shape
    b = Builder()
    y = b.dense(sym.relu(b.batch_norm(b.input((rows, depth)))), width)
    model = b.model(sym.tanh(sym.clip(b.batch_norm(y) + b.input((rows, width)), -1, 2)))
    got, algorithms = paired(model, threads=threads)
    assert algorithms == ["paired"]
    assert_close([got], model.reference())


def units(count, share, size, seed):
    return np.where(np.random.default_rng(seed).random(count) < share, size, 1)


def level(weights):
    """All of one size, so that none is tiny by chance."""
    return 1.1 * np.sign(weights)


LARGE = units(DEPTH, 0.5, 1e6, 1)
FEW_LARGE = units(DEPTH, 0.06, 1e6, 2)
MOST_LARGE = units(DEPTH, 0.8, 300, 4)
DAMPING = np.where(MOST_LARGE > 1, 0.02, 20)
SOME_COLUMNS = np.arange(WIDTH)[:, None] % 50 == 7
# What is done to the rows, and to the weights.
UNEVEN = {
    "noise": lambda x, w: (x, w),
    "rows_in_other_units": lambda x, w: (x * np.logspace(-30, 30, ROWS)[:, None], w),
    "columns_in_other_units": lambda x, w: (x, w * np.logspace(-9, 9, WIDTH)[:, None]),
    "small_weights": lambda x, w: (x, w * 1e-20),
    "features_in_other_units": lambda x, w: (x * LARGE, w / LARGE),
    "features_300_times_larger": lambda x, w: (x * MOST_LARGE, level(w) / MOST_LARGE),
    "some_columns_damp_most": lambda x, w: (x * MOST_LARGE, level(w) / MOST_LARGE**SOME_COLUMNS),
    "large_columns_damp_most": lambda x, w: (x * MOST_LARGE, level(w) * DAMPING**SOME_COLUMNS),
    "one_huge_feature": lambda x, w: (x + 1e9 * (np.arange(DEPTH) == 3), w * (np.arange(DEPTH) != 3)),
    "some_columns_ignore_half": lambda x, w: (x * LARGE, w * ~(SOME_COLUMNS & (LARGE > 1))),
    "some_columns_ignore_a_few": lambda x, w: (x * FEW_LARGE, w * ~(SOME_COLUMNS & (FEW_LARGE > 1))),
    "far_from_zero": lambda x, w: (x + 1000, w),
    "positive_weights": lambda x, w: (x, w + 1000),
    "one_hot": lambda x, w: (np.eye(ROWS, DEPTH), w),
    "zeros": lambda x, w: (x * (np.arange(ROWS)[:, None] % 3 > 0), w * ~SOME_COLUMNS),
}  # fmt: skip


@pytest.mark.parametrize("name", UNEVEN)
def test_each_output_is_as_good_as_its_own_terms_allow(paired, name):
    x, weight = map(np.float32, UNEVEN[name](noise(ROWS, DEPTH), noise(WIDTH, DEPTH, seed=3)))
    got, algorithms = paired(product(x, weight))
    x, weight = np.float64(x), np.float64(weight)
    assert algorithms == ["paired"]
    assert (np.abs(got - x @ weight.T) <= 1e-5 * np.sqrt(x**2 @ weight.T**2)).all()


def test_a_row_gives_the_same_bits_whatever_its_neighbours_hold(paired):
    x, weight = noise(ROWS, DEPTH), noise(WIDTH, DEPTH, seed=3)
    x[-1] = x[0]
    before, _ = paired(product(x, weight))
    x[1, 5], x[3, 600], x[4], x[7, 0] = np.nan, np.inf, 0, -3e30
    after, _ = paired(product(x, weight))
    others = np.delete(np.arange(ROWS), [1, 3, 4, 7])
    assert np.array_equal(after[others], before[others]) and np.array_equal(after[0], after[-1])
    assert np.isnan(after[1]).all() and np.array_equal(after[3], np.inf * weight[:, 600])
    plain, algorithms = paired(product(x, weight), winograd=False)
    assert algorithms == ["direct"] and not np.array_equal(plain[others], after[others])


def test_whole_numbers_are_summed_plainly(paired):
    x, weight = np.round(300 * noise(ROWS, DEPTH)), np.round(300 * noise(WIDTH, DEPTH, seed=3))
    got, algorithms = paired(product(x, weight))
    assert algorithms == ["direct"] and np.array_equal(got, x @ weight.T)
