"""atheris's entry point: any attribute text gives a value, and lowers or is refused."""

import contextlib
import sys

import atheris

with atheris.instrument_imports(include=["subgraph_ext"]):
    from subgraph_ext import Node, Refusal
    from subgraph_ext.host import runtime
    from subgraph_ext.onednn import plan
    from subgraph_ext.testing.random_graphs import single_operator
    from subgraph_ext.testing.recipes import RECIPES

GRAPHS = [
    runtime.to_graph(single_operator(name, seed).symbol) for name in RECIPES for seed in range(4)
]
NODES = [node for graph in GRAPHS for node in graph.nodes if node.attrs and not node.is_variable]


def try_attribute(data):
    if len(data) < 3:
        return
    original = NODES[int.from_bytes(data[:2], "little") % len(NODES)]
    key = sorted(original.attrs)[data[2] % len(original.attrs)]
    node = Node(
        original.op,
        "node",
        original.inputs,
        {**original.attrs, key: data[3:].decode(errors="replace")},
    )
    value = node.attr(key)
    assert value is None or isinstance(value, (int, float, str, tuple))
    with contextlib.suppress(Refusal):
        plan.check_support(node)


atheris.Setup(sys.argv, try_attribute)
atheris.Fuzz()
