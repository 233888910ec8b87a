"""Recipes for special functions, running sums, scattering, diagonals, branches and while loops."""

from __future__ import annotations

from typing import Any

from .builder import Builder
from .recipes import Shape, _axis, _partner, _positive, recipe, recipe_for, sym


@recipe
def special_function(b: Builder, x: Any, shape: Shape) -> Any:
    small = sym.tanh(x) * 0.9
    return b.pick(
        *(function(small) for function in (sym.tan, sym.arcsin, sym.arccos, sym.arctanh, sym.sinh)),
        *(function(x) for function in (sym.arctan, sym.arcsinh)),
        sym.gammaln(_positive(x) + 2),
        sym.hypot(x, _partner(b, shape)),
    )


@recipe
def accumulation(b: Builder, x: Any, shape: Shape) -> Any:
    axis = _axis(b, shape)
    running = sym.np.cumsum(x.as_np_ndarray(), axis=axis % len(shape)).as_nd_ndarray()
    attrs = {"axis": axis, "keepdims": b.pick(False, True)}
    return b.pick(running, sym.prod(sym.tanh(x) / 8 + 1, **attrs), sym.norm(x, **attrs))


@recipe
def scattering(b: Builder, x: Any, shape: Shape) -> Any:
    """The rows go to every second place, backwards."""
    places = sym.reverse(sym.contrib.arange_like(x, step=2, axis=0), axis=0)
    return sym.scatter_nd(x, sym.expand_dims(places, 0), (2 * shape[0] + 4, *shape[1:]))


@recipe_for(2, 3, 4, 5)
def diagonal(b: Builder, x: Any, shape: Shape) -> Any:
    first, second = b.random.sample(range(len(shape)), 2)
    return sym.diag(x, k=b.between(1 - shape[first], shape[second] - 1), axis1=first, axis2=second)


def _mixer(b: Builder, width: int) -> Any:
    attrs = {"weight": b.weight((width, width)), "no_bias": True, "flatten": False}
    return lambda y: sym.sigmoid(sym.FullyConnected(y, num_hidden=width, **attrs))


@recipe
def branch(b: Builder, x: Any, shape: Shape) -> Any:
    mixed, other = _mixer(b, shape[-1]), _partner(b, shape)
    branches = [lambda: mixed(x), b.pick(lambda: x + other, lambda: mixed(other) * x, lambda: x)]
    b.random.shuffle(branches)
    return sym.identity(sym.contrib.cond(sym.max(b.indices((1,), 0, 1)), *branches))


@recipe
def while_loop(b: Builder, x: Any, shape: Shape) -> Any:
    """Only the rows that MXNet writes are read."""
    mixed, other, limit = _mixer(b, shape[-1]), _partner(b, shape), sym.max(b.indices((1,), 2, 6))
    (rows,), (_, last) = sym.contrib.while_loop(
        lambda count, y: count < limit,
        lambda count, y: ([mixed(y) * other], [count + 1, mixed(y) + b.pick(y, other)]),
        [sym.zeros((1,)), x],
        max_iterations=b.between(2, 4),
    )
    return sym.identity(b.pick(last, sym.sum(sym.slice_axis(rows, 0, 0, 2), axis=0)))


RARE = ("special_function", "accumulation", "scattering", "diagonal", "branch", "while_loop")
