"""Seeded random models, a differential test of a backend on them, and shrinking of failures."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import mxnet as mx
import numpy as np

from ..accuracy import TOLERANCE
from ..api.model import Model
from ..checking.conditioning import is_ill_conditioned
from ..checking.reference import model_of
from ..checking.verdict import allowed_error, judge_outputs
from ..graph import Node, Ref
from ..host import inference, runtime
from . import detection_recipes, index_recipes, recurrent_recipes  # noqa: F401  (add to RECIPES)
from .builder import Builder
from .rare_recipes import RARE
from .recipes import CHANNELS, RECIPES, Shape, foreign

_MAX_ELEMENTS = 60_000
_COMMON = (*["common_convolution"] * 2, "batch_norm", "activation", "arithmetic", "joining")


def _random_shape(b: Builder) -> Shape:
    sizes = {2: (), 3: (1, 7, 30), 4: (1, 2, 5, 8, 13, 20), 5: (1, 3, 6)}
    rank = b.pick(2, 3, 3, 4, 4, 4, 4, 4, 5)
    return (b.pick(1, 1, 2, 3), b.pick(*CHANNELS), *(b.pick(*sizes[rank]) for _ in range(rank - 2)))


def _try(b: Builder, recipe: Callable[..., Any], x: Any, shape: Shape) -> Any:
    with contextlib.suppress(mx.MXNetError, IndexError, MemoryError):
        y = recipe(b, x, shape)
        new = (0,) if y is None else b.shape(y)
        fits = len(new) <= 5 and min(new) > 0 and math.prod(new) <= _MAX_ELEMENTS
        if fits and ("reshape" not in y.name or math.prod(new) == math.prod(shape)):
            b.tensors.append((y, new))
            return y
    return None


def single_operator(name: str, seed: int) -> Model:
    """One recipe, on the first random shape that suits it."""
    b = Builder(seed)
    for _ in range(500):
        shape = _random_shape(b)
        if (y := _try(b, RECIPES[name], b.input(shape), shape)) is not None:
            return b.model(y)
    raise RuntimeError(f"no shape suits the recipe '{name}'")


def random_model(seed: int) -> Model:
    b = Builder(seed)
    shape = _random_shape(b)
    b.tensors.append((b.input(shape), shape))
    common = (RECIPES[name] for name in _COMMON * b.pick(1, 12))
    usual = (recipe for name, recipe in RECIPES.items() if name not in RARE)
    rare = (
        RECIPES[name] for name in RARE * 6 if seed % 10 == 0
    )  # one graph in ten is full of them
    recipes = [*usual, foreign, foreign, *common, *rare]
    size = b.between(3, 12)
    while len(b.tensors) < size:
        _try(b, b.pick(*recipes), *(b.tensors[-1] if b.between(0, 2) else b.pick(*b.tensors)))
    extra = b.random.sample(b.tensors[1:-1], b.between(0, min(2, size - 2)))
    return b.model(b.tensors[-1][0], *(symbol for symbol, _ in extra))


def _is_sound(node: Node, model: Model) -> bool:
    """MXNet's inference lets some mismatches through, and then reads out of bounds."""
    shapes: list[Any] = [ref.shape for ref in node.inputs]
    if not node.shape or not 0 < math.prod(node.shape) <= 20 * _MAX_ELEMENTS:
        return False
    if node.is_variable:
        return node.shape == model.arrays[node.name].shape
    if node.op in ("Reshape", "reshape_like"):
        return math.prod(shapes[0]) == math.prod(node.shape)
    if node.op == "LeakyReLU" and node.attr("act_type") == "prelu" and len(shapes[0]) > 1:
        return shapes[1] in ((1,), shapes[0][1:2]) or len(shapes[1]) > 1
    if node.op == "where":
        return shapes[1] == shapes[2] and shapes[0] in (shapes[1], shapes[1][:1])
    if node.op == "UpSampling" and node.attr("sample_type") == "nearest":
        return len({(shape[0], shape[2] / shape[3]) for shape in shapes}) == 1
    return node.op != "stack" or len(set(shapes)) == 1


def resized(model: Model, seed: int) -> Model | None:
    """The model with another batch or image size, if MXNet accepts one."""
    values = np.random.default_rng(seed)
    first = next(iter(model.samples.values())).shape
    for grown in ([0, *range(2, len(first))], [0]):
        samples = {}
        for name, sample in model.samples.items():
            value = sample.asnumpy()
            for axis in grown:
                if axis < value.ndim and value.shape[axis] == first[axis]:
                    value = value.take(values.integers(0, first[axis], first[axis] + 2), axis)
            samples[name] = runtime.to_ndarray(value)
        candidate = replace(model, samples=samples)
        with contextlib.suppress(ValueError):
            if all(_is_sound(node, candidate) for node in candidate.graph().nodes):
                return candidate
    return None


def verdict_on(
    model: Model,
    actual: Sequence[np.ndarray],
    expected: Sequence[np.ndarray],
    tolerance: float = TOLERANCE,
) -> str:
    """One of the verdicts of docs/promises.md."""
    if [(a.shape, a.dtype) for a in actual] != [(e.shape, e.dtype) for e in expected]:
        return "wrong"
    verdict = judge_outputs(model, actual, expected, tolerance)
    if verdict.ok:
        return "MXNet rounds" if verdict.float64 else "right"
    return "ill-conditioned" if is_ill_conditioned(model, actual, expected, tolerance) else "wrong"


def _trial(model: Model, backend: str, options: Mapping[str, Any], others: Sequence[Model]) -> str:
    """ "right", "wrong", or why MXNet's answer is no reference. An exception is the backend's."""
    cases = [model, *others]
    try:
        expected = [model.reference()]
    except (mx.MXNetError, FloatingPointError):
        return "MXNet fails"
    with contextlib.suppress(mx.MXNetError, FloatingPointError):
        expected += [case.reference() for case in cases[1:]]
    optimized, _ = model.optimized(backend, options)
    if optimized.symbol.list_outputs() != model.symbol.list_outputs():
        return "wrong"
    trials = list(zip(cases, expected))
    overall = "right"
    # The first shape comes again, to run what was cached for it.
    for case, wanted in [*trials, trials[0]] if others else trials:
        before = [sample.asnumpy().tobytes() for sample in case.samples.values()]
        actual = replace(optimized, samples=case.samples).run()
        if [sample.asnumpy().tobytes() for sample in case.samples.values()] != before:
            return "wrong"
        verdict = verdict_on(case, actual, wanted, allowed_error(optimized))
        if verdict == "wrong":
            return verdict
        overall = overall if verdict == "right" else verdict
    return overall


def shrink(model: Model, fails: Callable[[Model], bool]) -> Model:
    """Ends the model at an earlier node, or starts it at a later one, for as long as it fails."""
    count = len(runtime.to_graph(model.symbol).nodes)
    for index in range(2 * count):
        graph = runtime.to_graph(model.symbol)
        node = graph.nodes[index] if index < count else graph.nodes[2 * count - 1 - index]
        if node.is_variable or (node is graph.outputs[0].node and len(graph.outputs) == 1):
            continue
        samples = dict(model.samples)
        if index < count:
            graph.outputs = [Ref(node)]
            graph.refresh()
        elif Ref(node) not in graph.outputs and graph.readers(node):
            name = f"{node.name}_value"
            samples[name] = runtime.run_unfused(
                runtime.to_symbol(graph, [Ref(node)]), model.arrays
            )[0]
            graph.replace({node: Node("null", name)})
        smaller = model_of(graph, model.params, samples)
        if len(graph.nodes) < count and smaller.samples and fails(smaller):
            return shrink(smaller, fails)
    return model


def _shown(node: Node) -> str:
    return " ".join(f"{key}={value}" for key, value in node.attrs.items() if key[0] != "_")


def describe(model: Model) -> str:
    return "\n".join(
        f"  {node.name} {node.shape} = {node.op}({', '.join(ref.node.name for ref in node.inputs)}) {_shown(node)}"
        for node in model.graph().nodes
    )


def assert_right(
    model: Model,
    backend: str,
    options: Mapping[str, Any],
    seed: int = 0,
    others: Sequence[Model] | None = None,
    shrinks: bool = True,
) -> str:
    """Returns the verdict, or fails with the smallest graph that is still wrong.

    `others` are the model with other samples. By default there is one, of a size that `seed` picks.
    """

    def verdict(candidate: Model) -> str:
        if others is None:
            later: Sequence[Model] = list(filter(None, [resized(candidate, seed)]))
        else:
            later = others if candidate is model else []
        try:
            return _trial(candidate, backend, options, later)
        except (mx.MXNetError, ValueError, TypeError, LookupError) as error:
            return f"wrong: {type(error).__name__}: {inference.last_line(error)}"

    def fails(candidate: Model) -> bool:
        return verdict(candidate).startswith("wrong")

    result = verdict(model)
    if not result.startswith("wrong"):
        return result
    heading = f"seed {seed}, {backend} {dict(options)}: {result}"
    if not shrinks:
        raise AssertionError(heading)
    smallest = shrink(next(filter(fails, others or []), model), fails)
    raise AssertionError(f"{heading}\n{describe(smallest)}")
