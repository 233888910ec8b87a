"""What must hold of any optimized model, beside agreeing with MXNet on its samples."""

import random
import re
import tempfile
from dataclasses import replace
from pathlib import Path

import mxnet as mx
import numpy as np

import subgraph_ext
from subgraph_ext.accuracy import largest_error
from subgraph_ext.checking import reference
from subgraph_ext.host import runtime
from subgraph_ext.testing.random_graphs import verdict_on

NO_DATA = (np.nan, np.nan, np.inf, -np.inf, float(np.finfo("f").min), -1e9, -9999, 1e5)

# These put a NaN exactly where they read one.
_MOVES_AND_SUMS = """
    Convolution Deconvolution FullyConnected batch_dot dot BatchNorm InstanceNorm LayerNorm
    L2Normalization Concat Reshape reshape_like Flatten transpose SwapAxis expand_dims squeeze
    slice slice_axis slice_like SliceChannel tile repeat stack reverse Pad UpSampling
    depth_to_space broadcast_like sum mean add_n elemwise_add elemwise_sub elemwise_mul
    elemwise_div broadcast_add broadcast_sub broadcast_mul broadcast_div identity _copy Dropout
    _contrib_AdaptiveAvgPooling2D _contrib_BilinearResize2D _contrib_div_sqrt_dim LRN
"""
_ELEMENTWISE = """
    Activation LeakyReLU relu sigmoid hard_sigmoid tanh arctan erf clip abs square sqrt exp log
    floor ceil Cast negative _contrib_quadratic
"""


class _UnmarkableError(Exception):
    """Integers hold no NaN."""


def _marks(array):
    return np.isnan(array.asnumpy())


def _reach_of(node, operator, marks):
    """Where the result reads a marked number. MXNet's own NaN does not tell: ReLU, a maximum
    and a comparison drop it. Any other operator is taken to read everything."""
    if node.op in ("zeros_like", "ones_like"):
        return False
    if node.op in _ELEMENTWISE.split() or node.op.endswith("_scalar"):
        return marks[0] | any(each.any() for each in marks[1:])
    if node.op in ("Pooling", "max"):
        return operator([mx.nd.array(marks[0], dtype="f")])[0].asnumpy() > 0
    if node.op in ("softmax", "log_softmax") and len(marks) == 1:
        return marks[0].any(node.attr("axis", -1), keepdims=True)
    return True


def receptive_fields(model):
    """For each output, where it reads a NaN of the samples."""

    def marking(node, operator, inputs):
        if node.op in _MOVES_AND_SUMS.split() or not any(_marks(each).any() for each in inputs):
            return operator(inputs)
        clean = [mx.nd.array(np.nan_to_num(each.asnumpy()), dtype=each.dtype) for each in inputs]
        results, reach = operator(clean), _reach_of(node, operator, list(map(_marks, inputs)))
        if any(each.dtype != np.float32 for each in results):
            raise _UnmarkableError
        return [mx.nd.array(np.where(reach, np.nan, each.asnumpy())) for each in results]

    return [np.isnan(each) for each in reference.evaluate(model, watcher=marking)]


def _takes_any_value(model):
    """MXNet aborts on regions and image sizes that make no sense."""
    return not re.search("ROI|Proposal", model.symbol.tojson())


def with_rough_samples(model, seed):
    """Noise becomes a mask, whole numbers, mostly zeros, or channels in different units."""
    values, form = np.random.default_rng(seed), seed % 4

    def rough(x):
        if x.dtype != np.float32 or x.ndim < 2 or np.array_equal(x, np.round(x)):
            return x
        units = 10 ** values.uniform(-3, 3, (x.shape[1], *[1] * (x.ndim - 2)))
        is_lit = np.arange(x.shape[-1]) > x.shape[-1] // 2
        return (x > -1, np.round(3 * x), x * is_lit, x * units)[form].astype("f")

    samples = {name: runtime.to_ndarray(rough(x.asnumpy())) for name, x in model.samples.items()}
    return replace(model, samples=samples) if _takes_any_value(model) else model


def _with_value(model, name, place, value):
    values = model.samples[name].asnumpy()
    values[place] = value
    return replace(model, samples={**model.samples, name: runtime.to_ndarray(values)})


def assert_local(model, optimized, seed):
    """A no-data value in a pixel, a patch, a channel or an item changes nothing that does not read
    it. The rest is judged by its own size, so that a huge value hides nothing."""
    chance = random.Random(f"locality {seed}")
    name = chance.choice(sorted(model.samples))
    shape, value = model.samples[name].shape, chance.choice(NO_DATA)
    if model.samples[name].dtype != np.float32 or len(shape) < 2 or not _takes_any_value(model):
        return
    if re.search(r'Embedding|gather_nd|scatter_nd|"mode": "raise"', model.symbol.tojson()):
        return  # ids and indices have no value for no data
    starts, span = [chance.randrange(size) for size in shape], chance.choice([1, 1, 5])
    place = [slice(starts[0], starts[0] + 1), *(slice(at, at + span) for at in starts[1:])]
    place = chance.choice([place, [place[0], slice(None), *place[2:]], place[:2], place[:1]])
    try:
        fields = receptive_fields(_with_value(model, name, tuple(place), np.nan))
    except _UnmarkableError:
        return
    if all(each.all() for each in fields):
        return
    expected = model.reference()
    actual = _with_value(replace(optimized, samples=model.samples), name, tuple(place), value).run()
    outside = [np.where(*each) for each in zip(fields, expected, actual)]
    assert verdict_on(model, outside, expected) != "wrong", (
        f"seed {seed}: {value} at {name}{place} reaches beyond its receptive field"
    )


def assert_saved_alike(model, backend, options, seed):
    """With its inputs in any order, a saved model gives the unsaved one's answer."""
    names = random.Random(f"saving {seed}").sample(model.inputs, len(model.inputs))
    samples = [model.samples[name] for name in names]
    options = {**options, "select": "all", "mode": "graph"}
    fast = subgraph_ext.optimize(
        model.symbol, *samples, params=model.params, inputs=names, backend=backend, **options
    )
    if mx.npx.is_np_array():
        samples = [each.as_np_ndarray() for each in samples]
    unsaved = [each.asnumpy() for each in runtime.as_list(fast(*samples))]
    with tempfile.TemporaryDirectory() as folder:
        fast.export(str(Path(folder, "model")))
        predictor = subgraph_ext.Predictor(Path(folder, "model"))
        assert [port.name for port in predictor.inputs] == names, f"seed {seed}: saved otherwise"
        saved = runtime.as_list(predictor(*(each.asnumpy() for each in samples)))
    alike = [each.dtype for each in saved] == [each.dtype for each in unsaved]
    assert alike and (
        largest_error(saved, unsaved) <= 1e-6
        or verdict_on(model, saved, model.reference()) != "wrong"  # on other threads
    ), f"seed {seed}: it answers otherwise once saved"
