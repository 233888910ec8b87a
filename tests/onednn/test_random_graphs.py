"""The seeded share of the differential test. Longer runs: docs/promises.md."""

import differential
import pytest
from differential import onednn_case
from helpers import python
from reach import INT8_KINDS, KINDS_OF_BLOCKS, plan_steps

from subgraph_ext.ir.kinds import KINDS
from subgraph_ext.testing.random_graphs import assert_right, random_model

# tests/ir reaches these.
RARE_KINDS = {"sample", "sparse_dot"}
# Seeds that once failed.
KEPT = [1025, 1219, 1222, 100026, 124299, 124697]
KEPT_WITHOUT_AVX2 = [110528, 131226, 131938]


@pytest.mark.parametrize("first", range(0, 500, 100))
def test_random_graphs_under_random_options(first):
    verdicts = [differential.graph(seed) for seed in range(first, first + 100)]
    assert verdicts.count("right") >= 90


def test_those_graphs_reach_every_kind_of_step():
    missing = set(KINDS) - KINDS_OF_BLOCKS - INT8_KINDS - RARE_KINDS
    for seed in range(500):
        optimized, _ = random_model(seed).optimized(*onednn_case(seed))
        missing -= {step["kind"] for step in plan_steps(optimized)}
        if not missing:
            break
    assert not missing


@pytest.mark.parametrize("seed", KEPT)
def test_a_former_failure(seed):
    assert assert_right(random_model(seed), *onednn_case(seed), seed) == "right"


@pytest.mark.parametrize(
    ("cap", "kernels"), [("SSE41", ["baseline"]), ("AVX2", ["avx2", "baseline"])]
)
@pytest.mark.one_host
def test_narrower_instruction_sets(cap, kernels):
    python(
        f"""
        import differential
        from subgraph_ext import native
        from subgraph_ext.testing import assert_matches
        from subgraph_ext.tools.zoo import zoo_block
        assert native.describe()["isa"] in {kernels}
        for name in ("squeezenet1.1", "mobilenetv2_0.5"):
            assert_matches(*zoo_block(name))
        for seed in [*{KEPT_WITHOUT_AVX2}, *range(500, 600)]:
            differential.graph(seed)
        for seed in range(500, 520):
            differential.network(seed)
        """,
        ONEDNN_MAX_CPU_ISA=cap,
    )


def test_a_failure_is_shrunk_to_the_faulty_node():
    import subgraph_ext
    from subgraph_ext.host import runtime

    class Faulty(subgraph_ext.Backend):
        name, patterns = "faulty", [subgraph_ext.Pattern("BatchNorm")]

        def compile(self, region, options):
            return subgraph_ext.Compiled()

        def load(self, artifact):
            return lambda x, *_: x

    models = (random_model(seed) for seed in range(100))
    model = next(
        m for m in models if "BatchNorm" in [n.op for n in runtime.to_graph(m.symbol).nodes[10:-3]]
    )
    with pytest.raises(AssertionError) as failure:
        assert_right(model, subgraph_ext.register(Faulty()).name, {})
    assert [line for line in str(failure.value).splitlines()[1:] if "null()" not in line] == [
        str(failure.value).splitlines()[-1]
    ]
