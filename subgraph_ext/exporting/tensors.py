"""The tensors and nodes of an ONNX graph that is being built. Python's operators add nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Optional, Union

import numpy as np

from ..backend import Refusal

Shape = Optional[tuple[Optional[int], ...]]  # None for a size, or a rank, that each call decides
Size = Union[int, "Tensor"]  # a tensor holds one int64, and has one axis


@dataclass(eq=False)
class Body:
    """A subgraph. A node belongs to the innermost body on whose inputs it depends."""

    depth: int  # greater for a body that was begun later
    inputs: list[Tensor] = field(default_factory=list)
    outputs: list[Tensor] = field(default_factory=list)


@dataclass(eq=False)
class Operation:
    """An ONNX node."""

    op: str
    inputs: Sequence[Tensor | None]
    attrs: dict[str, Any]
    outputs: list[Tensor] = field(default_factory=list)

    def reads(self) -> list[Tensor]:
        bodies = (each for each in self.attrs.values() if isinstance(each, Body))
        return [*filter(None, self.inputs), *(each for body in bodies for each in body.outputs)]


def _operator(op: str, swapped: bool = False) -> Callable[[Tensor, Any], Tensor]:
    return lambda x, y: x.graph.add(op, *((y, x) if swapped else (x, y)))


@dataclass(eq=False, repr=False)
class Tensor:
    graph: Any  # its Builder
    name: str
    dtype: str
    shape: Shape
    value: np.ndarray | None = None  # of a constant
    producer: Operation | None = None
    bodies: frozenset[Body] = frozenset()  # those on whose inputs it depends

    __array_ufunc__ = None  # so that NumPy leaves `array * tensor` to us
    __add__, __radd__ = _operator("Add"), _operator("Add")
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", swapped=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul")
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", swapped=True)
    # For sizes and indices, which are never negative.
    __floordiv__, __rfloordiv__ = _operator("Div"), _operator("Div", swapped=True)
    __mod__, __rmod__ = _operator("Mod"), _operator("Mod", swapped=True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__ = _operator("And"), _operator("Or")
    __matmul__ = _operator("MatMul")

    def __neg__(self) -> Tensor:
        return self.graph.Neg(self)

    def __invert__(self) -> Tensor:
        return self.graph.Not(self)

    @property
    def type(self) -> tuple[str, Shape]:
        return self.dtype, self.shape

    @property
    def dims(self) -> tuple[int | None, ...]:
        if self.shape is None:
            raise Refusal("its ONNX form needs the rank of an input, which is not fixed")
        return self.shape

    @property
    def rank(self) -> int:
        return len(self.dims)

    def size(self, axis: int) -> Size:
        if self.shape is not None:
            axis %= self.rank
            if (known := self.shape[axis]) is not None:
                return known
        size = self.graph.Shape(self, start=axis, end=axis + 1 or None)
        size.shape = (1,)
        return size

    @property
    def sizes(self) -> list[Size]:
        return [self.size(axis) for axis in range(self.rank)]

    def cast(self, dtype: str) -> Tensor:
        return self if dtype == self.dtype else self.graph.Cast(self, to=np.dtype(dtype))

    def transpose(self, *axes: int) -> Tensor:
        order = tuple(axis % len(axes) for axis in axes)
        return self if order == tuple(sorted(order)) else self.graph.Transpose(self, perm=order)

    def swap(self, first: int, second: int) -> Tensor:
        axes = list(range(self.rank))
        axes[first], axes[second] = axes[second], axes[first]
        return self.transpose(*axes)

    def unsqueeze(self, *axes: int) -> Tensor:
        return self.graph.Unsqueeze(self, axes) if axes else self

    def reshape(self, *sizes: Size) -> Tensor:
        """One size may be -1. The target is a constant wherever ONNX's codes can say it."""
        shape = static(sizes)
        if self.shape == shape and None not in shape:
            return self
        if 0 in shape:
            return _shaped(self.graph.Reshape(self, sizes, allowzero=1), shape)
        codes = [
            0 if isinstance(size, Tensor) and at < self.rank and size is self.size(at) else size
            for at, size in enumerate(sizes)
        ]
        unknown = [at for at, code in enumerate(codes) if isinstance(code, Tensor) or code < 0]
        if len(unknown) == 1:
            codes[unknown[0]] = -1
        return _shaped(self.graph.Reshape(self, codes), shape)

    def expand(self, *sizes: Size) -> Tensor:
        """Broadcasts with a shape, in which 1 leaves a size as it is."""
        own = (1,) * (len(sizes) - self.rank) + self.dims
        given = (1,) * (self.rank - len(sizes)) + static(sizes)
        shape = tuple(a if b == 1 or (b is None and a != 1) else b for a, b in zip(own, given))
        return _shaped(self.graph.Expand(self, sizes), shape)

    def slice(self, axis: int, begin: Size | None, end: Size | None, step: int = 1) -> Tensor:
        """By Python's rules."""
        if (begin, end, step) == (None, None, 1):
            return self
        first, last = (0, 2**63 - 1) if step > 0 else (-1, -(2**63))
        bounds = [first if begin is None else begin], [last if end is None else end]
        result = self.graph.Slice(self, *bounds, [axis], [step])
        if self.shape is not None and (isinstance(begin, Tensor) or isinstance(end, Tensor)):
            result.shape = tuple(
                None if at == axis % self.rank else size for at, size in enumerate(self.shape)
            )
        return result

    def columns(self, first: int = 0, count: int = 4) -> list[Tensor]:
        """Slices of size 1 along the last axis."""
        return [self.slice(-1, at, at + 1) for at in range(first, first + count)]


def static(sizes: Sequence[Size]) -> tuple[int | None, ...]:
    return tuple(None if isinstance(size, Tensor) or size < 0 else int(size) for size in sizes)


def _shaped(tensor: Tensor, shape: tuple[int | None, ...]) -> Tensor:
    """Adds to what ONNX has inferred, which is little where a size is computed."""
    inferred = tensor.shape or (None,) * len(shape)
    tensor.shape = tuple(a if b is None else b for a, b in zip(inferred, shape))
    return tensor
