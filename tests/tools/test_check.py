"""`check` tells rounding from error, and an allowance covers only what it explains."""

import mxnet as mx
import numpy as np
import pytest

import subgraph_ext
from subgraph_ext.accuracy import is_as_exact
from subgraph_ext.host import runtime
from subgraph_ext.testing.builder import Builder

S = mx.sym
X = S.var("x")
CATEGORICAL = getattr(S, "sample_categorical", S.sample_multinomial)
pytestmark = pytest.mark.usefixtures("classic")


class Inexact(subgraph_ext.Backend):
    """Takes `abs` with a rounding error, which rises along the tensor, and `sin` with a real one."""

    name, patterns = "inexact", [subgraph_ext.Pattern(["abs", "sin"])]

    def compile(self, region, options):
        return subgraph_ext.Compiled(region.nodes[0].op.encode())

    def load(self, artifact):
        if artifact == b"sin":
            return lambda x: np.sin(x) + np.linspace(0, 0.01, x.size, dtype="f").reshape(x.shape)
        return lambda x: np.abs(x) * np.linspace(1, 1 + 2e-6, x.size, dtype="f").reshape(x.shape)


subgraph_ext.register(Inexact())


def check(symbol, x):
    return subgraph_ext.check(symbol, np.array(x, np.float32), backend="inexact")


def noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def suppress(scores):
    corners = S.broadcast_add(S.arange(4).reshape((1, 4)), S.arange(2).reshape((2, 1)) * 0.1)
    boxes = S.concat(S.zeros((2, 1)), scores.reshape((2, 1)), corners * 100, dim=1)
    return S.contrib.box_nms(boxes, name="decider")


DECIDERS = {
    "argmax": lambda y: S.argmax(y, axis=0, name="decider"),
    "argsort": lambda y: S.argsort(y, is_ascend=False, name="decider"),
    "topk": lambda y: S.topk(y, k=1, ret_typ="both", name="decider"),
    "threshold": lambda y: S._internal._greater_scalar(y, scalar=0.5, name="decider"),
    "suppression": suppress,
    "region": lambda y: S.ROIPooling(
        S.arange(16).reshape((1, 1, 4, 4)),
        S.concat(S.zeros(3), y * (3 - 3e-6), dim=0).reshape((1, 5)),
        pooled_size=(1, 1),
        spatial_scale=1,
        name="decider",
    ),
}


@pytest.mark.parametrize("decide", DECIDERS.values(), ids=DECIDERS)
def test_a_near_tie_is_rounding_and_a_wide_gap_is_not(decide):
    report = check(decide(S.abs(X)), [0.5, 0.5])
    assert report["ok"] and report["error"] > 1e-3 and report["near_ties"] == ["decider"]
    report = check(decide(S.sin(X, name="culprit")), np.arcsin([0.5, 0.495]))
    assert not report["ok"] and report["first_wrong_node"] == "culprit"


class Suppressing(subgraph_ext.Backend):
    """Rounds its scores otherwise and suppresses, in one region. It may have a `fault` too."""

    name, fault = "suppressing", None

    def supported_ops(self, graph, options):
        return [0 if node.op in ("abs", "_contrib_box_nms") else -2 for node in graph.nodes]

    def compile(self, region, options):
        return subgraph_ext.Compiled(" ".join(ref.node.op for ref in region.outputs).encode())

    def load(self, artifact):
        def run(x):
            table = np.abs(x)
            table[:, 1] *= np.linspace(1, 1 + 2e-6, len(x), dtype="f")
            kept = []
            for row in sorted(table, key=lambda row: -row[1]):  # boxes are equal or apart
                if self.fault == "keeps_all" or all(row[2] != other[2] for other in kept):
                    kept.append(row)
            if self.fault == "order":
                kept[-2:] = kept[-1], kept[-2]
            result = np.float32([*kept, *[[-1] * 6] * (len(x) - len(kept))])
            return [table if op == b"abs" else result for op in artifact.split()]

        return run


subgraph_ext.register(Suppressing())


@pytest.mark.parametrize("fault", [None, "keeps_all", "order"])
def test_a_near_tie_inside_a_region_hides_no_error_of_the_suppression(fault, monkeypatch):
    monkeypatch.setattr(Suppressing, "fault", fault)
    rows = ((0.9, 0), (0.9, 2), (0.7, 0), (0.6, 4), (0.5, 6))
    table = np.float32([[0, score, left, 0, left + 1, 1] for score, left in rows])
    symbol = S.contrib.box_nms(S.abs(X), name="decider")
    report = subgraph_ext.check(symbol, table, backend="suppressing")
    assert report["error"] > 0.1
    if fault:
        assert not report["ok"] and report["first_wrong_node"] == "decider"
    else:
        assert report["ok"] and report["near_ties"] == ["decider"]


def test_a_skipped_region_is_zeros_and_hides_no_error():
    regions = S.concat(S.arange(-1, 1).reshape((2, 1)), S.arange(8).reshape((2, 4)) / 2)
    image = noise(1, 2, 5, 5)
    assert subgraph_ext.check(S.contrib.ROIAlign(X, regions, (2, 2), 1), image)["error"] < 1e-5
    assert not check(S.contrib.ROIAlign(S.sin(X), regions, (2, 2), 1), image)["ok"]


def test_a_near_tie_hides_no_other_error():
    tie = S.argmax(S.abs(X), axis=0, keepdims=True)
    assert not check(S.Group([tie, S.sin(X)]), [0.5, 0.5])["ok"]
    assert not check(S.concat(tie, S.sin(X), dim=0), [0.5, 0.5])["ok"]
    assert not check(S.sin(S.take(X, tie).tile(2)), [0.5, 0.5])["ok"]


def test_a_whole_number_that_mxnet_gets_exactly_is_no_near_tie():
    assert not check(S.ceil(S.abs(X)), [3, 3])["ok"]
    assert check(S.ceil(S.abs(X) * 9), [1 / 3, 1 / 3])["ok"]


@pytest.mark.skipif(runtime.IS_V2, reason="MXNet 2.0 does not have this interface")
def test_an_operator_that_mxnet_runs_only_in_a_graph():
    b = Builder()
    left, right = (S.Embedding(b.indices((16,), 0, 9), b.weight((10, 32)), 10, 32) for _ in "lr")
    model = b.model(b.dense(left * right, 4))
    symbol, params, _ = mx.contrib.quantization.quantize_model_mkldnn(
        model.symbol, model.params, {}, data_names=model.inputs, label_names=[],
        quantize_mode="full", calib_mode="naive", quantized_dtype="auto",
        calib_data=mx.io.NDArrayIter(dict(model.samples), batch_size=16),
    )  # fmt: skip
    assert "_contrib_quantized_elemwise_mul" in symbol.tojson()
    assert subgraph_ext.check(symbol, model.samples, params=params)["ok"]


def test_a_mask_does_not_make_every_score_a_tie():
    scores = S.concat(S.sin(X), S.full((1,), -1e9), dim=0)
    assert not check(S.argmax(scores, axis=0), [0.5, 0.495])["ok"]


def cancelling():
    return (S.abs(X) * 3.3 + 1e3) - 1e3


def test_float64_decides_where_mxnet_rounds_too():
    x = 0.01 + np.abs(noise(2000)) * 0.01
    report = check(S.abs(X + 1) * 1.1 - 1.1 + cancelling(), x)
    assert report["ok"] and report["error"] > 1e-4 and report["float64"]["mxnet"] > 1e-4
    assert "float64" in str(report)
    assert not check(S.Group([cancelling(), S.sin(X)]), x)["ok"]
    assert not check(cancelling() + S.sin(X), x)["ok"]


def test_float64_decides_where_only_mxnet_rounds():
    x = np.linspace(-5, -4.5, 64, dtype=np.float32)
    report = subgraph_ext.check(S.LeakyReLU(X, act_type="gelu"), x, select="all")
    assert report["ok"] and report["float64"]["ours"] < 1e-4 < report["float64"]["mxnet"]


def test_rounding_in_one_part_of_a_tensor_hides_nothing_in_another():
    exact = np.ones(200)
    theirs, ours = exact.copy(), exact.copy()
    theirs[:100] += noise(100) * 1e-2
    ours[:100] += noise(100)[::-1] * 1e-2
    assert is_as_exact(ours, theirs, exact, 1e-4, 1.0)
    ours[150:] += 1e-3
    assert not is_as_exact(ours, theirs, exact, 1e-4, 1.0)


SAMPLERS = {
    "normal": lambda y: S.sample_normal(y, S.exp(y)),
    "two": lambda y: S.random.uniform_like(y) * y - S.random.uniform_like(y),
    "dropout": lambda y: S.Dropout(y, p=0.5, mode="always"),
    "multinomial": lambda y: y + CATEGORICAL(S.softmax(y), shape=4, dtype="float32"),
    "shuffle": S.shuffle,
    "in_a_loop": lambda y: S.contrib.foreach(
        lambda row, _: (row + S.random.normal(shape=4), []), y, []
    )[0],
}


@pytest.mark.parametrize("draw", SAMPLERS.values(), ids=SAMPLERS)
def test_samplers_draw_alike_and_hide_no_error(draw):
    b = Builder()
    report = subgraph_ext.check(b.model(draw(b.dense(b.input((6, 4)), 4))))
    assert report["ok"] and report["error"] < 1e-5
    assert not check(draw(S.sin(X)), noise(6, 4))["ok"]


def test_the_callers_random_numbers_stay_its_own():
    def draws_after(symbol, seed):
        mx.random.seed(seed)
        if symbol is not None:
            check(symbol, noise(4))
        return mx.nd.random.uniform(shape=4).asnumpy().tolist()

    assert draws_after(S.abs(X), 1) == draws_after(None, 1)
    sampling = S.abs(X) + S.random.normal(shape=4)
    assert draws_after(sampling, 1) == draws_after(sampling, 1) != draws_after(sampling, 2)


@pytest.mark.parametrize(
    ("index", "value", "words"),
    [(0, np.nan, "holds NaN"), (1, np.inf, "holds infinity"), (5, -1, "is not positive")],
)
def test_a_nan_is_traced_to_its_weight(index, value, words):
    b = Builder()
    model = b.model(b.conv(b.batch_norm(b.conv(b.input((1, 3, 5, 5))))))
    assert subgraph_ext.check(model)["bad_weights"] == []
    name = list(model.params)[index]
    model.params[name][:] = value
    report = subgraph_ext.check(model)
    assert report["bad_weights"] == [name] and words in str(report) and "weights" in str(report)


def test_a_nan_from_elsewhere_is_not_blamed_on_the_weights():
    assert "comes from the samples: 'x'" in str(check(S.abs(X), [1, np.nan]))
    assert "itself makes NaN, at 'root'" in str(check(S.sqrt(-S.abs(X), name="root"), [1]))


class Hasty(Inexact):
    name, options = "hasty", {"hurry": subgraph_ext.Option(True)}
    exact_options = {"hurry": False}

    def compile(self, region, options):
        return subgraph_ext.Compiled(b"sin" if options["hurry"] else b"exact")

    def load(self, artifact):
        return super().load(artifact) if artifact == b"sin" else np.sin


def test_a_mismatch_that_an_option_causes_names_its_cure():
    subgraph_ext.register(Hasty())
    report = subgraph_ext.check(S.sin(X), np.float32([0.5, 0.5]), backend="hasty")
    assert not report["ok"] and report["cured_by"] == {"hurry": False}
    assert "hurry=False cures" in str(report)
    assert check(S.sin(X), [0.5, 0.5])["cured_by"] is None
