"""Templates give the steps that lowering each node would, and a plan reads back as it was written."""

import json

import mxnet as mx
import numpy as np
import pytest
from saved_plans import saved_plans

from subgraph_ext import native
from subgraph_ext.ir import graphs, templates
from subgraph_ext.ir.kinds import Input
from subgraph_ext.ir.reading import DamagedPlan, Plan
from subgraph_ext.ir.steps import Program, Shared
from subgraph_ext.ir.writing import Options, write_plan
from subgraph_ext.onednn import backend, passes
from subgraph_ext.testing import assert_matches
from subgraph_ext.testing.builder import Builder
from subgraph_ext.testing.random_graphs import random_model

OPTIONS = Options("auto", True, 0, False)
HEADER = 16  # floats before a frozen parameter's payload


def lowered(graph):
    """The program and inputs of all the nodes that can be lowered."""
    nodes = [node for node in graph.nodes if not node.is_variable]
    refused = graphs.refusals(nodes)
    nodes = [node for node in nodes if node not in refused]
    read = [ref for node in graph.nodes for ref in node.inputs]
    given = {ref: graphs.leaf(ref, graph.params) for ref in read if ref.node not in nodes}
    wanted = [ref for ref in graph.outputs if ref.node in nodes]
    wanted += [ref for node in refused for ref in node.inputs if ref.node in nodes]
    program = Program(graphs.lower_nodes(nodes, given, wanted, Shared()))
    return program, [step for step in given.values() if step.is_a(Input)]


def described(graph):
    program, inputs = lowered(graph)
    facts = [(step.constant, step.shape, step.rank, step.dtype) for step in program.steps]
    return write_plan(program, inputs, OPTIONS)[0], facts


@pytest.fixture(scope="module")
def random_graphs():
    return [random_model(seed).graph() for seed in range(40)]


def test_templates_change_no_step(random_graphs, monkeypatch):
    with_templates = list(map(described, random_graphs))
    monkeypatch.setattr(graphs, "template_of", lambda node, inputs: None)
    assert list(map(described, random_graphs)) == with_templates


def test_every_pass_leaves_the_order_and_the_readers_up_to_date(random_graphs):
    for program, _ in map(lowered, random_graphs):
        for run in passes.PASSES:
            run(program)
            fresh = Program(program.outputs)
            assert (program.steps, program.readers) == (fresh.steps, fresh.readers), run.__name__


def cells(count, size):
    b = Builder()
    x, weight = b.input((size, 4)), b.weight((4, 4))
    for _ in range(count):
        x = mx.sym.tanh(mx.sym.FullyConnected(x, weight, num_hidden=4, no_bias=True)) * 1.5
    return b.model(x)


def test_a_repeated_cell_is_lowered_once_for_all_its_buckets(monkeypatch):
    seen, real = [], templates.lower_node
    templates._template.cache_clear()
    for module in (templates, graphs):
        monkeypatch.setattr(module, "lower_node", lambda n, *r: seen.append(n.op) or real(n, *r))
    for count in (3, 20):
        cells(count, size=count).optimized("onednn_ext", {})
    assert sorted(seen) == ["FullyConnected", "FullyConnected", "_mul_scalar", "tanh"]


def test_a_node_whose_steps_depend_on_a_size_shares_none():
    b = Builder()
    x = b.input((2, 6, 5))
    scales = (2,) if mx.__version__.startswith("1.") else (6,)
    y = mx.sym.GroupNorm(x, b.weight(scales), b.weight(scales), num_groups=2)
    node = b.model(y).graph().nodes[-1]
    assert templates.template_of(node, [graphs.leaf(ref, {}) for ref in node.inputs]) is None
    assert_matches(b.model(y), takes=["GroupNorm"])


def test_a_graph_past_the_limit_is_cut_into_regions(monkeypatch):
    monkeypatch.setattr(backend, "_MAX_NODES", 12)
    model = cells(10, size=2)
    assert_matches(model, takes=["FullyConnected", "tanh", "_mul_scalar"])
    nodes = model.optimized("onednn_ext", {})[0].graph().nodes
    assert sum("plan" in node.attrs for node in nodes) == 3


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_saved_plan_that_is_read_and_written_again_gives_the_same_answers(version):
    for attrs, frozen, inputs, _ in saved_plans(version):
        if version == 1 and any(each.dtype != np.float32 for each in inputs):
            continue  # that format took integers as float32
        plan = Plan(attrs["plan"], None if frozen is None else frozen[HEADER:])
        text, buffers = write_plan(plan.program(), plan.inputs, plan.options)
        assert version == 1 or text == attrs["plan"].replace('"format":2', '"format":3')
        payload = b"".join(each.tobytes() for each in buffers)
        assert frozen is None or payload == frozen[HEADER:].tobytes()
        again = {**attrs, "plan": text, "plan_hash": native.digest(text.encode())}
        results = (native.Runner(each, frozen)(inputs) for each in (again, attrs))
        for ours, theirs in zip(*results):
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    "edit",
    [
        lambda plan: plan.update(format=4),
        lambda plan: plan.update(options=[]),
        lambda plan: plan.update(outputs=[10**6]),
        lambda plan: plan["steps"][0].update(kind="exec"),
        lambda plan: plan["steps"][0].update(attrs={"colour": 1}),
        lambda plan: plan["steps"][0].update(post=[{"fn": "add", "a": "one"}]),
    ],
)
def test_a_damaged_plan_is_named_as_such(edit):
    plan = json.loads(next(saved_plans(2))[0]["plan"])
    edit(plan)
    with pytest.raises(DamagedPlan):
        Plan(json.dumps(plan)).program()
