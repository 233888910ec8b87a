"""Random networks of real blocks at real sizes. Longer runs: docs/promises.md."""

import differential
import pytest
import reach

from subgraph_ext import native
from subgraph_ext.onednn import measuring
from subgraph_ext.testing.networks import network_case, random_network
from subgraph_ext.testing.random_graphs import assert_right

SEEDS = range(160)

needs_avx2 = pytest.mark.skipif(
    native.describe()["isa"] == "baseline", reason="oneDNN's kernels run here"
)


@pytest.mark.parametrize("first", SEEDS[::40])
def test_random_networks_under_random_options(first):
    verdicts = [differential.network(seed) for seed in range(first, first + 40)]
    assert verdicts.count("right") >= 39


@needs_avx2
def test_those_networks_reach_every_algorithm_fusion_and_layout():
    missing = reach.everything()
    for seed in SEEDS:
        missing -= reach.reached(seed)
        if not missing:
            break
    assert not missing


@pytest.mark.parametrize("algorithm", native.describe()["algorithms"])
def test_an_algorithm_is_right_wherever_the_tuner_may_choose_it(algorithm, monkeypatch):
    """Estimates keep each algorithm to the sizes that suit it. Timing need not."""
    chosen = []

    def choose(trial):
        for decision in trial.runner.profile(trial.inputs, 0, algorithm)["decisions"]:
            native.set_tuned(decision["key"], decision["algorithm"])
        decisions = trial.runner.profile(trial.inputs, 0)["decisions"]
        chosen.extend(each for each in decisions if each["algorithm"] == algorithm)

    monkeypatch.setattr(measuring, "tune", choose)
    for seed in range(1000, 1100):
        options = {"tune": True, "threads": network_case(seed)[1]["threads"]}
        assert assert_right(random_network(seed)[0], "onednn_ext", options, seed, []) == "right"
        if len(chosen) >= (2 if algorithm == "gemv" else 16):
            return
    pytest.fail(f"only {len(chosen)} layers took it")
