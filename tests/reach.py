"""Counts how many random networks reach each part of the oneDNN backend.

python tests/reach.py FIRST_SEED COUNT
"""

import json
import sys
from collections import Counter
from unittest import mock

from networks import network_case, random_network

import subgraph_ext
from subgraph_ext import native
from subgraph_ext.host import runtime
from subgraph_ext.ir.kinds import KINDS, int8
from subgraph_ext.ir.steps import ALL_CHAINS
from subgraph_ext.onednn import passes
from subgraph_ext.onednn.backend import OneDnnBackend

MOST_THREADS = 8
KINDS_OF_BLOCKS = {"excite", "shuffle", "subsample"}  # random graphs reach the other kinds
# tests/onednn/test_int8.py reaches these, and their algorithms.
INT8_KINDS = {name for name, kind in KINDS.items() if kind.__module__ == int8.__name__}


def everything():
    """As the product lists it, so that a new algorithm or fusion must be reached as well."""
    described, options = native.describe(), OneDnnBackend.options
    return {
        *(f"algorithm {name}" for name in described["algorithms"]),
        *(f"group {name}" for name in described["groups"]),
        *(f"pass {index} {each.__name__}" for index, each in enumerate(passes.PASSES)),
        *(f"chain {name}" for name in ALL_CHAINS),
        *(f"{key} {choice}" for key in ("layout", "mode") for choice in options[key].choices),
        *(f"an operation on {count} threads" for count in range(1, MOST_THREADS + 1)),
        *(f"kind {name}" for name in KINDS_OF_BLOCKS),
        "an operation in place",
        "several regions",
    }


def _watched(index, rewrite, seen):
    def state(program):
        return [(step.attrs, step.reads(), step.pre, step.post) for step in program.steps]

    def run(program):
        before = state(program)
        rewrite(program)
        if state(program) != before:
            seen.add(f"pass {index} {rewrite.__name__}")

    return run


def plan_steps(optimized):
    nodes = runtime.to_graph(optimized.symbol).nodes
    plans = (json.loads(node.attrs["plan"]) for node in nodes if "plan" in node.attrs)
    return [step for plan in plans for step in plan["steps"]]


def reached(seed):
    """What the network of this seed makes the backend do, under that seed's options."""
    (model, _), (backend, options) = random_network(seed), network_case(seed)
    seen, reports, profile = set(), [], native.Runner.profile

    def recorded(*arguments):
        reports.append(profile(*arguments))
        return reports[-1]

    watched = [_watched(index, each, seen) for index, each in enumerate(passes.PASSES)]
    with mock.patch.object(passes, "PASSES", watched):
        optimized, _ = model.optimized(backend, options)
    with mock.patch.object(native.Runner, "profile", recorded):
        subgraph_ext.profile(optimized, repeats=1, backend=backend, **options)
    for node in runtime.to_graph(optimized.symbol).nodes:
        for step in json.loads(node.attrs["plan"])["steps"] if "plan" in node.attrs else ():
            seen.update(
                [f"kind {step['kind']}", *(f"chain {key}" for key in ALL_CHAINS if key in step)]
            )
    for row in (row for report in reports for row in report["rows"]):
        seen.update(f"{key} {row[key]}" for key in ("algorithm", "group") if row[key])
        if row["algorithm"]:
            seen.update(f"{key} {options[key]}" for key in ("layout", "mode"))
        for operation in row["operations"]:
            seen.add(f"an operation on {operation['width']} threads")
            seen.update(["an operation in place"] * operation["in_place"])
    return seen | ({"several regions"} if len(reports) > 1 else set())


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    counts = Counter(part for seed in range(first, first + count) for part in reached(seed))
    for part in sorted(everything() | set(counts)):
        print(f"{counts[part]:6} {part}")
    sys.exit(not everything() <= set(counts))
