"""Puts the wrappers of patches/table.py round MXNet's functions, for as long as they are needed."""

from __future__ import annotations

import functools
import inspect
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from . import runtime

Wrapper = Callable[..., Any]  # given the original, and then the original's arguments

# When a wrapper is needed. A program pays for none that it does not need.
ALWAYS = "always"
FROZEN = "frozen"  # from the first freeze on
TRACING = "tracing"  # while 2.0 traces a block


class Patch(NamedTuple):
    owner: Any
    name: str
    wrapper: Wrapper
    needs: tuple[str, ...]


_by_need: defaultdict[str, list[Patch]] = defaultdict(list)
_needs: Counter[str] = Counter()
_originals: dict[tuple[Any, str], Any] = {}
_lock = runtime.fork_safe_lock()
# What MXNet's classes inherit from `object`, on some versions of Python without a method.
_OPTIONAL = ("__getstate__", "__setstate__")


def declare(table: Iterable[Patch]) -> None:
    for patch in table:
        if (patch.owner, patch.name) in _originals:
            raise RuntimeError(f"{patch.owner!r} has two wrappers for '{patch.name}'")
        if not hasattr(patch.owner, patch.name) and patch.name not in _OPTIONAL:
            raise RuntimeError(f"this is not a stock MXNet: {patch.owner!r} has no '{patch.name}'")
        _originals[patch.owner, patch.name] = getattr(patch.owner, patch.name, None)
        for need in patch.needs:
            _by_need[need].append(patch)


def original(owner: Any, name: str) -> Any:
    """MXNet's own function, whether or not it has a wrapper."""
    return _originals.get((owner, name)) or getattr(owner, name)


def is_enabled(need: str) -> bool:
    return _needs[need] > 0


def enable(need: str) -> None:
    with _lock:
        for patch in _only_for(need):
            for holder in list(_holders(patch.owner, patch.name)):
                setattr(holder, patch.name, _wrap(getattr(holder, patch.name, None), patch.wrapper))
        _needs[need] += 1


def disable(need: str) -> None:
    """Undoes one `enable`."""
    with _lock:
        _needs[need] -= 1
        for patch in _only_for(need):
            setattr(patch.owner, patch.name, getattr(patch.owner, patch.name).__wrapped__)


def _only_for(need: str) -> list[Patch]:
    return [each for each in _by_need[need] if not any(map(is_enabled, each.needs))]


class _Property(property):
    __wrapped__: property


def _wrap(function: Any, wrapper: Wrapper) -> Any:
    if isinstance(function, property):
        result = _Property(functools.partial(wrapper, function.fget), function.fset)
        result.__wrapped__ = function
        return result

    def patched(*args: Any, **kwargs: Any) -> Any:
        return wrapper(function, *args, **kwargs)

    return functools.update_wrapper(patched, function)


def _holders(owner: Any, name: str) -> Iterator[Any]:
    """The owner, and the subclasses into which 2.0's `use_np` has copied its method."""
    yield owner
    family: list[Any] = owner.__subclasses__() if isinstance(owner, type) else []
    for each in family:
        family += [child for child in each.__subclasses__() if child not in family]
        if name in vars(each) and inspect.unwrap(vars(each)[name]) is inspect.unwrap(
            getattr(owner, name, _holders)
        ):
            yield each


def arguments(function: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
    """A call's arguments by name, with the defaults."""
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments
