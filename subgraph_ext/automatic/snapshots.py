"""What a block's Python reads besides its arguments, so that a change can have it traced again."""

from __future__ import annotations

import array
import contextlib
import contextvars
import ctypes
import functools
import gc
import operator
import os
import random
import sys
import threading
import types
import weakref
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import mxnet as mx
import numpy as np

from ..host.gluon import internals

# Their objects and globals are no settings of a model.
_LIBRARIES = {"mxnet", "numpy", "subgraph_ext", "logging", "warnings", "typing", "abc"}
_SCALARS = (bool, int, float, complex, str, bytes, type(None))
_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)
# The garbage collector can list all that these hold.
_HOLDERS = (
    list, tuple, set, frozenset, deque, functools.partial,
    types.CellType, types.MethodType, staticmethod, classmethod,
)  # fmt: skip
_STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep
_MOST_ITEMS = 1 << 20
_MISSING = object()

Reader = Callable[[], Sequence[Any]]


def _is_library(module: Any) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


@functools.cache
def _has_no_settings(module: str) -> bool:
    """In its globals and classes. The objects of Python's own library may well hold some."""
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    is_standard = file.startswith(_STANDARD_FOLDER) and "-packages" not in file
    return is_standard or module in sys.builtin_module_names or _is_library(module)


def _is_settable(globals_: Mapping[str, Any]) -> bool:
    return not _has_no_settings(str(globals_.get("__name__")))


class Snapshot:
    """Everything that can be reached from a block's attributes, and from the globals that its code
    names. Items are compared by identity, and numbers and strings by value."""

    def __init__(self, block: Any) -> None:
        self.size = 0
        self._watched: list[tuple[str, Reader, Sequence[Any]]] = []
        self._seen: dict[Any, Any] = {}  # by id, and kept alive for that
        self._names: set[str] = set()  # that the code uses, for globals and for attributes
        self._modules: list[Mapping[str, Any]] = []
        self._opaque: dict[str, str] = {}
        self._add([("", block)])

    def change(self) -> str | None:
        """The attribute or the global behind which something is not what it was."""
        for name, read, before in self._watched:
            now = read()
            if len(now) == len(before) and all(map(operator.is_, now, before)):
                continue
            if len(now) != len(before) or not all(map(_is_same, now, before)):
                return name or _first_difference(now, before)
        return None

    def blind_spot(self) -> str | None:
        """Something that the code names, and whose state Python cannot see."""
        named = sorted(self._opaque.keys() & self._names)
        return next((f"the {self._opaque[name]} in '{name}'" for name in named), None)

    @contextlib.contextmanager
    def following_code(self) -> Iterator[None]:
        """Adds the globals of each function that this thread enters, before it runs."""
        outer = sys.gettrace()

        def enter(frame: types.FrameType, event: Any, argument: Any) -> Any:
            if self._is_new(code := frame.f_code):
                if _is_settable(frame.f_globals):
                    self._names.update(code.co_names)
                    for space in (frame.f_globals, *self._modules):
                        self._add(self._entries(space, code.co_names))
                elif code is os.getenv.__code__:
                    self._add([("environ", os.environ)])
            return outer and outer(frame, event, argument)

        sys.settrace(enter)
        try:
            yield
        finally:
            sys.settrace(outer)

    def _is_new(self, value: Any) -> bool:
        is_new, self._seen[id(value)] = id(value) not in self._seen, value
        return is_new

    def _watch(self, name: str, read: Reader) -> list[tuple[str, Any]]:
        """The items with their names. Without a `name`, they are names and values in turn."""
        items = read()
        self._watched.append((name, read, items))
        self.size += len(items) + 16
        return [(name, item) for item in items] if name else [*zip(items[::2], items[1::2])]

    def _entries(self, space: Mapping[str, Any], names: Collection[str]) -> list[tuple[str, Any]]:
        new = [name for name in space.keys() & names if (id(space), name) not in self._seen]
        self._seen.update({(id(space), name): space for name in new})
        return self._watch("", functools.partial(_pairs, space, new)) if new else []

    def _add(self, stack: list[tuple[str, Any]]) -> None:
        while stack and self.size < _MOST_ITEMS:
            name, value = stack.pop()
            if isinstance(value, _SCALARS) or not self._is_new(value):
                continue
            if isinstance(value, types.ModuleType):
                if not _is_library(value.__name__):  # it is too much to descend into all of one
                    self._modules.append(space := vars(value))
                    plain = [key for key in space if isinstance(space[key], _SCALARS)]
                    own = plain if _is_settable(space) else ()
                    stack += self._entries(space, {*own, *self._names})
            elif isinstance(value, type):
                if not _has_no_settings(str(value.__module__)):
                    stack += [(name, base) for base in value.__bases__]
                    stack += self._watch("", functools.partial(_public, vars(value)))
            elif isinstance(value, mx.gluon.Block):
                stack += [(name, type(value)), *self._watch("", functools.partial(_own, value))]
            else:
                readers = list(_readers(value))
                for read in readers:
                    stack += self._watch(name, read)
                stack.append((name, type(value)))
                self.size += value.nbytes // 64 if isinstance(value, np.ndarray) else 0
                if isinstance(value, _GENERATORS) or not (readers or _is_inert(value)):
                    self._opaque[name] = type(value).__name__


def _pairs(space: Mapping[str, Any], names: Iterable[str]) -> list[Any]:
    return [each for name in names for each in (name, space.get(name, _MISSING))]


def _own(block: Any) -> list[Any]:
    return [
        each
        for pair in vars(block).items()
        if pair[0] not in internals.SET_BY_CALLS
        for each in pair
    ]


def _public(space: Mapping[str, Any]) -> list[Any]:
    return _pairs(space, [name for name in space if not name.startswith(("__", "_abc"))])


def _is_inert(value: Any) -> bool:
    """Code, a lock, a sentinel, or an immutable value: one that has a hash of its own."""
    kind = type(value)
    is_code = callable(value) or hasattr(kind, "__get__")
    is_plain = kind is object or kind.__module__ == "_thread" or _is_library(kind.__module__)
    return is_code or is_plain or kind.__hash__ not in (None, object.__hash__)


def _readers(value: Any) -> Iterator[Reader]:
    if isinstance(value, np.ndarray):
        yield (
            lambda: [*value.flat] if value.dtype == object else [value.tobytes(), str(value.shape)]
        )
    elif isinstance(value, (dict, types.MappingProxyType)):
        yield lambda: [*value, *value.values()]
    elif isinstance(value, (bytearray, array.array, ctypes.Array, ctypes._SimpleCData)):
        yield lambda: [bytes(value)]
    elif isinstance(value, types.FunctionType):
        if not _is_settable(value.__globals__):
            return
        if value.__closure__ or value.__defaults__:
            yield lambda: [value.__defaults__, value.__closure__]
    elif isinstance(value, weakref.ref):
        yield lambda: [value()]
    elif isinstance(value, contextvars.ContextVar):
        yield lambda: [value.get(_MISSING)]
    elif isinstance(value, threading.local):
        yield lambda: [*vars(value), *vars(value).values()]
        return
    if _is_library(type(value).__module__) and not isinstance(value, _HOLDERS):
        return
    # Not vars(), which some configurations answer through their own __getattr__.
    with contextlib.suppress(AttributeError):
        space = object.__getattribute__(value, "__dict__")
        if type(space) is dict and (space or not isinstance(value, types.FunctionType)):
            yield lambda: [*space, *space.values()]
    if isinstance(value, _HOLDERS) or any(
        vars(each).get("__slots__") for each in type(value).__mro__
    ):
        yield lambda: gc.get_referents(value)


def _is_same(a: Any, b: Any) -> bool:
    return a is b or (type(a) is type(b) and isinstance(a, _SCALARS) and a == b)


def _first_difference(now: Sequence[Any], before: Sequence[Any]) -> str:
    """Both list names and values in turn."""
    new, old = (dict(zip(items[::2], items[1::2])) for items in (now, before))
    differs = (key for key in {**old, **new} if not _is_same(new.get(key, now), old.get(key, now)))
    return next(differs, "?")
