"""precision="float16": weights in 16 bits, and arithmetic in float32."""

from dataclasses import replace

import mxnet as mx
import numpy as np
import pytest
from helpers import ROOT, assert_close, python, sample
from int8_models import layers, precisions, with_samples

import subgraph_ext
from subgraph_ext.accuracy import largest_error
from subgraph_ext.api.model import as_model
from subgraph_ext.host import runtime
from subgraph_ext.testing.builder import Builder
from subgraph_ext.testing.recurrent_recipes import parameters, state_shapes
from subgraph_ext.tools import cli

sym = mx.sym
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def in_float16(model, **options):
    return model.optimized("onednn_ext", {"precision": "float16", "select": "all", **options})[0]


def with_rounded(model, names):
    """The float32 model whose answers ours must be."""
    halves = {name: model.params[name].asnumpy().astype(np.float16) for name in names}
    rounded = {name: runtime.to_ndarray(each.astype(np.float32)) for name, each in halves.items()}
    return replace(model, params={**model.params, **rounded})


def matrices(model):
    return [name for name, each in model.params.items() if each.ndim > 1]


def language_model(b):
    table = b.weight((300, 70))
    x = sym.Embedding(b.indices((1, 1), 0, 299), table, 300, 70)
    x = b.dense(sym.relu(b.dense(x, 290, False)), 70, False) * 0.125
    return b.model(sym.FullyConnected(x, table, None, 300, no_bias=True, flatten=False))


@pytest.mark.parametrize("rows", [1, 3, 50])
def test_dense_layers_and_a_tied_table_compute_in_float32(rows):
    model = language_model(Builder())
    fast = in_float16(model)
    assert precisions(fast) == ["float16"] * 4
    ids = np.arange(rows)[None] * 5
    ours = with_samples(fast, ids).run()
    assert (
        largest_error(ours, with_samples(with_rounded(model, matrices(model)), ids).reference())
        < 1e-5
    )
    assert 1e-5 < largest_error(ours, with_samples(model, ids).reference()) < 2e-3
    assert sum(x.size for x in fast.params.values()) < 0.52 * sum(
        x.size for x in model.params.values()
    )


@pytest.mark.parametrize(
    "attrs",
    [
        {"mode": "lstm", "state_size": 520},
        {"mode": "lstm", "state_size": 37, "projection_size": 9, "num_layers": 2},
        {"mode": "gru", "state_size": 30, "bidirectional": True},
        {"mode": "rnn_tanh", "state_size": 70},
    ],
    ids=str,
)
def test_recurrent_layers(attrs):
    b, attrs = Builder(), {"num_layers": 1, **attrs}
    x, states = b.input((5, 2, 21)), map(b.input, state_shapes(2, **attrs))
    model = b.model(sym.RNN(x, parameters(b, 21, **attrs), *states, state_outputs=True, **attrs))
    fast = in_float16(model)
    assert precisions(fast) == ["float16"]
    assert_close(fast.run(), with_rounded(model, model.params).reference())


def image_model(b):
    x = sym.relu(b.batch_norm(b.conv(b.input((2, 3, 12, 12)), 32)))
    x = b.conv(sym.relu(b.conv(x, 32, num_group=32)), 32) + x
    x = sym.Deconvolution(x, b.weight((32, 8, 2, 2)), kernel=(2, 2), stride=(2, 2), num_filter=8)
    return b.model(sym.relu(b.batch_norm(b.dense(x, 12))))


@pytest.mark.parametrize("layout", ["auto", "nhwc"])
def test_convolutions(layout):
    model = image_model(Builder())
    fast = in_float16(model, layout=layout)
    assert precisions(fast) == ["float16"] * 5
    assert_close(fast.run(), with_rounded(model, matrices(model)).reference())


@pytest.mark.parametrize(
    ("factor", "where", "reason"),
    [(1e7, (0, 0), "too large"), (1e-7, (..., 3), "too small"), (1e-7, 3, "too small")],
)
def test_a_weight_out_of_range_stays_float32(factor, where, reason):
    b = Builder()
    y = b.dense(b.dense(b.input((2, 16)), 16), 8)
    b.params["p0_weight"][where] *= factor
    first, second = layers(in_float16(b.model(y)))
    assert (first.precision, second.precision) == ("float32", "float16") and reason in first.reason


def test_a_layer_that_it_ruins_stays_float32_and_is_named():
    b = Builder()
    y = b.dense(b.input((8, 16), sample(8, 16).asnumpy() + 500), 16)
    b.params["p1_bias"][:] = -500 * b.params["p0_weight"].sum(1)
    with pytest.warns(RuntimeWarning, match="float16 would ruin"):
        assert precisions(in_float16(b.model(y))) == ["float32"]


def test_options():
    model = language_model(Builder())
    assert precisions(in_float16(model, exclude="p1_weight")).count("float32") == 1
    for options, message in [
        ({"freeze": False}, "cannot have freeze=False"),
        ({"calibration": [model.samples]}, "'calibration' needs precision"),
    ]:
        with pytest.raises(ValueError, match=message):
            in_float16(model, **options)


def test_the_command_line_saves_half_the_file(tmp_path):
    model = language_model(Builder())
    _, large = model.save(tmp_path / "model")
    words = [tmp_path / "model", tmp_path / "half", "-i", "1,4", "-o", "precision=float16"]
    assert not cli.main(["optimize", *map(str, words)])
    assert (tmp_path / "half-0000.params").stat().st_size < 0.52 * large.stat().st_size
    ids = np.float32([[3, 1, 4]])
    ours = subgraph_ext.Predictor(tmp_path / "half")(ids)
    assert largest_error([ours], with_samples(model, ids).reference()) < 2e-3


def test_the_saved_fixture_gives_the_same_answers_on_any_cpu():
    prefix = ROOT / "tests/fixtures/float16-2"
    x, *wanted = np.load(f"{prefix}.npz").values()
    model = as_model(prefix, [x])
    assert set(precisions(model)) == {"float16"}
    assert_close(model.run(), wanted)
    for cap in ("SSE41", "AVX2"):
        python(
            f"""
            import numpy as np
            from subgraph_ext.serving.predictor import Predictor
            x, wanted = np.load("{prefix}.npz").values()
            np.testing.assert_allclose(Predictor("{prefix}")(x), wanted, atol=1e-5)
            """,
            ONEDNN_MAX_CPU_ISA=cap,
        )
