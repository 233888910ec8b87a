"""Declaring wrappers round MXNet's functions, and putting them in place."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

from .. import runtime

Wrapper = Callable[..., Any]  # given the original, and then the original's arguments
HOST = 2 if runtime.IS_V2 else 1


class Patches:
    def __init__(self) -> None:
        self._waiting: list[tuple[Any, str, Wrapper]] = []
        self._additions: list[tuple[Any, str, Any]] = []

    def __call__(self, owner: Any, *names: str, host: int = HOST) -> Callable[[Wrapper], Wrapper]:
        """Declares a wrapper for both hosts, or for one."""

        def declare(wrapper: Wrapper) -> Wrapper:
            for name in names if host == HOST else ():
                if not hasattr(owner, name):
                    raise RuntimeError(f"this is not a stock MXNet: {owner!r} has no '{name}'")
                self._waiting.append((owner, name, wrapper))
            return wrapper

        return declare

    def addition(self, owner: Any, name: str) -> Callable[[Any], None]:
        """Declares a method that MXNet lacks."""
        return lambda method: self._additions.append((owner, name, method))

    def apply(self) -> None:
        while self._additions:
            setattr(*self._additions.pop())
        waiting, self._waiting = self._waiting, []
        for owner, name, wrapper in waiting:
            for holder in list(_holders(owner, name)):
                setattr(holder, name, _wrap(getattr(holder, name), wrapper))


def _wrap(original: Callable[..., Any], wrapper: Wrapper) -> Callable[..., Any]:
    @functools.wraps(original)
    def patched(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    return patched


def _holders(owner: Any, name: str) -> Iterator[Any]:
    """The owner, and the subclasses into which 2.0's `use_np` has copied its method."""
    yield owner
    family: list[Any] = owner.__subclasses__() if isinstance(owner, type) else []
    for each in family:
        family += [child for child in each.__subclasses__() if child not in family]
        if name in vars(each) and inspect.unwrap(vars(each)[name]) is inspect.unwrap(
            getattr(owner, name)
        ):
            yield each


def arguments(original: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
    bound = inspect.signature(original).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.arguments
