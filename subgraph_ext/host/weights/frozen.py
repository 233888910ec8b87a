"""Which Parameters are frozen, and the memory that holds their original values."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any

from .. import bridge, patching
from . import changes

WAY_OUT = (
    "Call hybridize(False) on the block to undo the optimization, or optimize with freeze=False"
)


class FrozenError(RuntimeError, ValueError):
    """It is also a ValueError, as MXNet's own error for a read-only array is."""


class Seal:
    """Changing the Parameter raises for as long as somebody holds its seal."""

    def __init__(self, param: Any, backend: str) -> None:
        self._param, self._backend = param, backend
        self._arrays: list[Any] = []  # they keep their identities from being used again
        self.tracker: changes.Tracker | None = None
        _by_param[id(param)] = self
        self.cover()

    def cover(self) -> None:
        """Moves to the Parameter's present arrays."""
        for array in self._arrays:
            _by_memory.pop(bridge.identity(array.handle), None)
        self._arrays = list(self._param._data or ())
        _by_memory.update((bridge.identity(array.handle), self) for array in self._arrays)
        if any(map(changes.is_shared, self._arrays)):
            self.track()

    def track(self) -> None:
        """For memory with a second owner, whose writes can be found only afterwards."""
        arrays = {str(at): array for at, array in enumerate(self._arrays)}
        self.tracker = changes.Tracker(arrays, baseline=changes.digests(arrays))
        _tracked.add(self)

    def error(self, action: str) -> FrozenError:
        return FrozenError(
            f"cannot {action} the readonly parameter '{self._param.name}': backend "
            f"'{self._backend}' froze it, and would ignore the change. {WAY_OUT}"
        )


_by_param: weakref.WeakValueDictionary[int, Seal] = weakref.WeakValueDictionary()
_by_memory: weakref.WeakValueDictionary[int, Seal] = weakref.WeakValueDictionary()
_tracked: weakref.WeakSet[Seal] = weakref.WeakSet()


def exist() -> bool:
    return bool(_by_param)


def seal(param: Any, backend: str) -> Seal:
    if not patching.is_enabled(patching.FROZEN):
        patching.enable(patching.FROZEN)
    return seal_of(param) or Seal(param, backend)


def seal_of(param: Any) -> Seal | None:
    return _by_param.get(id(param))


def holds(handle: Any) -> bool:
    return bridge.identity(handle) in _by_memory


def refuse_change(param: Any, action: str) -> None:
    if found := seal_of(param):
        raise found.error(action)


def refuse_writes(handles: Iterable[Any]) -> None:
    for handle in handles:
        if found := _by_memory.get(bridge.identity(handle)):
            raise found.error("write to")


def note_shared(handle: Any) -> None:
    if (found := _by_memory.get(bridge.identity(handle))) and not found.tracker:
        found.track()


def refuse_outside_writes(params: Iterable[Any]) -> None:
    """Before a call that would ignore what NumPy or a DLPack borrower wrote."""
    for found in map(seal_of, params) if _tracked else ():
        if found and found.tracker and found.tracker.has_changed():
            raise found.error("follow a write from outside MXNet to")
