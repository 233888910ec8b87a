"""precision="int8", from the options to the answers."""

import functools
import itertools
import json
from dataclasses import replace

import mxnet as mx
import numpy as np
import pytest
from helpers import ROOT, numpy_of, python, sample, small_net
from int8_models import decibels, in_int8, layers, precisions, with_samples
from networks import network_case, random_network
from reach import INT8_KINDS, plan_steps

import subgraph_ext
from subgraph_ext import native
from subgraph_ext.accuracy import largest_error, signal_to_noise
from subgraph_ext.api.model import as_model
from subgraph_ext.host import runtime
from subgraph_ext.onednn import measuring
from subgraph_ext.testing.builder import Builder, left_to_mxnet
from subgraph_ext.testing.recurrent_recipes import parameters, state_shapes

sym = mx.sym
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def kinds(optimized):
    return [step["kind"] for step in plan_steps(optimized)]


def chain(b, count=3, shape=(2, 16, 12, 10)):
    x = b.input(shape)
    for index in range(count):
        x = b.conv(sym.relu(x) if index else x, name=f"layer{index}_fwd")
    return b.model(x)


def with_params(model, **values):
    model.params.update({name: runtime.to_ndarray(value) for name, value in values.items()})
    return model


# Without calibration


def test_dense_layers_scale_each_row_as_it_comes():
    b = Builder()
    x = b.input((3, 5, 70))
    model = b.model(b.dense(sym.relu(b.dense(x, 90, False)), 33, False))
    fast = in_int8(model, calibration=None)
    assert kinds(fast) == ["integer_dense"] * 2
    rows = b.samples["x0"][0] * np.float32([[0], [1e-30], [1], [1e6], [1e30]])
    other = with_samples(model, rows[None])
    (ours,), (exact,) = with_samples(fast, rows[None]).run(), other.reference()
    assert min(map(signal_to_noise, ours[0], exact[0])) > 30


def wide_layer(activation):
    b = Builder()
    x = b.input((20, 256))
    b.samples["x0"][:, 70] += 100
    return b.model(b.dense(activation(x), 40))


def test_a_wide_rows_few_large_values_do_not_round_the_rest_away():
    """What tells the rows apart is the rest. Unmixed, it has 19 dB."""
    model = wide_layer(sym.negative)
    fast = in_int8(model, calibration=None)
    ours, exact = (each - each.mean(0) for (each,) in (fast.run(), model.reference()))
    assert "mix" in kinds(fast) and signal_to_noise(ours, exact) > 23
    assert "mix" not in kinds(in_int8(wide_layer(sym.relu)))


def test_a_mixed_layers_bias_is_corrected():
    model = wide_layer(sym.negative)
    assert decibels(in_int8(model), model) > decibels(in_int8(model, calibration=None), model) + 2


def test_a_convolution_is_left_in_float32_and_the_report_says_why():
    net, x = small_net()
    with pytest.warns(RuntimeWarning, match="convolutions stay float32 for lack of calibration"):
        (region,) = subgraph_ext.explain(net, x, precision="int8")["regions"]
    assert [(each["precision"], each["reason"]) for each in region["layers"]] == [
        *[("float32", "a convolution needs calibration")] * 2,
        ("int8", ""),
    ]


@pytest.mark.parametrize(
    ("attrs", "precision"),
    [
        ({"mode": "lstm", "num_layers": 2, "bidirectional": True}, "int8"),
        ({"mode": "lstm", "projection_size": 40}, "int8"),
        ({"mode": "gru", "num_layers": 2}, "int8"),
        ({"mode": "rnn_tanh", "bidirectional": True}, "int8"),
        ({"mode": "rnn_relu"}, "int8"),
        ({"mode": "gru", "state_size": 30, "bidirectional": True}, "int8 weights"),
        ({"mode": "lstm", "state_size": 30, "projection_size": 9}, "int8 weights"),
    ],
    ids=str,
)
def test_recurrent_layers(attrs, precision):
    b, attrs = Builder(), {"state_size": 256, "num_layers": 1, **attrs}
    x, states = b.input((5, 2, 21)), map(b.input, state_shapes(2, **attrs))
    model = b.model(sym.RNN(x, parameters(b, 21, **attrs), *states, state_outputs=True, **attrs))
    fast = in_int8(model, calibration=None)
    assert precisions(fast) == [precision]
    longer = [sample(9, 3, 21), *(sample(*shape) for shape in state_shapes(3, **attrs))]
    for case in (model, with_samples(model, *numpy_of(longer))):
        assert 30 < decibels(fast, case) < 70


def test_a_dense_layer_in_a_loop():
    b = Builder()
    weight = b.weight((40, 40))

    def body(item, state):
        state = sym.tanh(item + sym.FullyConnected(state, weight, num_hidden=40, no_bias=True))
        return state, state

    model = b.model(sym.contrib.foreach(body, b.input((6, 2, 40)), b.input((2, 40)))[0])
    fast = in_int8(model)
    assert "integer_dense" in kinds(fast) and decibels(fast, model) > 30


def test_a_table_that_is_tied_to_the_decoder_is_saved_once():
    b = Builder()
    table = b.weight((500, 64))
    rows = sym.Embedding(b.indices((2, 7), -3, 503), table, 500, 64) * 8
    model = b.model(rows, sym.FullyConnected(rows, table, None, 500, no_bias=True, flatten=False))
    fast = in_int8(model, calibration=None)
    assert precisions(fast) == ["int8"] * 2 and decibels(fast, model) > 30
    assert sum(each.size for each in fast.params.values()) < 0.33 * 500 * 64


def test_a_table_of_whole_numbers_stays_exact():
    b = Builder()
    ids = sym.Embedding(b.indices((5,), 0, 9), b.weight((10, 4)), 10, 4)
    model = b.model(sym.Embedding(ids, b.weight((1000, 32)), 1000, 32))
    with_params(model, p0_weight=np.arange(40, dtype=np.float32).reshape(10, 4) * 23)
    fast = in_int8(model, calibration=None)
    assert precisions(fast) == ["float32", "int8"] and decibels(fast, model) > 40


# Bytes between layers


def pooled(b, x, kind, **attrs):
    return sym.Pooling(x, kernel=(3, 3), pad=(1, 1), pool_type=kind, **attrs)


BETWEEN = {
    "max pooling": lambda b, x: pooled(b, x, "max", stride=(2, 2), pooling_convention="full"),
    "mean pooling": lambda b, x: pooled(b, x, "avg"),
    "mean without padding": lambda b, x: pooled(b, x, "avg", count_include_pad=False),
    "concatenation": lambda b, x: sym.concat(x, sym.relu(b.conv(x, 13)) * 5, pooled(b, x, "max")),
    "residual": lambda b, x: sym.relu(x + b.conv(sym.relu(b.conv(x)), 24)),
    "strided residual": lambda b, x: (
        b.conv(x, stride=(2, 2)) + b.conv(x, kernel=(1, 1), stride=(2, 2))
    ),
    "depthwise": lambda b, x: sym.clip(b.conv(x, 24, num_group=24), 0, 1),
    "groups": lambda b, x: sym.LeakyReLU(b.conv(x, 24, num_group=3, dilate=(2, 2))),
    "pre-activation": lambda b, x: sym.relu(
        b.batch_norm(x + b.conv(sym.relu(b.batch_norm(x, fix_gamma=False)), 24))
    ),
    "dense block": lambda b, x: sym.relu(
        b.batch_norm(sym.concat(x, b.conv(sym.relu(b.batch_norm(x)))))
    ),
}


@pytest.mark.parametrize("name", BETWEEN)
def test_activations_stay_bytes_through(name):
    b = Builder()
    model = b.model(b.conv(BETWEEN[name](b, b.conv(b.input((2, 3, 14, 11)), 24))))
    fast = in_int8(model)
    assert not {"conv", "pool", "dequantize"} & set(kinds(fast))
    assert kinds(fast).count("integer_conv") == 1  # only the last gives floats
    assert decibels(fast, model) > 28
    assert decibels(fast, with_samples(model, sample(3, 3, 9, 17).asnumpy() * 0.8)) > 26


def test_an_addend_from_another_input_may_have_a_larger_batch():
    b = Builder()
    model = b.model(
        b.conv(sym.broadcast_add(b.conv(b.input((1, 8, 6, 6))), b.input((1, 16, 6, 6))))
    )
    first, second = b.samples.values()
    assert decibels(in_int8(model), with_samples(model, first, second.repeat(3, 0))) > 30


def test_one_items_convolution_may_be_added_to_a_whole_batch():
    b = Builder()
    x = b.input((1, 16, 6, 6))
    model = b.model(b.conv(sym.broadcast_add(b.conv(sym.slice_axis(x, 0, 0, 1)), x)))
    assert decibels(in_int8(model), with_samples(model, b.samples["x0"].repeat(3, 0))) > 30


ALGORITHMS = ("direct", "winograd2", "onednn")  # and "depthwise", which has no rival


@pytest.fixture
def force(monkeypatch):
    """Has `tune` choose an algorithm wherever it applies."""

    def choose(algorithm, trial):
        for decision in trial.runner.profile(trial.inputs, 0, algorithm)["decisions"]:
            native.set_tuned(decision["key"], decision["algorithm"])

    return lambda name: monkeypatch.setattr(measuring, "tune", functools.partial(choose, name))


def algorithms(optimized):
    report = subgraph_ext.profile(optimized, repeats=1)
    names = (each["kernel"].split() for row in report["steps"] for each in row["operations"])
    return [name[1] for name in names if name[0] == "int8"]


def test_every_algorithm_gives_the_same_integers(force):
    b = Builder()
    x = sym.relu(b.conv(b.input((2, 16, 13, 10)), 40))
    y = b.conv(sym.relu(b.conv(sym.relu(b.conv(x, 40) + x), 21)), 9)
    model, answers = b.model(y, b.dense(y, 50)), []
    for threads, algorithm in enumerate(ALGORITHMS, 1):
        force(algorithm)
        fast = in_int8(model, tune=True, threads=threads)
        assert algorithms(fast)[:4] == [algorithm] * 4
        answers.append(fast.run())
    # One byte that differed would move the answer by about 1e-3.
    assert all(largest_error(each, answers[0]) < 1e-6 for each in answers)


def test_random_networks_are_close_and_reach_every_kind_and_algorithm(force):
    seen = set()
    # Each sixth network magnifies rounding on purpose.
    seeds = [seed for seed in (*range(28), 139) if seed % 6 != 5]
    for seed, algorithm in zip(seeds, itertools.cycle(["", *ALGORITHMS])):
        (model, others), threads = random_network(seed), network_case(seed)[1]["threads"]
        force(algorithm)
        fast = in_int8(model, tune=bool(algorithm), threads=threads)
        assert decibels(fast, model) > 22, seed
        assert all(decibels(fast, other) > 18 for other in others), seed
        seen.update(kinds(fast), algorithms(fast))
    assert seen >= {*INT8_KINDS, *ALGORITHMS, "depthwise"}


# The options


def sensitive_model():
    """The middle layer's one huge weight, which meets a dead channel, rounds the others away."""
    b = Builder()
    model = chain(b)
    b.params["p1_bias"][0], b.params["p2_weight"][:, 0, 0, 0] = -100, 200
    return with_params(model, **b.params)


def test_max_error_spares_the_most_sensitive_layers():
    model = sensitive_model()
    errors = [layer.error for layer in layers(in_int8(model, max_error=10))]
    assert errors[1] > 0.1 > 0.03 > max(errors[0], errors[2])
    for limit, spared in ((10, []), (0.05, [1]), (0, [0, 1, 2])):
        fast = in_int8(model, max_error=limit)
        assert [at for at, each in enumerate(precisions(fast)) if each == "float32"] == spared
        assert largest_error(fast.run(), model.reference()) <= max(limit, 1e-4)


def test_max_error_holds_on_every_batch():
    model = chain(Builder())
    batches = [sample(2, 16, 12, 10, seed=seed).asnumpy() for seed in range(3)]
    batches.append(batches[0] / 30)  # which the others' ranges suit badly
    fast = in_int8(model, calibration=batches, max_error=0.03)
    assert precisions(fast) != precisions(in_int8(model, calibration=batches[:3], max_error=0.03))
    for x in batches:
        assert largest_error(with_samples(fast, x).run(), with_samples(model, x).reference()) < 0.03


@pytest.mark.parametrize(
    "exclude", [["layer1_fwd"], "layer1", ("p2_weight",), "*r1_*", " layer1_fwd, p3_bias,"], ids=str
)
def test_exclude_names_a_node_a_block_or_a_weight(exclude):
    model = sensitive_model()
    fast = in_int8(model, exclude=exclude)
    assert [layer.reason for layer in layers(fast)] == ["", "it is excluded", ""]
    assert decibels(fast, model) > 30


def test_exclude_takes_blocks_and_parameters():
    net, x = small_net()

    def chosen(exclude):
        return precisions(in_int8(as_model(net, [x]), exclude=exclude))

    assert chosen([net[3], net[6].bias]) == ["int8", "float32", "float32"]
    assert chosen(net[3].collect_params()) == ["int8", "float32", "int8"]
    assert chosen(net) == ["float32"] * 3
    with pytest.raises(ValueError, match="Conv2D with no weight in this model"):
        chosen([mx.gluon.nn.Conv2D(1, 1)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"freeze": False}, "cannot have freeze=False"),
        ({"precision": "int4"}, "precision.*int8"),
        ({"precision": "float32"}, "'calibration' needs precision"),
        ({"calibration": None, "max_error": 0.1}, "calibration data, and there is none"),
        ({"max_error": -1}, "at least 0"),
        ({"max_error": float("nan")}, "max_error"),
        ({"max_error": "small"}, "max_error"),
        ({"exclude": ["layer7"]}, "names 'layer7'"),
        ({"exclude": 3}, "list of names"),
        ({"calibration": []}, "no batch|empty"),
        ({"calibration": [np.ones((2, 16, 12, 10))]}, "constant"),
        ({"calibration": [np.full((2, 16, 12, 10), np.inf)]}, "finite|infinit"),
        ({"calibration": [np.arange(240.0).reshape(1, 2, 12, 10)]}, "shape"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_clear_error(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        in_int8(chain(Builder()), **options)


def test_every_way_in_gives_the_same_model():
    net, x = small_net()
    options = {"precision": "int8", "calibration": [x, x * 2]}
    exact, (wanted,) = numpy_of(net(x)), numpy_of(subgraph_ext.optimize(net, x, **options)(x))
    assert 1e-4 < largest_error([wanted], exact) < 0.05
    predictor = subgraph_ext.Predictor(as_model(net, [x]), **options)
    np.testing.assert_array_equal(predictor(x.asnumpy()), wanted)
    net.optimize_for(x, backend="onednn_ext", **options)
    np.testing.assert_array_equal(net(x).asnumpy(), wanted)


# Hard numbers


@pytest.mark.parametrize("groups", [1, 16])
@pytest.mark.parametrize(
    ("weight", "bias", "where"),
    [(1, -100, 0), (0, 0, 0), (0, 1, ...), (0, 0, ...), (1e-30, 1, 0), (1e-12, 1e9, ...)],
    ids=["dead", "zero filter", "zero weight", "all zero", "tiny scale", "huge bias"],
)
def test_degenerate_layers(groups, weight, bias, where):
    b = Builder()
    x = sym.relu(b.conv(b.conv(b.input((2, 8, 9, 9))), num_group=groups))
    y = b.conv(x, num_group=groups)
    b.params["p2_weight"][where] *= weight
    b.params["p3_bias"][where] = bias
    model = b.model(y, b.dense(y, 20))
    fast = in_int8(model)
    assert set(precisions(fast)) == {"int8"} and decibels(fast, model) > 28


@pytest.mark.parametrize("factor", [1e-30, 1e30])
def test_the_size_of_the_numbers_does_not_matter(factor):
    b = Builder()
    x = b.input((2, 8, 9, 9), sample(2, 8, 9, 9).asnumpy() * factor)
    model = b.model(b.conv(sym.relu(b.conv(x, no_bias=True)), no_bias=True))
    assert decibels(in_int8(model), model) > 30


@pytest.mark.parametrize("groups", [1, 16])
def test_beyond_the_calibrated_range_answers_level_off_and_never_wrap(groups):
    b = Builder()
    x = b.conv(b.input((1, 16, 8, 8)), num_group=groups)
    model = b.model(b.conv(b.conv(x, num_group=groups) + x, num_group=groups))
    fast = in_int8(with_params(model, **{name: abs(each) for name, each in b.params.items()}))
    sizes = [0.1, 1, 5, 50, 300, 7e4, 3e9, 1e20, 3e38]
    levels = np.float32([*(-size for size in sizes[::-1]), *sizes])
    (y,) = with_samples(fast, np.ones((1, 16, 8, 8)) * levels[:, None, None, None]).run()
    assert np.isfinite(y).all() and (np.diff(y, axis=0) >= 0).all() and (y[0] < y[-1]).all()


def test_a_weight_that_two_regions_read_stays_float32():
    b = Builder()
    x, weight = b.input((2, 40)), b.weight((40, 40))
    for _ in range(2):
        x = left_to_mxnet(sym.linalg.syrk(sym.FullyConnected(x, weight, None, 40, no_bias=True)))
        x = sym.tile(sym.reshape(x, (2, 2)), (1, 20))
    reasons = [layer.reason for layer in layers(in_int8(b.model(x)))]
    assert reasons == ["its weights are read outside its region too, and so are not frozen"] * 2


def test_a_weight_that_is_not_finite_stays_float32():
    b = Builder()
    x = b.conv(b.input((1, 8, 5, 5)))
    y = b.conv(b.conv(x))
    b.params["p2_weight"][3, 0, 0, 0] = np.nan
    fast = in_int8(b.model(x, y))
    assert precisions(fast) == ["int8", "float32", "float32"] and np.isnan(fast.run()[1]).all()


@pytest.mark.parametrize("calibrated", [True, False])
def test_a_nan_spoils_its_own_item_and_no_other(calibrated):
    net, x = small_net()
    options = {"calibration": [x]} if calibrated else {"exclude": [net[0], net[3]]}
    fast = subgraph_ext.optimize(net, x, precision="int8", **options)
    spoilt = np.concatenate([x.asnumpy()] * 2)
    spoilt[2, 1, 5, 5] = np.nan
    y = fast(runtime.to_ndarray(spoilt)).asnumpy()
    assert np.isnan(y[2]).all()
    np.testing.assert_array_equal(y[[0, 1, 3]], fast(x).asnumpy()[[0, 1, 1]])


def test_a_nan_counts_where_it_meets_a_layer():
    """One that the model masks does no harm, and one that it makes is not lost."""
    b = Builder()
    x = b.input((2, 8, 6, 6), np.random.default_rng(0).random((2, 8, 6, 6)))
    y = b.conv(sym.sqrt(sym.where(sym.broadcast_equal(x, x), x, sym.zeros_like(x))))
    model = b.model(y, sym.sum(y, axis=0))
    values = b.samples["x0"].copy()
    values[0, 0, 0, 0], values[1, 0, 0, 0] = np.nan, -1
    items, total = with_samples(in_int8(model), values).run()
    assert signal_to_noise(items[0], with_samples(model, values).reference()[0][0]) > 30
    assert np.isnan(items[1]).all() and np.isnan(total).all()


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_nan_is_kept_in_a_residual_and_in_every_type_of_float(dtype):
    b = Builder()
    x = sym.cast(b.input((2, 16, 6, 6)), "float32")
    model = b.model(sym.cast(b.conv(b.conv(sym.slice_axis(x, 1, 0, 8)) + x), dtype))
    values = b.samples["x0"].astype(dtype)
    fast = in_int8(replace(model, samples={"x0": runtime.to_ndarray(values.copy())}))
    values[1, 12, 3, 3] = np.nan
    (y,) = replace(fast, samples={"x0": runtime.to_ndarray(values)}).run()
    assert y.dtype == dtype and np.isnan(y[1]).all()
    assert signal_to_noise(y[0], model.reference()[0][0]) > 30


# Saved models


def test_a_saved_model_is_small_and_runs_on_any_cpu_at_any_size(tmp_path):
    b = Builder()
    x = sym.relu(b.batch_norm(b.conv(b.input((2, 3, 12, 12)), 64)))
    x = sym.relu(b.conv(b.conv(x, 64, num_group=64), 64) + x)
    x = b.conv(pooled(b, x, "max", stride=(2, 2)), 128)
    model = b.model(x, b.dense(sym.Pooling(x, global_pool=True, pool_type="avg"), 200))
    fast = in_int8(model)
    small, large = (each.save(tmp_path / name)[1] for each, name in ((fast, "q"), (model, "f")))
    assert small.stat().st_size <= 0.3 * large.stat().st_size
    other = with_samples(model, sample(3, 3, 21, 16).asnumpy())
    assert decibels(fast, other) > 26
    x = other.samples["x0"].asnumpy()
    np.savez(tmp_path / "case", x, *with_samples(fast, x).run())
    for cap in ("SSE41", "AVX2"):
        python(
            """
            import numpy as np
            from subgraph_ext.accuracy import signal_to_noise
            from subgraph_ext.serving.predictor import Predictor
            x, *wanted = np.load("case.npz").values()
            assert min(map(signal_to_noise, Predictor("q")(x), wanted)) > 45
            """,
            cwd=tmp_path,
            ONEDNN_MAX_CPU_ISA=cap,
        )


def test_the_saved_fixtures_give_the_same_answers():
    """A CPU without FMA rounds a few bytes the other way."""
    seen = set()
    for name in ("int8-2", "int8-2-mixed"):
        prefix = ROOT / "tests/fixtures" / name
        x, *wanted = np.load(f"{prefix}.npz").values()
        model = as_model(prefix, [x])
        seen.update(kinds(model))
        assert min(map(signal_to_noise, model.run(), wanted)) > 45
    assert seen >= INT8_KINDS


def test_weights_whose_sums_would_saturate_are_refused_or_exact(tmp_path):
    """Only Winograd's method, or dot products, can take weights that use the whole of a byte."""
    b = Builder()
    model = b.model(b.conv(b.input((1, 32, 28, 28)), 32))
    fast = in_int8(model)
    attrs = runtime.to_graph(fast.symbol).nodes[-1].attrs
    frozen, x = next(iter(fast.params.values())).asnumpy(), b.samples["x0"]
    np.savez(tmp_path / "case", frozen, x, *fast.run())
    (tmp_path / "attrs").write_text(json.dumps(attrs))
    python(
        """
        import json, pathlib, numpy as np, pytest
        from subgraph_ext import native
        frozen, x, wanted = np.load("case.npz").values()
        attrs = json.loads(pathlib.Path("attrs").read_text())

        def run(old, new):
            plan = attrs["plan"].replace(old, new)
            assert plan != attrs["plan"]
            changed = {"plan": plan, "plan_hash": native.digest(plan.encode())}
            return native.Runner({**attrs, **changed}, frozen)([x])[0]

        for change in ('"winograd":true', '"winograd":false'), ('"auto"', '"nhwc"'):
            np.testing.assert_allclose(run(*change), wanted, atol=1e-5)
        with pytest.raises(RuntimeError, match="could saturate"):
            run('"stride":[1,1]', '"stride":[2,2]')
        """,
        cwd=tmp_path,
        ONEDNN_MAX_CPU_ISA="AVX2",
    )
