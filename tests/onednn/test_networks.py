"""Random networks of real blocks at real sizes. Longer runs: docs/promises.md."""

import differential
import pytest
import reach

from subgraph_ext import native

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
