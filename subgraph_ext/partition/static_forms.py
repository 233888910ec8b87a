"""`_cond` and `_while_loop`, spelt in operators through which MXNet can infer shapes.

The static form computes both branches, and every round up to `max_iterations`, and then selects.
It gives the same values, so it can be a compiled region's subgraph; only the plan skips work.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from ..graph import Graph, Node, Ref
from ..graph.control_flow import DYNAMIC, body_inputs, loop_variables
from .order import keep_order


def has_dynamic_flow(nodes: Iterable[Node]) -> bool:
    return any(
        node.op in DYNAMIC or (node.op == "_foreach" and has_dynamic_flow(node.subgraphs[0].nodes))
        for node in nodes
        if node.subgraphs
    )


def static_form(graph: Graph, path: int | None = None) -> tuple[Graph, Callable[[Ref], Ref]]:
    """A copy whose variables have the same order, and where each tensor is in it.

    With a `path` it shows only the shapes of one run: each `_cond` takes that branch, and each loop
    runs once, so that nothing has to keep its shape.
    """
    variables = [Node("null", node.name, attrs=node.attrs) for node in graph.variables]
    place = _copy(graph, list(map(Ref, variables)), path)
    result = Graph(map(place, graph.outputs))
    result.attrs = graph.attrs
    keep_order(result, variables)
    return result, place


def _copy(graph: Graph, inputs: Sequence[Ref], path: int | None = None) -> Callable[[Ref], Ref]:
    """Copies the operators, which then read `inputs` in place of the variables."""
    results = {variable: [ref] for variable, ref in zip(graph.variables, inputs)}
    copies: dict[Node, Node] = {}

    def place(ref: Ref) -> Ref:
        node, output = ref
        return results[node][output] if node in results else Ref(copies[node], output)

    for node in (node for node in graph.nodes if not node.is_variable):
        given = list(map(place, node.inputs))
        if node.op in DYNAMIC:
            every_path = _both_branches if node.op == "_cond" else _every_round
            results[node] = every_path(node, given) if path is None else _one(node, given, path)
            continue
        copy = copies[node] = Node(node.op, node.name, given, node.attrs)
        is_dynamic = has_dynamic_flow([node])
        copy.subgraphs = [static_form(node.subgraphs[0], path)[0]] if is_dynamic else node.subgraphs
    return place


def _inlined(node: Node, inputs: Sequence[Ref], path: int | None = None) -> list[list[Ref]]:
    """Each body's outputs. The copies keep a BatchNorm's statistics from becoming aux states."""
    copies = [Ref(Node("_copy", f"{node.name}_input{at}", [ref])) for at, ref in enumerate(inputs)]
    bodies = zip(node.subgraphs, body_inputs(node, copies))
    return [list(map(_copy(body, given, path), body.outputs)) for body, given in bodies]


def _as_index(name: str, condition: Ref) -> Node:
    real = Node("Cast", f"{name}_real", [condition], {"dtype": "float32"})
    truth = Node("_not_equal_scalar", f"{name}_truth", [real], {"scalar": 0})
    return Node("Reshape", f"{name}_index", [truth], {"shape": (1,)})


def _selected(name: str, index: Node, if_true: Ref, if_false: Ref) -> Ref:
    both = Node("stack", f"{name}_both", [if_false, if_true], {"num_args": 2})
    return Ref(Node("reshape_like", name, [Node("take", f"{name}_one", [both, index]), if_true]))


def _one(node: Node, inputs: Sequence[Ref], path: int) -> list[Ref]:
    (condition,), *bodies = _inlined(node, inputs, path)
    name = node.name
    # Unlike Reshape, this refuses a condition of several elements.
    index = Node("reshape_like", f"{name}_single", [condition, _as_index(name, condition)])
    taken = bodies[path if node.op == "_cond" else 0]
    results = [_selected(f"{name}_{at}", index, each, each) for at, each in enumerate(taken)]
    for at in range(node.attr("num_out_data", 0)):
        row = Node("expand_dims", f"{name}_row{at}", [results[at]], {"axis": 0})
        rounds = {"axis": 0, "size": node.attr("max_iterations")}
        results[at] = Ref(Node("broadcast_axis", f"{name}_rows{at}", [row], rounds))
    return results


def _both_branches(node: Node, inputs: Sequence[Ref]) -> list[Ref]:
    (condition,), *branches = _inlined(node, inputs)
    index = _as_index(node.name, condition)
    return [_selected(f"{node.name}_{at}", index, *pair) for at, pair in enumerate(zip(*branches))]


def _every_round(node: Node, inputs: Sequence[Ref]) -> list[Ref]:
    """A `_foreach`. Once the condition is false the states stay, and so it stays false."""
    name, stacked, states = node.name, node.attr("num_out_data"), loop_variables(node)
    item, *variables = (Node("null", f"{name}_{at}") for at in range(1 + len(inputs)))
    (condition,), results = _inlined(node, list(map(Ref, variables)))
    # A body must read its sequence, which is zeros.
    index = Node("elemwise_add", f"{name}_runs", [_as_index(name, condition), item])
    idle = [Ref(Node("zeros_like", f"{name}_zeros", [each])) for each in results[:stacked]]
    idle += [Ref(variables[at]) for at in states]
    pairs = enumerate(zip(results, idle))
    body = Graph(_selected(f"{name}_result{at}", index, *pair) for at, pair in pairs)

    others = [at for at in range(len(inputs)) if at not in states]
    position = {variable: at for at, variable in enumerate(body.variables)}
    attrs = {
        "num_args": 2 + len(inputs),
        "num_outputs": len(results),
        "num_out_data": stacked,
        "in_data_locs": [position[item]],
        "in_state_locs": [position[variables[at]] for at in states],
        "remain_locs": [position[variables[at]] for at in others],
    }
    zeros = {"shape": (node.attr("max_iterations"), 1), "dtype": "float32"}
    sequence = Node("_zeros", f"{name}_rounds", attrs=zeros)
    loop = Node("_foreach", name, [sequence, *(inputs[at] for at in states + others)], attrs)
    loop.subgraphs = [body]
    return [Ref(loop, at) for at in range(len(results))]
