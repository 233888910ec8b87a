"""Estimates keep each algorithm to the layers that suit it. The tuner need not."""

from dataclasses import replace

import mxnet as mx
import pytest
from helpers import assert_close, sample
from networks import network_case, random_network

from subgraph_ext import native
from subgraph_ext.onednn import measuring
from subgraph_ext.testing.builder import Builder
from subgraph_ext.testing.random_graphs import assert_right

sym = mx.sym


# Those two take only layers that no other of ours does: see test_products.py.
@pytest.fixture(params=sorted(set(native.describe()["algorithms"]) - {"phases", "repacking"}))
def forced(request, monkeypatch):
    """Has `tune` choose one algorithm wherever it applies. Gives its name, and those layers."""
    algorithm, layers = request.param, []

    def choose(trial):
        for decision in trial.runner.profile(trial.inputs, 0, algorithm)["decisions"]:
            native.set_tuned(decision["key"], decision["algorithm"])
        decisions = trial.runner.profile(trial.inputs, 0)["decisions"]
        layers.extend(each for each in decisions if each["algorithm"] == algorithm)

    monkeypatch.setattr(measuring, "tune", choose)
    return algorithm, layers


def test_an_algorithm_is_right_wherever_the_tuner_may_choose_it(forced):
    algorithm, layers = forced
    for seed in range(1000, 1100):
        options = {"tune": True, "threads": network_case(seed)[1]["threads"]}
        assert assert_right(random_network(seed)[0], "onednn_ext", options, seed, []) == "right"
        if len(layers) >= (1 if algorithm == "gemv" else 8):
            return
    pytest.fail(f"only {len(layers)} layers took it")


def test_an_algorithm_reads_adds_and_writes_slices_of_wider_tensors(forced):
    for shape in ((3, 4, 9, 11), (1, 4, 1, 1)):
        b = Builder()
        wide = b.conv(b.input(shape), 70, (1, 1))
        x, addend = (sym.slice_axis(wide, 1, begin, begin + 24) for begin in (5, 40))
        layers = b.conv(x, 24), b.conv(x, 24, (1, 1)), b.conv(x, 24, num_group=24)
        y = sym.concat(*(sym.tanh(sym.relu(each + addend)) for each in layers))
        model = b.model(b.conv(y, 3, (1, 1)))
        assert assert_right(model, "onednn_ext", {"tune": True, "threads": 3}, others=[]) == "right"
    assert forced[1]


@pytest.mark.parametrize(
    "options", [{"threads": 3}, {"threads": 8}, {"layout": "nhwc"}, {"layout": "blocked"}], ids=str
)
def test_sizes_share_only_weights_that_are_packed_alike(options):
    """The algorithm, its panels and oneDNN's formats all vary with the size."""
    b = Builder()
    x = b.input((1, 96, 1, 1))
    model = b.model(*(b.conv(x, channels) for channels in (32, 64, 96)), b.conv(x, 48, (1, 1)))
    optimized, _ = model.optimized("onednn_ext", options)
    for side in (1, 4, 6, 8, 12, 17, 24, 40):
        samples = {x.name: sample(1, 96, side, side)}
        assert_close(
            replace(optimized, samples=samples).run(), replace(model, samples=samples).reference()
        )
