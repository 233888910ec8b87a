"""Builds an ONNX graph: `graph.Relu(x)` adds a node. Each computation is made once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ..graph import Names
from . import protos
from .tensors import Body, Operation, Shape, Size, Tensor

_SMALL = 16  # elements


def _sliced(x: Any, begin: Any, end: Any, axes: Any, steps: Any) -> Any:
    return x[(slice(None),) * (axes[0] % x.ndim) + (slice(begin[0], end[0], steps[0]),)]


# What weights go through on their way to a layer, so that the file holds them as it needs them.
_FOLDED: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": lambda x, y: x / y if x.dtype.kind == "f" else None,
    "Sqrt": np.sqrt,
    "Abs": np.abs,
    "Max": np.maximum,
    "Cast": lambda x, to: x.astype(to) if x.ndim < 2 else None,  # narrow weights stay narrow
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Reshape": lambda x, shape, allowzero=0: x.reshape(shape) if all(shape) else None,
    "Slice": _sliced,
    "Transpose": lambda x, perm=None: x.transpose(perm),
    "Unsqueeze": lambda x, axes: np.expand_dims(x, tuple(axes)),
}


class Builder:
    """Among a node's inputs, a number takes the dtype of the tensors beside it, a list of sizes
    becomes a vector of int64, and None is an absent input. An attribute that is None is left out."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self.operations: list[Operation] = []
        self.label = "constant"  # what new tensors are named after
        self._names = Names(reserved)
        self._made: dict[Any, Any] = {}
        self._bodies = 0
        self.open_bodies: list[Body] = []

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if not op[0].isupper():
            raise AttributeError(op)
        return functools.partial(self.add, op)

    def _tensor(self, role: str, dtype: str, shape: Shape, **more: Any) -> Tensor:
        return Tensor(self, self._names.claim(f"{self.label}_{role}"), dtype, shape, **more)

    def input(self, name: str, dtype: str, shape: Shape) -> Tensor:
        return Tensor(self, name, str(dtype), shape)

    def constant(self, value: Any, dtype: Any = None) -> Tensor:
        with np.errstate(all="ignore"):
            array = np.asarray(value, dtype)
        if array.size > _SMALL:
            return self._tensor("constant", array.dtype.name, array.shape, value=array)
        key = (array.dtype.name, array.shape, array.tobytes())
        if key not in self._made:
            self._made[key] = self._tensor("constant", *key[:2], value=array)
        return self._made[key]

    def vector(self, sizes: Sequence[Size]) -> Tensor:
        if not any(isinstance(size, Tensor) for size in sizes):
            return self.constant(sizes, np.int64)
        parts = [size if isinstance(size, Tensor) else self.vector([size]) for size in sizes]
        return self.Concat(*parts, axis=0) if len(parts) > 1 else parts[0]

    def number(self, size: Size, dtype: str = "float32") -> Tensor:
        """A size, as a tensor without axes."""
        return (
            size.reshape().cast(dtype) if isinstance(size, Tensor) else self.constant(size, dtype)
        )

    def smaller(self, first: Size, second: Size | None) -> Size:
        if second is None:
            return first
        if isinstance(first, Tensor) or isinstance(second, Tensor):
            return self.Min(first, second)
        return min(first, second)

    def full(self, sizes: Sequence[Size], value: Any, dtype: str = "float32") -> Tensor:
        return self.constant(value, dtype).expand(*sizes)

    def arange(self, size: Size, dtype: str = "float32") -> Tensor:
        return self.Range(0, self.number(size, "int64"), 1).cast(dtype)

    def add(self, op: str, *given: Any, results: int = 1, **attrs: Any) -> Any:
        """The node's result, or a list of several."""
        dtypes = (x.dtype for x in given if isinstance(x, Tensor) and x.dtype != "bool")
        dtype = next(dtypes, "float32")
        inputs = [self._as_tensor(x, dtype) for x in given]
        attrs = {key: value for key, value in attrs.items() if value is not None}
        key = (op, *inputs, repr(attrs), results)
        if key not in self._made:
            self._made[key] = self._folded(op, inputs, attrs) or self._appended(
                Operation(op, inputs, attrs), protos.infer(op, inputs, attrs, results)
            )
        return self._made[key][0] if results == 1 else self._made[key]

    def _as_tensor(self, x: Any, dtype: str) -> Tensor | None:
        if x is None or isinstance(x, Tensor):
            return x
        return self.vector(x) if isinstance(x, (list, tuple)) else self.constant(x, dtype)

    def _folded(self, op: str, inputs: Sequence[Any], attrs: Any) -> list[Tensor] | None:
        if op not in _FOLDED or any(x.value is None for x in inputs):
            return None
        with np.errstate(all="ignore"):
            value = _FOLDED[op](*(x.value for x in inputs), **attrs)
        return None if value is None else [self.constant(value)]

    def _appended(
        self, operation: Operation, types: Iterable[tuple[str, Shape]], *within: Body
    ) -> list[Tensor]:
        own = (each for each in operation.attrs.values() if isinstance(each, Body))
        bodies = frozenset(within).union(*(x.bodies for x in operation.reads())).difference(own)
        operation.outputs = [
            self._tensor(operation.op, *each, producer=operation, bodies=bodies) for each in types
        ]
        self.operations.append(operation)
        return operation.outputs

    def copy(self, x: Tensor, *within: Body) -> Tensor:
        """A tensor of its own, which can have another name or belong to a body."""
        return self._appended(Operation("Identity", [x], {}), [x.type], *within)[0]

    def begin(self, types: Iterable[tuple[str, Shape]] = ()) -> Body:
        """Opens a subgraph with inputs of these dtypes and shapes."""
        self._bodies += 1
        self.open_bodies.append(body := Body(self._bodies))
        body.inputs = [self._tensor("item", *each, bodies=frozenset([body])) for each in types]
        return body

    def end(self, outputs: Iterable[Tensor]) -> Body:
        body = self.open_bodies.pop()
        body.outputs = [self.copy(x, body) for x in outputs]
        return body

    def begin_scan(self, states: Sequence[Tensor], sequences: Sequence[Tensor]) -> Body:
        """Its inputs are the present states, and an item of each sequence."""
        return self.begin([*(x.type for x in states), *((x.dtype, x.dims[1:]) for x in sequences)])

    def end_scan(
        self, states: Sequence[Tensor], sequences: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> list[Tensor]:
        """From the next states and a round's outputs: the last states and all rounds' outputs."""
        attrs = {"body": self.end(outputs), "num_scan_inputs": len(sequences)}
        stacked = ((x.dtype, (sequences[0].dims[0], *x.dims)) for x in outputs[len(states) :])
        scan = Operation("Scan", [*states, *sequences], attrs)
        return self._appended(scan, [*(x.type for x in states), *stacked])

    def end_loop(
        self, most: int, goes_on: Tensor, states: Sequence[Tensor], outputs: Sequence[Tensor]
    ) -> list[Tensor]:
        """As `end_scan`, but the outputs start with whether another round follows."""
        inputs = [self.constant(most, "int64"), goes_on, *states]
        stacked = ((x.dtype, (None, *x.dims)) for x in outputs[1 + len(states) :])
        loop = Operation("Loop", inputs, {"body": self.end(outputs)})
        return self._appended(loop, [*(x.type for x in states), *stacked])

    def branch(self, condition: Tensor, then: Body, otherwise: Body) -> list[Tensor]:
        """The outputs of one of two subgraphs, which have the same dtypes and ranks."""

        def either(x: Tensor, y: Tensor) -> tuple[str, Shape]:
            if x.shape is None or y.shape is None:
                return x.dtype, None
            return x.dtype, tuple(a if a == b else None for a, b in zip(x.shape, y.shape))

        choice = Operation("If", [condition], {"then_branch": then, "else_branch": otherwise})
        return self._appended(choice, list(map(either, then.outputs, otherwise.outputs)))

    def choose(
        self, condition: Tensor, x: Tensor, *functions: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """One of two functions of `x`."""
        bodies = [self.end([function(self.copy(x, self.begin()))]) for function in functions]
        return self.branch(condition, *bodies)[0]
