"""Int8 on data in mixed units or with no-data values: it is right, or it stays float32 and says so."""

from dataclasses import replace

import mxnet as mx
import numpy as np
import pytest
from helpers import sample
from int8_models import decibels, in_int8, layers, precisions, with_samples

from subgraph_ext.accuracy import largest_error, signal_to_noise
from subgraph_ext.host import runtime
from subgraph_ext.testing.builder import Builder, left_to_mxnet
from subgraph_ext.testing.recurrent_recipes import parameters, state_shapes

sym = mx.sym
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
UNITS = np.float32([800, 8, 0.003, 5, 1, 1, 1, 1])


def noise(*shape, seed=0):
    return sample(*shape, seed=seed).asnumpy()


def dense_network(values, units=UNITS):
    b = Builder()
    y = b.dense(sym.relu(b.dense(b.input(values.shape, values), 32)), 16)
    b.params["p0_weight"] /= units
    return b, y


def convolutions(values, units=1, **attrs):
    b = Builder()
    y = b.conv(sym.relu(b.conv(b.input(values.shape, values), name="first", **attrs)))
    b.params["p0_weight"] /= np.reshape(units, (-1, 1, 1))
    return b, y


def test_the_weights_show_the_units_of_a_dense_layers_columns():
    """The sample is of no help: it is zeros."""
    b, y = dense_network(np.zeros((1, 8), np.float32))
    model = b.model(y)
    fast = in_int8(model, calibration=None)
    assert precisions(fast) == ["int8"] * 2
    assert decibels(fast, with_samples(model, noise(64, 8) * UNITS)) > 30


def test_a_hidden_unit_with_large_values_and_large_weights():
    """As in trained transformers. Scaling it up would round the other units away."""
    b = Builder()
    y = b.dense(b.dense(b.input((32, 16)), 512), 64)
    b.params["p1_bias"][7], b.params["p2_weight"][3, 7] = 50, 10
    model = b.model(y)
    assert precisions(in_int8(model, calibration=None)) == ["int8"] * 2


def test_a_huge_column_that_the_weights_ignore():
    units = np.float32([np.inf, *[1] * 7])
    b, y = dense_network(noise(64, 8) * np.float32([1e9, *[1] * 7]), units)
    model = b.model(y)
    assert decibels(in_int8(model, calibration=None), model) > 30


@pytest.mark.parametrize("units", [64, 256])
def test_a_recurrent_layers_inputs_in_other_units(units):
    b, attrs = Builder(), {"mode": "lstm", "state_size": units, "num_layers": 1}
    x, vector = b.input((6, 2, 8), noise(6, 2, 8) * UNITS), parameters(b, 8, **attrs)
    y = sym.RNN(x, vector, *map(b.input, state_shapes(2, **attrs)), **attrs)
    b.params["p0_weight"] /= UNITS
    model = b.model(y)
    fast = in_int8(model, calibration=None)
    assert precisions(fast) != ["float32"] and decibels(fast, model) > 30


def test_a_tables_columns_in_other_units():
    b = Builder()
    table = b.weight((50, 8))
    b.params[table.name] *= UNITS
    model = b.model(sym.Embedding(b.indices((40,), 0, 49), table, 50, 8))
    fast = in_int8(model, calibration=None)
    (ours,), (exact,) = fast.run(), model.reference()
    assert precisions(fast) == ["int8"] and min(map(signal_to_noise, ours.T, exact.T)) > 30


def test_a_convolutions_channels_in_other_units():
    b, y = convolutions(noise(4, 8, 12, 12) * UNITS[:, None, None], UNITS)
    model = b.model(y)
    fast = in_int8(model)
    assert precisions(fast) == ["int8"] * 2 and decibels(fast, model) > 26


def far_from_zero(kind):
    """Bytes cannot resolve the input, and the first layer's bias takes its mean away."""
    if kind == "dense":
        b, y = dense_network(noise(64, 8) + 500, 1)
    else:
        b, y = convolutions(noise(4, 8, 12, 12) + 500, pad=(0, 0))
    weight = b.params["p0_weight"]
    b.params["p1_bias"][:] = -500 * weight.reshape(len(weight), -1).sum(1)
    return b.model(y)


@pytest.mark.parametrize(
    ("kind", "options"), [("conv", {}), ("dense", {}), ("dense", {"calibration": None})], ids=str
)
def test_a_ruined_layer_stays_float32_and_is_named(kind, options):
    model = far_from_zero(kind)
    with pytest.warns(RuntimeWarning, match="int8 would ruin") as caught:
        fast = in_int8(model, **options)
    first, second = layers(fast)
    assert (first.precision, second.precision) == ("float32", "int8")
    assert any(f"'{first.nodes[0]}' ({first.reason})" in str(each.message) for each in caught)
    assert decibels(fast, model) > 30


def test_a_ruined_recurrent_layer_stays_float32():
    b, attrs = Builder(), {"mode": "rnn_tanh", "state_size": 256, "num_layers": 1}
    x, vector = b.input((6, 2, 8), noise(6, 2, 8) + 500), parameters(b, 8, **attrs)
    y = sym.RNN(x, vector, *map(b.input, state_shapes(2, **attrs)), **attrs)
    b.params["p2_bias"][:] = -250 * b.params["p0_weight"].sum(1)  # the weights are halved
    model = b.model(y)
    with pytest.warns(RuntimeWarning, match="int8 would ruin"):
        assert precisions(in_int8(model, calibration=None)) == ["float32"]


@pytest.mark.parametrize("in_loop", [False, True])
def test_a_small_error_that_the_model_magnifies(in_loop):
    """The layer's result is nearly all offset, which the model then takes away."""
    b = Builder()
    x, weight = b.input((4, 16, 8), noise(4, 16, 8) + 500), b.weight((32, 8))

    def layer(rows):
        return sym.FullyConnected(rows, weight, None, 32, no_bias=True, flatten=False)

    y = sym.contrib.foreach(lambda item, _: (layer(item), []), x, [])[0] if in_loop else layer(x)
    model = b.model(b.dense(sym.broadcast_sub(y, sym.mean(y, axis=1, keepdims=True)), 16, False))
    with pytest.warns(RuntimeWarning, match="outputs would err"):
        fast = in_int8(model, calibration=None)
    assert precisions(fast) == ["float32", "int8"] and decibels(fast, model) > 30


def test_a_few_ruined_outputs_among_sound_ones():
    b, values = Builder(), noise(32, 64)
    values[:, :32] *= 1000
    y = b.dense(b.input(values.shape, values), 8)
    b.params["p0_weight"][:3, :32] = 0
    with pytest.warns(RuntimeWarning, match="int8 would ruin"):
        assert precisions(in_int8(b.model(y), calibration=None)) == ["float32"]


def magnified_outside(b):
    """MXNet takes away the offset of the first layer's result. The other layer does no harm."""
    y = left_to_mxnet(b.dense(b.input((16, 64), 1 + noise(16, 64) / 500), 64))
    centred = sym.broadcast_sub(y, sym.mean(y, axis=0, keepdims=True))
    return centred, b.dense(b.input((16, 64)), 64)


@pytest.mark.parametrize("options", [{"calibration": None}, {}], ids=str)
def test_an_error_that_is_magnified_outside_its_region(options):
    b = Builder()
    model = b.model(*magnified_outside(b))
    with pytest.warns(RuntimeWarning, match="int8 would ruin.*outputs would err") as caught:
        fast = in_int8(model, **options)
    assert [each.category for each in caught].count(RuntimeWarning) == 1
    assert precisions(fast) == ["float32", "int8"]
    assert decibels(fast, model) > 30


def test_max_error_holds_for_a_partly_compiled_model_as_a_whole():
    b = Builder()
    model = b.model(*magnified_outside(b))
    fast = in_int8(model, max_error=0.05)
    assert precisions(fast) == ["float32", "int8"]
    assert largest_error(fast.run(), model.reference()) <= 0.05


@pytest.mark.parametrize("jump", [sym.argsort, lambda x: x + sym.random.normal(shape=(16, 64))])
def test_a_partly_compiled_model_is_measured_before_what_jumps_or_draws(jump):
    b = Builder()
    model = b.model(*map(jump, magnified_outside(b)))
    with pytest.warns(RuntimeWarning, match="outputs would err"):
        assert precisions(in_int8(model)) == ["float32", "int8"]


def test_one_wrong_number_among_many_spares_its_layer():
    """The root mean square of all the outputs hardly shows it."""
    b, values = Builder(), noise(256, 64)
    values[0] = 1 + values[0] / 500
    y = b.dense(b.input(values.shape, values), 64)
    (exact,) = b.model(y).reference()
    offset, gain = np.zeros_like(exact), np.ones_like(exact)
    offset[0, 0], gain[0, 0] = (
        exact[0, 0],
        3 / abs(in_int8(b.model(y), calibration=None).run()[0] - exact)[0, 0],
    )
    model = b.model((y - b.input(exact.shape, offset)) * b.input(exact.shape, gain))
    with pytest.warns(RuntimeWarning, match="outputs would err"):
        assert precisions(in_int8(model, calibration=None)) == ["float32"]


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_what_is_not_finite_spoils_only_its_own_item_of_a_time_major_output(bad):
    b, y = convolutions(noise(4, 8, 6, 12))
    model, values = b.model(sym.transpose(sym.mean(y, axis=2), (2, 0, 1))), noise(4, 8, 6, 12)
    values[1, 0, 0, 0] = bad
    (ours,) = with_samples(in_int8(model), values).run()
    assert np.isnan(ours).mean((0, 2)).tolist() == [0, 1, 0, 0]


def test_a_no_data_pixel_of_an_integer_image():
    b, values = Builder(), np.int32(noise(2, 8, 12, 12) * 100)
    model = b.model(b.conv(sym.cast(b.input(values.shape), "float32")))
    model = replace(model, samples={"x0": runtime.to_ndarray(values.copy())})
    values[0, 0, 5, 5] = -32768
    with pytest.warns(RuntimeWarning, match="-32768 in 'x0' to mean no data"):
        assert decibels(in_int8(model, calibration=[values]), model) > 30


def test_outputs_that_jump_ruin_nothing():
    b = Builder()
    scores = b.dense(b.input((8, 16)), 500)
    model = b.model(sym.argsort(scores), sym.floor(scores * 1e3) % 2)
    assert precisions(in_int8(model)) == ["int8"]


def test_a_sample_that_the_model_refuses_is_only_a_shape():
    b = Builder()
    x = b.input((4, 16))
    model = b.model(b.dense(sym.take(x, b.input((2,), np.float32([9, 9])), mode="raise"), 8))
    with pytest.warns(RuntimeWarning, match="no layer could be measured"):
        assert precisions(in_int8(model, calibration=None)) == ["int8"]


@pytest.mark.parametrize("mark", [-9999, -3.4e38, 1e9])
@pytest.mark.parametrize("spoilt", [1, 3])
def test_a_no_data_pixel_sets_no_range(mark, spoilt):
    b, y = convolutions(noise(2, 8, 12, 12))
    model, batches = b.model(y), [noise(2, 8, 12, 12, seed=seed) for seed in range(3)]
    for batch in batches[:spoilt]:
        batch[1, 2:, 5, 5] = mark
    with pytest.warns(RuntimeWarning, match="to mean no data"):
        fast = in_int8(model, calibration=batches)
    assert precisions(fast) == ["int8"] * 2 and decibels(fast, model) > 28


def test_the_mask_of_no_data_values_keeps_its_range():
    b, values = Builder(), noise(2, 8, 12, 12)
    values[:, :, 4:7, 5] = -9999
    x = b.input(values.shape, values)
    missing = x < -9000
    model = b.model(b.conv(sym.concat(x * (1 - missing), 4 * missing)))
    with pytest.warns(RuntimeWarning, match="to mean no data"):
        assert decibels(in_int8(model), model) > 30


def test_a_sparse_mask_is_data():
    values = noise(2, 8, 12, 12)
    values[:, 0] = 0
    values[0, 0, 3, 3] = 5
    b, y = convolutions(values)
    model = b.model(y)
    assert decibels(in_int8(model), model) > 28


@pytest.mark.parametrize("function", [sym.sqrt, sym.log, lambda x: x**0.5], ids=range(3))
def test_a_nan_between_int8_layers_is_not_lost(function):
    b = Builder()
    x = b.conv(b.input((2, 8, 6, 6), 1 + np.random.default_rng(0).random((2, 8, 6, 6))))
    x = b.conv(sym.relu(x))
    y = b.conv(function(x))
    b.params["p0_weight"][:], b.params["p2_weight"][:] = abs(b.params["p0_weight"]), 0.01
    b.params["p1_bias"][:], b.params["p3_bias"][:] = 0, -0.1
    model = b.model(y)
    fast, values = in_int8(model), b.samples["x0"].copy()
    values[1] = 0
    dark = with_samples(model, values)
    (ours,), (exact,) = replace(fast, samples=dark.samples).run(), dark.reference()
    assert precisions(fast) == ["int8"] * 3
    assert np.isnan(exact[1]).all() and np.isnan(ours[1]).all()
    assert signal_to_noise(ours[0], exact[0]) > 25
