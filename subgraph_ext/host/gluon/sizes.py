"""2.0 traces real arrays, so a block's Python can read their sizes and values into the graph."""

from __future__ import annotations

import contextlib
import ctypes
import itertools
import math
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import mxnet as mx
from mxnet.base import _LIB

from .. import bridge, runtime

# On an input's variable: the only sizes for which the graph holds, and None where any will do.
TRACED_SHAPE = "__traced_shape__"
_LARGE, _MOST_TRIALS = 4096, 32

Shape = tuple[int, ...]
Axis = tuple[int, int]  # an input's position, and one of its axes
Test = tuple[int, int]  # a size, and a constant that Python held it against


class _Watch(threading.local):
    weights: Collection[int] | None = None  # their identities, while this thread watches
    saw_size = False
    tests: set[Test]
    tied = False  # a size was held against another


watch = _Watch()


@contextlib.contextmanager
def watching(weights: Sequence[Any]) -> Iterator[None]:
    watch.weights = {bridge.identity(each.handle) for each in weights}
    watch.saw_size, watch.tests, watch.tied = False, set(), False
    try:
        yield
    finally:
        watch.weights = None


class _Size(int):
    """It notes the numbers with which it is compared, or by which it is divided."""

    __hash__ = int.__hash__

    def __reduce__(self) -> Any:
        return int, (int(self),)


def _watching(name: str, is_test: bool) -> Callable[[int, Any], Any]:
    def method(size: int, other: Any) -> Any:
        if is_test and watch.weights is not None and type(other) in (int, float) and other < 2**31:
            watch.tests.add((int(size), math.ceil(max(other, 0))))
        if is_test and watch.weights is not None and type(other) is _Size:
            watch.tied = True
        result = getattr(int, name)(size, other)
        return _Size(result) if type(result) is int else result

    return method


for _name in ("eq", "ne", "lt", "le", "gt", "ge", "mod", "floordiv", "divmod"):
    setattr(_Size, f"__{_name}__", _watching(f"__{_name}__", True))
for _name in ("add", "radd", "sub", "rsub", "mul", "rmul"):
    setattr(_Size, f"__{_name}__", _watching(f"__{_name}__", False))


def read_shape(original: Any, array: Any) -> Shape | None:
    """A size that Python read may be in the graph."""
    shape = original(array)
    if watch.weights is None or not shape or bridge.identity(array.handle) in watch.weights:
        return shape
    watch.saw_size = True
    return tuple(map(_Size, shape))


def read_values(original: Any, handle: Any, *args: Any) -> int:
    """The graph would hold only the branch that these values take. Weights may be read."""
    made = ctypes.c_void_p()
    if (
        watch.weights is not None
        and _LIB.MXNDArrayGetDeferredComputeSymbol(ctypes.byref(handle), 1, ctypes.byref(made)) == 0
        and any(name.startswith("data") for name in mx.sym.Symbol(made).list_inputs())
    ):
        raise ValueError(
            "the block cannot be optimized, because its Python reads the values of an array that "
            "comes from its inputs, and the graph would keep those of the samples"
        )
    return original(handle, *args)


def placeholder(shape: Shape, dtype: Any, kind: type) -> Any:
    """An array that has no memory, which is enough for tracing."""
    return kind(mx.nd.ndarray._new_alloc_handle(shape, mx.cpu(), True, dtype))


def fixed_axes(shapes: Sequence[Shape], is_same: Callable[[list[Shape]], bool | None]) -> set[Axis]:
    """After a watched trace at `shapes`. `is_same` makes one at other shapes, and compares the
    graphs; None means that it cannot."""
    first_tests, first_tied = watch.tests, watch.tied
    sizes = {(at, axis): size for at, shape in enumerate(shapes) for axis, size in enumerate(shape)}

    def same_with(axis: Axis, size: int) -> bool | None:
        # Other inputs may have to grow with it, as a mask does with its sequence.
        alike = [each for each in sizes if sizes[each] == sizes[axis]]
        for group in dict.fromkeys(
            [(axis,), tuple(each for each in alike if each[1] == axis[1]), tuple(alike)]
        ):
            resized = [
                tuple(size if (at, index) in group else old for index, old in enumerate(shape))
                for at, shape in enumerate(shapes)
            ]
            if (same := is_same(resized)) is not None:
                return same
        return None

    def is_free(axis: Axis) -> bool:
        size, was_traced = sizes[axis], False
        # The large one comes late, as a loop over the axis is slow to trace.
        trials = list(dict.fromkeys([size, size + 1, 2 * size, 1, max(_LARGE, 4 * size)]))
        for trial in itertools.islice(trials, 1, None):  # it grows meanwhile
            if (same := same_with(axis, trial)) is None:
                continue
            if not same or len(trials) > _MOST_TRIALS:
                return False
            was_traced = True
            # Try both sides of each constant, for sizes that follow this axis at some scale.
            for seen, constant in sorted(watch.tests - first_tests):
                scale = 2.0 ** round(math.log2(trial / seen)) if seen > 1 and constant > 1 else 1
                near = (math.ceil((constant + step) * scale) for step in (0, 1, -1))
                trials += [each for each in dict.fromkeys(near) if each > 0 and each not in trials]
        # One that admits no other size is the weights' affair, unless several can change together.
        return was_traced or (len(shapes) == 1 and not first_tied)

    return {axis for axis in sizes if not is_free(axis)}


def mark(symbol: Any, names: Sequence[str], shapes: Sequence[Shape], fixed: set[Axis]) -> None:
    variables = {each.name: each for each in symbol.get_inputs()}
    for at, (name, shape) in enumerate(zip(names, shapes)):
        traced = tuple(size if (at, axis) in fixed else None for axis, size in enumerate(shape))
        if name in variables and any(size is not None for size in traced):
            variables[name]._set_attr(**{TRACED_SHAPE: str(traced)})


def is_marked(symbol: Any) -> bool:
    return TRACED_SHAPE in runtime.to_json(symbol)
