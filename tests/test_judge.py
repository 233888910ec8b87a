"""The random testers allow for rounding, and nothing that merely shares a graph with it."""

import math
from dataclasses import replace

import mxnet as mx
import numpy as np
import pytest

import subgraph_ext
from subgraph_ext.checking.reference import evaluate
from subgraph_ext.checking.verdict import judge_outputs
from subgraph_ext.testing.builder import Builder
from subgraph_ext.testing.random_graphs import assert_right, verdict_on

sym = mx.sym
SHAPE = (2, 8, 5, 5)


def tiny_gelu(b):
    """MXNet's float32 loses 1 + erf(x) here."""
    return sym.LeakyReLU(b.input(SHAPE, np.linspace(-5, -4.5, 400)), act_type="gelu")


def with_outputs(build):
    """A model of `build` beside a plain layer, MXNet's answer, and the exact one in float32."""
    b = Builder()
    model = b.model(build(b), b.conv(b.input(SHAPE)))
    return model, model.reference(), [a.astype(np.float32) for a in evaluate(model, float64=True)]


def one_number(array, change, index=7):
    array = array.copy()
    array.flat[index] = change(array.flat[index], np.abs(array[np.isfinite(array)]).max())
    return array


FAULTS = {
    "one number": lambda a: one_number(a, lambda value, largest: value + largest),
    "a NaN": lambda a: one_number(a, lambda *_: np.nan),
    "zeros": np.zeros_like,
    "the shape": lambda a: a.reshape(2, -1),
    "a shape that broadcasts": lambda a: a[None],
    "the dtype": lambda a: a.astype(np.float64),
}


def test_the_exact_answer_is_allowed_where_mxnet_rounds():
    model, expected, exact = with_outputs(tiny_gelu)
    assert verdict_on(model, expected, expected) == "right"
    assert verdict_on(model, exact, expected) == "MXNet rounds"


@pytest.mark.parametrize("output", [0, 1])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_tiny_gelu_hides_no_fault(fault, output):
    model, expected, actual = with_outputs(tiny_gelu)
    actual[output] = FAULTS[fault](actual[output])
    assert verdict_on(model, actual, expected) == "wrong"


def test_a_tiny_gelu_hides_neither_a_small_error_elsewhere_nor_a_lost_output():
    model, expected, (gelu, layer) = with_outputs(tiny_gelu)
    off = one_number(layer, lambda value, largest: value + 2e-4 * largest)
    assert verdict_on(model, [gelu, off], expected) == "wrong"
    assert verdict_on(model, [gelu], expected) == "wrong"


def test_the_exact_instance_norm_is_exact_on_a_plain_background():
    b, x = Builder(), np.full((1, 2, 99, 54), 0.3, "f")
    x[..., :9, :9] = np.random.default_rng(0).standard_normal((2, 9, 9))
    model = b.model(
        sym.InstanceNorm(b.input(x.shape, x), b.input([2], [2, 3]), b.input([2], [0, 1]))
    )
    centred = x - x.mean((2, 3), float, keepdims=True)
    unit = centred / np.sqrt(centred.var((2, 3), keepdims=True) + 1e-3)
    exact = unit * [[[2]], [[3]]] + [[[0]], [[1]]]
    assert abs(evaluate(model, float64=True)[0] - exact).max() < 1e-9


def test_a_number_on_a_step_explains_only_itself():
    values = np.full(400, 0.5)
    values[7] = 1 / 3
    model, expected, _ = with_outputs(lambda b: sym.floor(b.input(SHAPE, values) * 9))

    def verdict(index, drop):
        stepped = one_number(expected[0], lambda value, _: value - drop, index)
        return verdict_on(model, [stepped, expected[1]], expected)

    assert verdict(7, 1) == "ill-conditioned"
    assert verdict(8, 1) == verdict(7, 3) == "wrong"


def test_a_number_that_is_not_finite_hides_no_other():
    values = np.ones(400)
    values[0] = -1
    model, expected, _ = with_outputs(lambda b: sym.sqrt(b.input(SHAPE, values)))
    for index in (0, 7):
        actual = [one_number(expected[0], lambda *_: 0.5, index), expected[1]]
        assert verdict_on(model, actual, expected) == "wrong"


def test_rounding_at_one_size_does_not_cover_another():
    wrong_batches = set()

    class Gelu(subgraph_ext.Backend):
        name, patterns = "exact_gelu", [subgraph_ext.Pattern("LeakyReLU")]

        def compile(self, region, options):
            return subgraph_ext.Compiled()

        def load(self, artifact):
            gelu = np.vectorize(lambda x: x * math.erfc(-x / math.sqrt(2)) / 2, [np.float32])
            return lambda x: -gelu(x) if len(x) in wrong_batches else gelu(x)

    b = Builder()
    model, name = b.model(tiny_gelu(b)), subgraph_ext.register(Gelu()).name
    others = [replace(model, samples={key: x[:1] for key, x in model.samples.items()})]
    assert assert_right(model, name, {}, others=others) == "MXNet rounds"
    wrong_batches.add(1)
    with pytest.raises(AssertionError, match="wrong"):
        assert_right(model, name, {}, others=others)


def test_padding_hides_no_near_tie_between_small_boxes():
    b = Builder()
    boxes = [[0, 0.5, 1, 1, 2, 2], [0, 0.49, 3, 3, 4, 4], [0, 0, 1, 1, 2, 2]]
    x = b.input((1, 3, 6), np.float32([boxes]) * np.float32([1, 1, 0.01, 0.01, 0.01, 0.01]))
    shift = b.input((1, 3, 6), np.zeros((1, 3, 6), np.float32))
    kept = mx.sym.contrib.box_nms(x + shift, valid_thresh=0.1, name="nms")
    model = b.model(mx.sym.slice(kept, (0, 0, 2), (1, 1, 6)))
    rounding = np.zeros((1, 3, 6), np.float32)
    rounding[0, 1, 1] = 0.02

    def rounded(part):
        return replace(
            part, samples={**part.samples, shift.name: mx.nd.array(rounding)}
        ).reference()

    verdict = judge_outputs(model, rounded(model), model.reference(), 0.25, rounded)
    assert verdict.ok and verdict.error > 0.25 and verdict.near_ties == ["nms"]
